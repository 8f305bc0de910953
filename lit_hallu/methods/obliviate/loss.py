"""Weighted cross-entropy on frozen states, in chunks, so that the logits of a whole batch never exist at once."""

from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone import Head
from lit_hallu.backbone.engine import add_product


class _WeightedNll(torch.autograd.Function):
    """Each chunk's gradient is formed while its logits are at hand: two matrix products, and nothing kept."""

    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, head: Head, states: Tensor, tokens: Tensor, weights: Tensor, scratch: Tensor
    ) -> tuple[Tensor, Tensor]:
        gradient = torch.empty_like(weight) if len(tokens) else torch.zeros_like(weight)
        nll = weight.new_empty(len(tokens))
        for start in range(0, len(tokens), len(scratch)):
            part = slice(start, start + len(scratch))
            inputs, targets = states[part].to(weight.dtype), tokens[part, None]
            logits = add_product(scratch[: len(inputs)], inputs, weight.T, keep=False)
            logits = head.finish(logits if head.bias is None else logits.add_(head.bias))
            slope = None if head.cap is None else 1 - (logits / head.cap) ** 2
            torch.log_softmax(logits, 1, out=logits)
            nll[part] = -logits.gather(1, targets)[:, 0]
            errors = logits.exp_().scatter_add_(1, targets, logits.new_full(targets.shape, -1))  # softmax - one-hot
            if slope is not None:
                errors *= slope
            add_product(gradient, errors.T, inputs * (head.scale * weights[part, None]), keep=start > 0)
        ctx.gradient = gradient
        ctx.mark_non_differentiable(nll)
        return nll @ weights, nll

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        gradient = ctx.gradient
        del ctx.gradient  # with no other owner, autograd takes it as .grad without a copy
        return gradient if upstream == 1 else gradient.mul_(upstream), None, None, None, None, None


def weighted_nll(head: Head, states: Tensor, tokens: Tensor, weights: Tensor, scratch: Tensor) -> tuple[Tensor, Tensor]:
    """SUM_t weights[t] * -ln p(tokens[t] | states[t]), with a gradient for `head.weight`; and each token's -ln p.

    A negative weight unlearns its token. `scratch` (tokens of a chunk, vocabulary) is overwritten: fresh memory of that
    size would cost a tenth of a step on a CPU.
    """
    return _WeightedNll.apply(head.weight, head, states, tokens, weights, scratch)
