"""Stopped judging resumes, and finished judging leaves no verdict behind."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_verdict_folders: ContextVar[set[Path] | None] = ContextVar("verdict_folders", default=None)


@contextmanager
def resumable_judging() -> Iterator[set[Path]]:
    """Keeps verdicts on disk until the outermost such block has ended without an error. Yields their folders."""
    if (folders := _verdict_folders.get()) is not None:
        yield folders
        return
    former = _verdict_folders.set(folders := set())
    try:
        yield folders
    finally:
        _verdict_folders.reset(former)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
