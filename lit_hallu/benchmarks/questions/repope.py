"""RePOPE (Neuhaus and Hein, 2025): POPE's questions with corrected labels, less the ambiguous ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from lit_hallu.benchmarks.answers.files import join
from lit_hallu.benchmarks.answers.pope import question_id, question_item
from lit_hallu.benchmarks.answers.repope import match_corrected
from lit_hallu.benchmarks.base import Item, Matches, Record, Sources, grouped, is_ours
from lit_hallu.benchmarks.questions.pope import PopeBenchmark
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.published.releases import REPOPE_LABELS
from lit_hallu.errors import UserError
from lit_hallu.objects.answers import parse_as_dash


def _label_files(place: Path) -> list[Path]:
    """RePOPE's label files at a path. They are told by their names, since POPE's own labels lie beside them."""
    if place.is_dir():
        return sorted([*place.glob("*_repope_*.json"), *place.glob("annotations/*_repope_*.json")])
    return [place] if "repope" in place.name.lower() else []


@dataclass(eq=False)
class RepopeBenchmark(PopeBenchmark):
    """RePOPE. Its scores and its prompts are POPE's, so after a run of the official POPE every reply is cached.

    Args:
        source: One of RePOPE's label files, or their folder. By default they are downloaded.
        images: The folder of COCO's val2014 photos. The default is the one in the data's root, or a download.
        samplers: The samplers of absent objects whose questions are asked.
        suffix: A line that follows each question.
        parser: "ours", or "official" for the authors' rule for reading a reply.
        max_new_tokens: The token limit of a reply.
    """

    title = "RePOPE"
    facts = ("sampler", "label", "corrected")
    rescores = ("pope",)
    official_rule = parse_as_dash

    def _files(self, source: str, cache: Path) -> list[Path]:
        if source == "official":
            return [REPOPE_LABELS[sampler].fetch(cache) for sampler in self.samplers]
        if paths := _label_files(Path(source).expanduser()):
            return paths
        raise UserError(f"{source} is no file like coco_repope_random.json, nor a folder of them.")

    def _image_folder(self, data: Dataset) -> str | None:
        """The questions are always about COCO's photos, and `data.root` may be another data set."""
        folder = super()._image_folder(data)
        return folder if folder and (self.images or Path(folder).expanduser().is_dir()) else None

    def with_items(self, items: Sequence[Item], data: Dataset | None = None, origin: str | None = None) -> Self:
        """Marks each item as `corrected`, so that `score` can tell our answers to RePOPE from those to POPE."""
        items = [replace(item, facts=item.facts | {"corrected": True}) for item in items]
        return super().with_items(items, data, origin)

    def load(self, data: Dataset) -> Self:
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
        is_complete = all(map(is_ours, records))  # our own run may have asked only a part of RePOPE
        if references and _label_files(references):
            source = str(references)
        elif references and not is_complete:
            records, is_complete = self._with_questions(records, sources), True
        wanted = [each for each in self._read(source, sources.cache) if each.sampler in (*self.samplers, "all")]
        questions = grouped(wanted, lambda question: question.sampler)
        matched = match_corrected(records, questions)
        matches = [(question_id(question), record) for own in matched.values() for question, record in own]
        answered, chosen = dict(matches), [question for sampler in matched for question in questions[sampler]]
        scored = [question for question in chosen if question_id(question) in answered] if is_complete else chosen
        self.with_items(list(map(question_item, scored)), origin="given")
        self.match_notes = [f"RePOPE has labels for {len(matches):,} of the {len(records):,} answers."]
        if len(scored) < len(chosen):
            self.match_notes.append(
                f"{len(chosen) - len(scored):,} of RePOPE's {len(chosen):,} questions were not asked, as with "
                "data.max_val or POPE's older edition. The scores are on the others."
            )
        return matches
