"""How training examples become batches, and how a batch is divided among ranks and passes."""

import math
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from torch.utils.data import Dataset, DistributedSampler

from lit_hallu.ranks import Ranks

Example = TypeVar("Example")


@dataclass
class Batches:
    """Gives every rank every item. Lightning would divide a DataLoader's items among the ranks, and repeat some."""

    items: Collection[Any]

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)


@dataclass(frozen=True)
class MicroBatch(Generic[Example]):
    """The `examples` of one pass on one rank, which may be none, and the whole `batch` that they are a part of."""

    examples: list[Example]
    batch: list[Example]


@dataclass
class TrainingSet(Dataset[MicroBatch[Example]]):
    """Examples, and how they are batched. It is indexed by a `MicroBatch` of indices, which `MixSampler` yields."""

    examples: Sequence[Example]
    kinds: Sequence[bool]  # of each example; the two kinds are spread evenly over the batches
    batch_size: int  # over all ranks together
    seed: int
    micro_batch_size: int | None = None  # on one rank; None for the rank's whole share of a batch
    lengths: Sequence[int] = ()  # of each example; similar lengths share a micro-batch, so that little is padded
    collate: Callable[[MicroBatch[Example]], Any] | None = None

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, indices: MicroBatch[int]) -> MicroBatch[Example]:
        return MicroBatch([self.examples[at] for at in indices.examples], [self.examples[at] for at in indices.batch])

    def micro_batches(self, ranks: int) -> int:
        """The micro-batches that a whole batch gives each rank."""
        return math.ceil(self.batch_size / (ranks * (self.micro_batch_size or self.batch_size)))

    def batches(self, epoch: int) -> list[list[int]]:
        """The indices in each batch. They depend on the seed and the epoch alone."""
        rng = random.Random(f"{self.seed} {epoch}")
        places: dict[int, float] = {}
        for kind in (True, False):
            indices = [index for index, each in enumerate(self.kinds) if each == kind]
            rng.shuffle(indices)
            places |= {index: (place + 0.5) / len(indices) for place, index in enumerate(indices)}
        order = sorted(places, key=places.__getitem__)
        return [order[start : start + self.batch_size] for start in range(0, len(order), self.batch_size)]


class MixSampler(DistributedSampler[MicroBatch[int]]):
    """Yields one rank's micro-batches. All ranks get equally many, and no example is repeated to even them out."""

    def __init__(self, train_set: TrainingSet[Any], ranks: Ranks) -> None:
        super().__init__(train_set, ranks.size, ranks.rank)
        self.train_set = train_set
        self._at_once = ranks.size * (train_set.micro_batch_size or train_set.batch_size)

    def __len__(self) -> int:
        whole, rest = divmod(len(self.train_set), self.train_set.batch_size)
        return whole * self.train_set.micro_batches(self.num_replicas) + math.ceil(rest / self._at_once)

    def __iter__(self) -> Iterator[MicroBatch[int]]:
        for batch in self.train_set.batches(self.epoch):
            if self.train_set.lengths:
                batch.sort(key=self.train_set.lengths.__getitem__)
            for start in range(0, len(batch), self._at_once):
                yield MicroBatch(batch[start + self.rank : start + self._at_once : self.num_replicas], batch)
