"""Attention knock-out: at which depths must one set of tokens read another, for the object to reach the answer?"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from lit_hallu.backbone import Backbone, Head
from lit_hallu.backbone.interventions import KnockOut
from lit_hallu.data.counterfactuals import Pair
from lit_hallu.probing.analyses.base import Analysis, evenly_spaced, table_of
from lit_hallu.probing.analyses.pairs import Asking, mean_gap, object_and_control, shares_of_gap
from lit_hallu.reporting.figures import analyses as figures


def knock_out(
    backbone: Backbone, pairs: Sequence[Pair], head: Head | None = None, depths: int = 12, window: float = 0.25
) -> Analysis:
    """Block one path of attention in a window of layers, and see how much of the gap between the photos is lost.

    The gap is the original's Yes/No margin minus the counterfactual's, both under the block. The control for the
    object's tokens is as many other image tokens, drawn at random.

    Args:
        backbone: The model, such as `vlm.backbone`.
        pairs: Photos with and without an object.
        head: A trained head, in place of the model's own.
        depths: The most windows, whose centres are evenly spaced.
        window: The width of a window, as a share of the model's depth.
    """
    asking = Asking(backbone, head)

    def compute(pair: Pair) -> dict[str, Tensor]:
        original, twin = (asking.sweep(picture, pair) for picture in (pair.original, pair.counterfactual))
        depth, attending = len(original.site_map.blocks), original.site_map.attention_layers
        reach = int(window * depth / 2)
        layers: dict[Any, Any] = {
            centre: range(max(centre - reach, 0), min(centre + reach + 1, depth))
            for centre in evenly_spaced(attending, depths)
        } | {"all": attending}
        paths: dict[str, tuple[Any, Any]] = {"text/image": ("text", "image"), "last/image": ("last", "image")}
        paths["last/question"] = ("last", original.positions("text")[:-1])
        paths |= {f"text/{name}": ("text", keys) for name, keys in object_and_control(original, pair).items()}
        trials = {f"{path}/{at}": KnockOut(layers[at], *tokens) for path, tokens in paths.items() for at in layers}
        gap = original.value - twin.value
        lost = gap - (original.exact([*trials.values()]) - twin.exact([*trials.values()]))
        return {"gap": gap} | dict(zip(trials, map(Tensor.clone, lost), strict=True))

    entries = asking.each("Knock-out", pairs, (depths, window), compute)
    gaps = [entry["gap"] for entry in entries]
    lost = shares_of_gap(pairs, entries, gaps).without("gap")
    everywhere = lost.select(object="text/object/all", control="text/other/all", direct="last/image/all")
    table = table_of(lost.estimates(), "queries", "keys", "layer")
    table.sort(key=lambda row: (row["queries"], row["keys"], str(row["layer"]).zfill(3)))
    scores = mean_gap(pairs, gaps).estimates() | everywhere.estimates()
    return Analysis("knock_out", scores, table, figures.knock_out(table))
