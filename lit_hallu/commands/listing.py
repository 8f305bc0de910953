"""`runs`: the run folders below a folder. Nothing here imports torch."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path, PurePath

from lit_hallu.errors import UserError
from lit_hallu.files import read_json, schema_of
from lit_hallu.reporting.glossary import Glossary, by_group
from lit_hallu.reporting.numbers import digits
from lit_hallu.reporting.terminal import aligned, terminal_safe

_WRITTEN_LAST = ("results.json", "captions.jsonl", "table.md")  # by one command or another


@dataclass
class ListedRun:
    folder: Path
    changed: datetime
    command: str = ""
    model: str = ""
    treatment: str = ""  # the method, the head and the decoder
    state: str = "unreadable"  # or "finished", or "unfinished"
    figures: dict[str, float] = field(default_factory=dict)  # each benchmark's main scores


class RunList(list[ListedRun]):
    """Printed, it has a line for each run, with its figures below."""

    def __str__(self) -> str:
        rows = [["folder", "command", "model", "with", "state", "changed"]]
        for run in self:
            rows.append([str(run.folder), run.command, run.model, run.treatment, run.state, f"{run.changed:%F %R}"])
        header, *lines = aligned(rows)
        for at, run in enumerate(self):
            for group, keys in by_group(run.figures).items():
                scores = (f"{key.partition('/')[2]} {run.figures[key]:.{digits(key)}f}" for key in keys)
                lines[at] += f"\n    {group}: {', '.join(scores)}"
        return terminal_safe("\n".join([header, *lines])) if self else "There is no run folder here."


def _main_figures(results: Path) -> dict[str, float]:
    content = read_json(results)
    glossary = Glossary(content)
    figures: dict[str, float | None] = {}
    for keys in by_group(content["metrics"]).values():
        figures |= {key: content["metrics"][key]["value"] for key in glossary.main(keys)}
    return {key: value for key, value in figures.items() if value is not None}


def _listed(folder: Path) -> ListedRun:
    last_files = [folder / name for name in _WRITTEN_LAST if (folder / name).exists()]
    changed = max(path.stat().st_mtime for path in (folder / "run.json", *last_files))
    run = ListedRun(folder, datetime.fromtimestamp(changed))
    # A damaged folder, or another tool's, is listed as unreadable and does not hide the others.
    with suppress(UserError), schema_of(folder):
        record = read_json(folder / "run.json")
        run.command, run.model = str(record["command"]), PurePath(record.get("model.name") or "").name
        run.treatment = ", ".join(filter(None, map(record.get, ("method", "then", "head", "decoder"))))
        if (folder / "results.json").exists():
            run.figures = _main_figures(folder / "results.json")
        run.state = "finished" if last_files else "unfinished"
    return run


def list_runs(top: Path) -> RunList:
    """The jobs inside a sweep or a comparison are listed only if that is `top`."""
    if not top.is_dir():
        raise UserError(f"folder={top} is not a folder.")
    folders = {path.parent for depth in ("", "*/", "*/*/") for path in top.glob(f"{depth}run.json")}
    runs = [_listed(folder) for folder in folders if folder.parent not in folders - {top}]
    return RunList(sorted(runs, key=lambda run: (run.changed, run.folder)))
