"""VQA (Antol et al., 2015; Goyal et al., 2017): open questions with short answers, as a measure of general ability."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lit_hallu.benchmarks.answers.captions import find_pictures, image_name, picture_at
from lit_hallu.benchmarks.answers.fields import ID_FIELDS, id_of
from lit_hallu.benchmarks.base import Benchmark, Item, Matches, Outcome, Record, Sources, grouped
from lit_hallu.benchmarks.questions.yes_no import ONE_WORD
from lit_hallu.components import Count, TokenLimit
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.names import join_names
from lit_hallu.data.photos import coco_id
from lit_hallu.data.pictures import Picture
from lit_hallu.data.published.vqa import OpenQuestion, read_questions
from lit_hallu.data.subsets import shuffled
from lit_hallu.errors import Unavailable, UserError
from lit_hallu.messages import Reply
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.metrics.vqa import VOTERS, normalised, vqa_accuracy

_ANSWER_TYPES = ("yes_no", "number", "other")


def _as_key(name: str) -> str:
    """A user's name for a group of questions, as a part of a score's key: "Yes/No" becomes yes_no."""
    return re.sub(r"\W+", "_", name.lower()).strip("_")


def _answer_type(question: OpenQuestion) -> str:
    """The type that the file gives, or else that of the commonest answer."""
    if given := _as_key(question.answer_type):
        return given
    usual = Counter(map(normalised, question.references)).most_common(1)[0][0]
    return "yes_no" if usual in ("yes", "no") else "number" if usual.isdecimal() else "other"


def _image_id(name: str) -> int | str:
    """COCO's id if the name is one of COCO's, which differ between its editions; or else the name."""
    return name if (number := coco_id(name)) is None else number


def _item_id(question: OpenQuestion) -> str:
    return str(id_of({"id": question.id}, "id")) if question.id else f"{_image_id(question.image)}: {question.text}"


def _among_scored(names: Iterable[str], data: Dataset) -> dict[str, Picture]:
    """The pictures of those names that mean one of the scored photos. COCO's names mean only COCO's photos."""
    pictures = [photo.picture for photo in data.val_photos]
    by_coco_id = {coco_id(picture.path.name): picture for picture in pictures}
    numbers = {name: coco_id(name) for name in names}
    found = {
        name: by_coco_id[number] for name, number in numbers.items() if number is not None and number in by_coco_id
    }
    others = [name for name, number in numbers.items() if number is None]
    joined = join_names(others, [picture.path for picture in pictures], [Path(data.root or data.cache).expanduser()])
    if unclear := next((match for match in joined.values() if len(match.best) > 1), None):
        first, second = (pictures[at].path for at in unclear.best[:2])
        raise UserError(f"The image {unclear.name} could be {first} or {second}. Give its full path.")
    return found | {name: pictures[match.best[0]] for name, match in joined.items() if match.best}


@dataclass(eq=False)
class Vqa(Benchmark):
    """VQA. Its scores are `accuracy`, also for each answer type and each kind, and the answers' `length` in words.

    Args:
        source: "official" (VQA v2's validation set), an official file of questions with its annotations beside it,
            their folder, or a table of `image`, `question` and `answer` or `answers`.
        images: The folder of the questions' photos. Without one, and unless the table holds their paths, only the
            questions about the data's scored photos are asked.
        max_photos: The most photos to ask about. The data's `max_val` limits them too.
        suffix: A line that follows each question.
        max_new_tokens: The token limit of a reply.
    """

    source: str = "official"
    images: str | None = None
    max_photos: Count | None = None
    suffix: str = ONE_WORD
    max_new_tokens: TokenLimit = 16

    title = "VQA"
    facts = ("references", "answer_type", "kind")
    free = False

    def _item(self, question: OpenQuestion, picture: Picture | None = None) -> Item:
        facts = {"references": question.references, "answer_type": _answer_type(question), "kind": question.kind}
        prompt = f"{question.text}\n{self.suffix}".strip()
        return Item(_item_id(question), _image_id(question.image), prompt, picture, facts)

    def _read(self, data: Dataset) -> list[OpenQuestion]:
        """A failed download is `Unavailable`, so that it cannot end a run that did not ask for VQA."""
        try:
            return data.ranks.first(lambda: read_questions(self.source, data.cache))
        except UserError as error:
            raise (Unavailable if self.source == "official" else UserError)(str(error)) from None

    def _sample(self, names: Iterable[str], data: Dataset) -> list[str]:
        limit = min(filter(None, (self.max_photos, data.max_val)), default=None)
        return shuffled(names, _image_id, data.seed, "val")[:limit]

    def _pictures(self, names: Sequence[str], data: Dataset) -> dict[str, Picture]:
        """By name, the pictures that are asked about."""
        if self.images or not data.annotated or (self.source != "official" and picture_at(names[0], self.source)):
            chosen = self._sample(names, data)
            try:
                found = find_pictures([{"image": name} for name in chosen], self.source, self.images, data.cache)
            except UserError as error:
                raise UserError(str(error).replace("images=", "vqa.images=")) from None
            return dict(zip(chosen, found, strict=True))
        if not (scored := _among_scored(names, data)):
            raise (Unavailable if self.source == "official" else UserError)(
                f"vqa.source={self.source} has no question about a scored photo of {data.val_name}. "
                "Name the folder of its photos with vqa.images=FOLDER."
            )
        return {name: scored[name] for name in self._sample(scored, data)}

    def _items(self, data: Dataset) -> tuple[list[Item], int]:
        """The items, with those about one photo together so that they share its pass; and the size of the source."""
        questions = self._read(data)
        by_image = grouped(questions, lambda question: question.image)
        pictures = self._pictures(list(by_image), data)
        items = [self._item(each, pictures[name]) for name in sorted(pictures) for each in by_image[name]]
        return items, len(questions)

    def _note_share(self, total: int) -> None:
        if len(self.items) < total:
            self.match_notes = [f"VQA: these scores are on {len(self.items):,} of its source's {total:,} questions."]

    def load(self, data: Dataset) -> Self:
        items, total = self._items(data)
        self.with_items(items, data, "official" if self.source == "official" else "file")
        data.reserve([], {item.image for item in items if isinstance(item.image, int)})
        self._note_share(total)
        return self

    def for_answers(self, records: Sequence[Record], sources: Sources) -> Matches:
        """Answers join by id, or by image and question if the references have no ids. Those may cover more photos."""
        questions = read_questions(str(sources.references or self.source), sources.cache)
        if questions[0].id:
            ids = [str(id_of(record, *ID_FIELDS)) for record in records]
        else:
            texts = (str(record.get("question") or record["prompt"]).removesuffix(self.suffix) for record in records)
            images = (_image_id(image_name(record) or "") for record in records)
            ids = [f"{image}: {text.strip()}" for image, text in zip(images, texts, strict=True)]
        given = set(ids)
        answered = {question.image for question in questions if _item_id(question) in given}
        self.with_items([self._item(q) for q in questions if q.image in answered or not answered], origin="given")
        self._note_share(len(questions))
        return list(zip(ids, records, strict=True))

    def score(self, replies: Sequence[Reply]) -> Outcome:
        facts = [item.facts for item in self.items]
        points = [
            100 * vqa_accuracy(reply.text, each["references"]) for each, reply in zip(facts, replies, strict=True)
        ]
        values = []
        for each, point, reply in zip(facts, points, replies, strict=True):
            groups = [each["answer_type"], *([f"kind/{kind}"] if (kind := _as_key(each["kind"])) else [])]
            by_group = {f"{group}/accuracy": point for group in groups}
            values.append({"accuracy": point, "length": len(reply.text.split())} | by_group)
        first = ["accuracy", "length", *(f"{name}/accuracy" for name in _ANSWER_TYPES)]
        others = sorted({key for each in values for key in each})
        measurement = Measurement.of_means(self.image_ids, values).select(*first, *others)
        exact = sum(len(each["references"]) < VOTERS for each in facts)
        note = (
            f"VQA: {exact:,} of {len(facts):,} questions have fewer than ten reference answers. There a reply must "
            "equal one of them, so the scores do not compare with published ones."
        )
        return self.outcome(replies, [{"accuracy": point} for point in points], [measurement], *[note] * bool(exact))
