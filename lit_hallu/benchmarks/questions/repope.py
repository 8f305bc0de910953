"""RePOPE (Neuhaus and Hein, 2025): POPE's questions with corrected labels, less the ambiguous ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from lit_hallu.benchmarks.answers.files import join
from lit_hallu.benchmarks.answers.pope import question_id, question_item
from lit_hallu.benchmarks.answers.repope import match_corrected
from lit_hallu.benchmarks.base import Definitions, Item, Matches, Outcome, Record, Sources, is_ours
from lit_hallu.benchmarks.questions.pope import PopeBenchmark
from lit_hallu.benchmarks.questions.yes_no import ACCURACY, UNPARSED
from lit_hallu.data.pictures import Picture
from lit_hallu.data.published import pope
from lit_hallu.data.published.releases import REPOPE_LABELS
from lit_hallu.errors import UserError
from lit_hallu.messages import Reply
from lit_hallu.objects.answers import parse_as_dash

if TYPE_CHECKING:
    from lit_hallu.data.dataset import Dataset


def _label_files(place: Path) -> list[Path]:
    """The authors' repository holds POPE's own labels too, so the name must tell."""
    if place.is_dir():
        return sorted([*place.glob("*_repope_*.json"), *place.glob("annotations/*_repope_*.json")])
    return [place] * ("repope" in place.name.lower())


@dataclass(eq=False)
class RepopeBenchmark(PopeBenchmark):
    """`source` is one of RePOPE's files, or their folder; by default they are downloaded. Its scores are POPE's.

    The prompts are POPE's too, so after a run of the official POPE every reply is in the cache.

        RepopeBenchmark(images="coco/val2014").load(data).run(vlm.backbone).values()["adversarial/f1"]
    """

    title = "RePOPE"
    facts = ("sampler", "label", "corrected")
    rescores = ("pope",)
    definitions: ClassVar[Definitions] = {
        "f1": ("F1", "The harmonic mean of precision and recall, with yes as the positive answer.", "higher"),
        "accuracy": ACCURACY,
        "tnr": ("TNR", "True negative rate: the percentage of absent objects that get a no.", "higher"),
        "precision": ("Precision", "The percentage of yeses that are right.", "higher"),
        "recall": ("Recall", "The percentage of present objects that get a yes.", "higher"),
        "auroc": ("AUROC", "How often a present object leans more to yes than an absent one. 50 is chance.", "higher"),
        "pbo": ("PBO", "The percentage of yeses, minus 50. Fewer than half of the corrected labels are yes.", ""),
        "unparsed": UNPARSED,
    }

    def __post_init__(self) -> None:
        self._notes: list[str] = []

    def parse_officially(self, reply: str) -> bool | None:
        return parse_as_dash(reply)

    def _read(self, source: str, cache: Path) -> list[pope.Question]:
        if source == "official":
            paths = [REPOPE_LABELS[sampler].fetch(cache) for sampler in self.samplers]
        elif not (paths := _label_files(Path(source).expanduser())):
            raise UserError(f"{source} is no file like coco_repope_random.json, nor a folder of them.")
        return [question for path in paths for question in pope.read_questions(path)]

    def _picture(self, file: str, data: "Dataset") -> Picture:
        """The questions are never built, so `data.root` may well be another data set."""
        if self.images or (data.root and Path(data.root, "val2014").expanduser().is_dir()):
            return super()._picture(file, data)
        name = Path(file).name
        return Picture(data.cache / "coco/val2014" / name, url=f"{data.download}/val2014/{name}")

    def with_items(self, items: Sequence[Item], data: "Dataset | None" = None, origin: str | None = None) -> Self:
        """`corrected` tells our answers to RePOPE, which hold its labels, from ours to POPE."""
        items = [replace(item, facts=item.facts | {"corrected": True}) for item in items]
        return super().with_items(items, data, origin)

    def load(self, data: "Dataset") -> Self:
        return self._load(self.source or "official", data)

    def _with_questions(self, records: Sequence[Record], sources: Sources) -> list[Record]:
        """Each record with the sampler, image and text of the question of POPE's that it answers."""
        original = PopeBenchmark()
        matches = original.for_answers(records, sources)
        join(original, matches, records[0]["source_file"])
        by_id = dict(matches)
        return [
            by_id[item.id] | {"sampler": item.facts["sampler"], "image_id": item.image, "prompt": item.prompt}
            for item in original.items
        ]

    def for_answers(self, records: Sequence[Record], sources: Sources) -> Matches:
        """`references` is RePOPE's labels, or else the questions of POPE by which the answers are numbered."""
        references, source = sources.references, self.source or "official"
        is_complete = all(map(is_ours, records))  # as an answer to what was asked, which may be a part of RePOPE
        if references and _label_files(references):
            source = str(references)
        elif references and not is_complete:
            records, is_complete = self._with_questions(records, sources), True
        questions: dict[str, list[pope.Question]] = {}
        for question in self._read(source, sources.cache):
            if question.sampler in (*self.samplers, "all"):
                questions.setdefault(question.sampler, []).append(question)
        matched = match_corrected(records, questions)
        matches = [(question_id(question), record) for own in matched.values() for question, record in own]
        answered, chosen = dict(matches), [question for sampler in matched for question in questions[sampler]]
        scored = [question for question in chosen if question_id(question) in answered] if is_complete else chosen
        self.with_items(list(map(question_item, scored)), origin="given")
        self._notes = [f"RePOPE has labels for {len(matches):,} of the {len(records):,} answers."]
        if len(scored) < len(chosen):
            self._notes.append(
                f"{len(chosen) - len(scored):,} of RePOPE's {len(chosen):,} questions were not asked, as with "
                "data.max_val or POPE's older edition. The scores are on the others."
            )
        return matches

    def score(self, replies: Sequence[Reply]) -> Outcome:
        outcome = super().score(replies)
        return replace(outcome, notes=(*outcome.notes, *self._notes))
