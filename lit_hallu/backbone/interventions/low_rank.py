"""Low-rank updates that act beside their weights, as in training. Merged into half precision, most would round away."""

from collections.abc import Callable, Mapping
from functools import partial

from torch import Tensor, nn
from torch.nn import functional as F

from lit_hallu.backbone.interventions.hooks import Hooks, PassLayout, Tap


def _updated(up: Tensor, down: Tensor, forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    return forward(inputs) + F.linear(F.linear(inputs, down), up)


class LowRankUpdates(Hooks):
    """Each linear layer acts as if the product of its factors (up, down) had been added to its weight."""

    def __init__(self, factors: Mapping[nn.Module, tuple[Tensor, Tensor]]) -> None:
        self._taps = [Tap(layer, "forward", partial(_updated, *pair)) for layer, pair in factors.items()]

    def taps(self, layout: PassLayout) -> list[Tap]:
        return self._taps
