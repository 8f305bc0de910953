"""A table of runs or methods, in each format."""

import re
from dataclasses import dataclass
from pathlib import Path

from lit_hallu.files import write_bytes
from lit_hallu.reporting.report import write_page

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "]": "{]}"}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"} | {mark: f"${mark}$" for mark in "<>|"}


@dataclass(frozen=True)
class Comparison:
    folder: Path
    rows: list[list[str]]  # the header first

    def markdown(self) -> str:
        rows = [
            [re.sub(r"([\\|*`<\]])", r"\\\1", cell) if 0 in (at, column) else cell for column, cell in enumerate(row)]
            for at, row in enumerate(self.rows)
        ]
        rows.insert(1, ["---"] + ["--:"] * (len(rows[0]) - 1))
        return "".join(f"| {' | '.join(row)} |\n" for row in rows)

    def latex(self) -> str:
        header, *body = (
            " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in self.rows
        )
        opening = r"\begin{tabular}{l" + "r" * (len(self.rows[0]) - 1) + "}"
        return "\n".join([opening, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])

    def write(self, caption: str) -> None:
        write_page(self.folder / "report.html", "comparison.html", title="Comparison", rows=self.rows, caption=caption)
        write_bytes(self.folder / "table.md", self.markdown().encode())
        write_bytes(self.folder / "table.tex", self.latex().encode())

    def __str__(self) -> str:
        return f"{self.markdown()}\nRun folder: {self.folder}"
