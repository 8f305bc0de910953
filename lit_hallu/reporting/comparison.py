"""Runs side by side: the table in each format, the figures and the page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lit_hallu.errors import some
from lit_hallu.files import read_json, schema_of, write_json, write_text
from lit_hallu.reporting import overview
from lit_hallu.reporting.definitions import CHAIR_LIMIT
from lit_hallu.reporting.figures.comparison import publish_comparison
from lit_hallu.reporting.finished import Run, Trial
from lit_hallu.reporting.glossary import Glossary
from lit_hallu.reporting.numbers import counted
from lit_hallu.reporting.report import figure_of, where_to_look, write_page
from lit_hallu.reporting.tables.differences import differences
from lit_hallu.reporting.tables.latex import latex
from lit_hallu.reporting.tables.runs import EQUAL_RECALL, RunTables
from lit_hallu.reporting.tables.table import Table

ROWS_FILE = "rows.json"
_FIGURES = ("tradeoff", "tuning")


@dataclass(frozen=True)
class Comparison:
    """Printing it gives the table. `rows` has the cells as text, with the header first."""

    folder: Path
    table: Table

    @property
    def rows(self) -> list[list[str]]:
        return self.table.rows

    def write(self, glossary: Glossary, whole: Mapping[str, Table], notes: Sequence[str] = (), **page: Any) -> None:
        """`whole` has the tables that follow the main one in the page. `notes` are left out of the LaTeX."""
        write_text(self.folder / "table.md", replace(self.table, notes=[*self.table.notes, *notes]).markdown())
        for earlier in self.folder.glob("table_*.tex"):
            if earlier.read_bytes().startswith(b"% Part "):
                earlier.unlink()
        for number, source in enumerate(parts := latex(self.table), 1):
            write_text(self.folder / f"table{f'_{number}' * (number > 1)}.tex", source)
        notes = [
            *notes,
            *[f"For want of space, table.tex continues in {len(parts) - 1} more table_N.tex."] * (len(parts) > 1),
        ]
        self.table.write_csv(self.folder / "table.csv")
        names = (column.name for table in (self.table, *whole.values()) for column in table.columns)
        keys = [name for name in dict.fromkeys(names) if name in glossary.keys]
        page = {"figures": [], "limit": CHAIR_LIMIT if any("chair" in key for key in keys) else ""} | page
        content = {"main": self.table, "whole": whole, "notes": notes, "keys": keys, "glossary": glossary}
        write_page(self.folder / "report.html", "comparison.html", **content, **page)

    def __str__(self) -> str:
        return f"\n{self.table.text()}\n\n{where_to_look(self.folder)}"


def _sentence(tables: RunTables) -> str:
    """Which rows differ from the first, by the fairest score that there is."""
    if not tables.groups:
        return "No benchmark was scored."
    score = "chair/chair_i" if tables.equal_recall else tables.glossary.main(next(iter(tables.groups.values())))[0]
    key = EQUAL_RECALL if tables.equal_recall else score
    label = "CHAIR_I at equal recall" if tables.equal_recall else tables.glossary.define(key).label
    column = next((column for column in tables.main.columns if column.name == f"{key} change"), None)
    if column is None or all(cell.p is None for cell in column.cells):
        return f"No change in {label} could be tested: that takes two rows on the same photos, and at least ten photos."
    verdicts: dict[str, list[str]] = {}
    for row, (run, cell) in enumerate(zip(tables.runs, column.cells, strict=True)):
        if cell.verdict:
            apart = "" if run.has_photos_of(tables.first, score) else " from its own baseline"
            verdicts.setdefault(cell.verdict, []).append(f"{run.name} ({column.parts(row)[0]}{apart})")
    tested = sum(cell.p is not None for cell in column.cells)
    outcome = ", and ".join(f"{verdict} for {some(rows, 8)}" for verdict, rows in sorted(verdicts.items()))
    return (
        f"Against {tables.first.name}, {label} is {outcome or 'within noise for every row'}, after correcting for "
        f"{counted(tested, 'test')}."
    )


def _facts(tables: RunTables) -> dict[str, str]:
    """The model and the data of the first row. The notes say where other rows differ."""
    own = overview.facts(tables.first.provenance, tables.glossary)
    shared = {label: own[label] for label in ("Model", "Data", "Scored on", "Word list") if label in own}
    return {"Rows": ", ".join(run.name for run in tables.runs)} | shared


def write_comparison(folder: Path, runs: Sequence[Run], notes: Sequence[str] = ()) -> Comparison:
    """The first run is the reference. `notes` say how the rows were made."""
    tables = RunTables(runs)
    for name in _FIGURES:  # of an earlier table in this folder
        for suffix in ("png", "pdf", "csv"):
            (folder / f"{name}.{suffix}").unlink(missing_ok=True)
    publish_comparison(folder, runs)
    tables.whole(*tables.groups).write_csv(folder / "scores.csv")
    whole = {f"All scores: {tables.glossary.title(name)}": tables.whole(name) for name in tables.groups}
    if tables.trials:
        tables.trials.write_csv(folder / "tuning.csv")
        whole = {"Tuning, on training photos": tables.trials} | whole
    table = replace(tables.main, notes=[*tables.legend(), *notes, *differences(runs, tables.glossary)])
    by_note: dict[str, list[str]] = {}
    for run in runs:
        for note in run.content["notes"]:
            by_note.setdefault(note, []).append(run.name)
    models = {overview.model_name(run.provenance) for run in runs}
    comparison = Comparison(folder, table)
    comparison.write(
        tables.glossary,
        whole,
        [note if len(names) == len(runs) else f"{some(names, 3)}: {note}" for note, names in by_note.items()],
        title=f"{counted(len(runs), 'run')} compared"
        + (f" on {min(models)}" if len(models) == 1 and all(models) else ""),
        facts=_facts(tables),
        sentence=_sentence(tables),
        figures=[figure_of(path) for name in _FIGURES if (path := folder / f"{name}.png").exists()],
    )
    write_json(folder / ROWS_FILE, [_listed(run, folder) for run in runs])
    return comparison


def _listed(run: Run, folder: Path) -> dict[str, Any]:
    place = run.folder.resolve()
    return {
        "name": run.name,
        "folder": str(place.relative_to(folder) if place.is_relative_to(folder) else place),
        "trials": [trial._asdict() for trial in run.trials],
        "training": run.provenance.get("training"),
    }


def runs_of(folder: Path) -> list[Run]:
    """The rows of a finished comparison."""
    runs = []
    with schema_of(folder / ROWS_FILE):
        for row in read_json(folder / ROWS_FILE):
            runs.append(run := Run.open(folder / row["folder"], row["name"]))
            run.trials, run.provenance["training"] = [Trial(**trial) for trial in row["trials"]], row["training"]
    return runs
