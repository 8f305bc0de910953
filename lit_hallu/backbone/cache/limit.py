"""A bound on what one long job adds to the cache."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lit_hallu.backbone.cache.store import STAGING
from lit_hallu.errors import writing

_BLOCK = 4096  # the least that a file takes on most disks


class CacheLimit:
    """Lets a job that works in batches read all of the cache, and add only so much to it.

    A batch's new entries are written to a scratch folder. Afterwards they move into the cache as far as the limit
    allows, and the rest are deleted. Nothing in the cache itself is ever deleted, so other runs can go on using it.

    Args:
        cache: The cache's folder.
        gigabytes: The most that the job adds.
    """

    def __init__(self, cache: Path, gigabytes: float) -> None:
        self.cache, self.room = cache, int(gigabytes * 1e9)

    @contextmanager
    def staging(self, scratch: Path) -> Iterator[None]:
        """Within this block, this cache's new entries go to `scratch`, which all ranks must share."""
        token = STAGING.set((self.cache, scratch))
        try:
            yield
        finally:
            STAGING.reset(token)

    def settle(self, scratch: Path) -> None:
        """Moves the staged entries that fit into the cache, the oldest first, and removes `scratch`."""
        staged = {path: path.stat() for path in scratch.rglob("*.safetensors")} if self.room >= _BLOCK else {}
        for path in sorted(staged, key=lambda path: staged[path].st_mtime_ns):
            if (size := max(staged[path].st_size, _BLOCK)) <= self.room:
                with writing(target := self.cache / path.relative_to(scratch)):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    if not target.exists():  # or another run has written it meanwhile, and may be reading it
                        shutil.move(path, target)
                self.room -= size
        shutil.rmtree(scratch, ignore_errors=True)
