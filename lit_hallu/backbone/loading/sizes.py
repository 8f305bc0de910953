"""A model's sizes, from its config and processor. No weights are downloaded or read."""

from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import nn

from lit_hallu.backbone.loading.source import Source
from lit_hallu.backbone.loading.weights import block_names, language_model, skeleton
from lit_hallu.errors import UserError

TYPICAL_IMAGE = (640, 480)
# NF4 keeps an fp32 scale for each 64 weights.
_QUANTISED_BYTES = {"nf4": 0.5 + 4 / 64, "int8": 1.0}


@dataclass(frozen=True)
class Sizes:
    parameters: int
    language_parameters: int  # those that multiply each text token: no embedding, no head, only the chosen experts
    layers: int  # of the language model
    weight_bytes: float  # without the head
    gathered_bytes: float  # what a rank holds beyond its shard during a pass
    head_numbers: int
    vocabulary: int
    state_bytes: int  # these three are for one token
    kv_bytes: int
    activation_bytes: int
    image_tokens: int | None  # of a typical image; None without a processor


def _count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _multiplying(module: nn.Module) -> int:
    """Embeddings are only looked up."""
    return _count(module) - sum(_count(each) for each in module.modules() if isinstance(each, nn.Embedding))


def _idle_experts(language: nn.Module, text: Any) -> int:
    chosen = getattr(text, "num_experts_per_tok", None) or getattr(text, "top_k_experts", None) or 0
    stacks = [value for name, value in language.named_parameters() if ".experts." in name and value.ndim == 3]
    return sum(stack[chosen:].numel() for stack in stacks) if chosen else 0


def _kv_numbers(text: Any) -> int:
    """Recurrent and convolutional layers keep nothing for each token, nor do those that read another's keys."""
    own = text.num_hidden_layers - (getattr(text, "num_kv_shared_layers", None) or 0)
    kinds = getattr(text, "layer_types", None) or [""] * own
    total = 0
    for index in (index for index in range(own) if kinds[index] not in ("linear_attention", "conv")):
        layer = text.per_layer_config[index]
        heads = getattr(layer, "num_key_value_heads", None) or layer.num_attention_heads
        total += 2 * heads * (getattr(layer, "head_dim", None) or layer.hidden_size // layer.num_attention_heads)
    return total


def measure(source: Source, dtype: torch.dtype) -> Sizes:
    model, text, width = skeleton(source), source.config.get_text_config(), dtype.itemsize
    language, body = language_model(model), _count(model.base_model)
    linear = sum(module.weight.numel() for module in model.base_model.modules() if isinstance(module, nn.Linear))
    blocks = [_count(model.get_submodule(name)) for name in block_names(model)]
    embedding = _count(model.get_input_embeddings())
    try:
        inputs = source.chat.inputs(Image.new("RGB", TYPICAL_IMAGE))
        image_tokens = int((inputs["input_ids"] == source.chat.image_token).sum())
    except UserError:
        image_tokens = None
    widest = max(max(module.weight.shape) for module in language.modules() if isinstance(module, nn.Linear))
    return Sizes(
        parameters=_count(model),
        language_parameters=_multiplying(language) - _idle_experts(language, text),
        layers=text.num_hidden_layers,
        weight_bytes=(body - linear) * width + linear * _QUANTISED_BYTES.get(source.settings.quantize or "", width),
        gathered_bytes=(body - sum(blocks) - embedding + 2 * max(*blocks, embedding)) * width,
        head_numbers=model.lm_head.weight.numel(),
        vocabulary=model.lm_head.out_features,
        state_bytes=text.hidden_size * width,
        kv_bytes=_kv_numbers(text) * width,
        activation_bytes=(3 * widest + 4 * text.hidden_size) * width,
        image_tokens=image_tokens,
    )
