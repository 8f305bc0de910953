"""What every engine does with a loaded model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lit_hallu.backbone.engine.generation import Decoding, Draft
from lit_hallu.backbone.engine.noise import noised
from lit_hallu.backbone.interventions.hooks import Hooks, Tap
from lit_hallu.backbone.interventions.site_map import SiteMap
from lit_hallu.backbone.loading.chat import Chat
from lit_hallu.backbone.loading.source import Source
from lit_hallu.backbone.rows import EncodedImage, Row
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.ranks import Ranks


@dataclass(eq=False)
class Engine(ABC):
    """Runs a transformers model on rows. `BatchedEngine` is ours, and `TransformersEngine` uses `generate`.

    Args:
        model: The loaded model.
        source: Where it came from, which gives its chat template.
        ranks: This process's place in the run, and its device.
        hooks: Those that act in every pass, before any that a call brings.
        mixed: Whether some weights are in fp32, so that the language model runs under autocast, as in training.
        on_pass: Is told the stage and the size of each pass, for a progress bar.
    """

    shares_images: ClassVar[bool]  # `encode` runs the vision tower, so that its result is worth caching

    model: Any
    source: Source
    ranks: Ranks
    hooks: Sequence[Hooks] = ()
    mixed: bool = False
    on_pass: Callable[[str, int], None] = lambda stage, size: None

    @abstractmethod
    def encode(self, inputs: dict[str, Tensor], picture: Picture | None = None) -> EncodedImage:
        """From the processor's output for `picture`."""

    def encode_all(self, inputs: Sequence[dict[str, Tensor]], pictures: Sequence[Picture]) -> list[EncodedImage]:
        """As `encode` for each, in as few passes as the engine can."""
        return list(map(self.encode, inputs, pictures))

    @abstractmethod
    def forward(self, rows: Sequence[Row], hooks: Sequence[Hooks] = ()) -> list[Tensor]:
        """Each row's final states (tokens, hidden) from a pass over all of it, with gradients for weights that ask."""

    @abstractmethod
    def answer_states(self, rows: Sequence[Row], hooks: Sequence[Hooks] = ()) -> list[Tensor]:
        """For each row (answer tokens, hidden): the states that predict its answer, or else its reply's first token."""

    @abstractmethod
    def write_replies(self, admit: Callable[[], Sequence[Draft]], decoding: Decoding) -> Iterator[Draft]:
        """Yields the drafts as they end. `admit` gives those that can start now, and is asked again as others end."""

    def finish(self) -> None:  # noqa: B027 (only sharded weights need it)
        """Called when this rank has no more passes to make."""

    def runs_alone(self, row: Row) -> bool:
        """Whether this row must have its passes to itself."""
        return False

    def with_hooks(self, *hooks: Hooks) -> Self:
        return replace(self, hooks=(*self.hooks, *hooks)) if hooks else self

    @property
    def chat(self) -> Chat:
        return self.source.chat

    @property
    def device(self) -> torch.device:
        return self.ranks.device

    @cached_property
    def dtype(self) -> torch.dtype:
        return self.model.dtype

    @cached_property
    def sites(self) -> SiteMap:
        return SiteMap(self.model, self.source)

    def parts(self, *names: str) -> list[Any]:
        """Modules of the language model, by their names within it."""
        try:
            return [self.sites.language.get_submodule(name) for name in names]
        except AttributeError as error:
            raise UserError(f"This method needs a language model with {', '.join(names)}: {error}.") from None

    def place(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """On the model's device, and in its dtype."""
        return {
            name: value.to(self.device, self.dtype if value.is_floating_point() else None)
            for name, value in inputs.items()
        }

    def _autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.dtype) if self.mixed else nullcontext()

    def image_taps(self, picture: Picture | None) -> list[Tap]:
        return [tap for hooks in self.hooks for tap in hooks.image_taps(picture)] if picture else []

    def _split_image(
        self, inputs: dict[str, Tensor], picture: Picture | None
    ) -> tuple[EncodedImage, dict[str, Tensor]]:
        """The image's tokens with what the processor gives for each; and its other inputs, with the picture's noise."""
        ids = inputs["input_ids"]
        length, cut = self.chat.split(ids[0].tolist())
        given = {name: value for name, value in inputs.items() if name not in ("input_ids", "attention_mask")}
        per_token = {f"token/{name}": value[0, :length] for name, value in given.items() if value.shape == ids.shape}
        others = {name: value for name, value in given.items() if value.shape != ids.shape}
        if picture and picture.noise:
            others["pixel_values"] = noised(others["pixel_values"], picture.noise[0], int(picture.key[:15], 16))
        return EncodedImage(ids[0, :length].tolist(), cut, per_token), others

    def _padded(self, values: Sequence[Tensor], padding: int = 0, side: str = "left") -> Tensor:
        return pad_sequence(list(values), batch_first=True, padding_value=padding, padding_side=side).to(self.device)

    def _token_inputs(self, rows: Sequence[Row]) -> tuple[dict[str, Any], Tensor]:
        """The inputs that have a value for each token of the rows, padded on the left; and the tokens' positions."""
        ids = [torch.tensor(row.image.ids + row.text) for row in rows]
        positions = self._padded([torch.arange(len(each)) for each in ids], -1)
        inputs = {"input_ids": self._padded(ids, self.chat.end_token), "attention_mask": (positions >= 0).long()}
        examples = next((row.image.part("token/") for row in rows if row.image.ids), {})
        for name, example in examples.items():
            values = [row.image.part("token/").get(name, example[:0]) for row in rows]
            texts = [example.new_zeros(len(row.text)) for row in rows]
            inputs[name] = self._padded(list(map(torch.cat, zip(values, texts, strict=True))))
        return inputs, positions
