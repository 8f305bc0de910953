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

from lit_hallu.commands.config.settings import Settings
from lit_hallu.errors import UserError, some
from lit_hallu.files import SCRATCH_PATTERN, default_cache, digest, read_json, write_bytes, write_json
from lit_hallu.ranks import Ranks

FORMAT = 3  # of run.json. A release that changes what a run's record covers takes the next number
# These keys say where and how fast a run goes, or what `check` makes of its stored claims, and may change when it
# resumes. The dtype that `model.dtype` resolves to is compared as a part of the model.
_MAY_CHANGE = re.compile(
    r"recipe|out|cache|cost_images|rows|strategy|dry_run|unlearn\.chunk_tokens|tune\.micro_batch_size|model\.dtype"
    r"|repair|min_confidence|pairs|max_cache_gb"
    r"|(model|judge)\.(batch_size|batch_tokens|concurrency|timeout|retries)"
    r"|trainer\.(devices|num_nodes|accelerator|enable_\w+|log_every_n_steps)"
)
_RESULTS = ("results.json", "report.html", "draws.safetensors", "answers", "replies")


def _identity(command: str, settings: Settings, inputs: dict[str, Any]) -> dict[str, Any]:
    """The content of run.json: all that a run must share with the folder's to resume in it."""
    return {
        "format": FORMAT,
        "command": command,
        **{key: value for key, value in settings.read.items() if not _MAY_CHANGE.fullmatch(key)},
        **{f"the code of the {name}": code for name, code in settings.code.items()},
        **{f"the {name}": digest(value) for name, value in inputs.items()},
    }


def _require_same_run(folder: Path, identity: dict[str, Any], settings: Settings) -> None:
    stored = read_json(folder / "run.json")
    if not (isinstance(stored, dict) and "command" in stored):
        raise UserError(f"{folder} has a run.json that lit_hallu did not write. Choose another folder with out=.")
    if stored["command"] == "audit":  # its labels may come back after an upgrade, and its record has never changed
        stored["format"] = FORMAT
    if stored.get("format") != FORMAT:
        raise UserError(
            f"{folder} has a run.json that this release of lit_hallu did not write, so it stays as it is. Choose "
            "another folder with out=. To repeat its run there, give its config.yaml as recipe=."
        )
    # A key that the stored run lacks was added since. It counts only if it is set, so that the run stays resumable.
    compared = stored.keys() | {key for key in identity if settings.is_set(key)}
    changed = sorted(key for key in compared if stored.get(key) != identity.get(key))
    if "command" in changed:
        changed = [f"its command, {stored['command']}"]
    if changed:
        raise UserError(f"{folder} holds a run that differs in {some(changed)}. Choose another folder with out=.")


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


@contextmanager
def run_folder(
    command: str, settings: Settings, inputs: dict[str, Any], ranks: Ranks, ask_again: bool = False
) -> Iterator[Path]:
    """Claims and locks the run's folder, and yields it. All keys must have been read before.

    `inputs` describes the model and the data, whose files can change under the same settings. With `ask_again`, a
    finished run is put aside and begins anew; only a stopped one resumes.
    """
    cache = default_cache(settings["cache"])
    settings.refuse_unread()
    identity = _identity(command, settings, inputs)
    stem = f"{command}-{Path(settings.recipe).stem}" if settings.recipe else command
    folder = Path(settings.peek("out") or f"checkpoints/{stem}-{digest(identity)[:8]}").expanduser().resolve()

    def claim() -> None:
        record = folder / "run.json"
        folder.mkdir(parents=True, exist_ok=True)
        if not record.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
            raise UserError(f"{folder} is not empty, and is not a run folder. Choose another with out=.")
        locks.enter_context(locked(folder, cache))
        if not record.exists():
            write_json(record, identity)
        _require_same_run(folder, identity, settings)
        if ask_again and (folder / "results.json").exists():
            _keep_results(folder)
        write_bytes(folder / "config.yaml", settings.dump().encode())

    with ExitStack() as locks:
        ranks.first(claim)
        ranks.require_shared(folder)
        ranks.require_shared(cache)
        yield folder
