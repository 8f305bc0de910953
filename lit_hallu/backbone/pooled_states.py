"""The mean states at every depth of the language model, for probes and for the logit lens."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lit_hallu.backbone.engine.base import Engine
from lit_hallu.backbone.interventions.capture import Capture
from lit_hallu.backbone.interventions.hooks import PassLayout, Tap
from lit_hallu.backbone.interventions.site import Site
from lit_hallu.backbone.model import Backbone, Entry
from lit_hallu.backbone.rows import Row
from lit_hallu.messages import Exchange, Prompt

_POOLS = {"image": "image", "text": "text", "last": "last", "sequence": "all"}


class _Pooling(Capture):
    """Reads what enters each block and the final norm, which includes whatever a model adds between its blocks."""

    def __init__(self, engine: Engine, rows: Sequence[Row]) -> None:
        self.depths = range(len(engine.sites.blocks) + 1)
        sites = [Site(depth, "input", tokens) for depth in self.depths for tokens in _POOLS.values()]
        super().__init__(engine.sites, rows, sites, mean=True)

    def pooled(self, tokens: str) -> Tensor:
        """(rows, depths, hidden)"""
        return torch.stack([self.means(Site(depth, "input", tokens)) for depth in self.depths], 1)

    def taps(self, layout: PassLayout) -> list[Tap]:
        norm = self.site_map.final_norm

        def apply_norm(states: Tensor) -> None:  # within the pass, since a sharded norm has its weights only then
            self.normed: Tensor = norm.forward(self.pooled("last").to(states.dtype))

        return [*super().taps(layout), Tap(norm, "input", apply_norm)]


def _entries(engine: Engine, rows: list[Row]) -> list[Entry]:
    pooling = _Pooling(engine, rows)
    engine.answer_states(rows, [pooling])
    pooled = {name: pooling.pooled(tokens) for name, tokens in _POOLS.items()} | {"lens": pooling.normed}
    entries = [{name: states[at] for name, states in pooled.items()} for at in range(len(rows))]
    for entry, row in zip(entries, rows, strict=True):
        if "encoder" in row.image.tensors:
            entry["encoder"] = row.image.tensors["encoder"]
        if not row.reply_prefix:
            del entry["sequence"]
    return entries


def cache_layers(backbone: Backbone, prompts: Sequence[Prompt]) -> list[str]:
    """Return the keys under which `backbone.store` holds, for each prompt:

    - `image`, `text`, `last`: (layers + 1, hidden). Row 0 enters the first layer, so `image[0]` is the projector's.
    - `lens`: `last` after the model's final norm, ready for a head.
    - `encoder`: the mean of the vision encoder's output.
    - `sequence`: the mean over all tokens, if the prompt has a reply in `reply_prefix`.
    """
    backbone.refresh()
    keys = [backbone.key("layers", prompt.key) for prompt in prompts]
    backbone.fill({key: Exchange(prompt, ()) for key, prompt in zip(keys, prompts, strict=True)}, _entries, "Probing")
    return keys
