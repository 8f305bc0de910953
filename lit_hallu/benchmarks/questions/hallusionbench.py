"""HallusionBench (Guan et al., 2024): the same yes/no questions on a chart or an illusion, and on edited copies."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from lit_hallu.benchmarks.answers.fields import label_of
from lit_hallu.benchmarks.base import Item, Matches, Outcome, Record, Sources, grouped, subset
from lit_hallu.benchmarks.judges.base import JudgedBenchmark
from lit_hallu.benchmarks.judges.judge import Request
from lit_hallu.benchmarks.questions.yes_no import (
    ONE_WORD,
    Parser,
    is_yes,
)
from lit_hallu.components import TokenLimit
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.published.hallusionbench import Place, judge_prompt
from lit_hallu.data.published.image_sets import named_pictures
from lit_hallu.data.published.releases import HALLUSION_PROMPT, HALLUSION_QUESTIONS
from lit_hallu.files import read_rows, schema_of
from lit_hallu.messages import Reply
from lit_hallu.metrics.intervals import Measurement, Values
from lit_hallu.objects.answers import parse_yes_no

SIZE = 1129


def parse_verdict(verdict: str) -> str | None:
    """A judge's word: the one on a line of its own, or the opening one. Failing those, "incorrect" outranks others.

    >>> [parse_verdict(text) for text in ("Correct.", "It is not correct", "Unclear if it is correct", "Hm")]
    ['correct', 'incorrect', 'unclear', None]
    """
    text, word = verdict.lower().replace("not correct", "incorrect"), "(incorrect|correct|unclear)"
    alone = re.findall(rf"(?:^|[:.])[^\w\n]*{word}[^\w\n]*$", text, re.MULTILINE)
    words = alone[-1:] or re.findall(rf"\A\W*{word}\b", text) or re.findall(rf"\b{word}\b", text)
    return "incorrect" if "incorrect" in words else next(iter(words), None)


def _item(row: Record) -> Item:
    place, question = Place.of(row), str(row.get("question") or row.get("prompt", ""))
    facts = {
        "label": label_of({"label": row["gt_answer"]} if "gt_answer" in row else row),
        "question": question,
        "reference": row.get("gt_answer_details", ""),
        "figure": place.file,
    }
    return Item(place.id, place.set_id, question, None, facts)


def _row_of(record: Record) -> Record:
    """lmms-eval keeps the question's row in the document, or in each metric's entry."""
    return next((value for value in record.values() if isinstance(value, dict) and "set_id" in value), record)


def _read(place: str | Path | None, cache: Path) -> list[Item]:
    is_file = place and Path(place).expanduser().is_file()
    path = HALLUSION_QUESTIONS.fetch(cache, place) if is_file else HALLUSION_QUESTIONS.find(cache, place)
    with schema_of(path):
        return [_item(row) for row in read_rows(path)]


def _own_verdict(item: Item, reply: Reply) -> str | None:
    """The verdict without a judge, from the reply's yes or no."""
    said = parse_yes_no(reply.text, about_presence=False)
    return "unclear" if said is None else "correct" if said == is_yes(item) else "incorrect"


def _is_right(item: Item, reply: Reply, verdict: str) -> bool:
    """Without an image, an unclear reply or a refusal is right too. A null or an unfinished thought is not."""
    may_not_know = not item.facts["figure"] and reply.details.get("no_answer") in (None, "refusal")
    return verdict == "correct" or (verdict == "unclear" and may_not_know)


def _group_values(items: Sequence[Item], right: dict[str, bool | None]) -> list[tuple[int | str, Values]]:
    """The values of qAcc and fAcc, each with its set. A group counts only if all its answers were judged."""
    questions = grouped(items, lambda item: (item.image, item.id.rpartition("/")[2]))
    figures = grouped((item for item in items if item.facts["figure"]), lambda item: item.facts["figure"])
    values: list[tuple[int | str, Values]] = [(items[0].image, {"facc": None})]  # also if no figure was asked
    for key, groups in (("qacc", questions.values()), ("facc", figures.values())):
        for group in groups:
            marks = [right[item.id] for item in group]
            values.append((group[0].image, {key: None if None in marks else 100 * all(marks)}))
    return values


