"""VISTA (Li et al., 2025): steer each layer towards what the image adds, and mix in the logits of the last layers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_hallu.backbone import Row
from lit_hallu.backbone.interventions import Capture, Hooks, PassLayout, Site, Tap
from lit_hallu.components import Amount, Share
from lit_hallu.decoding.baselines.early_exits import EarlyExits
from lit_hallu.decoding.rescoring import Rescoring

_FP32_ERROR = 1e-4  # relative, after many operations


@dataclass(eq=False, kw_only=True)
class Vista(Rescoring):
    """VISTA: steers each layer towards what the image adds, and mixes in the logits of the last layers.

    A layer's vector v is its output for the prompt's last token, minus that for the prompt without its image.

    Args:
        strength: How far each output turns towards v. The authors' 0.17 is for `rule="code"` on LLaVA-1.5.
        gamma: The scores are (1 - gamma) z + gamma times the mean of the earlier layers' logits.
        first_layer: The first of those layers, as a share of the depth. The default gives the 5 before the last of 32.
        last_layer: The last one, likewise.
        rule: With `paper`, a block's output h turns towards h + strength v, and keeps its length. With `code`, its
            MLP's output x turns towards x/|x| + strength (1 + max(0, -cos(x, v))) v/|v|, as in the authors' release.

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

    def move(self, outputs: Tensor, vectors: Tensor) -> Tensor:
        lengths = outputs.norm(dim=-1, keepdim=True)
        if self.rule == "code":  # the formula times |x|, for a v of length 1
            vectors = vectors * (lengths - (outputs * vectors).sum(-1, keepdim=True).clamp(max=0))
        return F.normalize(outputs.add(vectors, alpha=self.strength), dim=-1) * lengths

    def hooks(self) -> list[Hooks]:
        exits = EarlyExits(self.backbone.engine.sites, self.first_layer, self.last_layer, mean=True)
        return [*([_Steering(self)] if self.strength else []), *([exits] if self.gamma else [])]

    def score(self, logits: Tensor) -> Tensor:
        return torch.lerp(logits[:, 0], logits[:, -1], self.gamma)


class _Steering(Hooks):
    """Each reply has a vector for each layer, which moves that layer's output at every token, in the prompt too."""

    def __init__(self, vista: Vista) -> None:
        self.vista, self.engine = vista, vista.backbone.engine
        self.layers = range(len(self.engine.sites.blocks))
        self.steered = [Site(layer, "mlp" if vista.rule == "code" else "residual") for layer in self.layers]
        self._vectors: WeakKeyDictionary[Row, Tensor] = WeakKeyDictionary()

    def _last_outputs(self, rows: Sequence[Row]) -> Tensor:
        """What each block gives for each row's last token: (rows, layers, hidden), in fp32."""
        rows = [replace(row, reply_prefix=0) for row in rows]
        sites = [Site(layer, tokens="last") for layer in self.layers]
        capture = Capture(self.engine.sites, rows, sites, mean=True)
        self.engine.answer_states(rows, [capture])
        return torch.stack([capture.means(site) for site in sites], 1)

    def prepare(self, rows: Sequence[Row]) -> None:
        seeing = self._last_outputs(rows)
        vectors = seeing - self._last_outputs([self.vista.without_image(row.origin) for row in rows])
        # Rounding alone would give a direction where no image reaches the last token, as beyond a sliding window.
        rounding = max(torch.finfo(self.engine.dtype).eps, _FP32_ERROR) * seeing.norm(dim=2)
        vectors[vectors.norm(dim=2) < rounding] = 0
        vectors[[not row.image.ids for row in rows]] = 0
        vectors = F.normalize(vectors, dim=2) if self.vista.rule == "code" else vectors
        self._vectors.update({row: own.clone() for row, own in zip(rows, vectors, strict=True)})

    def shared_tokens(self, row: Row) -> int:
        return 0

    def _move(self, vectors: Tensor, outputs: Tensor) -> Tensor:
        return self.vista.move(outputs.float(), vectors[:, None]).to(outputs.dtype)

    def taps(self, layout: PassLayout) -> list[Tap]:
        by_layer = zip(self.steered, torch.stack([self._vectors[row] for (row,) in layout.lines], 1), strict=True)
        return [self.engine.sites.tap(site, partial(self._move, vectors)) for site, vectors in by_layer]
