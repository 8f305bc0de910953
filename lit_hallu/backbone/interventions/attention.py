"""Attention's scores for a few queries. The fused kernels give none, so they are computed again."""

from typing import Any

import torch
from torch import Tensor

from lit_hallu.errors import UserError


def attention_scores(query: Tensor, key: Tensor, options: dict[str, Any]) -> Tensor:
    """The logits (lines, heads, queries, keys) in fp32, without a mask, from an attention function's arguments."""
    if special := [name for name in ("softcap", "s_aux", "position_bias") if options.get(name) is not None]:
        raise UserError(f"This method needs plain dot-product attention, and this model's has a {special[0]}.")
    grouped = query.reshape(len(query), key.shape[1], -1, query.shape[3])  # several query heads share a key head
    scores = (grouped @ key.mT).float() * (options.get("scaling") or key.shape[3] ** -0.5)
    return scores.view(*query.shape[:3], -1)


def visible_keys(query: Tensor, key: Tensor, mask: Tensor | None) -> Tensor:
    """(lines or 1, 1, queries, keys): the mask that an attention function got, spelt out if it was None."""
    if mask is not None:
        return mask
    queries, keys = query.shape[2], key.shape[2]
    return torch.ones(1, 1, queries, keys, dtype=torch.bool, device=key.device).tril(keys - queries)