@dataclass(eq=False)
class HallusionBench(JudgedBenchmark):
    """HallusionBench. Its scores are `aacc`, `qacc`, `facc` and `unclear`.

    Args:
        source: HallusionBench.json, or its folder. By default it is downloaded.
        images: A folder, a zip file, a parquet file or a hub id.
        parser: "ours" reads a reply's yes or no. "official" has a judge read the reply.
        suffix: A line that follows each question. By default it asks for one word, unless a judge reads the reply.
        prompt: A local copy of the authors' utils.py, which holds the judge's prompt.
        max_new_tokens: The token limit of a reply.
    """

    source: str | None = None
    images: str = "lmms-lab-encoder/HallusionBench"
    parser: Parser = "ours"
    suffix: str | None = None
    prompt: str | None = None
    max_new_tokens: TokenLimit = 128

    title = "HallusionBench"
    facts = ("label", "question", "reference", "figure")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.needs_judge = self.parser == "official" or bool(self.verdicts)
        vars(self)["free"] = not self.needs_judge

    @cached_property
    def instructions(self) -> list[str]:
        return judge_prompt(HALLUSION_PROMPT.fetch(self._cache, self.prompt))

    def load(self, data: Dataset) -> Self:
        """`data.max_val` counts sets of figures."""
        self.require_judge()
        items = subset(_read(self.source, data.cache), data)
        files = filter(None, (item.facts["figure"] for item in items))
        pictures = named_pictures(self.images, files, "image", lambda row: str(Place.of(row).file), data.cache)
        suffix = ("" if self.needs_judge else ONE_WORD) if self.suffix is None else self.suffix
        asked = [
            replace(item, prompt=f"{item.prompt}\n{suffix}".strip(), picture=pictures.get(item.facts["figure"]))
            for item in items
        ]
        return self.with_items(asked, data, "official")

    def for_answers(self, records: Sequence[Record], sources: Sources) -> Matches:
        """The authors' answer files are their questions, filled in. Other tools ask only those with an image."""
        rows, references = list(map(_row_of, records)), sources.references or self.source
        places = list(map(Place.of, rows))
        is_labelled = all("gt_answer" in row or "index" in row for row in rows)
        if is_labelled and not references and (not self.needs_judge or "gt_answer_details" in rows[0]):
            self.with_given(map(_item, rows))
        else:
            asks_without_image = not all(place.file for place in places)
            items = [item for item in _read(references, sources.cache) if asks_without_image or item.facts["figure"]]
            self.with_items(items, origin="given")
        return [(place.id, record) for place, record in zip(places, records, strict=True)]

    def request(self, item: Item, reply: Reply) -> Request:
        first, second, third, last = self.instructions
        return Request(f"{first}{item.facts['question']}{second}{item.facts['reference']}{third}{reply.text}{last}")

    def score(self, replies: Sequence[Reply]) -> Outcome:
        if not self.needs_judge:
            verdicts = list(map(_own_verdict, self.items, replies))
        elif texts := self.judge_replies(lambda: list(map(self.request, self.items, replies)), parse_verdict):
            verdicts = [parse_verdict(text or "") for text in texts]
        else:
            return self.postponed(replies)
        right, values = {}, []
        for item, reply, verdict in zip(self.items, replies, verdicts, strict=True):
            right[item.id] = mark = None if verdict is None else _is_right(item, reply, verdict)
            accuracy = None if mark is None else 100 * mark
            values.append({"aacc": accuracy, "unclear": 100 * (verdict == "unclear"), "unjudged": 100 * (mark is None)})
        sets, of_groups = zip(*_group_values(self.items, right), strict=True)
        measurement = Measurement.of_means([*self.image_ids, *sets], [*values, *of_groups])
        measurement = measurement.select("aacc", "qacc", "facc", "unclear", "unjudged")
        reader = "A judge read the replies"
        if not self.needs_judge:
            measurement = measurement.without("unjudged")
            reader = "Each reply's yes or no was read, and no judge asked"
        note = (
            f"HallusionBench: {len(replies):,} of its {SIZE:,} questions, "
            f"{sum(not item.facts['figure'] for item in self.items)} of them without an image. {reader}. "
            f"Intervals resample the {len(set(sets))} sets of figures."
        )
        records = [{"verdict": verdict, "right": mark} for verdict, mark in zip(verdicts, right.values(), strict=True)]
        return self.outcome(replies, records, [measurement], note, *self.unjudged(verdicts))

    def describe_items(self) -> dict[str, Any]:
        return super().describe_items() | {"parser": "official" if self.needs_judge else "ours"}
