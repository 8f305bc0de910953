"""Where each site is in a loaded model: in which module, and at which tokens of a pass."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from lit_hallu.backbone.interventions.geometry import tokens_in_box
from lit_hallu.backbone.interventions.hooks import PassLayout, Tap
from lit_hallu.backbone.interventions.site import Box, Site, Tokens
from lit_hallu.backbone.loading.source import Source
from lit_hallu.backbone.loading.weights import language_model, vision_blocks
from lit_hallu.backbone.rows import Row
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError

# From a site's states to those that take their place, or to None.
StateFunction = Callable[[Tensor], Tensor | None]


def _child(module: Any, names: tuple[str, ...], missing: str) -> Any:
    """Families name the same part differently."""
    for name in names:
        if getattr(module, name, None) is not None:
            return getattr(module, name)
    raise UserError(f"This model has no {missing}.")


def _within(positions: tuple[int, ...], length: int, what: str) -> Tensor:
    if outside := [each for each in positions if not -length <= each < length]:
        raise UserError(f"There is no position {outside[0]} in {what} of {length} tokens.")
    return torch.tensor(positions) % length


def _ranks_of(positions: Tensor, length: int) -> Tensor:
    """For each of `length` tokens, its number among the positions, or -1."""
    return torch.full((length,), -1).index_copy(0, positions, torch.arange(len(positions)))


def _on_first_stream(function: StateFunction, states: Tensor) -> Tensor | None:
    """Gemma 3n has four residual streams, of which the first is the usual one."""
    if states.ndim < 4:
        return function(states)
    changed = function(states[0])
    return None if changed is None else torch.cat([changed[None], states[1:]])


def _on_patches(function: StateFunction, states: Tensor) -> Tensor | None:
    """All tiles of an image become one line of patches."""
    changed = function(states.reshape(1, -1, states.shape[-1]))
    return None if changed is None else changed.reshape(states.shape)


class SiteMap:
    """Turns a `Site` into a `Tap` on this model, and a set of tokens into positions."""

    def __init__(self, model: Any, source: Source) -> None:
        self.model, self.source, self.language = model, source, language_model(model)
        self._tables: WeakKeyDictionary[Row, dict[Tokens, Tensor]] = WeakKeyDictionary()

    @property
    def blocks(self) -> Any:
        return _child(self.language, ("layers",), "list of layers in its language model")

    @property
    def final_norm(self) -> Any:
        return _child(self.language, ("norm", "embedding_norm"), "final norm")

    @cached_property
    def vision_blocks(self) -> list[nn.Module]:
        return vision_blocks(self.model)

    @property
    def attention_layers(self) -> list[int]:
        """The layers with softmax attention. Others are recurrent or convolutional."""
        return [layer for layer, block in enumerate(self.blocks) if hasattr(block, "self_attn")]

    def block(self, layer: int, vision: bool = False) -> Any:
        blocks, name = (self.vision_blocks, "vision tower") if vision else (self.blocks, "language model")
        if not 0 <= layer < len(blocks):
            raise UserError(f"There is no layer {layer}: this model's {name} has {len(blocks)}, counted from 0.")
        return blocks[layer]

    def attention(self, layer: int) -> Any:
        return _child(self.block(layer), ("self_attn",), f"attention in layer {layer}")

    def _output_projection(self, layer: int) -> Any:
        return _child(self.attention(layer), ("o_proj", "out_proj"), f"output projection in layer {layer}")

    @property
    def heads(self) -> int:
        return int(self.language.config.num_attention_heads)

    def columns(self, site: Site) -> slice:
        """The site's features among those of `site.whole`."""
        if site.head is None:
            return slice(None)
        if site.head >= self.heads:
            raise UserError(f"There is no head {site.head}: this model has {self.heads} in a layer, counted from 0.")
        width = self._output_projection(site.layer).in_features // self.heads
        return slice(site.head * width, (site.head + 1) * width)

    def tap(self, site: Site, function: StateFunction) -> Tap:
        """`function` gets the states (lines, tokens, width) of `site.whole`, in each pass.

        The `input` of the layer after the last one is what enters the final norm.
        """
        part, layer, on_states = site.whole.part, site.layer, partial(_on_first_stream, function)
        if part == "encoder":
            raise UserError('part="encoder" can only be read. To change the vision tower, use part="vision".')
        if part == "vision":  # first, since transformers' own hooks record the layer that LLaVA projects
            return Tap(self.block(layer, vision=True), "output", partial(_on_patches, function), first=True)
        if part == "input":
            return Tap(self.final_norm if layer == len(self.blocks) else self.block(layer), "input", on_states)
        if part == "heads":
            return Tap(self._output_projection(layer), "input", on_states)
        if part == "attention":
            return Tap(self.attention(layer), "output", on_states)
        if part == "mlp":
            return Tap(_child(self.block(layer), ("mlp", "feed_forward"), f"MLP in layer {layer}"), "output", on_states)
        return Tap(self.block(layer), "output", on_states)

    def require(self, site: Site) -> None:
        """Refuses a site that this model lacks."""
        self.tap(site, lambda _: None)
        self.columns(site)

    def positions(self, tokens: Tokens, row: Row) -> Tensor:
        """The positions of these tokens in the row's prompt. The reply's tokens are not among them."""
        end = row.reply_start
        if isinstance(tokens, tuple):
            return _within(tokens, end, "a prompt")
        image = (torch.tensor(row.image.ids) == self.source.chat.image_token).nonzero()[:, 0]
        if isinstance(tokens, Box):
            picture = row.origin.picture if row.image.ids else None
            return image[tokens_in_box(self.source, picture.open().size, tokens, False)] if picture else image
        first = {"all": 0, "text": int(image[-1]) + 1 if len(image) else 0, "last": end - 1, "generated": end}
        return image if tokens == "image" else torch.arange(first[tokens], end)

    def patch_positions(self, tokens: Tokens, picture: Picture, patches: int) -> Tensor:
        """As `positions`, among the patches in the vision tower."""
        if isinstance(tokens, Box):
            return tokens_in_box(self.source, picture.open().size, tokens, True)
        return torch.arange(patches) if isinstance(tokens, str) else _within(tokens, patches, "a vision tower's pass")

    def _table(self, tokens: Tokens, row: Row) -> Tensor:
        tables = self._tables.setdefault(row, {})
        if tokens not in tables:  # with one more entry, which stands for every token of the reply
            tables[tokens] = _ranks_of(self.positions(tokens, row), row.reply_start + 1)
        return tables[tokens]

    def ranks(self, tokens: Tokens, layout: PassLayout, of_keys: bool = False) -> Tensor:
        """For each query of a pass, or each key: its number within this set of tokens, or -1 if it is not in it."""
        positions, rows = layout.keys if of_keys else layout.queries, [line[0] for line in layout.lines]
        if tokens == "all":
            return positions
        if tokens == "generated":
            return (positions - positions.new_tensor([[row.reply_start] for row in rows])).clamp(min=-1)
        tables = pad_sequence([self._table(tokens, row) for row in rows], batch_first=True, padding_value=-1)
        ranks = tables.to(positions.device).gather(1, positions.clamp(0, tables.shape[1] - 1))
        return ranks.masked_fill(positions < 0, -1)


def shared_tokens(row: Row, token_sets: list[Tokens]) -> int:
    """How many of a row's first tokens fall into the same sets in every row that starts with them."""
    from_end = [-position for tokens in token_sets if isinstance(tokens, tuple) for position in tokens]
    return max(row.reply_start - max([1, *from_end]), 0)
