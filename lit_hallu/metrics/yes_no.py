"""Scores of yes/no answers. Yes is the positive class, and an answer that says neither is wrong."""

from typing import NamedTuple

from torch import Tensor


class AnswerCounts(NamedTuple):
    """What one answer adds to the totals from which the scores are computed."""

    positives: int
    negatives: int
    yeses: int
    right_yes: int
    right_no: int
    unparsed: int


def answer_counts(answer: bool | None, label: bool) -> AnswerCounts:
    yes, no = answer is True, answer is False
    return AnswerCounts(label, not label, yes, yes and label, no and not label, answer is None)


def yes_no_scores(counts: Tensor) -> dict[str, Tensor]:
    """Every yes/no score. The last dimension of `counts` holds a sum of `AnswerCounts`."""
    positives, negatives, yeses, right_yes, right_no, unparsed = counts.unbind(-1)
    total = positives + negatives
    return {
        "accuracy": 100 * (right_yes + right_no) / total,
        "precision": 100 * right_yes / yeses,
        "recall": 100 * right_yes / positives,
        "f1": 200 * right_yes / (yeses + positives),
        "tnr": 100 * right_no / negatives,
        "pbo": 100 * yeses / total - 50,
        "unparsed": 100 * unparsed / total,
    }
