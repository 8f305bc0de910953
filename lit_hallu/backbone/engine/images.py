"""An image after the vision tower and the projector, in a form that can be cached and batched."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

# Outputs of the vision tower that the language model never reads.
_UNUSED = ("last_hidden_state", "hidden_states", "attentions")


@dataclass(eq=False)
class Encoded:
    """The prompt up to the end of the image. The default is the empty prefix of a prompt without an image."""

    ids: list[int] = field(default_factory=list)
    cut: int | None = None  # see Chat.split
    tensors: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, ids: list[int], cut: int, output: Any, positions: Tensor, per_token: dict[str, Tensor]) -> "Encoded":
        tensors = {"positions": positions} | {f"token/{name}": value for name, value in per_token.items()}
        if output.get("last_hidden_state") is not None:
            patches = output.last_hidden_state
            patches = patches.movedim(1, -1) if patches.ndim == 4 else patches  # a convolutional tower's channels
            tensors["encoder"] = patches.flatten(0, -2).float().mean(0)
        for name, value in output.items():
            if name not in _UNUSED:
                tensors |= _flatten(f"feature/{name}", value)
        return cls(ids, cut, tensors)

    def pack(self) -> dict[str, Tensor]:
        return self.tensors | {"ids": torch.tensor(self.ids), "cut": torch.tensor(self.cut)}

    @classmethod
    def unpack(cls, tensors: dict[str, Tensor]) -> "Encoded":
        return cls(tensors.pop("ids").tolist(), int(tensors.pop("cut")), tensors)

    @property
    def next_position(self) -> int:
        """With Qwen's 3D positions this is less than the number of tokens."""
        return int(self.tensors["positions"].max()) + 1 if self.ids else 0

    def part(self, prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): value for name, value in self.tensors.items() if name.startswith(prefix)}


def _flatten(name: str, value: Any) -> dict[str, Tensor]:
    if isinstance(value, Tensor):
        return {name: value}
    return {key: leaf for index, item in enumerate(value) for key, leaf in _flatten(f"{name}/{index}", item).items()}


def batch_features(images: Sequence[Encoded], device: torch.device) -> SimpleNamespace:
    """What `get_image_features` would return for these images together.

    A field is a tensor over images, a list over images, or (Qwen3-VL) such a list for each of several layers.
    """
    parts = [image.part("feature/") for image in images]
    fields: dict[str, Any] = {}
    for key in sorted(parts[0], key=lambda key: [int(index) for index in key.split("/")[1:]]):
        name, *indices = key.split("/")
        values = [part[key].to(device) for part in parts]
        if len(indices) == 2:
            fields.setdefault(name, []).append(values)
        else:
            fields[name] = values if indices else torch.cat(values)
    return SimpleNamespace(**fields)
