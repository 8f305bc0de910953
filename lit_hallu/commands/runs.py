"""The run folder. The same command resumes in it, and no other command writes to it."""

import itertools
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lit_hallu.commands import earlier_runs
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.earlier_runs import FORMAT
from lit_hallu.errors import UserError, some
from lit_hallu.files import SCRATCH_PATTERN, default_cache, digest, read_json, write_bytes, write_json
from lit_hallu.ranks import Ranks

# Where and how fast a run goes, which may change when it resumes. The model's dtype is among the inputs.
_FREE = re.compile(
    r"recipe|out|cache|cost_images|rows|strategy|dry_run|unlearn\.chunk_tokens|model\.dtype"
    r"|(model|judge)\.(batch_size|batch_tokens|concurrency|timeout|retries)"
    r"|trainer\.(devices|num_nodes|accelerator|enable_\w+|log_every_n_steps)"
)
_RESULTS = ("results.json", "report.html", "draws.safetensors", "answers", "replies")


def _fixed_keys(settings: Settings) -> list[str]:
    return [key for key in settings.read if not _FREE.fullmatch(key)]


def _identity(command: str, settings: Settings, inputs: dict[str, Any]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "command": command,
        **{key: settings.read[key] for key in _fixed_keys(settings)},
        **{f"the code of the {name}": code for name, code in settings.code.items()},
        **{f"the {name}": digest(value) for name, value in inputs.items()},
    }


def _stem(command: str, settings: Settings) -> str:
    return "-".join([command, *([Path(settings.recipe).stem] if settings.recipe else [])])


def earlier_folders(command: str, settings: Settings) -> list[Path]:
    """The folders of earlier releases that have these settings, of those that a run without `out=` could have made."""
    stem = _stem(command, settings)
    named = (folder for folder in Path("checkpoints").glob("*") if folder.name.rpartition("-")[0] == stem)
    return [
        folder
        for folder in sorted(filter(earlier_runs.record_in, named))
        if not earlier_runs.other_settings(folder, settings, _fixed_keys(settings))
    ]


def keep_earlier_defaults(command: str, settings: Settings) -> bool:
    """Whether the command goes on with an earlier release's run, or takes its config.yaml. If so, build it again."""
    out = settings.peek("out")
    folders = [Path(out).expanduser()] if out else earlier_folders(command, settings)
    if settings.recipe and (recipe := Path(settings.recipe).expanduser()).name == "config.yaml":
        folders.append(recipe.parent)
    return earlier_runs.keep_defaults(settings, folders)


def _differences(folder: Path, identity: dict[str, Any], settings: Settings, inputs: dict[str, Any]) -> list[str]:
    earlier = read_json(folder / "run.json")
    old = earlier_runs.record_in(folder)
    if not (old or (isinstance(earlier, dict) and "command" in earlier and type(earlier.get("format")) is int)):
        raise UserError(f"{folder} has a run.json that lit_hallu did not write. Choose another folder with out=.")
    if earlier["command"] != identity["command"]:
        return [f"its command, {earlier['command']}"]
    if old:
        return earlier_runs.other_settings(folder, settings, _fixed_keys(settings)) + earlier_runs.other_inputs(
            folder, settings, inputs
        )
    if earlier["format"] > FORMAT:
        raise UserError(f"{folder} has format {earlier['format']}, which needs a newer lit_hallu.")
    # A key that the earlier run lacks was added since. It counts only if it is set, or the default would disown it.
    added = {key for key in identity if key not in earlier and not settings.is_set(key)}
    return sorted(key for key in (earlier.keys() | identity.keys()) - added if earlier.get(key) != identity.get(key))


def _keep_results(folder: Path) -> None:
    """Move a finished run's results to `earlier/N`. results.json goes last, so that a kill leaves no reply behind."""
    places = (folder / "earlier" / str(number) for number in itertools.count(1))
    place = next(place for place in places if not (place / "results.json").exists())
    place.mkdir(parents=True, exist_ok=True)
    for name in reversed(_RESULTS):
        if (folder / name).exists():
            (folder / name).rename(place / name)


def _scratch_in(top: Path, skipped: Path | None = None) -> set[tuple[Path, int]]:
    """The scratch files and folders at any depth, with their times of change. Other runs' folders are left out."""
    found = set()
    for parent, folders, files in os.walk(top):
        for name in (name for name in (*folders, *files) if fnmatch(name, SCRATCH_PATTERN)):
            with suppress(FileNotFoundError):  # its writer has just finished
                found.add((Path(parent, name), Path(parent, name).stat().st_mtime_ns))
        below = (Path(parent, name) for name in folders)
        folders[:] = [each.name for each in below if each != skipped and not (each / "run.json").exists()]
    return found


def _remove(scratch: set[tuple[Path, int]]) -> None:
    for path, _ in scratch:
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):  # in a shared cache, it may be another user's
            path.unlink()


@contextmanager
def locked(folder: Path, cache: Path | None = None) -> Iterator[None]:
    """Keeps other processes out of a run folder, and removes the scratch files that a killed one has left.

    Other runs may be writing to the cache. There, only what has lain unchanged from the start to the end is removed.
    """
    try:
        lock = FileLock(folder / ".lit_hallu.lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another process is running in {folder}.") from None
    with lock:
        _remove(_scratch_in(folder.resolve(), cache and cache.resolve()))
        earlier = _scratch_in(cache) if cache else set()
        yield
        if cache and earlier:
            _remove(earlier & _scratch_in(cache))


def _claim(
    folder: Path,
    identity: dict[str, Any],
    settings: Settings,
    inputs: dict[str, Any],
    ask_again: bool,
    locks: ExitStack,
) -> None:
    record = folder / "run.json"
    folder.mkdir(parents=True, exist_ok=True)
    if not record.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise UserError(f"{folder} is not empty, and is not a run folder. Choose another with out=.")
    locks.enter_context(locked(folder, default_cache(settings["cache"])))
    if not record.exists():
        write_json(record, identity)
    if changed := _differences(folder, identity, settings, inputs):
        raise UserError(f"{folder} holds a run that differs in {some(changed)}. Choose another folder with out=.")
    old = earlier_runs.record_in(folder)
    if (folder / "results.json").exists() and (ask_again or (old and not (folder / "earlier").exists())):
        _keep_results(folder)
    if not old:
        write_bytes(folder / "config.yaml", settings.dump().encode())


@contextmanager
def run_folder(
    command: str, settings: Settings, inputs: dict[str, Any], ranks: Ranks, ask_again: bool = False
) -> Iterator[Path]:
    """Read every key first. `inputs` describes the model and the data, whose files can change under the same settings.

    With `ask_again`, a finished run is put aside and begins anew; only a stopped one resumes.
    """
    cache = default_cache(settings["cache"])
    settings.refuse_unread()
    identity = _identity(command, settings, inputs)
    if out := settings.peek("out"):
        folder = Path(out).expanduser()
    else:
        earlier = (
            each for each in earlier_folders(command, settings) if not earlier_runs.other_inputs(each, settings, inputs)
        )
        folder = next(earlier, Path("checkpoints") / f"{_stem(command, settings)}-{digest(identity)[:8]}")
    folder = folder.resolve()
    with ExitStack() as locks:
        ranks.first(lambda: _claim(folder, identity, settings, inputs, ask_again, locks))
        ranks.require_shared(folder)
        ranks.require_shared(cache)
        yield folder
