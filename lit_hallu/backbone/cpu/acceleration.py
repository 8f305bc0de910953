"""Puts the faster kernels into a model."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_hallu.backbone.cpu import products
from lit_hallu.backbone.cpu.llama_block import LlamaBlock, is_llama_block
from lit_hallu.backbone.cpu.products import PackedWeight, is_ample, product, serves

_ATTENTION = "lit_hallu_cpu_sdpa"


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
        if serves(input, self.weight):
            return product(input, self._multiply.packed, self.bias, then="gelu")
        return F.gelu(super().forward(input), approximate="tanh")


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

    from lit_hallu.backbone.cpu.attention import attend

    body = model.base_model
    modules = {name: module for name, module in body.named_modules() if "forward" not in vars(module)}
    linear = {name: module for name, module in modules.items() if type(module) is nn.Linear}
    layers = {name: layer for name, layer in linear.items() if layer.weight.numel() >= products.SMALL_WEIGHT}
    if is_ample(sum(layer.weight.nbytes for layer in layers.values())):
        for name, layer in layers.items():
            body.set_submodule(name, _PackedLinear(layer))
    fuses_gelu = torch.backends.cpu.get_cpu_capability() != "AVX2"  # there, oneDNN's GELU is slower than torch's
    for name, module in modules.items():
        if name.endswith("patch_embedding") and isinstance(module, nn.Conv2d):
            body.set_submodule(name, _ChannelsLastConv(module))
        elif fuses_gelu and _is_siglip_mlp(name, module) and type(module.fc1) is _PackedLinear:
            module.fc1, module.activation_fn = _GeluLinear(module.fc1), nn.Identity()
    AttentionInterface.register(_ATTENTION, attend)
    AttentionMaskInterface.register(_ATTENTION, AttentionMaskInterface()["sdpa"])
    parts = [module for module in model.modules() if isinstance(module, PreTrainedModel)]
    if model.is_backend_compatible() and all(part.config._attn_implementation == "sdpa" for part in parts):
        model.set_attn_implementation(_ATTENTION)
        for block in modules.values():
            if is_llama_block(block, _PackedLinear):
                block.forward = LlamaBlock(block)
