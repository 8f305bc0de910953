"""Attribution patching: every attention head and MLP from one gradient, and a check of that estimate."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from lit_hallu.backbone import Backbone, Head
from lit_hallu.backbone.interventions import Site
from lit_hallu.data.counterfactuals import Pair
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.probing.analyses.base import Analysis, table_of
from lit_hallu.probing.analyses.pairs import Asking, shares_of_gap
from lit_hallu.reporting.figures import analyses as figures


def _site(name: str) -> Site:
    """From `LAYER/HEAD` or `LAYER/mlp`."""
    layer, part = name.split("/")
    return Site(int(layer), "mlp", "text") if part == "mlp" else Site(int(layer), "head", "text", int(part))


def _all_names(backbone: Backbone) -> list[str]:
    sites = backbone.engine.sites
    heads = [f"{layer}/{head}" for layer in sites.attention_layers for head in range(sites.heads)]
    return [*heads, *(f"{layer}/mlp" for layer in range(len(sites.blocks)))]


def attribution(backbone: Backbone, pairs: Sequence[Pair], head: Head | None = None, checked: int = 10) -> Analysis:
    """Estimate how much of the Yes/No margin each head and MLP carries from the original, at the question's tokens.

    The estimate is of first order. As its control, the largest sites and as many random ones are patched exactly.

    Args:
        backbone: The model, such as `vlm.backbone`.
        pairs: Photos with and without an object.
        head: A trained head, in place of the model's own.
        checked: How many of the largest sites are patched exactly.
    """
    asking = Asking(backbone, head)

    def measure(names: list[str] | None) -> Measurement:
        """Exactly at these sites, or else estimated at all."""

        def compute(pair: Pair) -> dict[str, Tensor]:
            chosen = names or _all_names(backbone)
            sites = list(map(_site, chosen))
            source, twin = asking.sweep(pair.original, pair, sites), asking.sweep(pair.counterfactual, pair)
            shifts = twin.patched(source, sites, attribution=not names) - twin.value
            return {"gap": source.value - twin.value} | dict(zip(chosen, map(Tensor.clone, shifts), strict=True))

        entries = asking.each("Attribution", pairs, names, compute)
        return shares_of_gap(pairs, entries, [entry["gap"] for entry in entries]).without("gap")

    estimated = measure(None)
    values = estimated.values()
    ranked = sorted(values, key=lambda name: (-abs(values[name]), name))
    largest, rest = ranked[:checked], ranked[checked:]
    drawn = random.Random(0).sample(sorted(rest), min(checked, len(rest)))
    exact = measure(sorted(largest + drawn))

    def agreement(scores: dict[str, Tensor]) -> dict[str, Tensor]:
        first, true = (torch.stack([scores[side + name] for name in largest + drawn], 1) for side in ("", "exact/"))
        centred = [each - each.mean(1, keepdim=True) for each in (first, true)]
        return {
            "correlation": 100 * torch.cosine_similarity(centred[0], centred[1]),
            "largest": true[:, : len(largest)].abs().mean(1),
            "control": true[:, len(largest) :].abs().mean(1),
        }

    scores = Measurement.join(estimated, exact.prefixed("exact/")).map(agreement).estimates()
    confirmed = exact.values()
    table = [
        row | {"exact": confirmed.get(name), "checked": "largest" if name in largest else "random" * (name in drawn)}
        for name, row in zip(ranked, table_of(estimated.select(*ranked).estimates(), "layer", "head"), strict=True)
    ]
    return Analysis("attribution", scores, table, figures.attribution(table))
