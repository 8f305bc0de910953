"""The cache on disk: one safetensors shard for each key.

With no index to keep, memory does not grow with the cache, and several runs can share it without locks.
"""

import hashlib
import os
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from lit_hallu.files import write_bytes

_BEHIND = 32  # the most writes that may be pending
# A cache's folder, and the folder that takes its new entries for now. `CacheLimit` sets it.
STAGING: ContextVar[tuple[Path, Path] | None] = ContextVar("staging", default=None)


def tensor_digest(tensor: Tensor) -> str:
    return hashlib.sha256(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data).hexdigest()


def _serialised(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    return save({name: value.detach().cpu().contiguous() for name, value in tensors.items()}, metadata)


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    write_bytes(path, _serialised(tensors, metadata))


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._writer: ThreadPoolExecutor | None = None
        self._writing: dict[str, Future[None]] = {}

    @contextmanager
    def writing_behind(self) -> Iterator[None]:
        """Within this block a write returns at once, so that a GPU does not wait for the disk."""
        if self._writer:
            yield
            return
        try:
            with ThreadPoolExecutor(4) as self._writer:
                yield
            self._settle(*self._writing)
        finally:
            self._writer, self._writing = None, {}

    def _settle(self, *keys: str) -> None:
        for key in keys:
            if writing := self._writing.pop(key, None):
                writing.result()

    def path(self, key: str) -> Path:
        path = self.root / key[:2] / f"{key}.safetensors"
        if (folders := STAGING.get()) and path.is_relative_to(folders[0]) and not path.exists():
            return folders[1] / path.relative_to(folders[0])
        return path

    def __contains__(self, key: str) -> bool:
        """A truncated shard counts as absent: safetensors checks the file's length against its header."""
        self._settle(key)
        try:
            with safe_open(self.path(key), "pt"):
                return True
        except (FileNotFoundError, SafetensorError):
            return False

    def __getitem__(self, key: str) -> dict[str, Tensor]:
        self._settle(key)
        path = self.path(key)
        try:
            return load_file(path)
        except FileNotFoundError:
            # NFS remembers that a file was absent, even after another node wrote it, until its folder is opened.
            for folder in reversed(path.parents[:3]):
                os.scandir(folder).close()
            return load_file(path)

    def __setitem__(self, key: str, tensors: dict[str, Tensor]) -> None:
        if self._writer is None:
            write_tensors(self.path(key), tensors)
            return
        self._settle(key, *list(self._writing)[:-_BEHIND])
        self._writing[key] = self._writer.submit(write_bytes, self.path(key), _serialised(tensors))


class ScratchStore(Store):
    """For results that no key identifies. They can be read back, but are computed again whenever they are asked for.

    A lookup finds only the `lasting` keys, and what was written since `expire`.
    """

    def __init__(self, root: Path, lasting: Collection[str]) -> None:
        super().__init__(root)
        self._lasting, self._fresh = lasting, set[str]()

    def expire(self) -> None:
        self._fresh.clear()

    def __contains__(self, key: str) -> bool:
        return (key in self._fresh or key in self._lasting) and super().__contains__(key)

    def __setitem__(self, key: str, tensors: dict[str, Tensor]) -> None:
        super().__setitem__(key, tensors)
        self._fresh.add(key)
