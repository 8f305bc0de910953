"""The samples of the unlearning and retain mix, their tokens' weights in the loss, and their cached states."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from lit_hallu.backbone.cache import Store
from lit_hallu.datamodule.batching import MicroBatch

Average = Literal["sample", "batch"]


@dataclass(frozen=True)
class MixSample:
    """Answers to retain, and in an unlearning sample also a caption's tokens to forget."""

    retain: tuple[str, ...]  # the cache key of each answer
    retain_tokens: int
    forget: str | None = None  # the cache key of the model's own caption
    forget_at: tuple[int, ...] = ()  # which of its tokens to forget


def token_weights(sample: MixSample, batch: Sequence[MixSample], average: Average) -> tuple[float, float]:
    """What each of the sample's retained tokens weighs in the batch's L_AR, and each forgotten one in its L_DB.

    With "sample", a term is the mean over the samples of each one's own mean, and a sample with nothing to forget adds
    zero. With "batch", it is the mean over all the batch's tokens of that kind.

    >>> batch = [MixSample(("a",), 10, "b", (3, 4)), MixSample(("c",), 30)]
    >>> token_weights(batch[0], batch, "sample"), token_weights(batch[0], batch, "batch")
    ((0.05, 0.25), (0.025, 0.5))
    """
    pooled, means = (batch, 1) if average == "batch" else ([sample], len(batch))
    retained, forgotten = sum(each.retain_tokens for each in pooled), sum(len(each.forget_at) for each in pooled)
    return 1 / (means * max(retained, 1)), 1 / (means * max(forgotten, 1))


class TokenBatch(NamedTuple):
    """One rank's labelled tokens. The weights are those in the whole batch, so the ranks' weighted sums add up."""

    states: Tensor  # (tokens, hidden): the final state that predicts each token
    tokens: Tensor
    forget: Tensor  # True for a token to forget, False for one to retain
    weights: Tensor  # see `token_weights`


def read_tokens(micro_batch: MicroBatch[MixSample], store: Store, average: Average) -> TokenBatch:
    def read(key: str, at: slice | list[int], forget: bool, weight: float) -> TokenBatch:
        stored = store[key]
        states, tokens = stored["states"][at], stored["tokens"][at]
        return TokenBatch(states, tokens, torch.full(tokens.shape, forget), torch.full(tokens.shape, weight))

    parts, batch = [], micro_batch.batch
    for sample in micro_batch.examples:
        retained, forgotten = token_weights(sample, batch, average)
        parts += [read(key, slice(None), False, retained) for key in sample.retain]
        if sample.forget:
            parts.append(read(sample.forget, list(sample.forget_at), True, forgotten))
    # A last batch may have fewer samples than there are ranks.
    parts = parts or [read(batch[0].forget or batch[0].retain[0], slice(0), False, 0.0)]
    return TokenBatch(*map(torch.cat, zip(*parts, strict=True)))
