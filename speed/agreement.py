"""When two sides agree. In half precision, the order of a sum can turn a near tie between two tokens."""

from collections.abc import Sequence

import torch

from lit_hallu.backbone import Backbone
from lit_hallu.messages import Exchange, Prompt

# How far one side's token may lie below the other's best, in logits. A step of bf16 is 0.125 for logits from 16 to 32.
_HALF_TOLERANCE, _FULL_TOLERANCE = 1.0, 1e-3


def require_ties(gaps: Sequence[float], dtype: torch.dtype, what: str) -> str:
    """`gaps` are the logits by which the sides' choices lie apart, 0 for equal ones. Returns what to report."""
    tolerance, largest = _FULL_TOLERANCE if dtype == torch.float32 else _HALF_TOLERANCE, max(gaps, default=0)
    if not all(gap <= tolerance for gap in gaps):
        raise AssertionError(f"The {what} differ: by {largest:.3g} logits, where rounding explains {tolerance}.")
    if not largest:
        return "all equal"
    return f"{sum(gap > 0 for gap in gaps)} of {len(gaps)} near ties, within {largest:.2f} logits"


def first_gap(backbone: Backbone, prompt: Prompt, ours: Sequence[int], theirs: Sequence[int]) -> float:
    """Where two greedy replies first part, how far their token lies below ours. After that they are incomparable."""
    at = next((at for at, (one, other) in enumerate(zip(ours, theirs, strict=False)) if one != other), None)
    if at is None:
        return 0.0 if len(ours) == len(theirs) else torch.inf
    (key,) = backbone.cache_states([Exchange(prompt, tuple(ours))])
    logits = backbone.head(backbone.store[key]["states"][at])
    return abs(float(logits[ours[at]] - logits[theirs[at]]))
