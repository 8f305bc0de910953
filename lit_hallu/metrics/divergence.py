"""How far apart two next-token distributions are."""

import torch
from torch import Tensor


def jensen_shannon(logits: Tensor, other: Tensor) -> Tensor:
    """In nats, so between 0 and ln 2. Nothing is added to the probabilities, which would shrink it."""
    p, q = logits.softmax(-1), other.softmax(-1)
    entropies = [torch.special.entr(each).sum(-1) for each in ((p + q) / 2, p, q)]
    return (entropies[0] - (entropies[1] + entropies[2]) / 2).clamp(min=0)
