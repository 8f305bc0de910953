"""HallusionBench (Guan et al., 2024): the same yes/no questions on a chart or an illusion, and on edited copies."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from torch import Tensor

from lit_hallu.benchmarks.answers.fields import label_of
from lit_hallu.benchmarks.base import Definitions, Item, Matches, Outcome, Record, Sources, subset
from lit_hallu.benchmarks.judges.judge import Judge, Request
from lit_hallu.benchmarks.judges.judging import JudgedBenchmark
from lit_hallu.benchmarks.questions.yes_no import ONE_WORD, WORDS
from lit_hallu.components import TokenLimit
from lit_hallu.data.published.hallusionbench import Place, judge_prompt
from lit_hallu.data.published.image_sets import named_pictures
from lit_hallu.data.published.releases import HALLUSION_PROMPT, HALLUSION_QUESTIONS
from lit_hallu.files import read_rows, schema_of
from lit_hallu.messages import Reply
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.objects.answers import parse_yes_no

if TYPE_CHECKING:
    from lit_hallu.data.dataset import Dataset

SIZE = 1129


def parse_verdict(verdict: str) -> str | None:
    """A word that opens the verdict or has a line of its own. Else "incorrect" comes first, as for the authors.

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


def _is_right(item: Item, reply: Reply, verdict: str) -> bool:
    """Without an image, not knowing is right too. A reply that never came is not that."""
    may_not_know = not item.facts["figure"] and reply.details.get("no_answer") in (None, "refusal")
    return verdict == "correct" or (verdict == "unclear" and may_not_know)


def _set_counts(judged: Sequence[tuple[Item, bool | None, bool]]) -> list[int]:
    """Takes each item, whether it is right (None if unjudged) and whether its reply is unclear."""
    questions: dict[str, list[bool | None]] = {}
    figures: dict[str, list[bool | None]] = {}
    for item, right, _ in judged:
        questions.setdefault(item.id.rpartition("/")[2], []).append(right)
        if item.facts["figure"]:
            figures.setdefault(item.facts["figure"], []).append(right)
    counts = []
    for groups in ([[right] for _, right, _ in judged], questions.values(), figures.values()):
        whole = [group for group in groups if None not in group]
        counts += [sum(map(all, whole)), len(whole)]
    return [*counts, sum(unclear for _, _, unclear in judged), len(judged)]


def _scores(totals: Tensor) -> dict[str, Tensor]:
    shares = 100 * totals[:, 0::2] / totals[:, 1::2]
    scores = dict(zip(("aacc", "qacc", "facc", "unclear"), shares.T, strict=True))
    return scores | {"unjudged": 100 - 100 * totals[:, 1] / totals[:, -1]}


@dataclass(eq=False)
class HallusionBench(JudgedBenchmark):
    """`source` is HallusionBench.json or its folder, and `images` a folder, a zip file, a parquet file or a hub id.

    Its scores are `aacc`, `qacc` and `facc`. By default a reply's yes or no is read, and `suffix` asks for one.
    `parser="official"` asks the bare question, and has a judge read the reply, with the `prompt` of the authors'
    utils.py.

        HallusionBench(images="hallusion_bench.zip").load(data).run(vlm.backbone).values()["aacc"]
    """

    source: str | None = None
    images: str = "lmms-lab-encoder/HallusionBench"
    parser: Literal["ours", "official"] = "ours"
    suffix: str | None = None
    prompt: str | None = None
    max_new_tokens: TokenLimit = 128

    title = "HallusionBench"
    facts = ("label", "question", "reference", "figure")
    definitions: ClassVar[Definitions] = {
        "aacc": ("aAcc", "The percentage of all questions answered rightly. Always no scores 57.1.", "higher"),
        "qacc": ("qAcc", "The percentage of questions answered rightly on every figure of their set.", "higher"),
        "facc": ("fAcc", "The percentage of figures with all their questions answered rightly.", "higher"),
        "unclear": ("Unclear", "The percentage of replies with no answer. They are right only without an image.", ""),
        "unjudged": ("Unjudged", "The percentage of replies with no verdict. They enter no mean.", "lower"),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        self._is_judged = self.parser == "official" or bool(self.verdicts)
        vars(self)["free"] = not self._is_judged

    @property
    def _asked_judge(self) -> Judge | None:
        return super()._asked_judge if self._is_judged else None

    def require_judge(self) -> None:
        if self._is_judged:
            super().require_judge()

    @cached_property
    def instructions(self) -> list[str]:
        return judge_prompt(HALLUSION_PROMPT.fetch(self._cache, self.prompt))

    def load(self, data: "Dataset") -> Self:
        """`data.max_val` counts sets of figures."""
        self.require_judge()
        items = subset(_read(self.source, data.cache), data)
        files = filter(None, (item.facts["figure"] for item in items))
        pictures = named_pictures(self.images, files, "image", lambda row: str(Place.of(row).file), data.cache)
        suffix = ("" if self._is_judged else ONE_WORD) if self.suffix is None else self.suffix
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
        if is_labelled and not references and (not self._is_judged or "gt_answer_details" in rows[0]):
            items = list({item.id: item for item in map(_item, rows)}.values())
        else:
            items = _read(references, sources.cache)
            if all(place.file for place in places):
                items = [item for item in items if item.facts["figure"]]
        self.with_items(items, origin="given")
        return [(place.id, record) for place, record in zip(places, records, strict=True)]

    def _requests(self, replies: Sequence[Reply]) -> list[Request]:
        first, second, third, last = self.instructions
        return [
            Request(f"{first}{item.facts['question']}{second}{item.facts['reference']}{third}{reply.text}{last}")
            for item, reply in zip(self.items, replies, strict=True)
        ]

    def _verdicts(self, replies: Sequence[Reply]) -> list[str | None] | None:
        if self._is_judged:
            texts = self.judge_replies(lambda: self._requests(replies), parse_verdict)
            return texts and [parse_verdict(text or "") for text in texts]
        words = (WORDS[parse_yes_no(reply.text, about_presence=False)] for reply in replies)
        return [
            "unclear" if word is None else "correct" if word == item.facts["label"] else "incorrect"
            for item, word in zip(self.items, words, strict=True)
        ]

    def score(self, replies: Sequence[Reply]) -> Outcome:
        if (verdicts := self._verdicts(replies)) is None:
            return self.outcome(replies, [{}] * len(replies), [], self.postponed)
        sets: dict[int | str, list[tuple[Item, bool | None, bool]]] = {}
        records = []
        for item, reply, verdict in zip(self.items, replies, verdicts, strict=True):
            right = None if verdict is None else _is_right(item, reply, verdict)
            sets.setdefault(item.image, []).append((item, right, verdict == "unclear"))
            records.append({"verdict": verdict, "right": right})
        hidden = () if self._is_judged else ("unjudged",)
        measurement = Measurement.of_counts(
            list(sets),
            list(map(_set_counts, sets.values())),
            lambda totals: {key: value for key, value in _scores(totals).items() if key not in hidden},
        )
        reader = (
            "A judge read the replies" if self._is_judged else "Each reply's yes or no was read, and no judge asked"
        )
        note = (
            f"HallusionBench: {len(replies):,} of its {SIZE:,} questions, "
            f"{sum(not item.facts['figure'] for item in self.items)} of them without an image. {reader}. "
            f"Intervals resample the {len(sets)} sets of figures."
        )
        return self.outcome(replies, records, [measurement], note, *self.unjudged(verdicts))

    def describe_items(self) -> dict[str, Any]:
        return super().describe_items() | {"parser": "official" if self._is_judged else "ours"}
