"""Scores of predictions, with intervals."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_hallu.metrics.intervals import Measurement
from lit_hallu.metrics.ranking import auroc
from lit_hallu.probing.tasks import Example, Target


def _merits(target: Target, labels: Tensor, predicted: Tensor) -> Tensor:
    """For each prediction of a class whether it is right, and for each of a number its squared error."""
    return (predicted == labels).double() if target.classes else (predicted - labels) ** 2


def _score_of(target: Target, labels: Tensor, merits: Tensor, weights: Tensor) -> Tensor:
    if target.classes:
        members = F.one_hot(labels.unique(return_inverse=True)[1]).double()
        return 100 * ((weights @ (merits[..., None] * members)) / (weights @ members)).mean(-1)
    centred = labels - labels.mean()
    return 100 * (1 - merits @ weights.T / (weights @ centred**2 - (weights @ centred) ** 2 / weights.sum(1)))


def main_score(target: Target, labels: Tensor, predicted: Tensor, weights: Tensor) -> Tensor:
    """(..., draws), in percent: the mean of the classes' accuracies, or for numbers the explained variance.

    Args:
        target: What is predicted.
        labels: (examples,), from `target.encode`.
        predicted: (..., examples), in the same form.
        weights: (draws, examples): how often each example counts.
    """
    return _score_of(target, labels, _merits(target, labels, predicted), weights)


def measure(target: Target, examples: Sequence[Example], outputs: Tensor, ranked: bool = True) -> Measurement:
    """The mean score of some probes' outputs (probes, examples, outputs). With `ranked`, two classes get AUROC too."""
    labels = target.encode(examples)
    merits = _merits(target, labels, target.choose(outputs)).mean(0)

    def statistic(weights: Tensor) -> dict[str, Tensor]:
        scores = {target.score: _score_of(target, labels, merits, weights)}
        if ranked and len(target.classes) == 2:
            scores["auroc"] = torch.stack([auroc(own[:, 0], labels == 1, weights) for own in outputs]).mean(0)
        return scores

    return Measurement([example.image_id for example in examples], statistic)


def means(images: Sequence[Hashable], groups: Sequence[str], values: Sequence[float]) -> Measurement:
    """The mean value in each group."""
    names = list(dict.fromkeys(groups))
    member = torch.tensor([[group == name for name in names] for group in groups], dtype=torch.float64)
    amounts = member * torch.tensor(values, dtype=torch.float64)[:, None]
    return Measurement(
        images, lambda weights: dict(zip(names, ((weights @ amounts) / (weights @ member)).T, strict=True))
    )
