"""The tables of one run, with a row for each score."""

from collections.abc import Mapping
from typing import Any

from lit_hallu.reporting.glossary import Glossary
from lit_hallu.reporting.numbers import in_words
from lit_hallu.reporting.tables.table import ARROWS, Cell, Column, Table

_DRIFT = {
    "kl": "KL (nats)",
    "same_token": "Same token (%)",
    "same_reply": "Same reply (%)",
    "images": "Photos",
}


def score_table(
    content: Mapping[str, Any], glossary: Glossary, keys: list[str], names: list[str] | None = None
) -> Table:
    """A table of these scores of a `results.json`. A row is headed by its score's label, unless `names` are given."""
    definitions = [glossary.define(key) for key in keys]
    forms = [f"z.{glossary.digits(key)}f" for key in keys]
    paired = any(key in content["change"] for key in keys)

    def column(label: str, estimates: Mapping[str, Any], with_interval: bool = True) -> Column:
        return Column(label, [Cell.of(estimates.get(key), with_interval) for key in keys], forms=forms)

    columns = [column("Value", content["metrics"])]
    if paired:
        changes = [content["change"].get(key) for key in keys]
        verdicts = [in_words(change, each.better) for change, each in zip(changes, definitions, strict=True)]
        columns = [
            column("Before", content["baseline"]),
            column("After", content["metrics"]),
            Column("Change", list(map(Cell.of, changes)), forms=[f"+{form}" for form in forms]),
            Column("Reading", [Cell(verdict, verdict=verdict) for verdict in verdicts]),
        ]
    columns += [
        column(name.replace("_", " ").capitalize(), control, False)
        for name, control in content["controls"].items()
        if control.keys() & keys
    ]
    columns.append(Column("Photos", [Cell(content["metrics"][key]["n"]) for key in keys], "d"))
    labels = [f"{each.label} {ARROWS.get(each.better, '')}".strip() for each in definitions]
    hints = [f"{each.sentence} ({key})" for key, each in zip(keys, definitions, strict=True)]
    return Table(names or labels, columns, corner="Score", hints=hints)


def drift_table(drift: Mapping[str, Mapping[str, float]]) -> Table:
    columns = [
        Column(_DRIFT.get(key, key.replace("_", " ").capitalize()), [Cell(row[key]) for row in drift.values()], ".3g")
        for key in next(iter(drift.values()))
    ]
    return Table([kind.capitalize() for kind in drift], columns, corner="Prompts about")
