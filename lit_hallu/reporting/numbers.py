"""Estimates as text, and a change in plain words."""

import re

from lit_hallu.metrics.intervals import Estimate

_LOWER_IS_BETTER = re.compile(r"chair_[si]|repetition|unparsed|unjudged|empty|(response|mention|hallucination)_rate")
_NEITHER = re.compile(r"length|truncated|pbo")


def _style(key: str, sign: str) -> str:
    small_scale = re.match(r"mmhal/(official_rule/)?score|judged/(accuracy|relevancy)", key)
    return f"{sign}.{3 if 'divergence' in key else 2 if small_scale else 1}f"


def number(key: str, estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None:
        return ""
    return "n/a" if estimate["value"] is None else format(estimate["value"], _style(key, sign))


def interval(key: str, estimate: Estimate | None, sign: str = "") -> str:
    if not estimate or None in (estimate["value"], estimate["low"], estimate["high"]):
        return number(key, estimate, sign)
    style = _style(key, sign)
    return f"{estimate['value']:{style}} [{estimate['low']:{style}}, {estimate['high']:{style}}]"


def aligned(columns: dict[str, list[str]]) -> list[str]:
    """The lines of a table for the terminal."""
    widths = [max(map(len, [name, *cells])) for name, cells in columns.items()]
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


def in_words(key: str, change: Estimate | None) -> str:
    """
    >>> [in_words("chair/chair_i", Estimate(value=-2, low=-3, high=high, n=300)) for high in (-1, 0.5)]
    ['better', 'within noise']
    """
    if not change or change["low"] is None or change["high"] is None:
        return ""
    if change["low"] == change["high"] == 0:
        return "unchanged"
    if change["n"] < 10:  # a bootstrap over so few images can give an interval of no width
        return "too few images to tell"
    if change["low"] <= 0 <= change["high"]:
        return "within noise"
    name, rose = key.rpartition("/")[2], change["low"] > 0
    if _NEITHER.fullmatch(name):
        return "higher" if rose else "lower"
    return "worse" if rose == bool(_LOWER_IS_BETTER.fullmatch(name)) else "better"
