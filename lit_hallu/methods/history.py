"""What a method remembers of its training, besides weights."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from lit_hallu.artifacts import picture_marks, seen_pictures, short_keys
from lit_hallu.data.pictures import Picture


@dataclass
class History:
    faults: list[list[str]] = field(default_factory=list)  # at each validation so far
    guarded_step: int = 0  # of the last of them
    delivered_epoch: int = 0  # of the last that passed, from 1
    trained_on: list[str] = field(default_factory=list)  # marks of the pictures
    look_alikes: list[str] = field(default_factory=list)  # scored pictures that are near a mark, yet no copy
    model_labelled: bool = False  # whether a verifier has made any of its labels
    earlier: list[str] = field(default_factory=list)  # titles of the methods on top of which it trains
    details: dict[str, Any] = field(default_factory=dict)  # for the provenance

    @property
    def failing(self) -> bool:
        return bool(self.faults and self.faults[-1])

    def seen(self, pictures: Iterable[Picture]) -> list[Picture]:
        """Those that it was trained on, and their near copies."""
        return seen_pictures(self.trained_on, pictures, self.look_alikes) if self.trained_on else []

    def add_training(self, pictures: Iterable[Picture | None], scored: list[Picture]) -> None:
        """The data set has kept the two apart by a closer look than marks allow, as a fixed camera's frames need."""
        unseen = set(scored) - set(self.seen(scored))
        self.trained_on = sorted({*self.trained_on, *picture_marks(pictures)})
        self.look_alikes = short_keys(seen_pictures(self.trained_on, unseen))

    def pack(self) -> Tensor:
        """As a tensor, since only a `state_dict` comes back from a spawned process."""
        return torch.frombuffer(bytearray(json.dumps(asdict(self)).encode()), dtype=torch.uint8).clone()

    @classmethod
    def unpack(cls, packed: Tensor) -> "History":
        return cls(**json.loads(packed.cpu().numpy().tobytes()))
