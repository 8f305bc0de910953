"""Matrix products through oneDNN.

torch sends fp32 products to MKL, which runs at half of oneDNN's speed on AMD, and lays a weight out anew for each
product.
"""

from functools import cache, cached_property
from typing import Any

import psutil
import torch
from torch import Tensor
from torch.nn import functional as F

SMALL_WEIGHT = 2**16  # numbers; below this, oneDNN's set-up costs more than it gains
_BLOCK = 2048  # rows or columns of a large product, so that each part of it stays in the processor's cache


@cache
def has_bf16() -> bool:
    """Without the instructions bf16 is emulated, several times slower than fp32."""
    return bool(torch.cpu._is_avx512_bf16_supported())


@cache
def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def is_ample(nbytes: int) -> bool:
    """Whether memory easily holds a second copy of that many bytes."""
    return 4 * nbytes < psutil.virtual_memory().available


def serves(inputs: Tensor, weight: Tensor) -> bool:
    """oneDNN's operators have no gradient, and know nothing of autocast."""
    if type(inputs) is not Tensor or not (inputs.is_cpu and inputs.dtype == weight.dtype and inputs.numel()):
        return False
    if torch.is_autocast_enabled("cpu") or (torch.is_grad_enabled() and (inputs.requires_grad or weight.requires_grad)):
        return False
    return _has_onednn() and (inputs.dtype == torch.float32 or (inputs.dtype == torch.bfloat16 and has_bf16()))


def pack(weight: Tensor) -> Tensor:
    """A copy in oneDNN's layout, for `product`."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, 64)


def product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None, then: str = "none") -> Tensor:
    """`then` is applied to each tile while that is still in the processor's cache."""
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, then, [], "tanh" if then == "gelu" else "")


def add_product(out: Tensor, left: Tensor, right: Tensor, keep: bool) -> Tensor:
    """`out += left @ right` on any device, or without `keep`, `out = left @ right`."""
    if out.numel() < SMALL_WEIGHT or not serves(left, right):
        return out.addmm_(left, right, beta=int(keep))
    columns = right.T.contiguous()  # with other strides, oneDNN falls back to a kernel that takes minutes
    for rows, band in zip(left.split(_BLOCK), out.split(_BLOCK), strict=True):
        for part, block in zip(columns.split(_BLOCK), band.split(_BLOCK, 1), strict=True):
            (block.add_ if keep else block.copy_)(product(rows, part))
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
        return pack(weight) if not self.weight.requires_grad and is_ample(weight.nbytes) else weight

    @cached_property
    def transposed(self) -> "PackedWeight":
        return PackedWeight(self.weight.T)

    def __call__(self, inputs: Tensor, bias: Tensor | None = None) -> Tensor:
        if self.weight.numel() < SMALL_WEIGHT or not serves(inputs.detach(), self.weight):
            return F.linear(inputs, self.weight, bias)
        return _FrozenProduct.apply(inputs, self, bias) if inputs.requires_grad else product(inputs, self.packed, bias)


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: PackedWeight, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return product(inputs, weight.packed, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.weight.transposed(gradient.contiguous()), None, None
