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
    measures = {key: each for key, each in PROBE_MEASURES.items() if f"probe/best_{key}" in metrics}
    main, best = next((key, metrics[f"probe/best_{key}"]) for key in measures)
    sources = [source for source in ANSWERS if f"probe/{source}_{main}" in metrics]
    columns = [
        Column(label, [Cell.of(metrics[f"probe/{source}_{measure}"]) for source in sources], better=better)
        for measure, (label, _, better) in measures.items()
    ]
    columns.append(Column("Photos", [Cell(best["n"])] * len(sources), "d"))
    notes = [f"{label}: {sentence}" for label, sentence, _ in measures.values()]

    def score(source: str) -> str:
        return number("", metrics[f"probe/{source}_{main}"])

    skill, chance, rivals = "predicts the label", f"against {score('shuffled')} on shuffled labels", ""
    if "generation" in sources:
        skill, chance = "tells whether an object is there or blacked out", "where 50 is chance"
        rivals = f" The model's own answer has {score('generation')}, and {score('threshold_only')} once its threshold"
        rivals += " is moved."
    elif "word_and_position" in sources:
        skill = "foretells whether an object is invented"
        rivals = f" The word and its position give {score('word_and_position')}."
    tie = f" {best_sites} sites tie for best, and the score is their mean." if best_sites > 1 else ""
    return Opening(
        f"Probes of {overview.model_name(provenance)}",
        f"On {counted(best['n'])}, the best linear probe {skill} with {measures[main][0].lower()} "
        f"{interval('', best)}, {chance}.{tie}{rivals}",
        Table([ANSWERS[source] for source in sources], columns, notes, "Answers from"),
        "layers",
    )
