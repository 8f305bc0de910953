"""DeCo, dynamic correction decoding (Wang et al., 2025): add the logits of the earlier layer that is surest."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lit_hallu.backbone.interventions import Hooks
from lit_hallu.components import Amount, Count, Share
from lit_hallu.decoding.baselines.early_exits import EarlyExits
from lit_hallu.decoding.rescoring import Rescoring


def correct(logits: Tensor, earlier: Tensor, alpha: float, top_k: int, top_p: float) -> tuple[Tensor, Tensor]:
    """z + alpha m z_l, where m is the highest probability that any earlier layer gives a candidate, and l that layer.

    The candidates are the top k of z, cut to the fewest that hold top_p. `earlier` is (replies, layers, vocabulary).
    """
    top = logits.softmax(1).topk(min(top_k, logits.shape[1]))
    kept = top.values.cumsum(1) - top.values < top_p
    kept[:, 0] = True
    probabilities = earlier.softmax(2).gather(2, top.indices[:, None].expand(-1, earlier.shape[1], -1))
    confidence, layer = (probabilities * kept[:, None]).amax(2).max(1)
    allowed = torch.zeros_like(logits, dtype=torch.bool).scatter_(1, top.indices, kept)
    return logits + alpha * confidence[:, None] * earlier[range(len(layer)), layer], allowed


@dataclass(eq=False, kw_only=True)
class Deco(Rescoring):
    """Dynamic correction decoding: adds the logits of the earlier layer that is surest of a candidate token.

    Args:
        alpha: The weight of that layer's logits.
        top_k: The candidates are at most this many of the best tokens.
        top_p: They are the fewest that together have this probability.
        first_layer: The first layer to choose from, as a share of the depth. The default is layer 20 of 32.
        last_layer: The last one, likewise. The default is layer 28 of 32.
    """

    title = "DeCo"
    main_option = ("alpha", (0.15, 0.3, 0.6))

    alpha: Amount = 0.6
    top_k: Count = 20
    top_p: Share = 0.9
    first_layer: Share = 0.625
    last_layer: Share = 0.875

    def hooks(self) -> list[Hooks]:
        return [EarlyExits(self.backbone.engine.sites, self.first_layer, self.last_layer)]

    def score(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        return correct(logits[:, 0], logits[:, 1:], self.alpha, self.top_k, self.top_p)
