"""The output layer, apart from the model: a function from final states to logits."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from lit_hallu.backbone.cache.store import tensor_digest
from lit_hallu.backbone.cpu.products import PackedWeight
from lit_hallu.backbone.numerics import outside_inference_mode

_ROUNDING = 2**-6  # of a number in bf16: two to four of its steps
_ROWS = 4096  # compared at a time, since a large head takes gigabytes
_MOST_EXACT = 8192  # tokens. The copy of their rows must stay small


@dataclass(frozen=True, eq=False)
class Head:
    """logits = cap * tanh(scale * (W h + b) / cap), in fp32. Most models have no b, scale or cap.

    Called with final states (..., hidden), it returns logits (..., vocabulary), whatever autocast is on.

    >>> Head(torch.eye(2), scale=2.0)(torch.tensor([1.0, 3.0])).tolist()
    [2.0, 6.0]
    """

    weight: Tensor  # (vocabulary, hidden)
    bias: Tensor | None = None
    scale: float = 1.0
    cap: float | None = None

    def __call__(self, states: Tensor) -> Tensor:
        with torch.autocast(self.weight.device.type, enabled=False):
            return self.finish(self._multiply(states.to(self.weight), self.bias))

    @cached_property
    def _multiply(self) -> PackedWeight:
        return PackedWeight(self.weight)

    @cached_property
    def _in_half(self) -> tuple[PackedWeight, float]:
        """The weight in bf16, and the furthest that this moves a row. A published model's rows do not move."""
        half = self.weight.detach().bfloat16()
        parts = zip(half.split(_ROWS), self.weight.detach().split(_ROWS), strict=True)
        return PackedWeight(half), max(float((rows - rounded).norm(dim=1).max()) for rounded, rows in parts)

    def largest_exact(self, states: Tensor, count: int = 1) -> Tensor:
        """Logits (rows, vocabulary) of which each row's `count` largest are exact. In bf16 this is much cheaper."""
        if states.dtype != torch.bfloat16 or self.bias is not None or count >= len(self.weight):
            return self(states)
        (multiply, moved), states = self._in_half, states.to(self.weight.device)
        rough = multiply(states).float()
        last = rough.topk(count).values[:, -1:] if count > 1 else rough.amax(1, keepdim=True)
        error = _ROUNDING * last.abs() + 2 * moved * states.float().norm(dim=1, keepdim=True)
        tokens = ((rough - (last - error)).amax(0) >= 0).nonzero()[:, 0]  # which may be among the largest of some row
        if len(tokens) > _MOST_EXACT:
            return self(states)
        with torch.autocast(states.device.type, enabled=False):
            return self.finish(rough.index_copy_(1, tokens, states.float() @ self.weight[tokens].T))

    def finish(self, raw: Tensor) -> Tensor:
        """What the model does to the linear layer's output."""
        logits = raw if self.scale == 1 else raw * self.scale
        return logits if self.cap is None else torch.tanh(logits / self.cap) * self.cap

    def with_weight(self, weight: Tensor) -> "Head":
        return replace(self, weight=weight, bias=None if self.bias is None else self.bias.to(weight.device))

    def to(self, device: torch.device) -> "Head":
        with outside_inference_mode():
            return self if self.weight.device == device else self.with_weight(self.weight.to(device))

    def only(self, tokens: list[int]) -> "Head":
        """A head that gives the logits of these tokens alone."""
        return replace(self, weight=self.weight[tokens], bias=None if self.bias is None else self.bias[tokens])

    @cached_property
    def key(self) -> str:
        return tensor_digest(self.weight)

    def tensors(self) -> dict[str, Tensor]:
        numbers = torch.tensor([self.scale, self.cap or 0.0], dtype=torch.float64)
        return {"weight": self.weight, "numbers": numbers} | ({} if self.bias is None else {"bias": self.bias})

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Head":
        scale, cap = tensors["numbers"].tolist()
        bias = tensors["bias"].float() if "bias" in tensors else None
        return cls(tensors["weight"].float(), bias, scale, cap or None)
