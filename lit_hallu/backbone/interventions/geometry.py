"""Which part of a photo each image token stands for.

Families crop, pad, tile and merge in many ways, so it is measured. A copy of the vision side with random weights and
without its blocks mixes no patches, and its gradients show which pixels feed each token.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lit_hallu.backbone.interventions.hooks import Tap, tapped
from lit_hallu.backbone.interventions.site import Box
from lit_hallu.backbone.loading.chat import Chat
from lit_hallu.backbone.loading.processor import image_arguments, image_inputs
from lit_hallu.backbone.loading.source import Source
from lit_hallu.backbone.loading.weights import language_model, skeleton, vision_blocks
from lit_hallu.backbone.numerics import own_numerics
from lit_hallu.backbone.rows import flatten_features
from lit_hallu.errors import UserError

_GREYS = 255  # coordinates pass through the processor as shades of grey, so they are exact to 1/255 of a side


def _coordinates(chat: Chat, size: tuple[int, int]) -> tuple[dict[str, Tensor], Tensor]:
    """The processor's output for a photo of this size, and the (x, y) of each of its values: NaN for padding."""
    width, height = size

    def processed(shares: Any) -> dict[str, Tensor]:
        greys = np.broadcast_to(np.round(_GREYS * shares), (height, width)).astype(np.uint8)
        return image_inputs(chat, Image.fromarray(greys).convert("RGB"))

    inputs = processed((np.arange(width) + 0.5) / width)
    down, black, white = (
        processed(each)["pixel_values"] for each in ((np.arange(height)[:, None] + 0.5) / height, 0, 1)
    )
    shares = (torch.stack([inputs["pixel_values"], down]) - black) / (white - black)
    return inputs, shares.flatten(1).T * torch.tensor(size)


@lru_cache(maxsize=2)
def _blockless_body(source: Source) -> tuple[Any, list[Any]]:
    """The model's body, with weights only in the vision side outside its blocks; and those blocks."""
    model = skeleton(source).float().eval().requires_grad_(False)
    blocks, generator = vision_blocks(model), torch.Generator().manual_seed(0)
    if not blocks:
        raise UserError(f"{source.settings.name} has no transformer blocks in its vision tower, so no box is known.")
    unused = {module for part in (language_model(model), *blocks) for module in part.modules()}
    for module in model.base_model.modules():
        if module not in unused:
            module.to_empty(device="cpu", recurse=False)
            for weight in module.parameters(recurse=False):
                weight.normal_(std=0.05, generator=generator)
            for buffer in module.buffers(recurse=False):
                buffer.fill_(buffer.is_floating_point())
    return model.base_model, blocks


def _owners(states: Tensor, pixels: Tensor) -> Tensor:
    """For each value of `pixels`, the number of the token that it feeds, from 1; or 0. A gradient gives each bit."""
    numbers = torch.arange(1, len(states) + 1)
    direction = torch.randn(states.shape, generator=torch.Generator().manual_seed(0))

    def feeding(chosen: Tensor) -> Tensor:
        return torch.autograd.grad(states, pixels, direction * chosen[:, None], retain_graph=True)[0].flatten() != 0

    bits = [feeding(numbers >> bit & 1) for bit in range(len(states).bit_length())]
    if (bits[0] & feeding(1 - (numbers & 1))).any():
        raise UserError("This model mixes each part of this photo into several image tokens, so no box is known.")
    return sum((fed.long() << bit for bit, fed in enumerate(bits)), torch.tensor(0))


@lru_cache(maxsize=256)
def _token_boxes(source: Source, chat: Chat, size: tuple[int, int], in_tower: bool) -> Tensor:
    with own_numerics(torch.device("cpu")), torch.enable_grad():
        (body, blocks), (inputs, places) = _blockless_body(source), _coordinates(chat, size)
        pixels, entering = inputs["pixel_values"].requires_grad_(), list[Tensor]()
        taps = [Tap(block, "forward", lambda _, hidden_states, *rest, **options: hidden_states) for block in blocks]
        with tapped([*taps, Tap(blocks[0], "input", entering.append)]):
            output = body.get_image_features(**image_arguments(body, inputs), return_dict=True)
        parts = entering if in_tower else flatten_features("", output.pooler_output).values()
        states = torch.cat([part.flatten(0, -2) for part in parts])
        owners = _owners(states, pixels) * places.isfinite().all(1)
    unknown = torch.full((len(states) + 1, 2), torch.nan)
    index = owners[:, None].expand(-1, 2)
    corners = [unknown.scatter_reduce(0, index, places, how, include_self=False) for how in ("amin", "amax")]
    return torch.cat(corners, 1)[1:]


def token_boxes(source: Source, size: tuple[int, int], in_tower: bool = False) -> Tensor:
    """(tokens, 4): left, top, right and bottom of each image token, in the pixels of a photo of this size.

    With `in_tower`, the tokens are the vision tower's. One that shows no pixel, such as a line break, has NaN.
    """
    return _token_boxes(source, source.chat, size, in_tower)


def tokens_in_box(source: Source, size: tuple[int, int], box: Box, in_tower: bool) -> Tensor:
    """The numbers of the image tokens that overlap the box."""
    left, top, right, bottom = token_boxes(source, size, in_tower).T
    x_margin, y_margin = (side / _GREYS for side in size)
    across = (right - x_margin > box.left) & (left + x_margin < box.right)
    inside = across & (bottom - y_margin > box.top) & (top + y_margin < box.bottom)
    if not inside.any():
        raise UserError(f"{box} covers none of what the model sees of a photo of {size[0]} x {size[1]} pixels.")
    return inside.nonzero()[:, 0]
