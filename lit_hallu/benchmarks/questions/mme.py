"""MME (Fu et al., 2023): for each of 14 subtasks, accuracy plus the share of images fully right."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field
from torch import Tensor

from lit_hallu.benchmarks.answers.fields import IMAGE_FIELDS, id_of, label_of
from lit_hallu.benchmarks.base import Benchmark, Definitions, Item, Matches, Outcome, Record, Sources, subset
from lit_hallu.benchmarks.questions.yes_no import UNPARSED, WORDS, parser_note
from lit_hallu.components import TokenLimit
from lit_hallu.data.formats.tables import read_table
from lit_hallu.data.photos import coco_id
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError, some
from lit_hallu.files import read_text, schema_of
from lit_hallu.messages import Reply
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.objects.answers import parse_as_mme, parse_yes_no

if TYPE_CHECKING:
    from lit_hallu.data.dataset import Dataset

HALLUCINATION = ("existence", "count", "position", "color")  # on COCO's photos
PERCEPTION = (*HALLUCINATION, "posters", "celebrity", "scene", "landmark", "artwork", "OCR")
COGNITION = ("commonsense_reasoning", "numerical_calculation", "text_translation", "code_reasoning")
SUBTASKS = (*PERCEPTION, *COGNITION)
_SUMS = {"perception": PERCEPTION, "cognition": COGNITION, "hallucination": HALLUCINATION}

Parts = Annotated[list[Literal["perception", "cognition", "hallucination"]], Field(min_length=1)]
_Entry = tuple[str, str, str, str, Picture | None]  # subtask, image name, question, label, picture


def _items(entries: Iterable[_Entry]) -> list[Item | None]:
    """None for an unknown subtask. A question's id is its image and its label, with a count if those repeat."""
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
    """LLaVA has both in `question_id`, and VLMEvalKit names the image by its path. A number only counts rows."""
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
    """Tools replace MME's request for a yes or no with their own."""
    return " ".join(re.sub(r"please answer yes or no\.?", "", question.lower()).split())


def _by_question(records: Sequence[Record], items: Sequence[Item]) -> Matches:
    by_image: dict[int | str, list[Item]] = {}
    for item in sorted(items, key=lambda item: -len(item.prompt)):
        by_image.setdefault(item.image, []).append(item)
    matches = []
    for record in records:
        subtask, name = _subtask_and_image(record)
        if subtask in SUBTASKS:
            image, prompt = f"{subtask}/{Path(name).stem}", _bare(record["prompt"])
            asked = (item.id for item in by_image.get(image, []) if _bare(item.prompt) in prompt)
            matches.append((next(asked, f"{image}: {prompt}"), record))
    return matches


def _measure(counts: dict[int | str, tuple[str, list[int]]], subtasks: Sequence[str], unparsed_key: str) -> Measurement:
    """Takes each image's subtask and counts. A sum is given only if all its subtasks were asked."""
    own = {image: each for image, each in counts.items() if each[0] in subtasks}
    asked = [name for name in subtasks if any(subtask == name for subtask, _ in own.values())]

    def scores(totals: Tensor) -> dict[str, Tensor]:
        questions, right, images, both, unparsed = totals.unflatten(-1, (len(asked), -1)).unbind(-1)
        each = 100 * (right / questions + both / images)
        sums = {
            name: each[:, [asked.index(part) for part in parts]].sum(-1)
            for name, parts in _SUMS.items()
            if set(parts) <= set(asked)
        }
        return sums | dict(zip(asked, each.T, strict=True)) | {unparsed_key: 100 * unparsed.sum(-1) / questions.sum(-1)}

    table = [[count * (name == subtask) for name in asked for count in row] for subtask, row in own.values()]
    return Measurement.of_counts(list(own), table, scores)


@dataclass(eq=False)
class MmeBenchmark(Benchmark):
    """`source` is a hub id, a parquet file or the authors' folders. Its scores are each subtask's, and their sums.

    MME's rule reads a reply's first four characters. `parser="ours"` also finds an answer after a preamble.

        MmeBenchmark(source="MME_Benchmark").load(data).run(vlm.backbone).values()["perception"]
    """

    source: str = "lmms-lab-encoder/MME"
    max_new_tokens: TokenLimit = 16
    parser: Literal["ours", "official"] = "official"
    parts: Parts = field(default_factory=lambda: ["perception", "cognition"])

    title = "MME"
    facts = ("subtask", "label")
    definitions: ClassVar[Definitions] = {
        "cognition": ("Cognition", "The sum of the four subtasks on reasoning, up to 800.", "higher"),
        "hallucination": ("Hallucination subset", "The sum of existence, count, position and color.", "higher"),
        **{
            name: (
                name.replace("_", " ").capitalize(),
                "The percentages of questions and of photos answered rightly, added.",
                "higher",
            )
            for name in COGNITION
        },
        "cognition_unparsed": ("Unparsed, cognition", *UNPARSED[1:]),
    }

    @property
    def _subtasks(self) -> list[str]:
        return [subtask for subtask in SUBTASKS if any(subtask in _SUMS[part] for part in self.parts)]

    def load(self, data: "Dataset") -> Self:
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

    def describe_items(self) -> dict[str, Any]:
        return super().describe_items() | {"parser": self.parser}

    def score(self, replies: Sequence[Reply]) -> Outcome:
        answered = zip(self.items, replies, strict=True)
        ours = [WORDS[parse_yes_no(r.text, item.facts["subtask"] == "existence", item.prompt)] for item, r in answered]
        official = [WORDS[parse_as_mme(reply.text)] for reply in replies]
        parsed = ours if self.parser == "ours" else official
        by_image: dict[int | str, list[tuple[Item, str | None]]] = {}
        for item, word in zip(self.items, parsed, strict=True):
            by_image.setdefault(item.image, []).append((item, word))
        if odd := [image for image, answers in by_image.items() if len(answers) != 2]:
            raise UserError(f"MME has two questions for each image, but not for {some(odd)}.")
        counts = {}
        for image, answers in by_image.items():
            right = sum(word == item.facts["label"] for item, word in answers)
            unparsed = sum(word is None for _, word in answers)
            counts[image] = (answers[0][0].facts["subtask"], [2, right, 1, right == 2, unparsed])
        asked = {subtask for subtask, _ in counts.values()}
        # The two halves are resampled apart, so that neither's intervals depend on whether the other was asked.
        halves = {"unparsed": PERCEPTION, "cognition_unparsed": COGNITION}
        measurements = [_measure(counts, half, key) for key, half in halves.items() if asked & set(half)]
        notes = [
            f"MME has no {name} score without the subtasks {some(absent, 10)}."
            for name in self.parts
            if (absent := [subtask for subtask in _SUMS[name] if subtask not in asked])
        ]
        notes += [parser_note(self.title, ours, official, self.parser)] * (ours != official)
        return self.outcome(replies, [{"parsed": word} for word in parsed], measurements, *notes)
