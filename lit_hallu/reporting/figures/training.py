"""The figures of a training run."""

import math
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lit_hallu.reporting.events import EventWriter
from lit_hallu.reporting.figures import plots

# Each line's legend is its tag in TensorBoard.
_PANELS = {
    "Loss": ("train/loss", "train/loss_epoch"),
    "Loss terms": ("train/retain_loss", "train/forget_loss"),
    "CHAIR_I (%)": ("chair/chair_i", "held_back/chair_i"),
    "Recall (%)": ("chair/recall", "held_back/recall"),
    "Words": ("chair/length", "held_back/length"),
    "POPEv2 (%)": ("popev2/tnr", "popev2/auroc"),
    "Learning rate": ("train/learning_rate",),
    "Gradient norm": ("train/gradient_norm",),
    "Guard (1 is passed)": ("guard/passed",),
}
_ACROSS = 3


@matplotlib.rc_context(plots.STYLE)
def publish_training(folder: Path) -> None:
    """Draws the curves in the run's TensorBoard events. A method that takes no steps gets no figure."""
    (folder / "tensorboard").mkdir(exist_ok=True)
    events = EventAccumulator(str(folder / "tensorboard"), {"scalars": 0}).Reload()
    logged = set(events.Tags()["scalars"])
    if not any(tag.startswith("train/") for tag in logged):
        return
    # After a resume, the later value of a step counts.
    curves = {tag: dict(sorted({event.step: event.value for event in events.Scalars(tag)}.items())) for tag in logged}
    shown = {title: tags for title, tags in _PANELS.items() if logged.intersection(tags)}
    rows = math.ceil(len(shown) / _ACROSS)
    figure = Figure(figsize=(7, 1.9 * rows), layout="constrained")
    for place, (title, tags) in enumerate(shown.items(), 1):
        panel = figure.add_subplot(rows, _ACROSS, place, title=title, xlabel="Step")
        for tag, color in zip(tags, (plots.BLUE, plots.RED), strict=False):
            if curve := curves.get(tag):
                marker = "o" if len(curve) < 20 else ""
                panel.plot(
                    *zip(*curve.items(), strict=True), color=color, label=tag, linewidth=1, marker=marker, markersize=3
                )
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        panel.legend(fontsize=6.5)
    points = [(tag, *point) for tags in shown.values() for tag in tags for point in curves.get(tag, {}).items()]
    plots.write_csv(folder / "training.csv", [dict(zip(("tag", "step", "value"), p, strict=True)) for p in points])
    with EventWriter(folder / "tensorboard") as writer:
        plots.save(figure, folder / "training", writer)


@matplotlib.rc_context(plots.STYLE)
def publish_strengths(folder: Path, trials: plots.Table, model_labelled: bool) -> None:
    """Hallucination against recall on the held-back images. Strength 0 is the untouched head."""
    plots.write_csv(folder / "strengths.csv", trials)
    figure, (panel,) = plots.panels(1, 3.0)
    panel.plot([row["recall"] for row in trials], [row["chair_i"] for row in trials], color=plots.GREY, linewidth=1)
    kinds = {
        "untouched": ("s", plots.GREY),
        "passed": ("o", plots.BLUE),
        "chosen": ("*", plots.GREEN),
        "failed": ("x", plots.RED),
    }
    for verdict, (marker, color) in kinds.items():
        if rows := plots.where(trials, verdict=verdict):
            places = [row["recall"] for row in rows], [row["chair_i"] for row in rows]
            panel.scatter(
                *places, s=110 if verdict == "chosen" else 35, marker=marker, color=color, label=verdict, zorder=3
            )
    for row in trials[1:]:
        panel.annotate(
            f"{row['strength']:g}", (row["recall"], row["chair_i"]), xytext=(6, 4), textcoords="offset points"
        )
    labels = ", model-labelled" if model_labelled else ""
    panel.set(title="Strengths on held-back training images", xlabel=f"Recall (%{labels})")
    panel.set(ylabel=f"False mentions (%{labels})", ylim=(0, None))
    panel.margins(0.1)
    panel.legend()
    with EventWriter(folder / "tensorboard") as writer:
        plots.save(figure, folder / "strengths", writer)
