"""The model's inputs as tokens: an encoded image, and a row of a batch that starts with it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from lit_hallu.messages import Prompt


@dataclass(eq=False)
class EncodedImage:
    """The prompt up to the end of the image. The default is the empty start of a prompt without an image."""

    ids: list[int] = field(default_factory=list)
    cut: int | None = None  # where the image's placeholder ends in the chat template; see Chat.split
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def pack(self) -> dict[str, Tensor]:
        return self.tensors | {"ids": torch.tensor(self.ids), "cut": torch.tensor(self.cut)}

    @classmethod
    def unpack(cls, tensors: dict[str, Tensor]) -> "EncodedImage":
        return cls(tensors.pop("ids").tolist(), int(tensors.pop("cut")), tensors)

    @cached_property
    def next_position(self) -> int:
        """The rotary position of the first token after the image. Qwen's 3D positions make it less than `len(ids)`."""
        return int(self.tensors["positions"].max()) + 1 if self.ids else 0

    def part(self, prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): value for name, value in self.tensors.items() if name.startswith(prefix)}


@dataclass(frozen=True, eq=False)
class Row:
    """One sequence of a batch: an image, the prompt's tokens after it, and perhaps a given answer."""

    image: EncodedImage
    prompt: list[int]
    answer: tuple[int, ...] = ()
    reply_prefix: int = 0  # how many of the last tokens of `prompt` are the start of the reply
    origin: Prompt = field(default_factory=lambda: Prompt(None, ""))

    @property
    def reply_start(self) -> int:
        """The position of the reply's first token in the whole sequence."""
        return len(self.image.ids) + len(self.prompt) - self.reply_prefix

    @property
    def text(self) -> list[int]:
        """The tokens that the model reads after the image. An answer's last token is predicted, and not read."""
        return [*self.prompt, *self.answer[:-1]]

    def predicting(self, states: Tensor) -> Tensor:
        """Of the states of this row's tokens, those that predict its answer, or else the reply's first token."""
        return states[-max(len(self.answer), 1) :]


def mean_patch(patches: Tensor) -> Tensor:
    """The mean of a vision encoder's output over all patches."""
    patches = patches.movedim(1, -1) if patches.ndim == 4 else patches  # a convolutional tower's channels come second
    return patches.flatten(0, -2).float().mean(0)


def flatten_features(name: str, value: Any) -> dict[str, Tensor]:
    """A field of `get_image_features`' output as named tensors. `batch_features` puts them together again."""
    if isinstance(value, Tensor):
        return {name: value}
    parts = [flatten_features(f"{name}/{index}", item) for index, item in enumerate(value)]
    return {key: tensor for part in parts for key, tensor in part.items()}


def batch_features(images: Sequence[EncodedImage], device: torch.device) -> SimpleNamespace:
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
