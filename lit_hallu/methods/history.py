"""What a method remembers of its training, besides weights."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from lit_hallu.artifacts import hash_photos, seen_pictures, short_keys
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError


@dataclass
class History:
    """The guard's verdicts and the training photos. It is saved in every checkpoint."""

    faults: list[list[str]] = field(default_factory=list)  # the limits that were broken, at each validation so far
    guarded_step: int = 0  # the step of the last validation
    delivered_epoch: int = 0  # the epoch whose weights are delivered, from 1
    trained_on: list[str] = field(default_factory=list)  # perceptual hashes of the training pictures
    look_alikes: list[str] = field(default_factory=list)  # scored pictures that are near such a hash, yet no copy
    model_labelled: bool = False  # whether a verifier has made any of its labels
    earlier: list[str] = field(default_factory=list)  # titles of the methods on top of which it trains
    details: dict[str, Any] = field(default_factory=dict)  # for the provenance

    @property
    def failing(self) -> bool:
        return bool(self.faults and self.faults[-1])

    def guard_notes(self, advice: str) -> list[str]:
        """What failed the guard, and which weights are delivered."""
        notes = [
            f"Epoch {epoch} failed the guard: its replies were {' and '.join(faults)}."
            for epoch, faults in enumerate(self.faults, 1)
            if faults
        ]
        if (share := self.details.get("delivered_share", 1)) < 1:
            part = f"{100 * share:.3g}% of the update of epoch {self.delivered_epoch}"
            return [*notes, f"The weights have {part}, the largest share tried that passed. {advice}."]
        return [*notes, f"The weights are those of epoch {self.delivered_epoch}, the last that passed the guard."]

    def require_passed(self, advice: str) -> None:
        if self.failing and not self.delivered_epoch:
            verdicts = "; ".join(f"epoch {n}: {' and '.join(each)}" for n, each in enumerate(self.faults, 1))
            raise UserError(
                "No epoch passed the guard, and no share of its update, so there is no head. The replies were, "
                f"after {verdicts}. {advice}: the cache makes another try quick."
            )

    def seen(self, pictures: Iterable[Picture]) -> list[Picture]:
        """Those of the pictures that were trained on, or are near copies of such."""
        return seen_pictures(self.trained_on, pictures, self.look_alikes) if self.trained_on else []

    def add_training(self, pictures: Iterable[Picture | None], scored: list[Picture]) -> None:
        """Record training pictures. The `scored` ones are known to be others, even if their hashes are near."""
        unseen = set(scored) - set(self.seen(scored))
        self.trained_on = sorted({*self.trained_on, *hash_photos(pictures)})
        self.look_alikes = short_keys(seen_pictures(self.trained_on, unseen))

    def pack(self) -> Tensor:
        """As a tensor, since only a `state_dict` comes back from a spawned process."""
        return torch.frombuffer(bytearray(json.dumps(asdict(self)).encode()), dtype=torch.uint8).clone()

    @classmethod
    def unpack(cls, packed: Tensor) -> "History":
        return cls(**json.loads(packed.cpu().numpy().tobytes()))
