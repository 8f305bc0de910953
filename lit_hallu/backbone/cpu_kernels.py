"""Faster kernels for a frozen model on an x86 CPU. They compute what torch's own do, up to rounding.

torch sends fp32 products to MKL, which runs at half of oneDNN's speed on AMD, and lays a weight out anew for each
product. Its fused attention gains nothing from bf16 instructions.
"""

from functools import cache, cached_property, lru_cache
from typing import Any

import psutil
import torch
from torch import Tensor, nn
from torch.nn import functional as F

_ATTENTION = "lit_hallu_cpu_sdpa"
_SMALL_WEIGHT = 2**16  # numbers; below this, oneDNN's set-up costs more than it gains
_BLOCK = 2048  # rows or columns of a large product, so that each part of it stays in the processor's cache
_FEW_TOKENS = 128
_SHIFT = -44.0  # of attention scores, so that their sigmoid is their exp
_EXACT_TOTALS = (1e-33, 1e-5)  # of a row's sigmoids. Below, its terms underflow; above, they are off by more than that
_LONG_IMAGE = range(256, 4097)  # patches; fewer gain nothing, and the scores of more leave the processor's cache


@cache
def has_bf16() -> bool:
    """Without the instructions bf16 is emulated, several times slower than fp32."""
    return bool(torch.cpu._is_avx512_bf16_supported())


@cache
def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def _is_ample(nbytes: int) -> bool:
    """Whether memory easily holds a second copy of that many bytes."""
    return 4 * nbytes < psutil.virtual_memory().available


def _serves(inputs: Tensor, weight: Tensor) -> bool:
    """oneDNN's operators have no gradient, and know nothing of autocast."""
    if type(inputs) is not Tensor or not (inputs.is_cpu and inputs.dtype == weight.dtype and inputs.numel()):
        return False
    if torch.is_autocast_enabled("cpu") or (torch.is_grad_enabled() and (inputs.requires_grad or weight.requires_grad)):
        return False
    return _has_onednn() and (inputs.dtype == torch.float32 or (inputs.dtype == torch.bfloat16 and has_bf16()))


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None, then: str = "none") -> Tensor:
    """`then` is applied to each tile while that is still in the processor's cache."""
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, then, [], "tanh" if then == "gelu" else "")


def add_product(out: Tensor, left: Tensor, right: Tensor, keep: bool) -> Tensor:
    """`out += left @ right` on any device, or without `keep`, `out = left @ right`."""
    if out.numel() < _SMALL_WEIGHT or not _serves(left, right):
        return out.addmm_(left, right, beta=int(keep))
    columns = right.T.contiguous()  # with other strides, oneDNN falls back to a kernel that takes minutes
    for rows, band in zip(left.split(_BLOCK), out.split(_BLOCK), strict=True):
        for part, block in zip(columns.split(_BLOCK), band.split(_BLOCK, 1), strict=True):
            (block.add_ if keep else block.copy_)(_product(rows, part))
    return out


class PackedWeight:
    """A weight (outputs, inputs). If it is frozen, its first use on a CPU makes a second copy in oneDNN's layout.

    Calling it is `F.linear`, on any device.
    """

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedWeight, (self.weight,)  # oneDNN's layout cannot be pickled

    @cached_property
    def packed(self) -> Tensor:
        weight = self.weight.detach().contiguous()
        if self.weight.requires_grad or not _is_ample(weight.nbytes):
            return weight
        return torch.ops.mkldnn._reorder_linear_weight(weight, 64)

    @cached_property
    def transposed(self) -> "PackedWeight":
        return PackedWeight(self.weight.T)

    def __call__(self, inputs: Tensor, bias: Tensor | None = None) -> Tensor:
        if self.weight.numel() < _SMALL_WEIGHT or not _serves(inputs.detach(), self.weight):
            return F.linear(inputs, self.weight, bias)
        return _FrozenProduct.apply(inputs, self, bias) if inputs.requires_grad else _product(inputs, self.packed, bias)


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: PackedWeight, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return _product(inputs, weight.packed, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.weight.transposed(gradient.contiguous()), None, None


class _PackedLinear(nn.Linear):
    """Its weight must not change."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, bias=False, device="meta")
        self.weight, self.bias, self._multiply = layer.weight, layer.bias, PackedWeight(layer.weight.detach())

    def forward(self, input: Tensor) -> Tensor:
        return self._multiply(input, self.bias)


class _GeluLinear(_PackedLinear):
    """The first half of SigLIP's MLP."""

    def forward(self, input: Tensor) -> Tensor:
        if _serves(input, self.weight):
            return _product(input, self._multiply.packed, self.bias, then="gelu")
        return F.gelu(super().forward(input), approximate="tanh")


def _one_head(query: Tensor, key: Tensor, value: Tensor, shift: Tensor) -> Tensor:
    """Far below zero, the sigmoid is exp. oneDNN applies it within the product, before the scores are rounded.

    That serves while each row's largest score is within 30 or so of zero. Softmax would first find each maximum.
    """
    weights = _product(query, key, shift, "sigmoid")
    totals = weights.sum(1, keepdim=True)
    least, most = totals.aminmax()
    if _EXACT_TOTALS[0] < least.item() and most.item() < _EXACT_TOTALS[1]:
        return _product(weights, value).div_(totals)
    return _product(_product(query, key).softmax(1), value)


def _over_image(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """transformers' eager attention, one head at a time, so that the scores stay in the processor's cache."""
    heads = zip(*(each.flatten(0, 1).contiguous() for each in (query * scale, key, value.mT)), strict=True)
    shift = query.new_full(key.shape[2:3], _SHIFT)
    outputs = [_one_head(queries, keys, values, shift) for queries, keys, values in heads]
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
    if _is_ample(sum(layer.weight.nbytes for layer in layers.values())):
        for name, layer in layers.items():
            body.set_submodule(name, _PackedLinear(layer))
    fuses_gelu = torch.backends.cpu.get_cpu_capability() != "AVX2"  # there, oneDNN's GELU is slower than torch's
    for name, module in modules.items():
        if name.endswith("patch_embedding") and isinstance(module, nn.Conv2d):
            body.set_submodule(name, _ChannelsLastConv(module))
        elif fuses_gelu and _is_siglip_mlp(name, module) and type(module.fc1) is _PackedLinear:
            module.fc1, module.activation_fn = _GeluLinear(module.fc1), nn.Identity()
    AttentionInterface.register(_ATTENTION, _attend)
    AttentionMaskInterface.register(_ATTENTION, AttentionMaskInterface()["sdpa"])
    parts = [module for module in model.modules() if isinstance(module, PreTrainedModel)]
    if model.is_backend_compatible() and all(part.config._attn_implementation == "sdpa" for part in parts):
        model.set_attn_implementation(_ATTENTION)
