"""CHAIR: caption each image, and count the objects that are not there."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from lit_hallu import metrics
from lit_hallu.benchmarks.answers.fields import image_of
from lit_hallu.benchmarks.base import Benchmark, Item, Matches, Outcome, Record, Sources
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.formats.references import read_references
from lit_hallu.data.photos import Photo, in_order
from lit_hallu.data.published.word_lists import load_lexicon
from lit_hallu.decoding.remarks import remarks
from lit_hallu.errors import UserError, some
from lit_hallu.messages import Reply
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.objects.english.language import refuse_unread, unread_note
from lit_hallu.objects.lexicon import Lexicon, Mention
from lit_hallu.objects.replies import without_thinking

_OWN_WORDS = "Ask for English captions, or give a word list in their language with lexicon=FILE."


def photo_item(photo: Photo, prompt: str, lexicon: Lexicon) -> Item:
    facts = {"truth": sorted(photo.truth(lexicon))}
    if unknown := photo.unknown(lexicon):
        facts["unknown"] = sorted(unknown)
    return Item(str(photo.id), photo.id, prompt, photo.picture, facts)


def with_known_endings(chair: Measurement, replies: Sequence[Reply]) -> Measurement:
    """Drops the score `truncated` if the replies are from a tool that did not say how they ended."""
    return chair.without("truncated") if any(reply.truncated is None for reply in replies) else chair


class ChairBenchmark(Benchmark):
    """CHAIR. Its scores are those of `Chair`: `chair_s`, `chair_i`, and those that show if a model merely says less.

    It takes no arguments: the photos, the prompt, the token limit and the word list are the data set's.
    """

    title = "CHAIR"
    captions: ClassVar[bool] = True
    _lexicon: Lexicon

    @property
    def lexicon(self) -> Lexicon:
        """The word list. It is a property, so that it is not taken for a subclass's option of the same name."""
        return self._lexicon

    @lexicon.setter
    def lexicon(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon

    @classmethod
    def of_photos(cls, photos: Sequence[Photo], lexicon: Lexicon, prompt: str, max_new_tokens: int) -> Self:
        benchmark = cls()
        benchmark.lexicon, benchmark.max_new_tokens = lexicon, max_new_tokens
        return benchmark.with_items([photo_item(photo, prompt, lexicon) for photo in photos])

    def load(self, data: Dataset) -> Self:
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
        self.match_notes = list(references.notes)
        if references.unanswered:
            self.match_notes.append(
                f"The references' images {some(references.unanswered)} have no caption, and are not scored."
            )
        answered = zip(map(references.photos.get, keys), records, strict=True)
        return [(str(photo.id), record) for photo, record in answered if photo]

    def mentions(self, item: Item, reply: Reply) -> list[Mention]:
        """The reply's mentions of classes that are known to be in the image, or known not to be."""
        if self.lexicon.unknown_language(reply.text):
            return []
        unknown = set(item.facts.get("unknown", ()))
        return [mention for mention in self.lexicon.mentions(reply.text) if mention.name not in unknown]

    def measure(self, replies: Sequence[Reply]) -> list[Measurement]:
        metric = metrics.Chair(self.lexicon)
        metric.update(
            [reply.text for reply in replies],
            [item.facts["truth"] for item in self.items],
            [bool(reply.truncated) for reply in replies],
            [item.facts.get("unknown", ()) for item in self.items],
        )
        return [with_known_endings(metric.measurement(self.image_ids), replies)]

    def score(self, replies: Sequence[Reply]) -> Outcome:
        verdicts = []
        for item, reply in zip(self.items, replies, strict=True):
            mentions = [(m.start, m.end, m.name) for m in self.mentions(item, reply)]
            false = {name for _, _, name in mentions} - set(item.facts["truth"])
            verdicts.append({"mentions": mentions, "hallucinated": sorted(false)})
        notes = [*remarks(replies)]
        languages = [self.lexicon.unknown_language(reply.text) for reply in replies]
        if unread := unread_note(languages, [item.id for item in self.items]):
            notes.append(f"{self.title}: {unread}, and enter no score of objects. {_OWN_WORDS}")
        if bare := self.lexicon.without_words:
            notes.append(f"{self.title}: {len(bare)} classes have no words but their own name ({some(bare, 10)}).")
        return self.outcome(replies, verdicts, self.measure(replies), *notes)

    def describe_items(self) -> dict[str, Any]:
        return super().describe_items() | {"lexicon": self.lexicon.key, "rule": self.lexicon.rule}
