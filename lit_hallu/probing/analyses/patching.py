"""Activation patching: through which layers and tokens do an object, and its surroundings, reach the answer?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from PIL import Image
from torch import Tensor

from lit_hallu.backbone import Backbone, Head
from lit_hallu.backbone.interventions import Site
from lit_hallu.data.counterfactuals import Pair
from lit_hallu.data.pictures import Picture, picture_of_image
from lit_hallu.errors import UserError
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.probing.analyses.base import Analysis, evenly_spaced, table_of
from lit_hallu.probing.analyses.pairs import Asking, mean_gap, object_and_control, object_mask, shares_of_gap
from lit_hallu.reporting.figures import analyses as figures


def _patch_layers(asking: Asking, pair: Pair, depths: int, boxes: bool) -> dict[str, Tensor]:
    """The margins of both photos; and under `TOKENS/LAYER`, how far the original's states there move the twin's."""
    layers = evenly_spaced(range(len(asking.backbone.engine.sites.blocks)), depths)
    source, twin = asking.sweep(pair.original, pair, list(map(Site, layers))), asking.sweep(pair.counterfactual, pair)
    token_sets: dict[str, Any] = {name: name for name in ("image", "text", "last")}
    token_sets |= object_and_control(twin, pair) if boxes else {}
    sites = {f"{name}/{layer}": Site(layer, tokens=tokens) for name, tokens in token_sets.items() for layer in layers}
    shifts = twin.patched(source, list(sites.values())) - twin.value
    return {"source": source.value, "twin": twin.value} | dict(zip(sites, map(Tensor.clone, shifts), strict=True))


def _recovered(pairs: Sequence[Pair], entries: Sequence[Mapping[str, Tensor]]) -> Measurement:
    shifts = [{key: value for key, value in entry.items() if "/" in key} for entry in entries]
    return shares_of_gap(pairs, shifts, [entry["source"] - entry["twin"] for entry in entries])


def _curves(recovered: Measurement) -> list[dict[str, Any]]:
    return sorted(table_of(recovered.estimates(), "tokens", "layer"), key=lambda row: (row["tokens"], row["layer"]))


def patching(backbone: Backbone, pairs: Sequence[Pair], head: Head | None = None, depths: int = 12) -> Analysis:
    """Copy each original's states into its counterfactual's pass, and see how much of the Yes/No margin returns.

    The control for the object's tokens is as many other image tokens, drawn at random.

    Args:
        backbone: The model, such as `vlm.backbone`.
        pairs: Photos with and without an object, such as those of `Popev2Benchmark().load(data).pairs`.
        head: A trained head, in place of the model's own.
        depths: The most layers that are patched, evenly spaced.
    """
    asking = Asking(backbone, head)
    entries = asking.each("Patching", pairs, depths, lambda pair: _patch_layers(asking, pair, depths, boxes=True))
    recovered = _recovered(pairs, entries)
    first = recovered.select(object="object/0", control="other/0")
    gap = mean_gap(pairs, [entry["source"] - entry["twin"] for entry in entries])
    table = _curves(recovered)
    return Analysis("patching", gap.estimates() | first.estimates(), table, figures.patching(table))


def _with_the_same_boxes(unrelated: Picture, pair: Pair, backbone: Backbone) -> Picture:
    mask = Image.fromarray(object_mask(pair))
    painted = Image.composite(Image.new("RGB", mask.size), unrelated.open().resize(mask.size), mask)
    return picture_of_image(painted, backbone.cache)


def context(
    backbone: Backbone, pairs: Sequence[Pair], unrelated: Sequence[Picture], head: Head | None = None, depths: int = 12
) -> Analysis:
    """Does a false yes come from a lean of the head, or from the scene around the blacked-out object?

    Each counterfactual is set against an unrelated photo that has the same black boxes. A lean that ignores the image
    gives both one margin. If they differ, the counterfactual's states are copied into the unrelated photo's pass, to
    see where the scene's effect travels.

    Args:
        backbone: The model, such as `vlm.backbone`.
        pairs: Photos with and without an object.
        unrelated: For each pair, a photo that does not show its object.
        head: A trained head, in place of the model's own.
        depths: The most layers that are patched, evenly spaced.
    """
    if len(unrelated) != len(pairs):
        raise UserError(f"{len(pairs)} pairs came with {len(unrelated)} unrelated photos. Give one for each.")
    asking, images = Asking(backbone, head), [pair.image_id for pair in pairs]
    twins = [
        replace(pair, original=pair.counterfactual, counterfactual=_with_the_same_boxes(picture, pair, backbone))
        for pair, picture in zip(pairs, unrelated, strict=True)
    ]
    entries = asking.each("Context", twins, depths, lambda pair: _patch_layers(asking, pair, depths, boxes=False))
    originals = asking.each("Asking", pairs, None, lambda pair: {"margin": asking.sweep(pair.original, pair).value})
    margins = [
        {"original": float(own["margin"]), "counterfactual": float(each["source"]), "unrelated": float(each["twin"])}
        for own, each in zip(originals, entries, strict=True)
    ]

    def summary(margin: dict[str, float]) -> dict[str, float | None]:
        original, counterfactual, elsewhere = margin.values()
        return {
            **{f"{kind}_margin": value for kind, value in margin.items()},
            **{f"{kind}_yes": 100.0 * (value > 0) for kind, value in margin.items()},
            "object_effect": original - counterfactual,
            "scene_effect": counterfactual - elsewhere,
            "false_yes_from_scene": 100.0 * (elsewhere <= 0) if counterfactual > 0 else None,
        }

    scores = Measurement.of_means(images, list(map(summary, margins))).estimates()
    table = _curves(_recovered(twins, entries))
    return Analysis("context", scores, table, figures.context(margins, scores, table))
