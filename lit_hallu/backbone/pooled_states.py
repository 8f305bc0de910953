"""Pooled states at every layer, taken by hooks during one pass."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lit_hallu.backbone.engine.batch import Batch, Row
from lit_hallu.backbone.engine.transformers_engine import PlainNetwork
from lit_hallu.backbone.model import Backbone
from lit_hallu.messages import Exchange, Prompt


class _Pooling:
    """Sums each layer's states over the image tokens, the text after them and all tokens, and takes the last token's.

    The hooks read the input of each block, and of the final norm. That is the residual stream in every family,
    whatever a block returns and whatever the model adds between blocks.
    """

    def __init__(self, blocks: Sequence[nn.Module], norm: nn.Module, image_token: int | None) -> None:
        self.blocks, self.norm, self.image_token = blocks, norm, image_token
        self.sums: list[Tensor] = []  # for each depth (rows, 4, hidden)

    @contextmanager
    def __call__(self, ids: Tensor, real: Tensor) -> Iterator[None]:
        image = real & (ids == self.image_token) if self.image_token is not None else torch.zeros_like(real)
        text = real & (image.cumsum(1) == image.sum(1, keepdim=True)) & ~image
        last = real & (real.cumsum(1) == real.sum(1, keepdim=True))
        masks = torch.stack([image, text, last, real], 1).float()
        self.counts = masks.sum(2)

        def pool(module: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
            states = arguments[0] if arguments else options["hidden_states"]
            states = states[0] if states.ndim == 4 else states  # the first of Gemma 3n's several streams
            self.sums.append(masks @ states.float())
            if module is self.norm:  # a sharded norm has its weights only now
                self.normed = module.forward(torch.stack(self.sums, 1)[:, :, 2].to(states.dtype))

        with ExitStack() as hooks:
            for module in (*self.blocks, self.norm):
                hooks.enter_context(module.register_forward_pre_hook(pool, with_kwargs=True))
            yield


def _entry(row: Row, sums: Tensor, counts: Tensor, lens: Tensor, encoder: Tensor | None) -> dict[str, Tensor]:
    image, text, last, sequence = (sums / counts[:, None]).unbind(1)
    optional = ({} if encoder is None else {"encoder": encoder}) | ({"sequence": sequence} if row.reply_prefix else {})
    return {"image": image, "text": text, "last": last, "lens": lens} | optional


@torch.no_grad()
def _pool_whole(network: PlainNetwork, row: Row) -> dict[str, Tensor]:
    blocks, norm = network.parts("layers", "norm")
    pooling = _Pooling(blocks, norm, network.chat.image_token)
    _, encoder = network.whole_pass(row, pooling)
    return _entry(row, torch.cat(pooling.sums), pooling.counts[0], pooling.normed[0], encoder)


def _pool(backbone: Backbone, rows: list[Row]) -> list[dict[str, Tensor]]:
    network = backbone.network
    if isinstance(network, PlainNetwork):
        return [_pool_whole(network, row) for row in rows]
    blocks, norm = network.parts("layers", "norm")
    prefix, rest = _Pooling(blocks, norm, backbone.chat.image_token), _Pooling(blocks, norm, None)
    batch = Batch(network, rows, reserved_tokens=0, watch=prefix)
    batch.feed(batch.rests, rest)
    before, own = torch.stack(prefix.sums, 1)[batch.prefix_of], torch.stack(rest.sums, 1)  # (rows, depth, 4, hidden)
    before[:, :, 2] = 0  # the last token is among the rest
    counts = prefix.counts[batch.prefix_of] + rest.counts
    counts[:, 2] = 1
    return [
        _entry(row, before[at] + own[at], counts[at], rest.normed[at], row.image.tensors.get("encoder"))
        for at, row in enumerate(rows)
    ]


def cache_layers(backbone: Backbone, prompts: Sequence[Prompt]) -> list[str]:
    """Return the keys under which `backbone.store` holds, for each prompt:

    `image`, `text`, `last`: (layers + 1, hidden). Row 0 enters the first layer, so `image[0]` is the projector's.
    `lens`: `last` after the model's final norm, ready for a head.
    `encoder`: the mean of the vision encoder's output.
    `sequence`: the mean over all tokens, if the prompt has a reply in `reply_prefix`.
    """

    def work(keys: list[str], rows: list[Row]) -> None:
        for key, tensors in zip(keys, _pool(backbone, rows), strict=True):
            backbone.store[key] = tensors

    backbone.refresh()
    keys = [backbone.key("layers", prompt.key) for prompt in prompts]
    backbone.fill({key: Exchange(prompt, ()) for key, prompt in zip(keys, prompts, strict=True)}, work, "Probing")
    return keys
