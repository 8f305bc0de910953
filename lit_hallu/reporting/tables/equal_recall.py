"""Hallucination at equal recall. A caption that is cut short names fewer objects, false and true alike."""

import bisect
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lit_hallu.metrics.intervals import Measurement

Answers = Sequence[Mapping[str, Any]]
_CUTS = 100


def _counts_by_cut(answers: Answers) -> Tensor:
    """(captions, cuts, 3): the true classes named, the mentions and the false ones in the first 0% to 100% of words."""
    counts = torch.zeros(len(answers), _CUTS + 1, 3, dtype=torch.float64)
    for at, answer in enumerate(answers):
        starts, named = [word.start() for word in re.finditer(r"\S+", answer["answer"])], set()
        for _, end, name in answer["mentions"]:
            true, false = name in answer["truth"], name in answer["hallucinated"]
            cut = math.ceil(_CUTS * bisect.bisect_left(starts, end) / len(starts))
            counts[at, cut] += torch.tensor([true and name not in named, true or false, false])
            named.add(name)
    return counts.cumsum(1)


def cut_curve(answers: Answers) -> tuple[list[float], list[float]]:
    """Recall and CHAIR_I, with every caption cut to the same share of its words, for each share."""
    named, mentions, false = _counts_by_cut(answers).sum(0).T
    present = sum(len(answer["truth"]) for answer in answers)
    return (100 * named / present)[mentions > 0].tolist(), (100 * false / mentions)[mentions > 0].tolist()


def _chair_i_at(totals: Tensor, recall: Tensor) -> Tensor:
    """At the longest cut that has this recall, mixing two neighbouring cuts where none has it exactly.

    `totals` is (draws, cuts, 3), with recall as its first count. NaN where the whole captions fall short.
    """
    draws, last = torch.arange(len(totals)), totals.shape[1] - 1
    cut = ((totals[..., 0] <= recall[:, None]).sum(1) - 1).clamp(min=0)
    shorter, longer = totals[draws, cut], totals[draws, (cut + 1).clamp(max=last)]
    share = ((recall - shorter[:, 0]) / (longer[:, 0] - shorter[:, 0])).where(cut < last, 0)
    _, mentions, false = shorter.lerp(longer, share[:, None]).T
    return (100 * false / mentions).where(totals[:, -1, 0] >= recall, torch.nan)


def at_equal_recall(answers: Answers, reference: Answers) -> Measurement:
    """Of two sets of captions of the same photos:

    `chair_i`: the first's, cut short to the reference's recall. NaN if its own recall is lower.
    `change`: the first's CHAIR_I less the reference's, with whichever has the higher recall cut to the other's.
    """
    by_id = {str(answer["image_id"]): answer for answer in reference}
    sides = [answers, [by_id[str(answer["image_id"])] for answer in answers]]
    counts = [_counts_by_cut(side) for side in sides]
    present = torch.tensor([[len(answer["truth"]) for answer in side] for side in sides], dtype=torch.float64)

    def statistic(weights: Tensor) -> dict[str, Tensor]:
        own, other = (torch.tensordot(weights, each, 1) for each in counts)
        for totals, objects in zip((own, other), present, strict=True):
            totals[..., 0] /= (weights @ objects)[:, None]
        lower = own[:, -1, 0].minimum(other[:, -1, 0])
        return {
            "chair_i": _chair_i_at(own, other[:, -1, 0]),
            "change": _chair_i_at(own, lower) - _chair_i_at(other, lower),
        }

    return Measurement([answer["image_id"] for answer in answers], statistic)
