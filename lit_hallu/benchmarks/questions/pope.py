"""POPE (Li et al., 2023): is this object in the image? Absent objects are drawn by three samplers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field
from torch import Tensor

from lit_hallu.benchmarks.answers.pope import match_questions, merged_file, question_item, self_labelled
from lit_hallu.benchmarks.base import Benchmark, Matches, Outcome, Record, Sources, subset
from lit_hallu.benchmarks.questions.yes_no import ONE_WORD, WORDS, measure_yes_no, parser_note
from lit_hallu.components import TokenLimit
from lit_hallu.data.photos import coco_id, in_order
from lit_hallu.data.pictures import Picture
from lit_hallu.data.published import pope
from lit_hallu.data.published.releases import POPE_EDITIONS, Release
from lit_hallu.errors import Unavailable
from lit_hallu.messages import Reply
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.objects.answers import parse_as_pope, parse_yes_no

if TYPE_CHECKING:
    from lit_hallu.data.dataset import Dataset

Samplers = Annotated[list[Literal["random", "popular", "adversarial"]], Field(min_length=1)]


@dataclass(eq=False)
class PopeBenchmark(Benchmark):
    """`source` is "built" (from the data), "official", "older", a question file or their folder.

    Its scores are those of `YesNo` and `auroc`, for each sampler and as their mean.

        PopeBenchmark(samplers=["random"]).load(data).run(vlm.backbone).values()["random/f1"]
    """

    source: str | None = None
    images: str | None = None
    samplers: Samplers = field(default_factory=lambda: ["random", "popular", "adversarial"])
    suffix: str = ONE_WORD
    parser: Literal["ours", "official"] = "ours"
    max_new_tokens: TokenLimit = 16

    title = "POPE"
    facts: ClassVar[tuple[str, ...]] = ("sampler", "label")

    def parse_officially(self, reply: str) -> bool | None:
        return parse_as_pope(reply)

    def _read(self, source: str, cache: Path) -> list[pope.Question]:
        if source in POPE_EDITIONS:
            names = [f"output/coco/coco_pope_{sampler}.json" for sampler in self.samplers]
            paths = [Release("RUCAIBox/POPE", POPE_EDITIONS[source], name).fetch(cache) for name in names]
        else:
            paths = pope.question_files(Path(source).expanduser())
        return [question for path in paths for question in pope.read_questions(path)]

    def _picture(self, file: str, data: "Dataset") -> Picture:
        name = Path(file).name
        if self.images or data.root:
            return Picture(Path(self.images or f"{data.root}/val2014").expanduser() / name)
        return Picture(data.cache / "coco/val2014" / name, url=f"{data.download}/val2014/{name}")

    def load(self, data: "Dataset") -> Self:
        return self._load(data.source_of(self.source), data)

    def _load(self, source: str, data: "Dataset") -> Self:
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

    def score(self, replies: Sequence[Reply]) -> Outcome:
        """Each sampler's scores, and their means."""
        ours = [parse_yes_no(reply.text, prompt=item.prompt) for item, reply in zip(self.items, replies, strict=True)]
        official = [None if r.details.get("no_answer") else self.parse_officially(r.text) for r in replies]
        parsed = ours if self.parser == "ours" else official
        answered = list(zip(self.items, replies, parsed, strict=True))
        places: dict[str, list[int]] = {}
        for at, item in enumerate(self.items):
            places.setdefault(item.facts["sampler"], []).append(at)
        parts = {sampler: measure_yes_no([answered[at] for at in own]) for sampler, own in places.items()}

        def statistic(weights: Tensor) -> dict[str, Tensor]:
            each = {sampler: part.statistic(weights[:, places[sampler]]) for sampler, part in parts.items()}
            means = {
                key: torch.stack([scores[key] for scores in each.values()]).mean(0) for key in next(iter(each.values()))
            }
            return means | {
                f"{s}/{key}": value for s, scores in each.items() if s != "all" for key, value in scores.items()
            }

        notes = [parser_note(self.title, ours, official, self.parser)]
        notes += ["POPE's questions are built."] * (self.origin == "built")
        verdicts = [
            {"parsed": WORDS[one], "parsed_officially": WORDS[other]} for one, other in zip(ours, official, strict=True)
        ]
        return self.outcome(replies, verdicts, [Measurement([item.image for item in self.items], statistic)], *notes)

    def describe_items(self) -> dict[str, Any]:
        return super().describe_items() | {"parser": self.parser}
