"""What the report of `probe` shows first."""

from collections.abc import Mapping
from typing import Any

from lit_hallu.metrics.intervals import Estimate
from lit_hallu.reporting import overview
from lit_hallu.reporting.definitions import ANSWERS, PROBE_MEASURES
from lit_hallu.reporting.numbers import counted, interval, number
from lit_hallu.reporting.report import Opening
from lit_hallu.reporting.tables.table import Cell, Column, Table


def probe_opening(metrics: Mapping[str, Estimate], provenance: Mapping[str, Any], best_sites: int) -> Opening:
    sources = [source for source in ANSWERS if f"probe/{source}_accuracy" in metrics]
    columns = [
        Column(label, [Cell.of(metrics[f"probe/{source}_{measure}"]) for source in sources], better=better)
        for measure, (label, _, better) in PROBE_MEASURES.items()
    ]
    photos = metrics["probe/best_accuracy"]["n"]
    columns.append(Column("Photos", [Cell(photos)] * len(sources), "d"))
    notes = [f"{label}: {sentence}" for label, sentence, _ in PROBE_MEASURES.values()]
    own, moved = (number("", metrics[f"probe/{source}_accuracy"]) for source in ("generation", "threshold_only"))
    tie = f" {best_sites} sites tie for best, and the accuracy is their mean." if best_sites > 1 else ""
    return Opening(
        f"Probes of {overview.model_name(provenance)}",
        f"On {counted(photos)}, the best linear probe tells whether an object is there or blacked out with accuracy "
        f"{interval('', metrics['probe/best_accuracy'])}, where 50 is chance.{tie} The model's own answer has "
        f"{own}, and {moved} once its threshold is moved.",
        Table([ANSWERS[source] for source in sources], columns, notes, "Answers from"),
        "layers",
    )
