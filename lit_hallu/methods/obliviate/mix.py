"""The unlearning/retain mix, read from cached states one step at a time."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from lit_hallu.ranks import Ranks

T = TypeVar("T")

Average = Literal["sample", "batch"]


class States(Protocol):
    def __getitem__(self, key: str, /) -> dict[str, Tensor]:
        """An answer's `tokens`, and the `states` that predict them."""


@dataclass(frozen=True)
class MixSample:
    retain: tuple[str, ...]  # the key of each reference answer
    retain_tokens: int
    forget: str | None = None  # the key of the model's own caption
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


class Step(NamedTuple):
    """One rank's part of a batch. The weights are those in the whole batch, so the ranks add up to one process."""

    states: Tensor  # (tokens, hidden)
    tokens: Tensor
    forget: Tensor  # True for a token to forget, False for one to retain
    weights: Tensor  # see `token_weights`


class MixSampler:
    """Batches in which the two kinds of sample are evenly spread. The order depends on seed and epoch alone."""

    def __init__(self, kinds: Sequence[bool], batch_size: int, seed: int) -> None:
        self.kinds, self.batch_size, self.seed = kinds, batch_size, seed
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return math.ceil(len(self.kinds) / self.batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        rng = random.Random(f"{self.seed} {self.epoch}")
        places: dict[int, float] = {}
        for unlearning in (True, False):
            kind = [index for index, each in enumerate(self.kinds) if each == unlearning]
            rng.shuffle(kind)
            places |= {index: (place + 0.5) / len(kind) for place, index in enumerate(kind)}
        order = sorted(places, key=places.__getitem__)
        for start in range(0, len(order), self.batch_size):
            yield order[start : start + self.batch_size]


class MixBatches(Generic[T]):
    """The sampler's batches, each read when its step comes. Like `Batches`, it is not divided among ranks again."""

    def __init__(self, examples: Sequence[Any], sampler: MixSampler, read: Callable[[list[Any]], T]) -> None:
        self.examples, self.sampler, self.read = examples, sampler, read  # Lightning tells `sampler` the epoch

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[T]:
        return (self.read([self.examples[index] for index in indices]) for indices in self.sampler)


def read_step(batch: Sequence[MixSample], states: States, ranks: Ranks, average: Average) -> Step:
    def part(key: str, at: slice | list[int], forget: bool, weight: float) -> Step:
        stored = states[key]
        tokens = stored["tokens"][at]
        return Step(stored["states"][at], tokens, torch.full(tokens.shape, forget), torch.full(tokens.shape, weight))

    parts = []
    for sample in batch[ranks.rank :: ranks.size]:
        retained, forgotten = token_weights(sample, batch, average)
        parts += [part(key, slice(None), False, retained) for key in sample.retain]
        if sample.forget:
            parts.append(part(sample.forget, list(sample.forget_at), True, forgotten))
    # A last batch may have fewer samples than there are ranks.
    parts = parts or [part(batch[0].forget or batch[0].retain[0], slice(0), False, 0.0)]
    return Step(*map(torch.cat, zip(*parts, strict=True)))
