"""A table of numbers, and its forms as text, Markdown and CSV. `latex.py` and `macros.html` have the others."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from lit_hallu.files import write_text
from lit_hallu.metrics.intervals import Estimate
from lit_hallu.reporting.numbers import has_interval
from lit_hallu.reporting.terminal import aligned

ARROWS = {"higher": "↑", "lower": "↓"}


@dataclass(frozen=True)
class Cell:
    value: float | str | None = None
    interval: tuple[float, float] | None = None
    marks: str = ""  # which the table's notes explain
    best: bool = False
    p: float | None = None  # of a change, corrected
    verdict: str = ""  # "better" and "worse" colour the cell

    @classmethod
    def of(cls, estimate: Estimate | None, with_interval: bool = True, **more: Any) -> Self:
        if estimate is None:
            return cls()
        bounds: Any = (estimate["low"], estimate["high"]) if with_interval and has_interval(estimate) else None
        return cls(estimate["value"], bounds, **more)


@dataclass(frozen=True)
class Column:
    label: str
    cells: list[Cell]
    form: str = "z.1f"
    better: str = ""
    group: str = ""
    attached: bool = False  # stays beside the column before it when a table is split
    about: str = ""  # the label of the score whose change or spread it holds
    name: str = ""  # in CSV, if not the label
    forms: Sequence[str] = ()  # one for each row, where the rows are different scores

    @property
    def heading(self) -> str:
        return f"{self.label} {ARROWS.get(self.better, '')}".strip()

    def parts(self, row: int) -> tuple[str, str]:
        """A cell's value and its interval."""
        cell, form = self.cells[row], self.forms[row] if self.forms else self.form
        if cell.value is None or isinstance(cell.value, str):
            return cell.value or "", ""
        bounds = f"[{cell.interval[0]:{form}}, {cell.interval[1]:{form}}]" if cell.interval else ""
        return format(cell.value, form), bounds

    def text(self, row: int) -> str:
        value, bounds = self.parts(row)
        return f"{value}{self.cells[row].marks} {bounds}".strip()

    def with_best(self, among: Collection[int]) -> Self:
        """Marks the best value in those rows, as it is printed. None is marked if all are equal."""
        values = {row: float(self.parts(row)[0]) for row in among if self.cells[row].value is not None}
        if self.better not in ARROWS or len(set(values.values())) < 2:
            return self
        best = (max if self.better == "higher" else min)(values.values())
        return replace(self, cells=[replace(c, best=values.get(row) == best) for row, c in enumerate(self.cells)])


def _markdown(text: str) -> str:
    return re.sub(r"([\\|*`<\]$~]|\b_|_\b|&(?=#?\w+;))", r"\\\1", " ".join(text.split()))


def _inert(cell: Any) -> Any:
    """Puts a quote before text that starts like a formula, which a spreadsheet would run."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _write_rows(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    write_text(path, text.getvalue())


def write_csv(path: Path, records: Sequence[Mapping[str, Any]]) -> None:
    _write_rows(path, [records[0], *(record.values() for record in records)] if records else [])


@dataclass(frozen=True)
class Table:
    """`names` head the rows, and each column has a cell for each."""

    names: list[str]
    columns: list[Column]
    notes: list[str] = field(default_factory=list)
    corner: str = "Run"
    hints: Sequence[str] = ()  # shown under the names in a page

    @property
    def rows(self) -> list[list[str]]:
        """The cells as plain text, with the header first."""
        header, shown = [self.corner], ""
        for column in self.columns:
            header.append(f"{column.group}: {column.heading}" if column.group not in ("", shown) else column.heading)
            shown = column.group
        return [header, *([name, *(c.text(row) for c in self.columns)] for row, name in enumerate(self.names))]

    @property
    def spans(self) -> list[tuple[str, int]]:
        """The title and the width of each stretch of columns in one group."""
        return [(group, len(list(run))) for group, run in itertools.groupby(c.group for c in self.columns)]

    @property
    def filled(self) -> list[int]:
        """The rows that have a value."""
        return [row for row in range(len(self.names)) if any(column.text(row) for column in self.columns)]

    def panels(
        self, width: float, measure: Callable[[str], float] = len, gap: float = 2, groups_whole: bool = False
    ) -> list["Table"]:
        """Tables with the same rows, among which the columns are shared out so that each fits that width.

        With `groups_whole`, a group that fits one panel is not split.
        """

        def wide(column: Column) -> float:
            return gap + max(map(measure, [column.heading, *map(column.text, range(len(self.names)))]))

        units: list[list[Column]] = []
        for _, run in itertools.groupby(self.columns, lambda column: column.group):
            group = list(run)
            whole = groups_whole and sum(map(wide, group)) <= width
            for place, column in enumerate(group):
                if not place or not (whole or column.attached):
                    units.append([])
                units[-1].append(column)
        panels: list[list[Column]] = [[]]
        for unit in units:
            if panels[-1] and sum(map(wide, panels[-1] + unit)) > width:
                panels.append([])
            panels[-1] += unit
        return [replace(self, columns=columns, notes=[]) for columns in panels]

    def text(self) -> str:
        """The table for a terminal, in panels of up to 120 characters."""
        lines = []
        for panel in self.panels(118 - min(max(map(len, self.names)), 40), groups_whole=True):
            header, *body = panel.rows
            lines += [*aligned([header, *(body[row] for row in panel.filled)]), ""]
        return "\n".join([*lines, *self.notes])

    def markdown(self) -> str:
        def cell(column: Column, row: int) -> str:
            (value, bounds), own = column.parts(row), column.cells[row]
            return f"{f'**{value}**' if own.best else _markdown(value)}{_markdown(own.marks)} {bounds}".strip()

        rows = [list(map(_markdown, self.rows[0])), ["---"] + ["--:"] * len(self.columns)]
        rows += [[_markdown(name), *(cell(c, row) for c in self.columns)] for row, name in enumerate(self.names)]
        notes = "".join(f"\n{_markdown(note)}\n" for note in self.notes)
        return "".join(f"| {' | '.join(row)} |\n" for row in rows) + notes

    def write_csv(self, path: Path) -> None:
        """Writes the values unrounded, with a column of its own for each bound of an interval."""
        columns: list[list[Any]] = [[self.corner, *self.names]]
        for column in self.columns:
            name, cells = column.name or column.label, column.cells
            columns.append([name, *(cell.value for cell in cells)])
            extras: dict[str, list[Any]] = {
                "low": [cell.interval and cell.interval[0] for cell in cells],
                "high": [cell.interval and cell.interval[1] for cell in cells],
                "p": [cell.p for cell in cells],
                "marks": [cell.marks or None for cell in cells],
            }
            columns += [[f"{name} {extra}", *values] for extra, values in extras.items() if set(values) != {None}]
        _write_rows(path, zip(*columns, strict=True))
