"""CHAIR: caption each image, and count the objects that are not there."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from lit_hallu.benchmarks.answers.fields import image_of
from lit_hallu.benchmarks.base import Benchmark, Item, Matches, Outcome, Record, Sources
from lit_hallu.data.formats.references import read_references
from lit_hallu.data.photos import Photo, in_order
from lit_hallu.data.published.word_lists import load_lexicon
from lit_hallu.decoding.remarks import remarks
from lit_hallu.errors import UserError, some
from lit_hallu.messages import Reply
from lit_hallu.metrics.chair import caption_counts, chair_scores
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.objects.english.language import refuse_unread, unread_note
from lit_hallu.objects.lexicon import Lexicon, Mention
from lit_hallu.objects.replies import without_thinking

if TYPE_CHECKING:
    from torchmetrics import Metric

    from lit_hallu.data.dataset import Dataset

_OWN_WORDS = "Ask for English captions, or give a word list in their language with lexicon=FILE."


def photo_item(photo: Photo, prompt: str, lexicon: Lexicon) -> Item:
    facts = {"truth": sorted(photo.truth(lexicon))}
    if unknown := photo.unknown(lexicon):
        facts["unknown"] = sorted(unknown)
    return Item(str(photo.id), photo.id, prompt, photo.picture, facts)


class ChairBenchmark(Benchmark):
    """Takes no options: the photos, the prompt, the token limit and the word list are the data set's.

    Its scores are `chair_s` and `chair_i`, beside those that show whether a model merely says less.

        ChairBenchmark().load(Dataset(root="coco", val="val")).run(vlm.backbone).values()["chair_i"]
    """

    title = "CHAIR"
    captions: ClassVar[bool] = True
    _lexicon: Lexicon
    _reference_notes: Sequence[str] = ()

    @property
    def lexicon(self) -> Lexicon:
        """A property, so that a subclass may have an option of this name."""
        return self._lexicon

    @lexicon.setter
    def lexicon(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon

    @classmethod
    def of_photos(cls, photos: Sequence[Photo], lexicon: Lexicon, prompt: str, max_new_tokens: int) -> Self:
        benchmark = cls()
        benchmark.lexicon, benchmark.max_new_tokens = lexicon, max_new_tokens
        return benchmark.with_items([photo_item(photo, prompt, lexicon) for photo in photos])

    def load(self, data: "Dataset") -> Self:
        self.lexicon = data.val_lexicon
        return self.with_items([photo_item(photo, data.prompt, self.lexicon) for photo in data.val_photos], data)

    def word_list(self, sources: Sources) -> Lexicon:
        return load_lexicon(sources.lexicon, sources.cache)

    def for_answers(self, records: Sequence[Record], sources: Sources) -> Matches:
        """An image's truth depends on the word list, so it is read afresh for our own records too."""
        if sources.references is None:
            raise UserError("references= must name a data set, its annotations, or a JSON map from image to objects.")
        keys = [image_of(record) for record in records]
        references = read_references(sources.references, keys, sources.split, sources.unlabelled)
        self.lexicon = references.lexicon(self.word_list(sources))
        texts = [without_thinking(str(record.get("answer", ""))) for record in records]
        refuse_unread([self.lexicon.unknown_language(text) for text in texts], keys, _OWN_WORDS)
        photos = {photo.id: photo for photo in references.photos.values()}
        ordered = sorted(photos.values(), key=lambda photo: in_order(photo.id))
        self.with_items([photo_item(photo, "", self.lexicon) for photo in ordered], origin="given")
        self._reference_notes = list(references.notes)
        if references.unanswered:
            self._reference_notes.append(
                f"The references' images {some(references.unanswered)} have no caption, and are not scored."
            )
        answered = zip(map(references.photos.get, keys), records, strict=True)
        return [(str(photo.id), record) for photo, record in answered if photo]

    def mentions(self, item: Item, reply: Reply) -> list[Mention]:
        """Those that are known to be true or false."""
        if self.lexicon.unknown_language(reply.text):
            return []
        unknown = set(item.facts.get("unknown", ()))
        return [mention for mention in self.lexicon.mentions(reply.text) if mention.name not in unknown]

    def measure(self, replies: Sequence[Reply]) -> list[Measurement]:
        counts = [
            caption_counts(r.text, item.facts["truth"], self.lexicon, bool(r.truncated), item.facts.get("unknown", ()))
            for item, r in zip(self.items, replies, strict=True)
        ]
        hidden = () if all(reply.truncated is not None for reply in replies) else ("truncated",)
        images = [item.image for item in self.items]
        return [
            Measurement.of_counts(
                images, counts, lambda total: {k: v for k, v in chair_scores(total).items() if k not in hidden}
            )
        ]

    def score(self, replies: Sequence[Reply]) -> Outcome:
        verdicts = []
        for item, reply in zip(self.items, replies, strict=True):
            mentions = [(m.start, m.end, m.name) for m in self.mentions(item, reply)]
            false = {name for _, _, name in mentions} - set(item.facts["truth"])
            verdicts.append({"mentions": mentions, "hallucinated": sorted(false)})
        notes = [*remarks(replies), *self._reference_notes]
        languages = [self.lexicon.unknown_language(reply.text) for reply in replies]
        if unread := unread_note(languages, [item.id for item in self.items]):
            notes.append(f"{self.title}: {unread}, and enter no score of objects. {_OWN_WORDS}")
        if bare := self.lexicon.without_words:
            notes.append(f"{self.title}: {len(bare)} classes have no words but their own name ({some(bare, 10)}).")
        return self.outcome(replies, verdicts, self.measure(replies), *notes)

    def metric(self) -> "Metric | None":
        """Only while `score` is this class's, since the metric computes what that does."""
        from lit_hallu.metrics.modules import Chair

        unchanged = (type(self).score, type(self).measure) == (ChairBenchmark.score, ChairBenchmark.measure)
        return Chair(self.lexicon) if unchanged else None

    def update(self, metric: "Metric", items: Sequence[Item], replies: Sequence[Reply]) -> None:
        metric.update(
            [reply.text for reply in self.answers(replies)],
            [item.facts["truth"] for item in items],
            [bool(reply.truncated) for reply in replies],
            [item.facts.get("unknown", ()) for item in items],
        )

    def describe_items(self) -> dict[str, Any]:
        return super().describe_items() | {"lexicon": self.lexicon.key, "rule": self.lexicon.rule}
