"""When a model's weights and head load. All backbones of one model share a loader, and so one copy of the weights."""

import copy
import gc
import logging
import uuid
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from lit_hallu.backbone.cache.keys import ModelCache
from lit_hallu.backbone.cache.store import ScratchStore
from lit_hallu.backbone.cpu.acceleration import accelerate
from lit_hallu.backbone.engine.base import Engine
from lit_hallu.backbone.engine.batched_engine import BatchedEngine
from lit_hallu.backbone.engine.self_check import examine
from lit_hallu.backbone.engine.transformers_engine import TransformersEngine
from lit_hallu.backbone.head import Head
from lit_hallu.backbone.interventions.changes import Intervention
from lit_hallu.backbone.interventions.intervening import Intervening
from lit_hallu.backbone.interventions.low_rank import LowRankUpdates
from lit_hallu.backbone.loading.chat import Chat
from lit_hallu.backbone.loading.in_memory import InMemorySource
from lit_hallu.backbone.loading.sizes import Sizes, measure
from lit_hallu.backbone.loading.source import Source
from lit_hallu.backbone.loading.weights import choose_dtype, load_model, merges
from lit_hallu.backbone.numerics import outside_inference_mode, own_numerics
from lit_hallu.errors import UserError
from lit_hallu.files import schema_of
from lit_hallu.ranks import Ranks

log = logging.getLogger(__name__)


class Edit(Protocol):
    """A change to the language model, as `lit_hallu.artifacts.EditFile` holds it."""

    @property
    def path(self) -> Path: ...
    @property
    def key(self) -> str: ...
    @property
    def replaced(self) -> list[str]: ...
    def require_base(self, base: Source) -> None: ...
    def replace_weights(self, model: Any, as_trained: bool = False) -> None: ...
    def factors(self) -> dict[str, tuple[Tensor, Tensor]]: ...
    def interventions(self) -> list[Intervention]: ...
    def weight(self, untouched: Tensor) -> Tensor: ...
    def with_head(self, weight: Tensor, before: Tensor) -> dict[str, Tensor]: ...


def _keep_findings(cache: ModelCache, head: Head, fault: str) -> None:
    """The head comes last, since it marks the model as examined."""
    if fault:
        cache.store[cache.key("fallback")] = {"reason": torch.tensor(list(fault.encode()), dtype=torch.uint8)}
    cache.store[cache.key("head")] = head.tensors()


