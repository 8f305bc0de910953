"""Put methods or finished runs in one table, as HTML, Markdown and LaTeX, with paired intervals.

usage: python -m lit_hallu.compare recipe=NAME|FILE [key=value ...]
       python -m lit_hallu.compare runs=[FOLDER,FOLDER,...] [out=DIR]

examples:
  python -m lit_hallu.compare recipe=baselines_smolvlm256m data.root=coco
  python -m lit_hallu.compare model=qwen2vl2b data.root=coco rows.greedy= rows.VCD=decoder=vcd rows.ours=method=tilt
  python -m lit_hallu.compare runs=[checkpoints/alpha0,checkpoints/obliviate] out=table

A row holds arguments for evaluate, or with method= for fit. rows.NAME=null drops one. The same command resumes.
Finished runs of fit, evaluate and score are compared on the benchmarks that all have, if their items are the same.
"""

from typing import TYPE_CHECKING

from lit_hallu import cli, settings
from lit_hallu.config import Config
from lit_hallu.errors import UserError, some
from lit_hallu.files import read_json
from lit_hallu.rows import plan_rows, run_row

if TYPE_CHECKING:
    from lit_hallu.reporting.comparison import Comparison


def _compare_methods(config: Config) -> "Comparison":
    from lit_hallu.ranks import Ranks
    from lit_hallu.reporting.comparison import Comparison
    from lit_hallu.reporting.method_table import CAPTION, method_table
    from lit_hallu.runs import run_folder

    with run_folder("compare", config, {}, Ranks()) as folder:
        rows = plan_rows(config, folder)
        results = {row.name: read_json(row.folder / "results.json") for row in rows if run_row(row)}
        comparison = Comparison(folder, method_table(results))
        comparison.write(CAPTION)
    if failed := [row.name for row in rows if row.name not in results]:
        raise UserError(
            f"These rows failed, for the reasons above: {some(failed, 20)}. {folder} has the others' table."
        )
    return comparison


def compare(*arguments: str) -> "Comparison":
    """Takes the command's `key=value` arguments."""
    config = settings.load(arguments, refuse=["dry_run", "head", "images"])
    if config.rows and not config.runs:
        return _compare_methods(config)
    if len(config.runs) < 2 or config.rows:
        raise UserError("compare needs either rows, as in recipe=baselines_smolvlm256m, or runs=[FOLDER,FOLDER].")

    from lit_hallu.reporting.comparison import compare_runs

    return compare_runs(config)


if __name__ == "__main__":
    cli.main(compare, __doc__)
