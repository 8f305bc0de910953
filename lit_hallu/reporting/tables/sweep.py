"""The table of a sweep: a row for each combination of settings, with the mean and spread over seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from lit_hallu.reporting import overview
from lit_hallu.reporting.comparison import Comparison
from lit_hallu.reporting.glossary import Glossary, by_group
from lit_hallu.reporting.numbers import counted
from lit_hallu.reporting.tables.table import Cell, Column, Table

Content = Mapping[str, Any]
Rows = dict[str, list[Content]]


def _name(settings: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items())


def _items(contents: Sequence[Content], benchmark: str) -> set[str | None]:
    return {each["provenance"].get("benchmarks", {}).get(benchmark, {}).get("subset") for each in contents}


def _columns(rows: Rows, keys: list[str], glossary: Glossary) -> list[Column]:
    """The columns of one benchmark: its photos, and each score's mean and spread over seeds."""
    name = keys[0].partition("/")[0]
    items = [_items(contents, name) - {None} for contents in rows.values()]
    alike = [row for row, own in enumerate(items) if own == next(filter(None, items), own)]
    sizes = [[each["metrics"][keys[0]]["n"] for each in own if keys[0] in each["metrics"]] for own in rows.values()]
    photos = [Cell(min(n), marks="‡" * (row not in alike)) if n else Cell() for row, n in enumerate(sizes)]
    columns = [Column("Photos", photos, "d", group=glossary.title(name), name=f"{name} photos")]
    for key in keys:
        label, _, better = glossary.define(key)
        scores = ([each["metrics"].get(key, {}).get("value") for each in own] for own in rows.values())
        values = [[value for value in row if value is not None] for row in scores]
        means = [Cell(fmean(row) if row else None) for row in values]
        mean = Column(
            label, means, f"z.{glossary.digits(key)}f", better, glossary.title(name), key == keys[0], name=key
        )
        columns.append(mean.with_best(alike))
        if any(len(row) > 1 for row in values):
            spreads = [Cell(stdev(row) if len(row) > 1 else None) for row in values]
            columns.append(
                replace(mean, label="± SD", cells=spreads, better="", attached=True, about=label, name=f"{key} sd")
            )
    return columns


def _sentence(table: Table, glossary: Glossary) -> str:
    for column in (column for column in table.columns if column.name in glossary.keys):
        if best := [row for row, cell in enumerate(column.cells) if cell.best]:
            winners = " and ".join(table.names[row] for row in best) + ", which tie" * (len(best) > 1)
            return (
                f"The best mean {column.label} is {column.text(best[0])}, with {winners}. A setting "
                "chosen by this table is tuned on its photos, so report it on others."
            )
    return f"The table has {counted(len(table.names), 'setting')}, and no score ranks one above another."


def write_sweep(folder: Path, jobs: Sequence[tuple[Mapping[str, str], Content | None]]) -> Comparison:
    """Takes each job's swept settings and its `results.json`, or None if it failed. Writes the table in each format."""
    rows: Rows = {}
    for settings, content in jobs:
        name = _name({key: value for key, value in settings.items() if key != "seed"}) or "All seeds"
        rows.setdefault(name, []).extend([content] if content else [])
    contents = [content for own in rows.values() for content in own]
    glossary, groups = Glossary(*contents), by_group(key for content in contents for key in content["metrics"])
    seeds = Column("Seeds", [Cell(len(own)) for own in rows.values()], "d")
    main = [
        c for keys in groups.values() for c in _columns(rows, glossary.main(keys) + glossary.beside(keys), glossary)
    ]
    notes = ["Each score is the mean over seeds, and SD is their standard deviation. ↑ higher is better, ↓ lower is."]
    if any(cell.marks for column in main for cell in column.cells):
        notes.append("‡ Not scored on the same items as the first row.")
    if any(len(_items(own, name)) > 1 for own in rows.values() for name in groups):
        notes.append("The jobs of a row were not all scored on the same items.")
    if failed := [_name(settings) for settings, content in jobs if not content]:
        notes.append(f"These jobs failed, and enter no mean: {'; '.join(failed)}.")
    table = Table(list(rows), [seeds, *main], notes, "Settings")
    whole = {name: _columns(rows, glossary.ordered(keys), glossary) for name, keys in groups.items()}
    replace(table, columns=[seeds, *(c for own in whole.values() for c in own)]).write_csv(folder / "scores.csv")
    facts = [overview.facts(content["provenance"], glossary) for content in contents] or [{}]
    comparison = Comparison(folder, table)
    comparison.write(
        glossary,
        {f"All scores: {glossary.title(name)}": replace(table, columns=own) for name, own in whole.items()},
        title=f"A sweep of {counted(len(jobs), 'job')}",
        facts={"Swept": ", ".join(dict.fromkeys(key for settings, _ in jobs for key in settings))}
        | {label: text for label, text in facts[0].items() if all(own.get(label) == text for own in facts)},
        sentence=_sentence(table, glossary),
    )
    return comparison
