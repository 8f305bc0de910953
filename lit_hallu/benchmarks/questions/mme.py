"""MME (Fu et al., 2023): for each of 14 subtasks, accuracy plus the share of images fully right."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self

import torch
from pydantic import Field

from lit_hallu.benchmarks.answers.fields import IMAGE_FIELDS, id_of, label_of
from lit_hallu.benchmarks.base import Item, Matches, Record, Sources, grouped, subset
from lit_hallu.benchmarks.questions.yes_no import (
    Answer,
    Parser,
    YesNoBenchmark,
    is_yes,
)
from lit_hallu.components import TokenLimit
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.formats.tables import read_table
from lit_hallu.data.photos import coco_id
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError, some
from lit_hallu.files import read_text, schema_of
from lit_hallu.metrics.intervals import Measurement, ScoreDraws
from lit_hallu.objects.answers import parse_as_mme

HALLUCINATION = ("existence", "count", "position", "color")  # on COCO's photos
PERCEPTION = (*HALLUCINATION, "posters", "celebrity", "scene", "landmark", "artwork", "OCR")
COGNITION = ("commonsense_reasoning", "numerical_calculation", "text_translation", "code_reasoning")
SUBTASKS = (*PERCEPTION, *COGNITION)
_SUMS = {"perception": PERCEPTION, "cognition": COGNITION, "hallucination": HALLUCINATION}

Parts = Annotated[list[Literal["perception", "cognition", "hallucination"]], Field(min_length=1)]
_Entry = tuple[str, str, str, str, Picture | None]  # subtask, image name, question, label, picture


def _items(entries: Iterable[_Entry]) -> list[Item | None]:
    """An item for each entry, or None if its subtask is unknown. An id is the image, the label and a count."""
    seen: Counter[str] = Counter()
    items: list[Item | None] = []
    for subtask, name, question, label, picture in entries:
        image, label = f"{subtask}/{Path(name).stem}", label.strip().lower()
        if label not in ("yes", "no"):
            raise ValueError(f"the label of {image} is {label!r}")
        seen[key := f"{image}/{label}"] += 1
        item = Item(f"{key}/{seen[key]}", image, question.strip(), picture, {"subtask": subtask, "label": label})
        items.append(item if subtask in SUBTASKS else None)
    return items


def _release(folder: Path) -> Iterator[_Entry]:
    """The authors' folders: a text file of two questions for each image, beside it or in a folder of their own."""
    for subtask in SUBTASKS:
        files = sorted(
            path for path in (folder / subtask).rglob("*") if path.is_file() and not path.name.startswith(".")
        )
        images = {path.stem: Picture(path) for path in files if path.suffix != ".txt"}
        for path in (path for path in files if path.suffix == ".txt"):
            for line in filter(str.strip, read_text(path).split("\n")):
                question, label = line.strip().split("\t")
                yield subtask, path.name, question, label, images[path.stem]


def _load(source: str, cache: Path) -> list[Item]:
    folder = Path(source).expanduser()
    with schema_of(source):
        if any((folder / subtask).is_dir() for subtask in SUBTASKS):
            entries: Iterable[_Entry] = _release(folder)
        else:
            rows = read_table(source, "test", ["image"], cache)
            entries = ((r["category"], r["question_id"], r["question"], r["answer"], r["image"]) for r in rows)
        return [item for item in _items(entries) if item]


def _subtask_and_image(record: Record) -> tuple[str, str]:
    """From LLaVA's `question_id`, or from the image's path. An id that is a number only counts rows."""
    name = id_of(record, "question_id", "image_path", "image", *IMAGE_FIELDS)
    if isinstance(name, int):
        name = id_of(record, "image_path", "image", *IMAGE_FIELDS, "question_id")
    path = PurePosixPath(str(name).replace("\\", "/"))
    subtasks = {subtask.lower(): subtask for subtask in SUBTASKS}
    in_path = next((part for part in reversed(path.parts[:-1]) if part.lower() in subtasks), path.parts[0])
    if len(path.parts) == 1 and not record.get("category"):
        raise KeyError("category")
    subtask = str(record.get("category") or in_path).strip()
    return subtasks.get(subtask.lower(), subtask), path.name


def _subtask_in(item_id: str) -> str:
    return item_id.partition("/")[0]


def _bare(question: str) -> str:
    """A question without MME's request for a yes or no, which tools replace with their own."""
    return " ".join(re.sub(r"please answer yes or no\.?", "", question.lower()).split())


def _by_question(records: Sequence[Record], items: Sequence[Item]) -> Matches:
    by_image = grouped(sorted(items, key=lambda item: -len(item.prompt)), lambda item: item.image)
    matches = []
    for record in records:
        subtask, name = _subtask_and_image(record)
        if subtask in SUBTASKS:
            image, prompt = f"{subtask}/{Path(name).stem}", _bare(record["prompt"])
            asked = (item.id for item in by_image.get(image, []) if _bare(item.prompt) in prompt)
            matches.append((next(asked, f"{image}: {prompt}"), record))
    return matches


