"""Attention from bare products, since torch's fused kernel gains nothing from bf16 instructions."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from lit_hallu.backbone.cpu.products import product, serves
from lit_hallu.backbone.interventions.attention import visible_keys

_FEW_TOKENS = 128
_SHIFT = -44.0  # of attention scores, so that their sigmoid is their exp
_EXACT_TOTALS = (1e-33, 1e-5)  # of a row's sigmoids. Below, its terms underflow; above, they are off by more than that
_LONG_IMAGE = range(256, 4097)  # patches; fewer gain nothing, and the scores of more leave the processor's cache


def _weighted(weights: Tensor, value: Tensor) -> Tensor:
    """torch's own product in bf16 is oneDNN's too, and needs no transposed copy."""
    return weights @ value if value.dtype == torch.bfloat16 else product(weights, value.T.contiguous())


def _one_head(query: Tensor, key: Tensor, value: Tensor, shift: Tensor) -> Tensor:
    """Far below zero, the sigmoid is exp. oneDNN applies it within the product, before the scores are rounded.

    That serves while each row's largest score is within 30 or so of zero. Softmax would first find each maximum.
    """
    weights = product(query, key, shift, "sigmoid")
    totals = weights.sum(1, keepdim=True)
    least, most = totals.aminmax()
    if _EXACT_TOTALS[0] < least.item() and most.item() < _EXACT_TOTALS[1]:
        return _weighted(weights, value).div_(totals)
    return _weighted(product(query, key).softmax(1), value)


def _over_image(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """transformers' eager attention, one head at a time, so that the scores stay in the processor's cache."""
    heads = zip(*(each.flatten(0, 1) for each in (query * scale, key, value)), strict=True)
    shift = query.new_full(key.shape[2:3], _SHIFT)
    outputs = [_one_head(queries.contiguous(), keys.contiguous(), values, shift) for queries, keys, values in heads]
    return torch.stack(outputs, 1).unflatten(1, query.shape[:2]).transpose(0, 1).contiguous()


@lru_cache(1)
def _additive(mask: Tensor, version: int) -> Tensor:
    """All layers of a pass get the same mask. Minus infinity would give NaN where padding may attend to nothing."""
    return torch.where(mask, 0, torch.finfo(torch.float32).min)


def _few_tokens(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
    """For bf16. A second product gives what rounding took from the scores, so they are nearly those of fp32."""
    (rows, heads, tokens, width), shared = query.shape, key.shape[1]
    grouped, keys = query.reshape(rows * shared, -1, width), key.flatten(0, 1).mT
    rounded = torch.bmm(grouped, keys)
    scores = rounded.float().add_(rounded.baddbmm_(grouped, keys, beta=-1)).view(rows, heads, tokens, -1)
    weights = torch.add(_additive(mask, mask._version), scores, alpha=scale, out=scores).softmax(3).to(value.dtype)
    outputs = torch.bmm(weights.view(rows * shared, -1, key.shape[2]), value.flatten(0, 1))
    return outputs.view(rows, heads, tokens, -1).transpose(1, 2).contiguous()


def attend(module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Any = None, **options: Any) -> Any:
    """Inputs are (rows, heads, tokens, width). What neither kernel covers goes to transformers' own."""
    mask = options.pop("attention_mask", mask)
    special = options.get("dropout") or any(options.get(name) is not None for name in ("position_bias", "softcap"))
    if not special and serves(query, key):
        scale = options.get("scaling") or query.shape[3] ** -0.5
        causal = getattr(module, "is_causal", True) if options.get("is_causal") is None else options["is_causal"]
        if mask is None and not causal and query.shape == key.shape and key.shape[2] in _LONG_IMAGE:
            return _over_image(query, key, value, scale), None
        queries, keys = query.shape[2], key.shape[2]
        if queries <= _FEW_TOKENS and query.dtype == torch.bfloat16:
            visible = visible_keys(query, key, mask) if causal and queries in (1, keys) else mask
            if visible is not None and visible.dtype == torch.bool and visible.shape[-1] == keys:
                return _few_tokens(query, key, value, visible, scale), None
    return AttentionInterface()["sdpa"](module, query, key, value, mask, **options)
