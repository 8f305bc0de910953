"""Hallucination against recall, for the rows of a comparison."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lit_hallu.reporting.figures import plots
from lit_hallu.reporting.finished import Run
from lit_hallu.reporting.numbers import counted, has_interval
from lit_hallu.reporting.tables.equal_recall import cut_curve
from lit_hallu.reporting.tables.table import write_csv

_COLORS = (plots.BLUE, plots.RED, plots.GREEN, plots.ORANGE, plots.PURPLE)
_KEYS = ("chair/recall", "chair/chair_i")
_LONGEST_LABEL = 40


def _styles(runs: Sequence[Run]) -> dict[str, dict[str, Any]]:
    """Five colours and seven shapes tell 35 rows apart, in the same way in each figure."""
    styles = [("black", "*"), *itertools.islice(zip(itertools.cycle(_COLORS), itertools.cycle("osD^vPX")), len(runs))]
    return {
        run.name: {"color": color, "marker": marker, "markersize": 5 + 4 * (marker == "*"), "label": run.name}
        for run, (color, marker) in zip(runs, styles, strict=False)
    }


def _save(figure: Figure, panel: Axes, title: str, path: Path) -> None:
    panel.set(title=title, xlabel="Recall (%), higher is better", ylabel="CHAIR_I (%), lower is better", ylim=(0, None))
    lines = [line for line in panel.lines if line.get_gid()]
    labels = [str(line.get_gid())[:_LONGEST_LABEL] for line in lines]
    figure.legend(lines, labels, loc="outside lower center", ncols=2)
    figure.set_size_inches(5, 3.3 + 0.09 * len(lines))
    plots.save(figure, path)


def _scored(folder: Path, runs: Sequence[Run], styles: dict[str, dict[str, Any]]) -> None:
    first = runs[0]
    shown = [
        run
        for run in runs
        if all(run.has_photos_of(first, key) and run.metrics[key]["value"] is not None for key in _KEYS)
    ]
    if not shown or not first.captions():
        return
    figure, (panel,) = plots.panels(1)
    points = [{"run": run.name, "cut short": 0} | {key: run.metrics[key]["value"] for key in _KEYS} for run in shown]
    curve = list(dict.fromkeys(zip(*cut_curve(first.captions()), strict=True)))
    start = 0.6 * min(run.metrics[_KEYS[0]]["value"] for run in shown)  # a caption's first words would set the scale
    panel.plot(
        *zip(*(point for point in curve if point[0] >= start), strict=True),
        color=plots.GREY,
        linewidth=1.2,
        gid=f"{first.name}, cut at each length",
    )
    for run in shown:
        (recall, false), style = (run.metrics[key] for key in _KEYS), styles[run.name]
        faint = {"color": style["color"], "linewidth": 0.7, "alpha": 0.35}
        if has_interval(recall) and has_interval(false):
            panel.plot([recall["low"], recall["high"]], [false["value"]] * 2, **faint)
            panel.plot([recall["value"]] * 2, [false["low"], false["high"]], **faint)
        panel.plot(recall["value"], false["value"], linestyle="", gid=run.name, clip_on=False, zorder=3, **style)
    points += [{"run": first.name, "cut short": 1} | dict(zip(_KEYS, point, strict=True)) for point in curve]
    write_csv(folder / "tradeoff.csv", points)
    _save(figure, panel, f"{counted(first.metrics[_KEYS[0]]['n'], 'scored photo')}", folder / "tradeoff")


def _tuning(folder: Path, runs: Sequence[Run], styles: dict[str, dict[str, Any]]) -> None:
    lines = {run.name: [trial for trial in run.trials if None not in (trial.recall, trial.chair_i)] for run in runs}
    if not (one := next((trial for trials in lines.values() for trial in trials), None)):
        return
    figure, (panel,) = plots.panels(1)
    if one.greedy_recall is not None and one.greedy_chair_i is not None:
        panel.axvline(one.greedy_recall, color=plots.GREY, linewidth=0.6, linestyle=":")
        panel.plot(one.greedy_recall, one.greedy_chair_i, "k*", markersize=9, gid="Greedy", zorder=4)
    for name, trials in lines.items():
        if trials:
            points: list[Any] = [(trial.recall, trial.chair_i) for trial in trials]
            panel.plot(*zip(*points, strict=True), linewidth=0.9, gid=name, clip_on=False, **styles[name])
            for point in itertools.compress(points, (trial.chosen for trial in trials)):
                panel.plot(*point, "o", color=styles[name]["color"], fillstyle="none", markersize=12, clip_on=False)
    _save(figure, panel, counted(one.photos or 0, "training photo"), folder / "tuning")


@matplotlib.rc_context(plots.STYLE)
def publish_comparison(folder: Path, runs: Sequence[Run]) -> None:
    for draw in (_scored, _tuning):
        draw(folder, runs, _styles(runs))