class ModelLoader:
    """Loads the weights at the first cache miss. With several ranks, all must make the same calls.

    Args:
        source: The model's files, or a model that its user has loaded.
        folder: The cache in which the head is kept, with the verdict on which engine fits.
        ranks: This process's place in the run.
    """

    def __init__(self, source: Source, folder: Path, ranks: Ranks) -> None:
        self.source, self.folder, self.ranks = source, folder, ranks
        self.most_rows: int | None = None  # a limit on batches, once memory has run out
        self._engines: dict[str | None, Engine] = {}  # by the edit's key
        self._caches: dict[Path, ModelCache] = {}
        self._head: Head | None = None
        # Fingerprints of a caller's model and of its head at the previous call; a change drops all that is known.
        self._state: object = None
        self._head_stamp: object = None

    def __getstate__(self) -> dict[str, Any]:
        """A spawned process loads the weights for itself."""
        return vars(self) | {"_engines": {}, "_head": None}

    @property
    def dtype(self) -> torch.dtype:
        if isinstance(self.source, InMemorySource):
            return self.source.model.dtype
        return choose_dtype(self.source.settings.dtype, self.ranks.device)

    @cached_property
    def identity(self) -> str:
        """A digest of the weights alone: of their files, or of a loaded model's tensors."""
        if isinstance(self.source, InMemorySource):
            return self.source.identity
        return self.ranks.first(lambda: self.source.identity)

    @cached_property
    def sizes(self) -> Sizes:
        return measure(self.source, self.dtype)

    @cached_property
    def workers_chat(self) -> Chat:
        """For the threads that prepare images: a fast tokenizer cannot be reconfigured while another thread uses it."""
        chat = copy.deepcopy(self.source.chat)
        chat.inputs(None)
        return chat

    def cache(self, folder: Path) -> ModelCache:
        if folder not in self._caches:
            self._caches[folder] = ModelCache(folder, self.source, self.identity, self.dtype, self.ranks.rank == 0)
        return self._caches[folder]

    def bind(self, ranks: Ranks) -> None:
        """Run as this rank, on its device, from now on. A user's loaded model is not moved."""
        if ranks.sharded and isinstance(self.source, InMemorySource):
            raise UserError("A loaded model cannot be sharded. Name it, and each rank loads its own shard.")
        if ranks.sharded and self.source.settings.quantize:
            raise UserError("Quantised weights cannot be sharded. Drop one: strategy=ddp works with model.quantize.")
        if (ranks.device, ranks.sharded) != (self.ranks.device, self.ranks.sharded):
            self._forget()
        if isinstance(self.source, InMemorySource) and ranks != self.ranks:
            self.source.session = ranks.first(lambda: uuid.uuid4().hex)  # the ranks read each other's results
        self.ranks = ranks
        for engine in self._engines.values():
            engine.ranks = replace(ranks, device=engine.device)
        self.refresh()

    def refresh(self) -> None:
        """Notice whether the user has changed their loaded model, which then has cache keys of its own.

        A change to its custom code cannot be seen, so such a model's earlier results expire at each call.
        """
        if not isinstance(self.source, InMemorySource):
            return
        former, self._state, self._head_stamp = self._state, self.source.refresh(), self.source.head_stamp
        if former and former != self._state:
            self._forget()
        for cache in self._caches.values():
            if isinstance(cache.store, ScratchStore):
                cache.store.expire()
                self._engines.clear()

    def _forget(self) -> None:
        self.unload()
        self._caches, self._head = {}, None
        for name in ("identity", "sizes", "workers_chat"):
            vars(self).pop(name, None)

    def unload(self) -> None:
        """Free the weights, unless they are the user's. The next cache miss loads them again."""
        if self._engines:
            self._engines.clear()
            gc.collect()

    @property
    def fallback(self) -> str:
        """Why the model runs on transformers' own `generate`, or "". Some reasons show only at the first load."""
        if self.source.fallback:
            return self.source.fallback
        cache = self.cache(self.folder)
        key = cache.key("fallback")
        return bytes(cache.store[key]["reason"].tolist()).decode() if key in cache.store else ""

    @property
    def notes(self) -> list[str]:
        """What a reader of the results must know about how the model ran."""
        slower = (
            f"{self.source.settings.name} runs on transformers' own generate and forward pass, because "
            f"{self.fallback}. That is slower than lit_hallu's fast path: no image is cached or shared among prompts."
        )
        return [*([slower] if self.fallback else []), *self.source.chat.notes]

    def require_merged(self) -> None:
        """Training and edits name the layers of a plain model."""
        if self.source.adapter and not merges(self.source, self.dtype):
            raise UserError(
                f"{self.source.settings.name} holds an adapter, which is merged only in float32, and its language "
                "model can be changed only then. Set model.dtype=float32, or name a copy merged by peft's "
                "merge_and_unload."
            )

    def _engine_class(self) -> type[Engine]:
        if self.ranks.sharded and self.fallback:
            name = self.source.settings.name
            raise UserError(f"{name} cannot be sharded, because {self.fallback}. Use strategy=ddp.")
        return TransformersEngine if self.fallback else BatchedEngine

    def private_engine(self) -> Engine:
        """An engine whose weights the caller may change. Ours are freed first, and a user's are copied."""
        kind = self._engine_class()
        with own_numerics(self.ranks.device):
            if isinstance(self.source, InMemorySource):
                model = self.source.view(share_tensors=False).requires_grad_(False).to(self.ranks.device)
            else:
                self.unload()
                model = load_model(self.source, self.dtype, self.ranks)
        return kind(model, self.source, self.ranks)

    def engine(self, edit: Edit | None = None) -> Engine:
        key = edit.key if edit else None
        if key not in self._engines:
            with own_numerics(self.ranks.device):
                engine = self._edited_engine(edit) if edit else self._untouched_engine()
            self._engines[key] = engine
        return self._engines[key]

    def _accelerate(self, engine: Engine) -> Engine:
        if engine.device.type == "cpu" and not (self.ranks.sharded or self.source.has_custom_code):
            accelerate(engine.model)
        return engine

    def _untouched_engine(self) -> Engine:
        """At the first load, the model is examined, and its head is stored."""
        source, cache = self.source, self.cache(self.folder)
        if isinstance(source, InMemorySource):
            ranks = replace(self.ranks, device=source.model.device)
            engine = self._engine_class()(source.view(custom_code=False), source, ranks)
        else:
            engine = self.private_engine()
        if not self.ranks.first(lambda: cache.key("head") in cache.store):
            head, fault = examine(engine)
            self.ranks.first(lambda: _keep_findings(cache, head, fault))
        for note in self.notes:
            log.warning(note)
        model = source.view() if isinstance(source, InMemorySource) and source.has_custom_code else engine.model
        return self._accelerate(self._engine_class()(model, source, engine.ranks))

    def _edited_engine(self, edit: Edit) -> Engine:
        self.head  # noqa: B018 (the untouched model is examined first)
        if edit.replaced:
            engine = self.private_engine()
            engine.mixed = engine.dtype != torch.float32
            edit.replace_weights(engine.model, as_trained=True)
            self._accelerate(engine)
        else:
            engine = self.engine()
        with schema_of(f"The model for {edit.path}"):
            factors = {engine.sites.language.get_submodule(name): pair for name, pair in edit.factors().items()}
        placed = {
            layer: (up.to(layer.weight.device, self.dtype), down.to(layer.weight.device, self.dtype))
            for layer, (up, down) in factors.items()
        }
        return engine.with_hooks(LowRankUpdates(placed), Intervening(engine.sites, edit.interventions()))

    @property
    def head(self) -> Head:
        """The untouched model's head, in fp32 on the CPU."""
        if isinstance(self.source, InMemorySource) and self._head_stamp != self.source.head_stamp:
            self.refresh()
        if self._head is None:
            cache = self.cache(self.folder)
            if not self.ranks.first(lambda: cache.key("head") in cache.store):
                self.unload()
                self.engine()
            with outside_inference_mode():
                self._head = Head.from_tensors(cache.store[cache.key("head")])
        return self._head
