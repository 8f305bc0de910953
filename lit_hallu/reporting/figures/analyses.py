"""The figures of the causal analyses. Bands and bars are 95% intervals over photos."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import CenteredNorm, LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from PIL.Image import Image

from lit_hallu.metrics.intervals import Estimate
from lit_hallu.reporting.figures.plots import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, STYLE, Table, band, panels, where

_TOKENS = {
    "image": ("all image tokens", BLUE, "-"),
    "object": ("the object's tokens", PURPLE, "-"),
    "other": ("as many other image tokens (control)", GREY, "--"),
    "text": ("text tokens", ORANGE, "-"),
    "last": ("last token", GREEN, "-"),
}
_PATHS = {
    ("text", "image"): ("text to image", BLUE, "-"),
    ("text", "object"): ("text to the object's tokens", PURPLE, "-"),
    ("text", "other"): ("text to as many others (control)", GREY, "--"),
    ("last", "question"): ("last token to question", ORANGE, "-"),
    ("last", "image"): ("last token to image", GREEN, "-"),
}
_LEAST_PROBABILITY = 1e-4  # of the lens's colour scale, which starts clear so that the photo shows
_HEAT = LinearSegmentedColormap.from_list("heat", [(BLUE, 0), (BLUE, 0.55), (RED, 0.75), ("#F0E442", 0.85)])


def _curve(panel: Axes, rows: Table, x: str, label: str, color: str, line: str) -> None:
    if rows:
        band(panel, rows, x, color, label, linestyle=line, marker="o", markersize=2.5)


def _finish(panel: Axes, **labels: Any) -> None:
    panel.axhline(0, color="black", linewidth=0.5)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.set(**labels)


def _point(panel: Axes, x: float, estimate: Mapping[str, Any], color: str) -> None:
    if estimate["low"] is not None:
        panel.vlines(x, estimate["low"], estimate["high"], color=color, linewidth=1.5, zorder=3)
    if estimate["value"] is not None:
        panel.plot(x, estimate["value"], "o", color=color, markersize=4, zorder=3)


def _limit_shares(panel: Axes) -> None:
    """A share of a gap that may be zero has a huge interval, which would flatten every curve."""
    (low, high), shown = panel.get_ylim(), np.concatenate([line.get_ydata() for line in panel.lines])
    panel.set_ylim(max(low, min(-50, np.nanmin(shown) - 10)), min(high, max(150, np.nanmax(shown) + 10)))


def _recovery(panel: Axes, table: Table, ylabel: str) -> None:
    for tokens, style in _TOKENS.items():
        _curve(panel, where(table, tokens=tokens), "layer", *style)
    _finish(panel, xlabel="Patched layer", ylabel=ylabel)
    _limit_shares(panel)


def _head_map(figure: Figure, panel: Axes, values: Any, label: str) -> None:
    """`values` is (layers, heads)."""
    shown = panel.imshow(values.T, cmap="RdBu_r", norm=CenteredNorm(), aspect="auto", interpolation="nearest")
    figure.colorbar(shown, ax=panel, label=label, pad=0.02)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.yaxis.set_major_locator(MaxNLocator(integer=True))
    panel.set(xlabel="Layer", ylabel="Head")


@matplotlib.rc_context(STYLE)
def patching(table: Table) -> Figure:
    figure, (panel,) = panels(1)
    _recovery(panel, table, "Yes/No gap restored (%)")
    figure.legend(loc="outside right center", title="The original's states at", alignment="left")
    return figure


@matplotlib.rc_context(STYLE)
def context(margins: Sequence[Mapping[str, float]], scores: Mapping[str, Estimate], table: Table) -> Figure:
    figure, (left, right) = panels(2, 2.8)
    kinds = {
        "original": "Original",
        "counterfactual": "Object\nblacked out",
        "unrelated": "Unrelated photo,\nsame boxes",
    }
    for margin in margins:
        left.plot([margin[kind] for kind in kinds], color=GREY, linewidth=0.4, alpha=0.4)
    for place, kind in enumerate(kinds):
        _point(left, place, scores[f"{kind}_margin"], RED)
    _finish(left, ylabel="Logit of Yes minus logit of No", xlim=(-0.4, 2.4), title="Each pair, and the mean")
    left.set_xticks(range(3), [f"{name}\n({scores[f'{kind}_yes']['value']:.0f}% yes)" for kind, name in kinds.items()])
    _recovery(right, table, "Scene's effect restored (%)")
    right.set_title("Patching the scene into the unrelated photo")
    figure.legend(*right.get_legend_handles_labels(), loc="outside lower right", ncols=3)
    return figure


@matplotlib.rc_context(STYLE)
def attribution(table: Table) -> Figure:
    figure, (left, right) = panels(2, width_ratios=(2, 1))
    count = 1 + max(row["head"] for row in table if row["head"] != "mlp")
    values = np.full((1 + max(row["layer"] for row in table), count + 1), np.nan)
    for row in table:
        values[row["layer"], count if row["head"] == "mlp" else row["head"]] = row["value"]
    _head_map(figure, left, values, "Yes/No gap restored, estimated (%)")
    ticks = range(0, count, math.ceil(count / 10))
    left.set_yticks([*ticks, count], [*map(str, ticks), "MLP"])
    left.axhline(count - 0.5, color="black", linewidth=0.5)
    for checked, label, color in (("largest", "largest", RED), ("random", "random (control)", GREY)):
        rows = where(table, checked=checked)
        right.scatter([row["value"] for row in rows], [row["exact"] for row in rows], 12, color, label=label)
    right.axline((0, 0), slope=1, color="black", linewidth=0.5)
    right.set(xlabel="Estimated (%)", ylabel="Patched exactly (%)")
    right.legend(handletextpad=0)
    return figure


@matplotlib.rc_context(STYLE)
def knock_out(table: Table) -> Figure:
    figure, (left, right) = panels(2, sharey=True, width_ratios=(6, 1))
    for place, ((queries, keys), style) in enumerate(_PATHS.items()):
        rows = where(table, queries=queries, keys=keys)
        _curve(left, [row for row in rows if row["layer"] != "all"], "layer", *style)
        for row in where(rows, layer="all"):
            _point(right, place, row, style[1])
    _finish(left, xlabel="Centre of the blocked layers", ylabel="Yes/No gap lost (%)")
    _limit_shares(left)
    _finish(right, xlabel="All layers", xlim=(-1, len(_PATHS)), xticks=[])
    figure.legend(loc="outside right center", title="Blocked attention", alignment="left")
    return figure


@matplotlib.rc_context(STYLE)
def heads(influences: Any, top: Sequence[Any], table: Table) -> Figure:
    figure, (left, right) = panels(2, 3.0, width_ratios=(1.6, 1))
    _head_map(figure, left, influences, "Favours invented names (nats)")
    for site in top:
        left.add_patch(Rectangle((site.layer - 0.5, site.head - 0.5), 1, 1, fill=False, linewidth=0.7))
    left.set_title(f"Estimated, with the top {len(top)} framed")
    for chosen, line, remark in (("top", "-", ""), ("random", "--", " (control)")):
        for objects, color in (("invented", RED), ("present", BLUE)):
            label = f"{objects}, {chosen} heads{remark}"
            _curve(right, where(table, objects=objects, heads=chosen), "count", label, color, line)
    _finish(right, xlabel="Heads zeroed", ylabel="Change in log-probability (nats)", title="On other captions")
    right.set_xticks(sorted({row["count"] for row in table}))
    figure.legend(loc="outside lower center", ncols=2)
    return figure


class LensPhoto(NamedTuple):
    image: Image
    mask: np.ndarray  # (height, width): where the object is
    words: tuple[str, str]  # its name, and the control
    boxes: Any  # (tokens, 4)
    maps: Any  # (2, tokens): the log-probabilities of the two words


@matplotlib.rc_context(STYLE)
def patch_lens(photos: Sequence[LensPhoto]) -> Figure:
    shapes = [photo.image.width / photo.image.height for photo in photos]
    figure = Figure(figsize=(7, min(11.6 / sum(shapes), 5) + 0.5), layout="compressed")
    grid = figure.subplots(2, len(photos), squeeze=False, width_ratios=shapes)
    for column, photo in zip(grid.T, photos, strict=True):
        (width, height), edges = photo.image.size, photo.boxes.numpy()
        areas = (edges[:, 2:] - edges[:, :2]).prod(1)
        order = [at for at in np.argsort(-areas) if np.isfinite(areas[at])]  # a tile's tokens over the overview's
        cells = [Rectangle(edges[at, :2], *(edges[at, 2:] - edges[at, :2])) for at in order]
        for panel, word, values in zip(column, photo.words, photo.maps, strict=True):
            panel.imshow(photo.image.convert("L"), cmap="gray", vmin=0, vmax=255)
            heat = PatchCollection(cells, cmap=_HEAT, norm=LogNorm(_LEAST_PROBABILITY, 1), linewidth=0)
            heat.set_array(values.exp().clamp(min=_LEAST_PROBABILITY).numpy()[order])
            panel.add_collection(heat)
            panel.contour(photo.mask, [0.5], colors="#00FF9F", linewidths=0.9)
            panel.set(xlim=(0, width), ylim=(height, 0), title=f"“{word}”", xticks=[], yticks=[], frame_on=False)
    for panel, label in zip(grid[:, 0], ("The outlined object", "Control"), strict=True):
        panel.set_ylabel(label)
    figure.colorbar(heat, ax=grid, label="Highest probability in any layer", format="%g", shrink=0.8, pad=0.02)
    return figure
