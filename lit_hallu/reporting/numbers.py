"""Estimates as text, a change in plain words, and tests of many changes at once."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `lit-hallu runs` prints scores without importing torch
    from torch import Tensor

    from lit_hallu.metrics.intervals import Estimate

FEWEST_TESTED = 10  # a bootstrap over fewer photos can give an interval of no width
LEVEL = 0.05


def digits(key: str) -> int:
    small_scale = re.match(r"mmhal/(official_rule/)?score|judged/(accuracy|relevancy)", key)
    return 3 if "divergence" in key else 2 if small_scale else 1


def counted(count: int, noun: str = "photo") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def has_interval(estimate: Estimate) -> bool:
    return estimate["n"] > 1 and None not in (estimate["value"], estimate["low"], estimate["high"])


def number(key: str, estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None:
        return ""
    return "n/a" if estimate["value"] is None else f"{estimate['value']:{sign}z.{digits(key)}f}"


def interval(key: str, estimate: Estimate | None, sign: str = "") -> str:
    if not estimate or not has_interval(estimate):
        return number(key, estimate, sign)
    style = f"{sign}z.{digits(key)}f"
    return f"{estimate['value']:{style}} [{estimate['low']:{style}}, {estimate['high']:{style}}]"


def direction(change: float, better: str) -> str:
    """The word for a change that is not noise."""
    moved = "higher" if change > 0 else "lower"
    return moved if not better else "better" if moved == better else "worse"


def in_words(change: Estimate | None, better: str) -> str:
    """What a paired change means, given which direction is `better`.

    >>> [in_words(dict(value=-2, low=-3, high=high, n=300), "lower") for high in (-1, 0.5)]
    ['better', 'within noise']
    """
    if not change or change["value"] is None:
        return ""
    if change["value"] == 0 and not change["low"] and not change["high"]:
        return "unchanged"
    if change["n"] < FEWEST_TESTED or change["low"] is None or change["high"] is None:
        return "too few photos to tell"
    return "within noise" if change["low"] <= 0 <= change["high"] else direction(change["low"], better)


def p_value(changes: Tensor) -> float:
    """The two-sided p-value of a change's bootstrap draws: twice the share of them on the rarer side of zero."""
    changes = changes[changes.isfinite()]
    rarer = min(int((changes <= 0).sum()), int((changes >= 0).sum()))
    return min(2 * (rarer + 1) / (len(changes) + 1), 1.0)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's correction for the number of tests. None stands for no test.

    >>> holm([0.01, None, 0.04, 0.03])
    [0.03, None, 0.06, 0.06]
    """
    tests = sorted((p, at) for at, p in enumerate(p_values) if p is not None)
    corrected: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p, at) in enumerate(tests):
        corrected[at] = highest = max(highest, min(p * (len(tests) - rank), 1.0))
    return corrected
