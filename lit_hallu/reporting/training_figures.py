"""The figures of a training run."""

from pathlib import Path

import matplotlib
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

from lit_hallu.reporting import plots

_PANELS = {
    "Loss terms": {"train/l_ar": "retain", "train/l_db": "forget"},
    "Loss": {"train/objective": "training"},
    "CHAIR_I (%)": {"chair/chair_i": "scored", "held_back/chair_i": "held back"},
    "Object F1 (%)": {"chair/f1": "scored", "held_back/f1": "held back"},
    "POPEv2 (%)": {"popev2/tnr": "TNR", "popev2/auroc": "AUROC"},
}


@matplotlib.rc_context(plots.STYLE)
def publish_training(folder: Path) -> None:
    (folder / "tensorboard").mkdir(exist_ok=True)
    events = EventAccumulator(str(folder / "tensorboard"), {"scalars": 0}).Reload()
    logged = set(events.Tags()["scalars"])
    shown = {title: lines for title, lines in _PANELS.items() if logged & lines.keys()}
    if not any(tag.startswith("train/") for tag in logged):
        return
    figure, axes = plots.panels(len(shown), 2.2)
    for panel, (title, lines) in zip(axes, shown.items(), strict=True):
        for (tag, label), color in zip(lines.items(), (plots.BLUE, plots.RED), strict=False):
            if tag in logged:  # after a resume, the later value of a step counts
                points = sorted({event.step: event.value for event in events.Scalars(tag)}.items())
                panel.plot(
                    *zip(*points, strict=True),
                    color=color,
                    label=label,
                    linewidth=1,
                    marker="o" if len(points) < 20 else "",
                    markersize=3,
                )
        panel.set(title=title, xlabel="Step")
        panel.legend()
    with SummaryWriter(folder / "tensorboard") as writer:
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
    with SummaryWriter(folder / "tensorboard") as writer:
        plots.save(figure, folder / "strengths", writer)
