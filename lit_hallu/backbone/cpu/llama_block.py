"""Llama's decoder block in fewer calls, whose overhead is much of a small model's step when it has few rows.

It rounds where transformers' block does, so a hook that sends a pass to that block changes no number.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from inspect import ismethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_hallu.backbone.cpu.products import pack, product, serves
from lit_hallu.backbone.interventions.low_rank import LowRank

_BLOCKS = ("LlamaDecoderLayer", "Qwen2DecoderLayer")  # these differ only in their biases and their masks


def _linear_layers(block: Any) -> list[list[nn.Linear]]:
    """Grouped by their input."""
    attention, mlp = block.self_attn, block.mlp
    first = [attention.q_proj, attention.k_proj, attention.v_proj]
    return [first, [attention.o_proj], [mlp.gate_proj, mlp.up_proj], [mlp.down_proj]]


def is_llama_block(module: Any, linear: type[nn.Linear]) -> bool:
    """Whether `LlamaBlock` computes what the module does, and all its linear layers are of that type."""
    if type(module).__name__ not in _BLOCKS or module.mlp.config.hidden_act != "silu":
        return False
    return all(type(layer) is linear for group in _linear_layers(module) for layer in group)


def _hooks_on(module: nn.Module) -> list[Any]:
    """Its hooks, and what stands in for its `forward`. Of a tap around the module's own, that is the function."""
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    if forward := vars(module).get("forward"):
        hooks.append(forward.func if isinstance(forward, partial) and any(map(ismethod, forward.args)) else forward)
    return hooks


class _JoinedLinear:
    """The outputs of several layers on one input, side by side. They take one product, and so do their edits."""

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        self.layers = layers
        self._edits: dict[tuple[LowRank, ...], LowRank] = {}  # the last one alone

    def __reduce__(self) -> tuple[Any, ...]:
        return _JoinedLinear, (self.layers,)  # oneDNN's layout cannot be pickled

    @cached_property
    def _joined(self) -> tuple[Tensor, Tensor | None]:
        weight = pack(torch.cat([layer.weight for layer in self.layers]))
        return weight, None if self.layers[0].bias is None else torch.cat([layer.bias for layer in self.layers])

    def _multiply(self, inputs: Tensor) -> Tensor:
        return product(inputs, *self._joined)

    def _edit(self, parts: tuple[LowRank, ...]) -> LowRank:
        if parts not in self._edits:
            up, down = torch.block_diag(*(each.up for each in parts)), torch.cat([each.down for each in parts])
            self._edits = {parts: LowRank(up, down)}
        return self._edits[parts]

    def __call__(self, inputs: Tensor) -> Tensor:
        if not any(hooks := list(map(_hooks_on, self.layers))):
            return self._multiply(inputs)
        if all(len(own) == 1 and isinstance(own[0], LowRank) for own in hooks):
            return self._edit(tuple(own[0] for own in hooks))(self._multiply, inputs)
        return torch.cat([layer(inputs) for layer in self.layers], -1)


@lru_cache(1)
def _rotation(cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """For all heads, and with the sign that transformers' `rotate_half` gives. All blocks of a pass share it."""
    first, second = sin.chunk(2, -1)
    return cos[:, :, None], torch.cat([-first, second], -1)[:, :, None]


class LlamaBlock:
    """Stands in for a frozen block's `forward`."""

    def __init__(self, block: Any) -> None:
        from transformers import AttentionInterface

        self.block, self.attention, self.functions = block, block.self_attn, AttentionInterface()
        self.qkv, self.out, self.gate_up, self.down = map(_JoinedLinear, _linear_layers(block))
        norms = block.input_layernorm, block.post_attention_layernorm
        self.first_norm, self.second_norm, self.epsilon = norms[0].weight, norms[1].weight, norms[0].variance_epsilon
        self.skipped = (block.self_attn, block.mlp, block.mlp.act_fn, *norms)
        config = block.self_attn.config
        self.heads = config.num_attention_heads, config.num_key_value_heads

    def __call__(self, hidden_states: Tensor, **inputs: Any) -> Tensor:
        if torch.is_grad_enabled() or not serves(hidden_states, self.first_norm) or any(map(_hooks_on, self.skipped)):
            return type(self.block).forward(self.block, hidden_states, **inputs)
        states = self._attend(self._norm(hidden_states, self.first_norm), **inputs) + hidden_states
        gate, up = self.gate_up(self._norm(states, self.second_norm)).chunk(2, -1)
        return self.down(F.silu(gate).mul_(up)) + states

    def _norm(self, states: Tensor, weight: Tensor) -> Tensor:
        return torch.rms_norm(states, weight.shape, None, self.epsilon).mul_(weight)

    def _attend(
        self,
        states: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        attention_mask: Tensor | None = None,
        cache: Any = None,
        **options: Any,
    ) -> Tensor:
        attention, (cos, sin) = self.attention, _rotation(*position_embeddings)
        heads = self.qkv(states).view(*states.shape[:2], -1, attention.head_dim)  # (rows, tokens, heads, width)
        plain, value = heads.split_with_sizes((sum(self.heads), self.heads[1]), 2)
        rotated = plain.roll(attention.head_dim // 2, 3).mul_(sin).add_(plain * cos)
        query, key = rotated.transpose(1, 2).split_with_sizes(self.heads, 1)
        key, value = key.contiguous(), value.transpose(1, 2).contiguous()  # a cached view would keep the queries alive
        if cache is not None:
            key, value = cache.update(key, value, attention.layer_idx)
        function = self.functions[attention.config._attn_implementation]
        outputs, _ = function(attention, query, key, value, attention_mask, scaling=attention.scaling, **options)
        return self.out(outputs.flatten(2))
