"""`compare` from start to finish: of methods that it runs, of finished runs, or of both."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_hallu.commands.comparing import tuning
from lit_hallu.commands.comparing.checker_column import add_checker, one_device_backbone
from lit_hallu.commands.comparing.row_runs import run_rows
from lit_hallu.commands.comparing.rows import OF_THE_TABLE, ComparisonRow, plan_rows
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings, split_arguments
from lit_hallu.commands.runs import run_folder
from lit_hallu.errors import UserError, some
from lit_hallu.ranks import Ranks
from lit_hallu.reporting.comparison import ROWS_FILE, Comparison, runs_of, write_comparison
from lit_hallu.reporting.finished import Run, name_apart


def _finished_runs(settings: Settings) -> list[Run]:
    """A finished comparison stands for its rows."""
    places, names = settings.peek("runs"), settings.peek("names")
    if names and len(names) != len(places):
        raise UserError(f"names has {len(names)} entries, and runs has {len(places)}. Give one name for each run.")
    runs = []
    for place, name in zip(places, names or [""] * len(places), strict=True):
        folder = Path(place).expanduser()
        runs += runs_of(folder) if (folder / ROWS_FILE).is_file() else [Run.open(folder, name)]
    return list({run.folder.resolve(): run for run in runs}.values())


def _require_pairable(runs: Sequence[Run]) -> None:
    """A run without a baseline of its own has nothing to be measured against but the first run."""
    for run in runs[1:]:
        if not (shared := [key for key in run.metrics if key in runs[0].metrics]):
            raise UserError(f"{runs[0].folder} and {run.folder} have no score in common.")
        if apart := [key for key in shared if not run.has_photos_of(runs[0], key) and key not in run.baseline_draws]:
            raise UserError(
                f"{runs[0].folder} and {run.folder} cannot be paired: on {apart[0].partition('/')[0]} they have "
                "different items or image files."
            )


def _account_for_keys(settings: Settings, rows: Sequence[ComparisonRow]) -> None:
    """Refuses a typed key that reaches neither the table nor a row, and identifies the run by its shared settings.

    Rows may come and go, and each row's run guards its own folder. The checker only changes how the table is drawn up.
    """
    settings.accepted |= {*settings.read, "runs", "names", "checker", "cache"}
    settings.read, settings.code = {}, {}
    for row in rows:
        settings.accepted |= row.settings.read.keys() - split_arguments(row.arguments)
        settings.accepted |= set(filter(OF_THE_TABLE.fullmatch, settings.typed))
    settings.refuse_unread()
    if rows:
        settings.read = {key: value for key, value in settings.values.items() if not OF_THE_TABLE.fullmatch(key)}


def _checker(settings: Settings) -> Any:
    """The verifier for the table's estimate, or None if there is no model that one device can run."""
    name = settings.peek("checker")
    local = settings.peek("model.name", str) and not settings.peek("model.url", str)
    if not (name and local) or settings.peek("strategy") == "fsdp":
        if name and "checker" in settings.typed:
            raise UserError("checker= needs a model that is neither served nor sharded. Name one with model=.")
        return None
    fixed = {} if settings.peek("verify.method") == name else {"threshold": None}
    return build.component(settings, "verifier", name, **fixed)


def compare(settings: Settings) -> Comparison:
    rows, added = plan_rows(settings), _finished_runs(settings)
    if not rows and len(added) < 2:
        raise UserError("compare needs rows, as in recipe=baselines_smolvlm256m, or two run folders or more in runs=.")
    if not rows:
        _require_pairable(added)
    images, min_recall, jobs = (settings.peek(key) for key in ("tuning.images", "tuning.min_recall", "jobs"))
    if images:
        tuning.require_one_budget(rows)
    verifier = _checker(settings)
    backbone = one_device_backbone(settings) if verifier else None
    _account_for_keys(settings, rows)
    inputs = {} if settings.peek("out") or not added else {"runs": [str(run.folder.resolve()) for run in added]}
    with run_folder("compare", settings, inputs, Ranks()) as folder:
        runs, notes = [], []
        if rows:
            plan = tuning.prepare(rows, folder, images, min_recall)
            runs, notes = run_rows(rows, folder, plan, jobs), plan.notes
            notes += [f"Times were measured with {jobs} rows running at once."] * (jobs > 1)
        finished = {run.name for run in runs}
        failed = some((row.name for row in rows if row.name not in finished), 30)
        if not (runs := runs + added):
            raise UserError("Every row failed, for the reasons above.")
        name_apart(runs)
        notes += [f"These rows failed: {failed}."] * bool(failed)
        notes += add_checker(runs, backbone, verifier) if backbone else []
        comparison = write_comparison(folder, runs, notes)
    if failed:
        raise UserError(f"These rows failed, for the reasons above: {failed}. {folder} has the others' table.")
    return comparison
