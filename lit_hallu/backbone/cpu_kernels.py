"""Faster kernels for a frozen model on an x86 CPU. They compute what torch's own do, up to rounding.

torch sends fp32 products to MKL, which runs at half of oneDNN's speed on AMD, and lays a weight out anew for each
product. Its fused attention gains nothing from bf16 instructions.
"""

from functools import cache, cached_property
from typing import Any

import psutil
import torch
from torch import Tensor, nn
from torch.nn import functional as F

_ATTENTION = "lit_hallu_cpu_sdpa"
_SMALL_WEIGHT = 2**16  # numbers; below this, oneDNN's set-up costs more than it gains
_BLOCK = 2048  # rows or columns of a large product, so that each part of it stays in the processor's cache
_FEW_TOKENS = 32
_LARGEST_TOTAL = 1e30  # bf16 and fp32 end at 3e38
_LONG_IMAGE = range(256, 4097)  # patches; fewer gain nothing, and the scores of more leave the processor's cache


@cache
def has_bf16() -> bool:
    """Without the instructions bf16 is emulated, several times slower than fp32."""
    return bool(torch.cpu._is_avx512_bf16_supported())


@cache
def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def _serves(inputs: Tensor, weight: Tensor) -> bool:
    """oneDNN's operators have no gradient, and know nothing of autocast."""
    if type(inputs) is not Tensor or not (inputs.is_cpu and inputs.dtype == weight.dtype and inputs.numel()):
        return False
    if torch.is_autocast_enabled("cpu") or (torch.is_grad_enabled() and (inputs.requires_grad or weight.requires_grad)):
        return False
    return _has_onednn() and (inputs.dtype == torch.float32 or (inputs.dtype == torch.bfloat16 and has_bf16()))


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
    activation, algorithm = ("gelu", "tanh") if gelu else ("none", "")
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, activation, [], algorithm)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, on any device."""
    if weight.numel() >= _SMALL_WEIGHT and inputs.numel() > 3 * inputs.shape[-1] and _serves(inputs, weight):
        return _product(inputs, weight, bias)
    return F.linear(inputs, weight, bias)


def add_product(out: Tensor, left: Tensor, right: Tensor, keep: bool) -> Tensor:
    """`out += left @ right` on any device, or without `keep`, `out = left @ right`."""
    if out.numel() < _SMALL_WEIGHT or not _serves(left, right):
        return out.addmm_(left, right, beta=int(keep))
    columns = right.T.contiguous()  # with other strides, oneDNN falls back to a kernel that takes minutes
    for rows, band in zip(left.split(_BLOCK), out.split(_BLOCK), strict=True):
        for part, block in zip(columns.split(_BLOCK), band.split(_BLOCK, 1), strict=True):
            (block.add_ if keep else block.copy_)(_product(rows, part))
    return out


class _PackedLinear(nn.Linear):
    """Keeps a second copy of its weight in oneDNN's layout, so the weight must not change."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, bias=False, device="meta")
        self.weight, self.bias = layer.weight, layer.bias

    @cached_property
    def _packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight.detach(), 64)

    def forward(self, input: Tensor) -> Tensor:
        return _product(input, self._packed, self.bias) if _serves(input, self.weight) else super().forward(input)


class _GeluLinear(_PackedLinear):
    """The first half of SigLIP's MLP. oneDNN applies GELU to each tile while that is still in the processor's cache."""

    def forward(self, input: Tensor) -> Tensor:
        if _serves(input, self.weight):
            return _product(input, self._packed, self.bias, gelu=True)
        return F.gelu(super().forward(input), approximate="tanh")


