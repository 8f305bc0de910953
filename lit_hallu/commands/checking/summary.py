"""What `check` remembers of the rows that have streamed past: their scores, and their confidences."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lit_hallu.benchmarks.base import Outcome, Outcomes
from lit_hallu.benchmarks.captions.invented import DEFINITIONS, scores_of, text_counts
from lit_hallu.commands.checking.chunks import BAD_PHOTO, NO_PHOTO, NOT_ENGLISH, CheckedRow
from lit_hallu.commands.checking.outputs import confidence_of
from lit_hallu.errors import UserError
from lit_hallu.files import digest
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.reporting.checked import CheckedPage
from lit_hallu.reporting.results import Results, scores

_MOST_PHOTOS = 10_000  # beyond that, the bootstrap draws random groups of photos, which gives the same intervals
_GROUP_DIGITS = 3  # of a photo's key, which name its group
_EMPTY = "empty"
_NOTES = {
    NO_PHOTO: "rows have no photo, or several, and were not checked",
    BAD_PHOTO: "rows have a photo that cannot be read, and were not checked",
    NOT_ENGLISH: "texts are not in English, and were not checked",
    _EMPTY: "texts are empty, refusals, or thinking without an answer",
}


class Summary:
    """It holds two numbers for each row.

    Args:
        kinds: The kinds of claim that are checked.
    """

    def __init__(self, kinds: Sequence[str]) -> None:
        self.kinds, self.page = kinds, CheckedPage()
        self._confidences = array("d")  # infinite for a row that every threshold keeps, or none
        self._totals: dict[str, Any] = {}  # the sums of `text_counts`, by photo or by group of photos
        self._digits: int | None = None
        self._photos = array("Q")
        self._odd, self._examples = Counter[str](), defaultdict[str, list[str]](list)

    def _count(self, photo: str, counts: Any) -> None:
        self._totals[photo[: self._digits]] = self._totals.get(photo[: self._digits], 0) + counts
        if not self._digits and len(self._totals) > _MOST_PHOTOS:
            earlier, self._totals, self._digits = self._totals, {}, _GROUP_DIGITS
            for each in earlier.items():
                self._count(*each)

    def add(self, checked: CheckedRow) -> None:
        row, number, confidence = checked.row, len(self._confidences) + 1, confidence_of(checked) or 0.0
        if oddity := checked.unchecked or (None if any(turn.text for turn in row.turns) else _EMPTY):
            self._odd[oddity] += 1
            if self._odd[oddity] <= 5:
                self._examples[oddity].append(f"row {number}" + (f" ({row.picture.path.name})" if row.picture else ""))
        self._confidences.append(confidence if not oddity else math.inf if oddity == NO_PHOTO else -math.inf)
        if row.picture and checked.unchecked != BAD_PHOTO:
            self._photos.append(int(row.picture.key[:16], 16))
            for turn, claims in zip(row.turns, checked.claims, strict=True):
                self._count(row.picture.key, np.array(text_counts(claims, read=not checked.unchecked), dtype=float))
                if not checked.unchecked:
                    self.page.add(number, row.picture, turn.text, claims)

    def kept(self, min_confidence: float) -> list[bool]:
        """For each row, whether it is kept. One without a photo always is, and an empty or unchecked one never."""
        return [confidence >= min_confidence for confidence in self._confidences]

    def _notes(self) -> list[str]:
        rows = len(self._confidences)
        notes = [
            f"{count:,} of {rows:,} {_NOTES[oddity]}: {', '.join(self._examples[oddity])}{' and more' * (count > 5)}."
            for oddity, count in self._odd.items()
        ]
        if finite := list(filter(math.isfinite, self._confidences)):
            thresholds = dict.fromkeys(f"{each:.2g}" for each in np.quantile(finite, (0.1, 0.25, 0.5, 0.75)))
            shares = (f"{100 * sum(self.kept(float(each))) / rows:.0f}% at {each}" for each in thresholds)
            notes.append(f"Of the rows, min_confidence= keeps {', '.join(shares)}.")
        return notes

    def results(self, folder: Path, notes: Sequence[str], others: Outcomes, provenance: dict[str, Any]) -> Results:
        """The scores `check/*` with these notes, and those of `others`."""
        if not self._totals:
            raise UserError("No row has a photo that can be read.")
        statistic = partial(scores_of, details=set(self.kinds) != {"object"})
        measurement = Measurement.of_counts(list(self._totals), np.stack(list(self._totals.values())), statistic)  # type: ignore[arg-type]
        outcome = Outcome([], [measurement], (*notes, *self._notes()), (), "Checker", DEFINITIONS)
        results = Results.of(folder, {"check": outcome, **others}, None, provenance)
        if self._digits:  # the draws stand for the photos, and not for their groups
            photos = np.unique(self._photos)
            of_photos: dict[str, Any] = {"images": digest(photos.tobytes().hex()), "n": len(photos)}
            results.draws |= {k: replace(each, **of_photos) for k, each in results.draws.items() if "check/" in k}
            results.metrics = scores(results.draws)
        return results
