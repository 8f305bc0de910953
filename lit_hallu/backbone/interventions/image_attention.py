"""More attention to the image, for rows of any lengths. Only the last token's weights are formed."""

from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from lit_hallu.backbone.engine.generation import Draft, Hooks
from lit_hallu.backbone.engine.network import Network, Watch
from lit_hallu.backbone.interventions.hooks import Attention, around_attention, depths, last_scores
from lit_hallu.errors import UserError


class ImageAttention(Hooks):
    """Between two shares of the depth, an attention logit s from the last token to the image becomes s + alpha |s|."""

    def __init__(self, network: Network, alpha: float, first: float, last: float) -> None:
        (blocks,) = network.parts("layers")
        layers = depths(len(blocks), first, last)
        self.network, self.alpha = network, alpha
        self.modules = {blocks[depth].self_attn for depth in layers if hasattr(blocks[depth], "self_attn")}
        if not self.modules:
            raise UserError(
                f"None of this model's layers {layers[0]} to {layers[-1]} has attention. "
                "Widen decoding.first_layer and decoding.last_layer."
            )
        # For each view: whether the prompt's n-th token from its end is of the image. Both ends of it are False.
        self._marks: WeakKeyDictionary[Draft, list[Tensor]] = WeakKeyDictionary()

    def prepare(self, drafts: Sequence[Draft]) -> None:
        image_token = self.network.chat.image_token
        for draft in drafts:
            backwards = ([*[-1] * (1 + len(row.prompt)), *reversed(row.image.ids), -1] for row in draft.views)
            self._marks[draft] = [torch.tensor(ids) == image_token for ids in backwards]

    def watch(self, drafts: Sequence[Draft]) -> Watch:
        marks = pad_sequence([each for draft in drafts for each in self._marks[draft]], batch_first=True)
        written = torch.tensor([[len(draft.tokens)] for draft in drafts for _ in draft.views])
        attend = partial(self._attend, marks.to(self.network.device), written.to(self.network.device))
        return lambda ids, real: around_attention(self.network, attend)

    def _attend(
        self,
        marks: Tensor,
        written: Tensor,
        fused: Attention,
        module: nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        **options: Any,
    ) -> Any:
        if module not in self.modules:
            return fused(module, query, key, value, mask, **options)
        rows, _, keys, _ = key.shape
        visible = marks.new_ones(rows, keys) if mask is None else mask[:, 0, -1].expand(rows, keys)
        # Counting the visible keys from the end passes over padding and gaps, and holds in a sliding window too.
        from_end = visible.flip(1).cumsum(1).flip(1) - written
        of_image = marks.gather(1, from_end.clamp(0, marks.shape[1] - 1))
        scores = last_scores(query, key, options)
        scores = scores.addcmul(scores.abs(), of_image[:, None, None], value=self.alpha)
        weights = scores.masked_fill(~visible[:, None, None], -torch.inf).softmax(3)
        last = (weights.to(value.dtype) @ value).flatten(1, 2)[:, None]  # (rows, 1, heads, width)
        if query.shape[2] == 1:
            return last, None
        return torch.cat([fused(module, query, key, value, mask, **options)[0][:, :-1], last], 1), None
