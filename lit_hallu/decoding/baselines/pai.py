"""PAI, paying more attention to the image (Liu et al., 2024): amplify it, and contrast with the text alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from lit_hallu.backbone import Row
from lit_hallu.backbone.interventions import Hooks, PassLayout, SiteMap, Tap, attention_scores
from lit_hallu.components import Amount, Share
from lit_hallu.decoding.baselines.early_exits import depths
from lit_hallu.decoding.baselines.vcd import contrast
from lit_hallu.decoding.rescoring import Rescoring
from lit_hallu.errors import UserError
from lit_hallu.messages import Prompt


class _ImageAttention(Hooks):
    """Between two shares of the depth, an attention logit s from the last token to the image becomes s + alpha |s|."""

    def __init__(self, sites: SiteMap, alpha: float, first: float, last: float) -> None:
        layers = depths(len(sites.blocks), first, last)
        self.sites, self.alpha = sites, alpha
        self.modules = [sites.attention(layer) for layer in sites.attention_layers if layer in layers]
        if not self.modules:
            raise UserError(
                f"None of this model's layers {layers[0]} to {layers[-1]} has attention. "
                "Widen decoding.first_layer and decoding.last_layer."
            )

    def taps(self, layout: PassLayout) -> list[Tap]:
        if not layout.predicts:
            return []
        amplify = partial(self._amplify, self.sites.ranks("image", layout, of_keys=True) >= 0)
        return [Tap(module, "attention", amplify) for module in self.modules]

    def _amplify(self, of_image: Tensor, attend: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        _, query, key, value, mask = arguments
        scores = attention_scores(query[:, :, -1:], key, options)
        # A sliding window's cache holds the last keys only.
        scores = scores.addcmul(scores.abs(), of_image[:, None, None, -key.shape[2] :], value=self.alpha)
        weights = (scores if mask is None else scores.masked_fill(~mask[:, :, -1:], -torch.inf)).softmax(3)
        by_key_head = weights.view(*key.shape[:2], -1, key.shape[2]).to(value.dtype)
        last = (by_key_head @ value).flatten(1, 2)[:, None]  # (rows, 1, heads, width)
        if query.shape[2] == 1:
            return last, None
        return torch.cat([attend(*arguments, **options)[0][:, :-1], last], 1), None


@dataclass(eq=False, kw_only=True)
class Pai(Rescoring):
    """PAI: amplifies the attention to the image, and contrasts the logits with those for the prompt without it.

    Args:
        alpha: An attention logit s from the newest token to the image becomes s + alpha |s|.
        gamma: The scores are gamma z - (gamma - 1) z', with z' for no image.
        beta: A token can be chosen only if it has this share of the top probability.
        first_layer: The first layer that is amplified, as a share of the depth. The default skips 2 of 32.
        last_layer: The last one, likewise.

    >>> Pai().width, Pai(gamma=1).width
    (2, 1)
    """

    title = "PAI"
    main_option = ("alpha", (0.1, 0.2, 0.4))

    alpha: Amount = 0.2
    gamma: Annotated[float, Field(ge=1)] = 1.1
    beta: Share = 0.1
    first_layer: Share = 0.0625
    last_layer: Share = 1.0

    @property
    def width(self) -> int:
        return 1 if self.gamma == 1 else 2

    def views(self, prompt: Prompt, row: Row) -> list[Row]:
        return [row, self.without_image(prompt)][: self.width]

    def hooks(self) -> list[Hooks]:
        sites = self.backbone.engine.sites
        return [_ImageAttention(sites, self.alpha, self.first_layer, self.last_layer)] if self.alpha else []

    def score(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        return contrast(logits[:, 0], logits[:, -1], self.gamma - 1, self.beta)
