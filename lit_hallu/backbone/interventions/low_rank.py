"""Low-rank updates that act beside their weights, as in training. Merged into half precision, most would round away."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from lit_hallu.backbone.interventions.hooks import Hooks, PassLayout, Tap


@dataclass(frozen=True, eq=False)
class LowRank:
    """Around a linear layer's `forward`, it acts as if `up @ down` had been added to the weight."""

    up: Tensor
    down: Tensor

    def __call__(self, forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        return forward(inputs) + F.linear(F.linear(inputs, self.down), self.up)


class LowRankUpdates(Hooks):
    """Takes the factors (up, down) of each linear layer."""

    def __init__(self, factors: Mapping[nn.Module, tuple[Tensor, Tensor]]) -> None:
        self._taps = [Tap(layer, "forward", LowRank(*pair)) for layer, pair in factors.items()]

    def taps(self, layout: PassLayout) -> list[Tap]:
        return self._taps