def _one_head(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Softmax's shift by each row's maximum takes half its time, and is needed only near the ends of exp's range."""
    weights = _product(query, key).exp_()
    totals = weights.sum(1, keepdim=True)
    if totals.min() > 1 / _LARGEST_TOTAL and totals.max() < _LARGEST_TOTAL:
        return _product(weights, value).div_(totals)
    return _product(_product(query, key).softmax(1), value)


def _over_image(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """transformers' eager attention, one head at a time, so that the scores stay in the processor's cache."""
    heads = zip(*(each.flatten(0, 1).contiguous() for each in (query * scale, key, value.mT)), strict=True)
    outputs = [_one_head(*head) for head in heads]
    return torch.stack(outputs).unflatten(0, query.shape[:2]).transpose(1, 2).contiguous()


def _few_tokens(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
    """For bf16. A second product gives what rounding took from the scores, so they are nearly those of fp32."""
    (rows, heads, tokens, width), shared = query.shape, key.shape[1]
    grouped, keys = query.reshape(rows * shared, -1, width), key.flatten(0, 1).mT
    rounded = grouped @ keys
    scores = (rounded.float() + torch.baddbmm(rounded, grouped, keys, beta=-1)).view(rows, heads, tokens, -1)
    # Not minus infinity, which would give NaN where padding may attend to nothing.
    weights = (scores * scale).masked_fill_(~mask, torch.finfo(scores.dtype).min).softmax(3).to(value.dtype)
    outputs = weights.view(rows, shared, -1, key.shape[2]) @ value
    return outputs.view(rows, heads, tokens, -1).transpose(1, 2).contiguous()


def _attend(module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Any = None, **options: Any) -> Any:
    """Inputs are (rows, heads, tokens, width). What neither kernel covers goes to transformers' own."""
    from transformers import AttentionInterface

    mask = options.pop("attention_mask", mask)
    special = options.get("dropout") or any(options.get(name) is not None for name in ("position_bias", "softcap"))
    if not special and _serves(query, key):
        scale = options.get("scaling") or query.shape[3] ** -0.5
        causal = getattr(module, "is_causal", True) if options.get("is_causal") is None else options["is_causal"]
        if mask is None and not causal and query.shape == key.shape and key.shape[2] in _LONG_IMAGE:
            return _over_image(query, key, value, scale), None
        plain_mask = mask is not None and mask.dtype == torch.bool and mask.shape[-1] == key.shape[2]
        if plain_mask and query.shape[2] <= _FEW_TOKENS and query.dtype == torch.bfloat16:
            return _few_tokens(query, key, value, mask, scale), None
    return AttentionInterface()["sdpa"](module, query, key, value, mask, **options)


class _ChannelsLastConv(nn.Module):
    """SigLIP's residual stream keeps this layout. By channel, every layer would transpose it for each sum and norm."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias, self._convolve = conv.weight, conv.bias, conv.forward

    def forward(self, pixels: Tensor) -> Tensor:
        return self._convolve(pixels).contiguous(memory_format=torch.channels_last)


def _is_siglip_mlp(name: str, module: nn.Module) -> bool:
    return (
        "vision" in name
        and {child for child, _ in module.named_children()} == {"fc1", "activation_fn", "fc2"}
        and getattr(getattr(module, "config", None), "hidden_act", None) == "gelu_pytorch_tanh"
    )


def accelerate(model: Any) -> None:
    """Put faster modules into a model of our own, whose weights no longer change.

    Weights are packed only if memory is ample. A module whose `forward` accelerate has wrapped stays as it is.
    """
    from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

    body = model.base_model
    modules = {name: module for name, module in body.named_modules() if "forward" not in vars(module)}
    layers = {name: m for name, m in modules.items() if type(m) is nn.Linear and m.weight.numel() >= _SMALL_WEIGHT}
    if 4 * sum(layer.weight.nbytes for layer in layers.values()) < psutil.virtual_memory().available:
        for name, layer in layers.items():
            body.set_submodule(name, _PackedLinear(layer))
    for name, module in modules.items():
        if name.endswith("patch_embedding") and isinstance(module, nn.Conv2d):
            body.set_submodule(name, _ChannelsLastConv(module))
        elif _is_siglip_mlp(name, module) and type(module.fc1) is _PackedLinear:
            module.fc1, module.activation_fn = _GeluLinear(module.fc1), nn.Identity()
    AttentionInterface.register(_ATTENTION, _attend)
    AttentionMaskInterface.register(_ATTENTION, AttentionMaskInterface()["sdpa"])
    parts = [module for module in model.modules() if isinstance(module, PreTrainedModel)]
    if model.is_backend_compatible() and all(part.config._attn_implementation == "sdpa" for part in parts):
        model.set_attn_implementation(_ATTENTION)
