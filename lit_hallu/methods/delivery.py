"""Which weights a run delivers: the last that passed the guard, or else the largest share of an update that does."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor, nn

log = logging.getLogger(__name__)

SHARES = (3 / 4, 1 / 2, 1 / 4, 1 / 8, 1 / 32, 1 / 128, 1 / 1024)

Weights = dict[str, Tensor]


def weights_of(module: nn.Module) -> Weights:
    """A copy on the host."""
    return {name: value.to("cpu", copy=True) for name, value in module.state_dict().items() if name != "_extra_state"}


def largest_share(module: nn.Module, initial: Weights, passes: Callable[[], bool]) -> tuple[float, Weights] | None:
    """The first of `SHARES` of the way from `initial` to the module's weights at which it `passes`, and those weights.

    The module ends with the weights that it came with, so that training goes on from the whole update.
    """
    trained = weights_of(module)
    if not all(value.isfinite().all() for value in trained.values()):
        return None  # no share of such an update is finite either
    try:
        for share in SHARES:
            log.info("Trying %.3g%% of the update.", 100 * share)
            scaled = {name: torch.lerp(initial[name], value, share) for name, value in trained.items()}
            module.load_state_dict(scaled, strict=False)
            if passes():
                return share, scaled
        return None
    finally:
        module.load_state_dict(trained, strict=False)
