"""Self-Validation's Accuracy and Relevancy: a judge sees the image and two captions, in both orders."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from torch import Tensor

from lit_hallu.benchmarks.base import Item, Matches, Outcome, Record, Sources
from lit_hallu.benchmarks.captions.chair import ChairBenchmark
from lit_hallu.benchmarks.judges.judge import Request
from lit_hallu.benchmarks.judges.judging import JudgedBenchmark
from lit_hallu.data.pictures import check
from lit_hallu.errors import UserError
from lit_hallu.messages import Reply
from lit_hallu.metrics.intervals import Measurement

if TYPE_CHECKING:
    from lit_hallu.data.dataset import Dataset

_PROMPT = """Two assistants described this image. Rate each description from 1 to 10 on two scales.
Accuracy: it says nothing that the image does not show.
Relevancy: it covers the image's main subjects and elements.

[Description 1]
{}

[Description 2]
{}

Reply with these two lines, and then your reasons:
Accuracy: <rating of 1> <rating of 2>
Relevancy: <rating of 1> <rating of 2>"""
_NUMBER = r"(10|[1-9](?:\.\d+)?)(?!\d)"


def parse_ratings(verdict: str) -> list[tuple[float, float]] | None:
    """For each description, its accuracy and relevancy.

    >>> parse_ratings("**Accuracy:** 7 9\\nRelevancy: 8, 10"), parse_ratings("Accuracy: 7 9")
    ([(7.0, 8.0), (9.0, 10.0)], None)
    """
    lines = [
        re.search(rf"{name}[*:\s]+{_NUMBER}[*, ]+{_NUMBER}", verdict.lower()) for name in ("accuracy", "relevancy")
    ]
    return [(float(lines[0][at]), float(lines[1][at])) for at in (1, 2)] if lines[0] and lines[1] else None


def _scores(totals: Tensor) -> dict[str, Tensor]:
    asked, judged, accuracy, relevancy = totals.T
    return {"accuracy": accuracy / judged, "relevancy": relevancy / judged, "unjudged": 100 - 100 * judged / asked}


@dataclass(eq=False)
class JudgedCaptions(JudgedBenchmark):
    """Takes a judge that sees images. `compare` gives each set of captions `accuracy` and `relevancy`, from 1 to 10.

    before, after = JudgedCaptions(judge=Judge("gpt-4o")).load(data).compare(plain_replies, decoded_replies)
    """

    title = "Judged captions"
    facts = ()
    captions = True
    paired = True

    def with_items(self, items: Sequence[Item], data: "Dataset | None" = None, origin: str | None = None) -> Self:
        super().with_items([replace(item, facts={}) for item in items], data, origin)
        if self.verdicts or not all(item.picture and item.picture.path.is_file() for item in items):
            raise UserError("Judging captions needs a judge and the images: give their data set as references=.")
        if data is None:
            check(self.pictures)
        return self

    def load(self, data: "Dataset") -> Self:
        return self.with_items([Item(str(p.id), p.id, data.prompt, p.picture) for p in data.val_photos], data)

    def for_answers(self, records: Sequence[Record], sources: Sources) -> Matches:
        chair = ChairBenchmark()
        matches = chair.for_answers(records, sources)
        self.with_items(chair.items, origin="given")
        return matches

    def own_items(self, records: Sequence[Record]) -> list[Item] | None:
        """If the images have moved, they are looked up in the references."""
        items = super().own_items(records)
        return items if items and all(item.picture for item in items) else None

    @cached_property
    def instructions(self) -> str:
        return _PROMPT

    def score(self, replies: Sequence[Reply]) -> Outcome:
        """One set of captions has nothing to be judged against."""
        return self.outcome(replies, [{}] * len(replies), [], self.postponed)

    def compare(self, before: Sequence[Reply], after: Sequence[Reply]) -> tuple[Outcome, Outcome]:
        def requests() -> list[Request]:
            rows = zip(self.items, before, after, strict=True)
            return [
                Request(_PROMPT.format(*order), picture=i.picture)
                for i, a, b in rows
                for order in ((a.text, b.text), (b.text, a.text))
            ]

        verdicts = self.judge_replies(requests, parse_ratings)
        if verdicts is None:
            return super().compare(before, after)
        parsed = [parse_ratings(verdict or "") for verdict in verdicts]
        outcomes = []
        for side, replies in enumerate((before, after)):  # an image counts only if both orders were judged
            ratings = [
                [(a + b) / 2 for a, b in zip(straight[side], swapped[1 - side], strict=True)]
                if straight and swapped
                else None
                for straight, swapped in zip(parsed[::2], parsed[1::2], strict=True)
            ]
            counts = [[1, rating is not None, *(rating or (0, 0))] for rating in ratings]
            measurement = Measurement.of_counts([item.image for item in self.items], counts, _scores)
            rows = [{"verdicts": verdicts[2 * at : 2 * at + 2], "ratings": rating} for at, rating in enumerate(ratings)]
            outcomes.append(self.outcome(replies, rows, [measurement], *self.unjudged(ratings)))
        return outcomes[0], outcomes[1]
