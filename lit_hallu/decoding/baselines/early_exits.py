"""What the model would predict if it stopped at earlier layers, for DeCo and VISTA."""

import torch
from torch import Tensor

from lit_hallu.backbone.interventions import Hooks, PassLayout, Site, SiteMap, Tap


def depths(layers: int, first: float, last: float) -> range:
    """The layers between two shares of the depth, both included.

    >>> depths(32, 0.625, 0.875)
    range(20, 29)
    """
    low, high = sorted(min(round(share * layers), layers - 1) for share in (first, last))
    return range(low, high + 1)


class EarlyExits(Hooks):
    """After a step, `states` (rows, layers, hidden) holds what entered these layers, after the final norm.

    `first` and `last` are shares of the depth. With `mean`, `states` holds the mean over those layers, which spares
    the head a product for each.
    """

    def __init__(self, sites: SiteMap, first: float, last: float, mean: bool = False) -> None:
        self.norm, self.mean, self._seen = sites.final_norm, mean, list[Tensor]()
        self._taps = [sites.tap(Site(depth, "input"), self._keep) for depth in depths(len(sites.blocks), first, last)]

    def _keep(self, states: Tensor) -> None:
        self._seen.append(states[:, -1])

    def _apply_norm(self, _: Tensor) -> None:  # within the pass, since a sharded norm has its weights only then
        normed = self.norm.forward(torch.stack(self._seen, 1))
        self.states = normed.mean(1, keepdim=True) if self.mean else normed

    def taps(self, layout: PassLayout) -> list[Tap]:
        self._seen = []
        return [*self._taps, Tap(self.norm, "input", self._apply_norm)] if layout.predicts else []
