"""The verifiers' ROC curves, and the sweeps of Self-Validation."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import torch

from lit_hallu.metrics.ranking import auroc, roc
from lit_hallu.reporting.figures import plots
from lit_hallu.reporting.figures.plots import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, Table, band, panels, where

_DECODERS = {"best_of_n": ("Best-of-N", BLUE), "filter_aggregate": ("Filter-then-Aggregate", RED)}
_TITLES = {
    "chair_i": "CHAIR_I (%)",
    "recall": "Object recall (%)",
    "f1": "Object F1 (%)",
    "seconds": "Seconds an image",
}


@matplotlib.rc_context(plots.STYLE)
def publish_roc(folder: Path, answers: Sequence[Mapping[str, Any]], writer: Any) -> None:
    labels = torch.tensor([answer["present"] for answer in answers])
    figure, (panel,) = panels(1, 3.2)
    figure.set_figwidth(3.4)
    table = []
    styles = itertools.cycle(itertools.product(("-", "--", "-."), (BLUE, RED, GREEN, ORANGE, PURPLE)))
    for method, (line, color) in zip(answers[0]["confidence"], styles, strict=False):
        scores = torch.tensor([answer["confidence"][method] for answer in answers], dtype=torch.float64)
        levels, false, true = (part.tolist() for part in roc(scores, labels))
        panel.plot(
            [0, *false], [0, *true], line, color=color, linewidth=1.2, label=f"{method} ({auroc(scores, labels):.1f})"
        )
        columns = ("verifier", "confidence", "hallucinated_kept", "true_kept")
        table += [dict(zip(columns, (method, *row), strict=True)) for row in zip(levels, false, true, strict=True)]
    panel.plot([0, 100], [0, 100], color=GREY, linewidth=0.6, linestyle=":")
    panel.set(xlabel="Hallucinated objects kept (%)", ylabel="True objects kept (%)", aspect="equal")
    panel.legend(title="AUROC", loc="lower right")
    plots.write_csv(folder / "roc.csv", table)
    plots.save(figure, folder / "roc", writer)


@matplotlib.rc_context(plots.STYLE)
def publish_sweep(folder: Path, table: Table, writer: Any) -> None:
    plots.write_csv(folder / "sweep.csv", table)
    greedy = {row["measure"]: row["value"] for row in where(table, decoder="greedy")}
    for varied, label in (("n", "Candidates"), ("threshold", "Threshold")):
        rows = [row for row in where(table, varied=varied) if row["decoder"] != "greedy"]
        if measures := [measure for measure in _TITLES if where(rows, measure=measure)]:
            figure, axes = panels(len(measures), 2.3)
            for panel, measure in zip(axes, measures, strict=True):
                for decoder, (name, color) in _DECODERS.items():
                    if line := where(rows, decoder=decoder, measure=measure):
                        band(panel, line, "setting", color, name, marker="o", markersize=3)
                if greedy[measure] is not None:
                    panel.axhline(greedy[measure], color="black", linestyle="--", linewidth=1, label="greedy")
                panel.set(title=_TITLES[measure], xlabel=label)
                if varied == "n":
                    panel.set_xticks(sorted({row["setting"] for row in rows}))
            figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
            plots.save(figure, folder / f"sweep_{varied}", writer)
