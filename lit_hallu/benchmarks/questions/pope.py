"""POPE (Li et al., 2023): is this object in the image? Absent objects are drawn by three samplers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import Field

from lit_hallu.benchmarks.answers.pope import match_questions, merged_file, question_item, self_labelled
from lit_hallu.benchmarks.base import Matches, Record, Sources, grouped, subset
from lit_hallu.benchmarks.questions.yes_no import (
    ONE_WORD,
    WORDS,
    Answer,
    Parser,
    YesNoBenchmark,
    measure_yes_no,
)
from lit_hallu.components import TokenLimit
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import coco_id, in_order
from lit_hallu.data.pictures import Picture
from lit_hallu.data.published import pope
from lit_hallu.data.published.releases import POPE_EDITIONS, Release
from lit_hallu.errors import Unavailable
from lit_hallu.metrics.intervals import Measurement, ScoreDraws
from lit_hallu.objects.answers import parse_as_pope

Samplers = Annotated[list[Literal["random", "popular", "adversarial"]], Field(min_length=1)]


def _with_means(scores: ScoreDraws) -> ScoreDraws:
    """Puts each score's mean over the samplers first. Questions of no known sampler ("all") have only that mean."""
    by_score = grouped(scores, lambda key: key.rpartition("/")[2])
    means = {name: torch.stack([scores[key] for key in keys]).mean(0) for name, keys in by_score.items()}
    return means | {key: value for key, value in scores.items() if not key.startswith("all/")}


@dataclass(eq=False)
class PopeBenchmark(YesNoBenchmark):
    """POPE. Its scores are those of `YesNo` and `auroc`, for each sampler and as their mean.

    Args:
        source: "built" (from the data, the default with a local data set), "official", "older" (the first edition),
            a question file or their folder.
        images: The folder of the photos that the questions name. The default is COCO's val2014.
        samplers: The samplers of absent objects whose questions are asked.
        suffix: A line that follows each question.
        parser: "ours", or "official" for the authors' rule for reading a reply.
        max_new_tokens: The token limit of a reply.
    """

    source: str | None = None
    images: str | None = None
    samplers: Samplers = field(default_factory=lambda: ["random", "popular", "adversarial"])
    suffix: str = ONE_WORD
    parser: Parser = "ours"
    max_new_tokens: TokenLimit = 16

    title = "POPE"
    facts: ClassVar[tuple[str, ...]] = ("sampler", "label")
    official_rule: ClassVar[Callable[[str], bool | None]] = parse_as_pope

    def _files(self, source: str, cache: Path) -> list[Path]:
        if source not in POPE_EDITIONS:
            return pope.question_files(Path(source).expanduser())
        names = [f"output/coco/coco_pope_{sampler}.json" for sampler in self.samplers]
        return [Release("RUCAIBox/POPE", POPE_EDITIONS[source], name).fetch(cache) for name in names]

    def _read(self, source: str, cache: Path) -> list[pope.Question]:
        return [question for path in self._files(source, cache) for question in pope.read_questions(path)]

    def _image_folder(self, data: Dataset) -> str | None:
        """None if the photos must be downloaded."""
        return self.images or (f"{data.root}/val2014" if data.root else None)

    def _picture(self, file: str, data: Dataset) -> Picture:
        name = Path(file).name
        if folder := self._image_folder(data):
            return Picture(Path(folder).expanduser() / name)
        return Picture(data.cache / "coco/val2014" / name, url=f"{data.download}/val2014/{name}")

    def load(self, data: Dataset) -> Self:
        return self._load(data.source_of(self.source), data)

    def _load(self, source: str, data: Dataset) -> Self:
        if source == "built":
            photos = pope.choose_photos(data.val_photos, data.seed)
            if not photos:
                raise Unavailable(
                    f"POPE needs images with {pope.POSITIVES} classes or more, and {data.val_name} has none."
                )
            pictures = {photo.id: photo.picture for photo in photos}
            questions = [q for name in self.samplers for q in pope.build_questions(photos, name, data.seed)]
        else:
            questions = [q for q in self._read(source, data.cache) if q.sampler in (*self.samplers, "all")]
            pictures = {q.image_id: self._picture(q.file, data) for q in questions}
        questions.sort(key=lambda q: in_order(q.image_id))
        self.with_items(
            subset([question_item(q, self.suffix, pictures[q.image_id]) for q in questions], data), data, source
        )
        if source != "built":
            ids = (coco_id(picture.path.name) for picture in self.pictures)
            data.reserve([], {number for number in ids if number is not None})
        return self

    def for_answers(self, records: Sequence[Record], sources: Sources) -> Matches:
        references = sources.references
        if not (references or self.source) and any("label" in record for record in records):
            items, matches = self_labelled(records)
        else:
            merged = merged_file(references) if references else None
            questions = self._read(
                str(merged.parent if merged else references or self.source or "official"), sources.cache
            )
            items, matches = match_questions(records, questions, merged)
        self.with_items(items, origin="given")
        return matches

    def parsed_fields(self, ours: Answer, official: Answer) -> Record:
        return {"parsed": WORDS[ours.said], "parsed_officially": WORDS[official.said]}

    def measure(self, answers: Sequence[Answer]) -> tuple[list[Measurement], list[str]]:
        by_sampler = grouped(answers, lambda answer: answer.item.facts["sampler"])
        parts = [measure_yes_no(own).prefixed(f"{sampler}/") for sampler, own in by_sampler.items()]
        notes = ["POPE's questions are built."] if self.origin == "built" else []
        return [Measurement.join(*parts).map(_with_means)], notes
