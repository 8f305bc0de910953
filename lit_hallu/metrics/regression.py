"""Many logistic or ridge regressions at once."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Problem(NamedTuple):
    """Each column of `labels` and `used` defines a head, which is fitted for every site."""

    features: Tensor  # (sites, items, width)
    labels: Tensor  # (items, heads)
    used: Tensor  # (items, heads): the item's weight, which is 0 or False where the head does not train on it
    numeric: bool = False  # whether the labels are numbers, with half the squared error in place of the log-loss


def _principal_axes(features: Tensor) -> tuple[Tensor, Tensor]:
    """The right singular vectors (sites, width, rank), and the squared singular values (sites, rank, 1).

    They come from the smaller Gram matrix, which is several times quicker than an SVD.
    """
    is_wide = features.shape[1] < features.shape[2]
    squares, vectors = torch.linalg.eigh(features @ features.mT if is_wide else features.mT @ features)
    squares = squares.where(squares > 1e-12 * squares[:, -1:], 0)[..., None]
    return features.mT @ (vectors * squares.rsqrt().nan_to_num(posinf=0).mT) if is_wide else vectors, squares


class Regression:
    """The loss of all heads: SUM log-loss + penalty / 2 * |w|^2, on standardised features and in float64.

    It is a function of coordinates along the features' principal axes, scaled by the loss's greatest curvature along
    each. In those units, heads of very different scale converge together. The bias has no penalty.

    Args:
        problem: The features and labels.
        penalties: Each head's, in a shape that broadcasts to (sites, 1, heads).
    """

    def __init__(self, problem: Problem, penalties: Tensor) -> None:
        features, labels = problem.features.double(), problem.labels.double()
        spread, self.mean = torch.std_mean(features, 1, keepdim=True, correction=0)
        spread = spread.where(spread > 1e-5 * self.mean.abs(), torch.inf)  # constant, but for rounding
        features = (features - self.mean).div_(spread)
        axes, squares = _principal_axes(features)
        self.inputs, self.axes = features @ axes, axes.div_(spread.mT)
        self.used, self.numeric, self.penalties = problem.used.double(), problem.numeric, penalties
        curvature = 1 if self.numeric else 1 / 4
        self.unit, self.bias_unit = (curvature * squares + penalties).rsqrt(), (curvature * len(labels)) ** -0.5
        moments = torch.std_mean(labels, 0) if self.numeric else labels.new_tensor([1, 0])
        self.scale, self.offset = moments[0], moments[1]
        self.labels = (labels - self.offset) / self.scale

    def _scaled(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        weight, bias = (each.to(self.unit.device).double() for each in (weight[:, : self.unit.shape[1]], bias))
        return weight * self.unit, bias * self.bias_unit

    def loss(self, weight: Tensor, bias: Tensor) -> Tensor:
        """`weight` is (sites, rank or more, heads), and `bias` is (sites, 1, heads)."""
        weight, bias = self._scaled(weight, bias)
        outputs = self.inputs @ weight + bias
        if self.numeric:
            errors = (self.used * (outputs - self.labels) ** 2).sum() / 2
        else:
            errors = F.binary_cross_entropy_with_logits(
                outputs, self.labels.expand_as(outputs), self.used, reduction="sum"
            )
        return errors + (self.penalties * weight**2).sum() / 2

    @torch.no_grad()
    def for_features(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """From the coordinates that `loss` takes to weights (sites, width, heads) and biases for `features - mean`."""
        weight, bias = self._scaled(weight, bias)
        return self.axes @ weight * self.scale, bias * self.scale + self.offset


def lbfgs(parameters: Iterable[Tensor]) -> torch.optim.LBFGS:
    """An optimiser whose one step takes a `Regression` to its minimum."""
    return torch.optim.LBFGS(
        parameters, max_iter=300, tolerance_grad=1e-4, history_size=10, line_search_fn="strong_wolfe"
    )


def solve(problem: Problem, penalties: Tensor) -> tuple[Tensor, Tensor]:
    """Fits every head under every penalty.

    Returns weights (sites, width, penalties * heads) and biases (sites, 1, penalties * heads) for the raw features.
    """
    labels, used = (part.repeat(1, len(penalties)) for part in (problem.labels, problem.used))
    strengths = penalties.repeat_interleave(problem.labels.shape[1])
    regression = Regression(problem._replace(labels=labels, used=used), strengths)
    weight, bias = (torch.zeros_like(like, requires_grad=True) for like in (regression.unit, regression.unit[:, :1]))
    optimizer = lbfgs([weight, bias])

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = regression.loss(weight, bias)
        total.backward()
        return total

    optimizer.step(loss)
    weight, bias = regression.for_features(weight, bias)
    return weight, bias - regression.mean @ weight
