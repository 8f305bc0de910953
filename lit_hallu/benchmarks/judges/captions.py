"""Self-Validation's Accuracy and Relevancy: a judge sees the image and two captions, in both orders."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from lit_hallu.benchmarks.base import Item, Matches, Outcome, Record, Sources
from lit_hallu.benchmarks.captions.chair import ChairBenchmark
from lit_hallu.benchmarks.judges.base import JudgedBenchmark
from lit_hallu.benchmarks.judges.judge import Request
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import check
from lit_hallu.errors import UserError
from lit_hallu.messages import Reply
from lit_hallu.metrics.intervals import Measurement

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


@dataclass(eq=False)
class JudgedCaptions(JudgedBenchmark):
    """Judged captions. `compare` gives each of two sets of captions `accuracy` and `relevancy`, from 1 to 10.

    Args:
        judge: A model that sees images.
    """

    title = "Judged captions"
    facts = ()
    captions = True
    paired = True

    def with_items(self, items: Sequence[Item], data: Dataset | None = None, origin: str | None = None) -> Self:
        super().with_items([replace(item, facts={}) for item in items], data, origin)
        if self.verdicts or not all(item.picture and item.picture.path.is_file() for item in items):
            raise UserError("Judging captions needs a judge and the images: give their data set as references=.")
        if data is None:
            check(self.pictures)
        return self

    def load(self, data: Dataset) -> Self:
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
        return self.postponed(replies)

    def _requests(self, before: Sequence[Reply], after: Sequence[Reply]) -> list[Request]:
        """Two for each image, with the captions in both orders."""
        requests = []
        for item, first, second in zip(self.items, before, after, strict=True):
            requests.append(Request(_PROMPT.format(first.text, second.text), picture=item.picture))
            requests.append(Request(_PROMPT.format(second.text, first.text), picture=item.picture))
        return requests

    def _rated(self, replies: Sequence[Reply], verdicts: Sequence[str | None], side: int) -> Outcome:
        """The outcome of the captions before (side 0) or after (1). An image counts if both orders were judged."""
        records, values = [], []
        for pair in zip(verdicts[::2], verdicts[1::2], strict=True):
            straight, swapped = (parse_ratings(verdict or "") for verdict in pair)
            ratings = None
            if straight and swapped:
                ratings = [(one + other) / 2 for one, other in zip(straight[side], swapped[1 - side], strict=True)]
            accuracy, relevancy = ratings or (None, None)
            values.append({"accuracy": accuracy, "relevancy": relevancy, "unjudged": 100 * (ratings is None)})
            records.append({"verdicts": list(pair), "ratings": ratings})
        notes = self.unjudged([record["ratings"] for record in records])
        return self.outcome(replies, records, [Measurement.of_means(self.image_ids, values)], *notes)

    def compare(self, before: Sequence[Reply], after: Sequence[Reply]) -> tuple[Outcome, Outcome]:
        verdicts = self.judge_replies(lambda: self._requests(before, after), parse_ratings)
        if verdicts is None:
            return self.postponed(before), self.postponed(after)
        return self._rated(before, verdicts, 0), self._rated(after, verdicts, 1)