def _measure(pairs: Sequence[list[Answer]], unparsed_key: str) -> Measurement:
    """Takes the two answers about each image. A sum of subtasks is given only if all of them were asked."""
    values = []
    for pair in pairs:
        right = sum(answer.said == is_yes(answer.item) for answer in pair)
        unparsed = sum(answer.said is None for answer in pair)
        points = 50 * right + 100 * (right == 2)  # up to 100 for accuracy, and 100 for having both right
        values.append({pair[0].item.facts["subtask"]: points, unparsed_key: 50 * unparsed})

    def with_sums(scores: ScoreDraws) -> ScoreDraws:
        complete = {name: subtasks for name, subtasks in _SUMS.items() if set(subtasks) <= scores.keys()}
        return scores | {name: torch.stack([scores[each] for each in own]).sum(0) for name, own in complete.items()}

    means = Measurement.of_means([pair[0].item.image for pair in pairs], values)
    return means.map(with_sums).select(*_SUMS, *SUBTASKS, unparsed_key)


@dataclass(eq=False)
class MmeBenchmark(YesNoBenchmark):
    """MME. Its scores are each subtask's, from 0 to 200, and their sums.

    Args:
        source: A hub id, a parquet file or the authors' folders.
        max_new_tokens: The token limit of a reply.
        parser: "official" reads a reply's first four characters. "ours" also finds an answer after a preamble.
        parts: The groups of subtasks to ask: "perception", "cognition" or "hallucination".
    """

    source: str = "lmms-lab-encoder/MME"
    max_new_tokens: TokenLimit = 16
    parser: Parser = "official"
    parts: Parts = field(default_factory=lambda: ["perception", "cognition"])

    title = "MME"
    facts = ("subtask", "label")
    official_rule = parse_as_mme

    @property
    def _subtasks(self) -> list[str]:
        return [subtask for subtask in SUBTASKS if any(subtask in _SUMS[part] for part in self.parts)]

    def load(self, data: Dataset) -> Self:
        """`data.max_val` counts the images of each subtask."""
        items = _load(self.source, data.cache)
        parts = ([item for item in items if item.facts["subtask"] == subtask] for subtask in self._subtasks)
        self.with_items([item for part in parts for item in subset(part, data)], data, "official")
        names = (f"{item.image}.jpg" for item in self.items if item.facts["subtask"] in HALLUCINATION)
        data.reserve([], {number for number in map(coco_id, names) if number is not None})
        return self

    def match(self, records: Sequence[Record], sources: Sources) -> Matches:
        """Cognition is scored only if both the answers and the references have it."""
        matches = super().match(records, sources)
        sides = ({_subtask_in(name) for name, _ in matches}, {_subtask_in(item.id) for item in self.items})
        has_cognition = all(side & set(COGNITION) for side in sides)
        kept = {subtask for subtask in self._subtasks if has_cognition or subtask in PERCEPTION}
        self.with_items([item for item in self.items if _subtask_in(item.id) in kept])
        return [(name, record) for name, record in matches if _subtask_in(name) in kept]

    def for_answers(self, records: Sequence[Record], sources: Sources) -> Matches:
        """The files of MME, lmms-eval and VLMEvalKit hold their labels. LLaVA's are matched by their questions."""
        references = sources.references
        has_questions = references and not (references.is_dir() and any(references.glob("*.txt")))
        if not all("label" in record for record in records):
            if references and not has_questions:
                raise UserError(f"references={references} must be MME's release, with a folder for each subtask.")
            self.with_items(_load(str(references or self.source), sources.cache), origin="given")
            return _by_question(records, self.items)
        own = _items((*_subtask_and_image(each), each.get("prompt", ""), label_of(each), None) for each in records)
        items = _load(str(references), sources.cache) if has_questions else [item for item in own if item]
        self.with_items(items, origin="given")
        return [(item.id, record) for item, record in zip(own, records, strict=True) if item]

    def asks_presence(self, item: Item) -> bool:
        return bool(item.facts["subtask"] == "existence")

    def measure(self, answers: Sequence[Answer]) -> tuple[list[Measurement], list[str]]:
        by_image = grouped(answers, lambda answer: answer.item.image)
        if odd := [image for image, pair in by_image.items() if len(pair) != 2]:
            raise UserError(f"MME has two questions for each image, but not for {some(odd)}.")
        measurements, notes = [], []
        # The two halves are resampled apart, so that neither's intervals depend on whether the other was asked.
        for unparsed_key, half in (("unparsed", PERCEPTION), ("cognition_unparsed", COGNITION)):
            if pairs := [pair for pair in by_image.values() if pair[0].item.facts["subtask"] in half]:
                measurements.append(_measure(pairs, unparsed_key))
        asked = {item.facts["subtask"] for item in self.items}
        for name in self.parts:
            if absent := [subtask for subtask in _SUMS[name] if subtask not in asked]:
                notes.append(f"MME has no {name} score without the subtasks {some(absent, 10)}.")
        return measurements, notes
