"""VISTA (Li et al., 2025): steer each layer towards what the image adds, and mix in the logits of the last layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_hallu.backbone.engine import Draft, Hooks
from lit_hallu.backbone.interventions import EarlyExits, Steering, feed_forwards, last_residuals
from lit_hallu.components import Amount, Share
from lit_hallu.decoding.rescoring import Rescoring

_FP32_ERROR = 1e-4  # relative, after many operations


@dataclass(eq=False, kw_only=True)
class Vista(Rescoring):
    """A layer's vector v is its output for the prompt's last token, minus that for the prompt without its image.

    With `rule="paper"` a block's output h turns towards h + strength v, and keeps its length. With `rule="code"`, which
    the published strengths belong to, its MLP's output x turns towards x/|x| + strength (1 + max(0, -cos(x, v))) v/|v|.
    The scores are (1 - gamma) z + gamma times the mean logits from `first_layer` to `last_layer`, which are shares of
    the depth: by default, the 5 before the last of 32. The authors' `rule="code", strength=0.17` is for LLaVA-1.5.

    >>> Vista(strength=1.0).move(torch.tensor([5.0, 0.0]), torch.tensor([-2.0, 4.0])).tolist()
    [3.0, 4.0]
    """

    title = "VISTA"
    main_option = ("strength", (0.025, 0.05, 0.1))

    strength: Amount = 0.05
    gamma: Share = 0.3
    first_layer: Share = 0.84375
    last_layer: Share = 1.0
    rule: Literal["paper", "code"] = "paper"

    def _vectors(self, drafts: Sequence[Draft]) -> Tensor:
        network, rows = self.backbone.network, [draft.views[0] for draft in drafts]
        blind = [self.without_image(draft.prompt) for draft in drafts]
        seeing = last_residuals(network, rows)
        vectors = seeing - last_residuals(network, blind)
        # Rounding alone would give a direction where no image reaches the last token, as beyond a sliding window.
        rounding = max(torch.finfo(network.dtype).eps, _FP32_ERROR) * seeing.norm(dim=2)
        vectors[vectors.norm(dim=2) < rounding] = 0
        vectors[[not row.image.ids for row in rows]] = 0
        return F.normalize(vectors, dim=2) if self.rule == "code" else vectors

    def move(self, outputs: Tensor, vectors: Tensor) -> Tensor:
        lengths = outputs.norm(dim=-1, keepdim=True)
        if self.rule == "code":  # the formula times |x|, for a v of length 1
            vectors = vectors * (lengths - (outputs * vectors).sum(-1, keepdim=True).clamp(max=0))
        return F.normalize(outputs.add(vectors, alpha=self.strength), dim=-1) * lengths

    def hooks(self) -> Hooks:
        network = self.backbone.network
        exits = EarlyExits(network, self.first_layer, self.last_layer, mean=True) if self.gamma else Hooks()
        if not self.strength:
            return exits
        modules = feed_forwards(network) if self.rule == "code" else network.parts("layers")[0]
        return Steering(modules, self._vectors, self.move, exits)

    def score(self, logits: Tensor) -> Tensor:
        return torch.lerp(logits[:, 0], logits[:, -1], self.gamma)
