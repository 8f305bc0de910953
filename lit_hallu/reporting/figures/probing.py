"""The probe command's figures."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lit_hallu.metrics.intervals import Estimate
from lit_hallu.reporting.events import EventWriter
from lit_hallu.reporting.figures import plots
from lit_hallu.reporting.figures.plots import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, Table, band, panels, where

_STREAMS = {"image": "image tokens", "text": "text tokens", "last": "last token", "generated": "token before the word"}
_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, RED, "#56B4E9", "black")
_PANELS = {
    "accuracy": "Accuracy",
    "counterfactual_accuracy": "Counterfactuals alone",
    "decoy_accuracy": "Decoys",
    "auroc": "AUROC",
    "r2": "Explained variance",
}
_RIVALS = {
    "generation": ("generation", "black", "--"),
    "threshold_only": ("threshold moved", "black", ":"),
    "trained_head": ("trained head", RED, "--"),
    "always_no": ('always "no"', GREY, "-."),
    "word": ("word", "black", "--"),
    "position": ("position", "black", ":"),
    "word_and_position": ("word and position", RED, "--"),
}
_HEADS = {"untouched": "-", "trained": "--"}
_COLUMNS = 104  # characters in a line of the coloured caption


def _layers(table: Table, metrics: Mapping[str, Estimate]) -> Figure:
    measures = [measure for measure in _PANELS if where(table, measure=measure)]
    figure, axes = panels(len(measures), 3.0, sharey=True)
    depth = max(1, *(row["layer"] for row in table))
    before = {"encoder": (-depth / 8, "s"), "projector": (-depth / 24, "D")}  # the sites that have no layer
    streams = [stream for stream in dict.fromkeys(row["stream"] for row in table) if stream not in before]
    for panel, measure in zip(axes, measures, strict=True):
        for stream, color in zip(streams, itertools.cycle(_COLOURS)):
            rows = sorted(where(table, stream=stream, measure=measure), key=lambda row: row["layer"])
            label = _STREAMS.get(stream, stream)
            if rows[0]["head"] is None:
                band(panel, rows, "layer", color, label, marker="o" if len(rows) < 4 else None)
            else:
                panel.scatter([row["layer"] for row in rows], [row["value"] for row in rows], 3, color, label=label)
        for stream, (place, marker) in before.items():
            for row in where(table, stream=stream, measure=measure):
                if row["low"] is not None:
                    panel.vlines(place, row["low"], row["high"], color=PURPLE, linewidth=1)
                if row["value"] is not None:
                    panel.plot(place, row["value"], marker, color=PURPLE, markersize=4, label=stream)
        for name, (label, color, style) in _RIVALS.items():
            if (estimate := metrics.get(f"probe/{name}_{measure}")) and estimate["value"] is not None:
                panel.axhline(estimate["value"], color=color, linestyle=style, linewidth=1, label=label)
        panel.set(title=_PANELS[measure], xlabel="Layer", ylim=(-52 if measure == "r2" else -2, 102))
        panel.set_xticks([tick for tick in MaxNLocator(4, integer=True).tick_values(0, depth) if 0 <= tick <= depth])
    whole_layers = where(table, measure=f"shuffled_{measures[0]}", head=None)
    if len(control := [row for row in whole_layers if row["stream"] == whole_layers[-1]["stream"]]) > 1:
        band(axes[0], sorted(control, key=lambda row: row["layer"]), "layer", GREY, "shuffled labels")
    elif (level := metrics[f"probe/shuffled_{measures[0]}"]["value"]) is not None:
        axes[0].axhline(level, color=GREY, linewidth=1, label="shuffled labels")
    axes[0].set_ylabel("Score on test photos (%)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


def _logit_lens(table: Table) -> Figure:
    figure, (panel,) = panels(1)
    for head, style in _HEADS.items():
        for kind, color in (("original", BLUE), ("counterfactual", RED), ("decoy", GREEN)):
            if rows := where(table, head=head, kind=kind):
                band(panel, rows, "layer", color, f"{kind}, {head} head", linestyle=style)
    panel.axhline(0, color=GREY, linewidth=0.6)
    panel.set(xlabel="Layer", ylabel="Logit of Yes minus logit of No")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside right center")
    return figure


def _cooccurrence(table: Table) -> Figure:
    figure, axes = panels(2)
    for panel, view, title in zip(axes, ("raw", "centred"), ("Mean logit", "Less class and image means"), strict=True):
        for (head, style), color in zip(_HEADS.items(), (BLUE, RED), strict=True):
            if rows := where(table, head=head, logit=view):
                band(panel, rows, "rate", color, f"{head} head", linestyle=style, marker="o", markersize=3)
        panel.set(title=title, xlabel="Co-occurrence with the present objects")
    axes[0].set_ylabel("Logit of an absent object")
    axes[0].legend()
    return figure


def _position(table: Table) -> Figure:
    figure, (left, right) = panels(2)
    for measure, label, color in (("word_divergence", "all words", GREY), ("object_divergence", "objects", BLUE)):
        band(left, where(table, measure=measure), "position", color, label, marker="o", markersize=3)
    band(right, where(table, measure="hallucination_rate"), "position", RED, marker="o", markersize=3)
    left.set(xlabel="Position in the caption", ylabel="Divergence without the image (nats)", ylim=(0, None))
    right.set(xlabel="Position in the caption", ylabel="Hallucinated first mentions (%)", ylim=(0, None))
    left.legend()
    return figure


def _words(table: Table) -> Figure:
    """The first caption with a hallucination, or else the first."""
    chosen = next(iter(where(table, object="hallucinated")), table[0])["image_id"]
    placed, column, line = [], 0, 0
    for row in where(table, image_id=chosen):
        if column and column + len(row["word"]) > _COLUMNS:
            column, line = 0, line + 1
        placed.append((column, line, row))
        column += len(row["word"]) + 1
    figure, (panel,) = panels(1, 0.95 + 0.2 * (line + 1))
    scale = ScalarMappable(Normalize(0, math.log(2)), "Blues")
    for column, at, row in placed:
        edge = {"true": GREEN, "hallucinated": RED}.get(row["object"], "none")
        box = {
            "facecolor": scale.cmap(row["divergence"] / math.log(2)),
            "edgecolor": edge,
            "pad": 1.2,
            "linewidth": 1.4,
        }
        ink = "white" if row["divergence"] > 0.42 else "black"
        text = panel.text(column, at, row["word"], family="monospace", size=7.5, va="center", color=ink, bbox=box)
        text.set_in_layout(False)
    panel.set(
        xlim=(0, _COLUMNS),
        ylim=(line + 0.5, -0.5),
        title="Objects are framed: green if present, orange if hallucinated",
    )
    panel.axis("off")
    label = "Jensen-Shannon divergence with and without the image (nats)"
    figure.colorbar(scale, ax=panel, location="bottom", aspect=50, shrink=0.6, label=label)
    return figure


def publish(folder: Path, tables: Mapping[str, Table], metrics: Mapping[str, Estimate]) -> None:
    draw = {"logit_lens": _logit_lens, "cooccurrence": _cooccurrence, "position": _position, "words": _words}
    with EventWriter(folder / "tensorboard") as writer, matplotlib.rc_context(plots.STYLE):
        for name, table in tables.items():
            plots.write_csv(folder / f"{name}.csv", table)
            if table and name in draw:
                plots.save(draw[name](table), folder / name, writer)
        plots.save(_layers(tables["layers"], metrics), folder / "layers", writer)
        scalars = [(key, estimate["value"], 0) for key, estimate in metrics.items()]
        scalars += [
            (f"layers/{row['stream']}/{row['measure']}", row["value"], row["layer"])
            for row in where(tables["layers"], head=None)
        ]
        for tag, value, step in scalars:
            if value is not None:
                writer.add_scalar(tag, value, step)
