"""The two passes of a loaded model: an image through the vision side, tokens through the language model."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.distributed.fsdp import register_fsdp_forward_method

from lit_hallu.backbone.engine.images import Encoded
from lit_hallu.backbone.engine.modes import Updates, own_numerics, updated
from lit_hallu.backbone.engine.noise import noised
from lit_hallu.backbone.loading.chat import Chat
from lit_hallu.backbone.loading.processor import image_inputs
from lit_hallu.backbone.loading.weights import language_model
from lit_hallu.errors import UserError
from lit_hallu.ranks import Ranks

_DONE, _TEXT, _VISION = range(3)

# Given a pass's token ids and which of them are not padding, a context in which that pass runs.
Watch = Callable[[Tensor, Tensor], AbstractContextManager[Any]]


class Network:
    """On sharded weights every pass is a collective, yet ranks have unequal work.

    So before each pass the ranks agree on its kind, and a rank with other plans joins in with a dummy input.
    Code above this class runs as it would in one process.
    """

    fast = True  # it takes cached image features, and a key/value cache of ours

    def __init__(self, model: Any, chat: Chat, ranks: Ranks) -> None:
        self.model = model
        self.body = model.base_model
        self.language = language_model(self.body)
        self.chat = chat
        self.ranks = ranks
        self.device = ranks.device
        self.updates: Updates = {}
        self.mixed = False  # some weights are in fp32, and the language model runs under autocast, as in training
        self.on_pass: Callable[[str, int], None] | None = None  # told of each pass: its stage, and its size
        self.dtype: torch.dtype = model.dtype
        text = model.config.get_text_config()
        layer_types = getattr(text, "layer_types", None)
        self.windowed = "sliding_attention" in layer_types if layer_types else bool(getattr(text, "sliding_window", 0))
        self.position_axes = 3 if hasattr(self.body, "get_rope_index") else 1
        if ranks.sharded:
            register_fsdp_forward_method(self.body, "get_image_features")

    def parts(self, *names: str) -> list[Any]:
        """Modules of the language model, by their usual names."""
        try:
            return [self.language.get_submodule(name) for name in names]
        except AttributeError as error:
            raise UserError(f"This method needs a language model with {', '.join(names)}: {error}.") from None

    @contextmanager
    def running(self) -> Iterator[None]:
        """The conditions of every pass, whatever a Trainer has switched on."""
        with own_numerics(self.device), updated(self.updates):
            yield

    def report(self, stage: str, count: int) -> None:
        if self.on_pass:
            self.on_pass(stage, count)

    def place(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            name: value.to(self.device, self.dtype if value.is_floating_point() else None)
            for name, value in inputs.items()
        }

    def _noised_inputs(
        self, image: Image.Image | dict[str, Tensor], noise: tuple[int, int] | None
    ) -> dict[str, Tensor]:
        with own_numerics(self.device):
            inputs = image if isinstance(image, dict) else image_inputs(self.chat, image)
            if noise:
                inputs["pixel_values"] = noised(inputs["pixel_values"], *noise)
        return inputs

    def encode(self, image: Image.Image | dict[str, Tensor], noise: tuple[int, int] | None = None) -> Encoded:
        """From an image, or its `image_inputs`. `noise` is a diffusion step and a seed."""
        inputs = self._noised_inputs(image, noise)
        ids = inputs["input_ids"]
        length, cut = self.chat.split(ids[0].tolist())
        self._agree(_VISION)
        output = self.encode_image(inputs)
        self.report("encoding images", 1)
        if self.position_axes == 3:
            positions = self.body.get_rope_index(**inputs)[0][:, 0, :length]
        else:
            positions = torch.arange(length)[None]
        per_token = {
            name: value[0, :length]
            for name, value in inputs.items()
            if value.shape == ids.shape and name not in ("input_ids", "attention_mask")
        }
        return Encoded.of(ids[0, :length].tolist(), cut, output, positions, per_token)

    @torch.no_grad()
    def read(self, positions: Tensor, watch: Watch | None = None, **inputs: Any) -> Tensor:
        """Final states (rows, tokens, hidden). Positions (axes, rows, tokens) are always given, never inferred."""
        self._agree(_TEXT)
        ids = inputs["input_ids"]
        self.report("prefill" if ids.shape[1] > 1 else "decoding", ids.numel())
        with watch(ids, inputs["attention_mask"][:, -ids.shape[1] :].bool()) if watch else nullcontext():
            return self.forward(positions, **inputs)

    def finish(self) -> None:
        """Join the other ranks' collectives with dummy inputs until every rank is done."""
        self._agree(_DONE)

    @torch.no_grad()
    def encode_image(self, inputs: dict[str, Tensor]) -> Any:
        arguments = inspect.signature(type(self.body).get_image_features).parameters
        wanted = {name: value for name, value in inputs.items() if name in arguments}
        with self.running():
            return self.body.get_image_features(**self.place(wanted), return_dict=True)

    def forward(self, positions: Tensor, **inputs: Any) -> Tensor:
        """`read` for one rank, with gradients for any weights that ask for them."""
        position_ids = positions.expand(3, -1, -1) if self.position_axes == 3 else positions[0]
        with self.running(), torch.autocast(self.device.type, self.dtype) if self.mixed else nullcontext():
            output = self.body(**inputs, position_ids=position_ids.to(self.device), use_cache="cache" in inputs)
        return output.last_hidden_state

    def _agree(self, wish: int) -> None:
        while self.ranks.sharded:
            agreed = max(self.ranks.gather(wish))
            if agreed == wish:
                return
            if agreed == _VISION:
                self.encode_image(self.chat.inputs(Image.new("RGB", (64, 64), "white")))
            else:
                token = torch.tensor([[self.chat.end_token]], device=self.device)
                self.forward(torch.zeros(1, 1, 1, dtype=torch.long), input_ids=token)
