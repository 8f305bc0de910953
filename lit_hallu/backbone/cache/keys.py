"""What identifies a model's results, and so where in the cache they are."""

import shutil
import weakref
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from lit_hallu import __version__
from lit_hallu.backbone.cache.store import ScratchStore, Store
from lit_hallu.backbone.loading.source import Source
from lit_hallu.files import digest


class ModelCache:
    """One model's part of the cache: a `store`, and keys that cover its weights, settings and numerics.

    Args:
        folder: The whole cache's folder.
        source: The model.
        identity: The digest of its weights.
        dtype: What it computes in.
        cleans_up: Whether this process removes the results of a model with custom code, once that model is gone.
    """

    def __init__(self, folder: Path, source: Source, identity: str, dtype: torch.dtype, cleans_up: bool) -> None:
        numerics = (str(dtype), source.settings.quantize, version("transformers"))
        self._scope = digest(__version__, identity, source.settings_key, numerics)
        root = folder / "tensors" / self._scope[:16]
        self.store = ScratchStore(root, lasting=[self.key("head")]) if source.has_custom_code else Store(root)
        if source.has_custom_code and cleans_up:
            weakref.finalize(source, shutil.rmtree, root, ignore_errors=True)

    def key(self, *parts: Any) -> str:
        return digest(self._scope, *parts)
