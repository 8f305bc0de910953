"""Several runs in one table."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import safe_open

from lit_hallu.config import Config
from lit_hallu.errors import UserError
from lit_hallu.files import read_json, write_bytes
from lit_hallu.ranks import Ranks
from lit_hallu.reporting.numbers import in_words, interval, number
from lit_hallu.reporting.report import write_page
from lit_hallu.reporting.results import DRAWS_FILE, Draws, scores
from lit_hallu.runs import run_folder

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


def _open(folder: Path) -> tuple[dict[str, Any], dict[str, Draws]]:
    if not all((folder / name).exists() for name in ("results.json", DRAWS_FILE)):
        raise UserError(f"{folder} is not a finished run of fit, evaluate or score.")
    results = read_json(folder / "results.json")
    with safe_open(folder / DRAWS_FILE, "pt") as file:
        images = file.metadata()
        return results, {
            key: Draws(file.get_tensor(key), images[key], found["n"]) for key, found in results["metrics"].items()
        }


def _require_same_items(folders: list[Path], described: list[dict[str, Any]], benchmark: str) -> None:
    for key, what in (("subset", "items or labels"), ("pictures", "image files"), ("lexicon", "word lists")):
        known = {found[key]: folder for folder, found in zip(folders, described, strict=True) if found.get(key)}
        if len(known) > 1:
            one, other, *_ = known.values()
            raise UserError(f"{one} and {other} cannot be paired: on {benchmark} they have different {what}.")


def compare_runs(config: Config) -> Comparison:
    folders = [Path(run).expanduser() for run in config.runs]
    results, draws = zip(*map(_open, folders), strict=True)
    keys = [key for key in draws[0] if all(key in other for other in draws)]
    if not keys:
        raise UserError("These runs have no score in common.")
    for benchmark in dict.fromkeys(key.partition("/")[0] for key in keys):
        _require_same_items(folders, [each["provenance"]["benchmarks"][benchmark] for each in results], benchmark)
    names = [folder.resolve().name for folder in folders]
    names = names if len(set(names)) == len(names) else list(map(str, folders))
    columns = [["", *keys], [names[0], *(interval(key, results[0]["metrics"][key]) for key in keys)]]
    for name, each, own in zip(names[1:], results[1:], draws[1:], strict=True):
        change = scores(own, draws[0])
        columns.append([name, *(number(key, each["metrics"][key]) for key in keys)])
        columns.append(
            ["change", *(f"{interval(k, change.get(k), '+')} {in_words(k, change.get(k))}".strip() for k in keys)]
        )
    with run_folder("compare", config, {"results": results}, Ranks()) as folder:
        comparison = Comparison(folder, [list(row) for row in zip(*columns, strict=True)])
        comparison.write("Each change is from the first run, with its paired 95% interval.")
    return comparison
