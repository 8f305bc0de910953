"""Hallucination at equal recall. A caption that is cut short names fewer objects, false and true alike."""

import bisect
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lit_hallu import metrics
from lit_hallu.metrics.chair import CaptionCounts
from lit_hallu.metrics.intervals import Measurement

Answers = Sequence[Mapping[str, Any]]
_CUTS = 100
_COUNTS = [CaptionCounts._fields.index(name) for name in ("rightly_named", "mentions", "false_mentions", "present")]


def _counts_by_cut(answers: Answers) -> Tensor:
    """The `_COUNTS` of each caption's first 0%, 1% ... 100% of words: (captions, cuts, 4)."""
    counts = torch.zeros(len(answers), _CUTS + 1, len(_COUNTS), dtype=torch.float64)
    for at, answer in enumerate(answers):
        starts, named = [word.start() for word in re.finditer(r"\S+", answer["answer"])], set()
        counts[at, 0, -1] = len(answer["truth"])
        for _, end, name in answer["mentions"]:
            true, false = name in answer["truth"], name in answer["hallucinated"]
            cut = math.ceil(_CUTS * bisect.bisect_left(starts, end) / len(starts))
            counts[at, cut] += torch.tensor([true and name not in named, true or false, false, False])
            named.add(name)
    return counts.cumsum(1)


def _scores(totals: Tensor) -> dict[str, Tensor]:
    """Recall and CHAIR_I, from summed `_COUNTS` in the last dimension."""
    counts = totals.new_zeros(*totals.shape[:-1], metrics.Chair.width)
    counts[..., _COUNTS] = totals
    return metrics.Chair.scores(counts)


def cut_curve(answers: Answers) -> tuple[list[float], list[float]]:
    """Recall and CHAIR_I, with every caption cut to the same share of its words, for each share."""
    scores = _scores(_counts_by_cut(answers).sum(0))
    has_mentions = scores["chair_i"].isfinite()
    return scores["recall"][has_mentions].tolist(), scores["chair_i"][has_mentions].tolist()


def _chair_i_at(totals: Tensor, recalls: Tensor, wanted: Tensor) -> Tensor:
    """CHAIR_I at the longest cut with the `wanted` recall, or between two cuts. NaN if no cut reaches that recall.

    `totals` is (draws, cuts, 4), and `recalls` is (draws, cuts).
    """
    draws, last = torch.arange(len(totals)), totals.shape[1] - 1
    shorter = ((recalls <= wanted[:, None]).sum(1) - 1).clamp(min=0)
    longer = (shorter + 1).clamp(max=last)
    share = (wanted - recalls[draws, shorter]) / (recalls[draws, longer] - recalls[draws, shorter])
    mixed = totals[draws, shorter].lerp(totals[draws, longer], share.where(shorter < last, 0)[:, None])
    return _scores(mixed)["chair_i"].where(recalls[:, -1] >= wanted, torch.nan)


def at_equal_recall(answers: Answers, reference: Answers) -> Measurement:
    """Compares two sets of captions of the same photos, by two scores.

    `chair_i`: the first's, cut short to the reference's recall. NaN if its own recall is lower.
    `change`: the first's CHAIR_I less the reference's, with whichever has the higher recall cut to the other's.
    """
    by_id = {str(answer["image_id"]): answer for answer in reference}
    sides = [answers, [by_id[str(answer["image_id"])] for answer in answers]]
    counts = [_counts_by_cut(side) for side in sides]

    def statistic(weights: Tensor) -> dict[str, Tensor]:
        own, other = (torch.tensordot(weights, each, 1) for each in counts)
        own_recalls, other_recalls = _scores(own)["recall"], _scores(other)["recall"]
        lower = own_recalls[:, -1].minimum(other_recalls[:, -1])
        return {
            "chair_i": _chair_i_at(own, own_recalls, other_recalls[:, -1]),
            "change": _chair_i_at(own, own_recalls, lower) - _chair_i_at(other, other_recalls, lower),
        }

    return Measurement([answer["image_id"] for answer in answers], statistic)
