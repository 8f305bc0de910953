"""What identifies a model's results, and so where in the cache they are."""

import shutil
import weakref
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from lit_hallu import __version__
from lit_hallu.backbone.cache.store import ScratchStore, Store
from lit_hallu.backbone.loading.chat import Chat
from lit_hallu.backbone.loading.loaded_model import Borrowed
from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.loading.source import Source
from lit_hallu.backbone.loading.weights import choose_dtype
from lit_hallu.files import digest
from lit_hallu.ranks import Ranks


class KeyedModel:
    def __init__(self, settings: ModelSettings | Source, cache: Path, ranks: Ranks | None = None) -> None:
        self.source = settings if isinstance(settings, Source) else Source(settings, Path(cache))
        self.settings = self.source.settings
        self.ranks = ranks or Ranks()
        self.cache = Path(cache)
        self._variant: str | None = None  # identifies an edit, or the state of a model in training

    @property
    def borrowed(self) -> bool:
        return isinstance(self.source, Borrowed)

    @property
    def dtype(self) -> torch.dtype:
        if isinstance(self.source, Borrowed):
            return self.source.model.dtype
        return choose_dtype(self.settings.dtype, self.ranks.device)

    @property
    def chat(self) -> Chat:
        return self.source.chat

    def spec(self) -> dict[str, Any] | None:
        """The options of `ModelSettings` that load this model again from anywhere. None for a user's loaded model."""
        if self.borrowed:
            return None
        return self.settings.options | {"name": self.source.pinned_name, "revision": self.source.revision}

    @cached_property
    def identity(self) -> str:
        """A digest of the weights alone: of their files, or of a loaded model's tensors."""
        return self.source.identity if self.borrowed else self.ranks.first(lambda: self.source.identity)

    @cached_property
    def _scope(self) -> str:
        numerics = (str(self.dtype), self.settings.quantize, version("transformers"))
        variant = ["as trained", self._variant] if self._variant else []
        return digest(__version__, self.identity, self.source.settings_key, numerics, *variant)

    @cached_property
    def store(self) -> Store:
        folder = self.cache / "tensors" / self._scope[:16]
        if not (isinstance(self.source, Borrowed) and self.source.has_custom_code):
            return Store(folder)
        if self.ranks.rank == 0:
            weakref.finalize(self.source, shutil.rmtree, folder, ignore_errors=True)
        return ScratchStore(folder, lasting=[self.key("head"), self.key("fallback")])

    def key(self, *parts: Any) -> str:
        return digest(self._scope, *parts)

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.settings.name,
            "revision": self.source.revision,
            "weights": self.identity,
            "dtype": str(self.dtype).removeprefix("torch."),
            "quantize": self.settings.quantize,
            "processor": self.settings.processor,
            "settings_files": self.source.settings_key,
        } | ({"edit": self._variant} if self._variant else {})
