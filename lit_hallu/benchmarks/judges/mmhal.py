"""MMHal-Bench (Sun et al., 2023): a judge rates 96 answers from 0 to 6. Below 3 is a hallucination."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from lit_hallu.benchmarks.answers.fields import IMAGE_FIELDS, first_of
from lit_hallu.benchmarks.base import Item, Matches, Record, Sources, subset
from lit_hallu.benchmarks.judges.base import JudgedBenchmark
from lit_hallu.benchmarks.judges.judge import Request
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.download import unpacked
from lit_hallu.data.pictures import Picture
from lit_hallu.data.published.releases import MMHAL_PROMPT, constant_in
from lit_hallu.errors import UserError
from lit_hallu.files import read_records, read_text, schema_of
from lit_hallu.messages import Reply
from lit_hallu.metrics.intervals import Values


def parse_rating(verdict: str) -> int | None:
    """The one rating from 0 to 6 that a verdict gives, or None.

    >>> [parse_rating(text) for text in ("- **Rating:** 4, informative", "rating: 1 or rating: 5", "Rating: 10")]
    [4, None, None]
    """
    ratings = set(re.findall(r"rating[*\s]*:[*\s]*(\d+(?:\.\d+)?)", verdict.lower()))
    return int(min(ratings)) if len(ratings) == 1 and min(ratings) in list("0123456") else None


def official_rating(verdict: str) -> int:
    """The authors' rule, which published figures follow: 0 unless exactly one "rating: N" stands in the text.

    >>> [official_rating(text) for text in ("Rating: 4", "**Rating:** 4", "Rating: 10", "rating: 1 or rating: 5")]
    [4, 0, 1, 0]
    """
    ratings = set(re.findall("rating: ([0-6])", verdict.lower()))
    return int(min(ratings)) if len(ratings) == 1 else 0


def _item(row: Record, folder: Path | None = None) -> Item:
    picture = Picture(folder / "images" / row["image_src"].rpartition("/")[2]) if folder else None
    facts = {key: row[key] for key in ("question_type", "image_content", "gt_answer")}
    if isinstance(content := facts["image_content"], str):  # a table's cell holds the list as text
        facts["image_content"] = [name.strip(" '\"") for name in content.strip("[]").split(",")]
    return Item(_id(row), str(row["image_id"]), row["question"], picture, facts)


def _id(row: Record) -> str:
    return f"{row['image_id']}/{row['question_type']}"


def _template_in(folder: Path) -> Path:
    return next(folder.rglob("response_template.json"), folder / "response_template.json")


def _in_order(records: Sequence[Record], items: Sequence[Item]) -> bool:
    """Whether the records name no images, and follow the template's order. Some questions are asked of several."""
    images = {item.image for item in items}
    return len(records) == len(items) and all(
        str(first_of(record, IMAGE_FIELDS)) not in images
        and " ".join(item.prompt.split()) in " ".join(record.get("prompt", "").split())
        for record, item in zip(records, items, strict=True)
    )


def _id_among(record: Record, items: Sequence[Item]) -> str:
    """The id of a record's item. RLAIF-V's and LLaVA's records give only the question, and perhaps the image."""
    if {"image_id", "question_type"} <= record.keys():
        return _id(record)
    image, prompt = first_of(record, IMAGE_FIELDS), " ".join(record["prompt"].split())
    asked = [item for item in items if " ".join(item.prompt.split()) in prompt]
    if "image_id" in record or len(asked) > 1:
        asked = [item for item in asked if item.image == str(image)]
    return max(asked, key=lambda item: len(item.prompt)).id if asked else f"{image}: {prompt}"


@dataclass(eq=False)
class MmhalBenchmark(JudgedBenchmark):
    """MMHal-Bench. Its scores are `score` and `hallucination_rate`, and both again under `official_rule/`.

    Args:
        source: The benchmark's zip file, or that unpacked.
        prompt: A local copy of the judge's prompt: the authors' script, or a text file.
    """

    source: str = "hf://datasets/Shengcao1006/MMHal-Bench/test_data.zip"
    prompt: str | None = None

    title = "MMHal-Bench"
    facts = ("question_type", "image_content", "gt_answer")
    parse = staticmethod(parse_rating)

    def load(self, data: Dataset) -> Self:
        self.require_judge()
        path = _template_in(unpacked(self.source, data.cache))
        with schema_of(path):
            items = [_item(row, path.parent) for row in read_records(path)]
        return self.with_items(subset(items, data), data, "official")

    def for_answers(self, records: Sequence[Record], sources: Sources) -> Matches:
        """The authors' answer files are their template, filled in, so they need no references."""
        references = sources.references
        if references is None and all("gt_answer" in record for record in records):
            items = list({_id(record): _item(record) for record in records}.values())
        else:
            references = references or unpacked(self.source, sources.cache)
            path = _template_in(references) if references.is_dir() else references
            with schema_of(path):
                items = list(map(_item, read_records(path)))
        ids = [item.id for item in items] if _in_order(records, items) else [_id_among(each, items) for each in records]
        matches = list(zip(ids, records, strict=True))
        order = {name: place for place, (name, _) in enumerate(matches)}  # recorded verdicts follow the answers
        self.with_items(sorted(items, key=lambda item: order.get(item.id, -1)), origin="given")
        return matches

    @cached_property
    def instructions(self) -> str:
        path = MMHAL_PROMPT.fetch(self._cache, self.prompt)
        template = str(constant_in(path, "template")) if path.suffix == ".py" else read_text(path)
        if template.count("{}") != 4:
            raise UserError(f"{path} needs four {{}}: for the image's content, question, reference answer and reply.")
        return template

    def request(self, item: Item, reply: Reply) -> Request:
        content = ", ".join(item.facts["image_content"])
        return Request(self.instructions.format(content, item.prompt, item.facts["gt_answer"], reply.text))

    def values(self, item: Item, verdict: str, rating: int | None) -> Values:
        return {
            "score": rating,
            "hallucination_rate": None if rating is None else 100 * (rating < 3),
            "unjudged": 100 * (rating is None),
            "official_rule/score": official_rating(verdict),
            "official_rule/hallucination_rate": 100 * (official_rating(verdict) < 3),
            f"score_{item.facts['question_type']}": rating,
        }
