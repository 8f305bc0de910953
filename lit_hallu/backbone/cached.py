"""When a model's weights and head load, and the twins that run it with an edit."""

import copy
import gc
import logging
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch

from lit_hallu.backbone.cache.store import ScratchStore, Store
from lit_hallu.backbone.engine import self_check
from lit_hallu.backbone.engine.cpu_kernels import accelerate
from lit_hallu.backbone.engine.modes import outside_inference_mode, own_numerics
from lit_hallu.backbone.engine.network import Network
from lit_hallu.backbone.engine.transformers_engine import PlainNetwork
from lit_hallu.backbone.head import Head
from lit_hallu.backbone.keyed import KeyedModel
from lit_hallu.backbone.loading.loaded_model import Borrowed
from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.loading.source import Source
from lit_hallu.backbone.loading.weights import load_model, merges
from lit_hallu.errors import UserError
from lit_hallu.files import schema_of
from lit_hallu.ranks import Ranks

log = logging.getLogger(__name__)


class CachedModel(KeyedModel):
    """The weights load at the first cache miss. With several ranks, all must make the same calls."""

    def __init__(self, settings: ModelSettings | Source, cache: Path, ranks: Ranks | None = None) -> None:
        super().__init__(settings, cache, ranks)
        self._edit: Any = None
        self._untouched: CachedModel | None = None
        self._loaded: dict[str, Network] = {}  # shared with edited twins, so that one set of weights is in memory
        self._lent: Network | None = None  # the network of a model in training
        self._head: Head | None = None
        # Fingerprints of a user's loaded model and of its head at the previous call.
        self._state: object = None
        self._head_stamp: object = None

    @classmethod
    def of_loaded(cls, model: Any, processor: Any, cache: Path, settings: ModelSettings | None = None) -> Self:
        """Over a user's transformers model, which stays as it is and where it is. `settings` gives batch limits."""
        source = Borrowed(model, processor, settings or ModelSettings())
        return cls(source, cache).bind(Ranks(device=source.model.device))

    def bind(self, ranks: Ranks) -> Self:
        """Run as this rank, on its device, from now on. A user's loaded model is not moved."""
        if ranks.sharded and self.borrowed:
            raise UserError("A loaded model cannot be sharded. Name it, and each rank loads its own shard.")
        if ranks.sharded and self.settings.quantize:
            raise UserError("Quantised weights cannot be sharded. Drop one: strategy=ddp works with model.quantize.")
        if self._untouched:
            self._untouched.bind(ranks)
        if (ranks.device, ranks.sharded) != (self.ranks.device, self.ranks.sharded):
            self.unload()
            self._forget()
        if isinstance(self.source, Borrowed) and ranks != self.ranks:
            self.source.session = ranks.first(lambda: uuid.uuid4().hex)  # the ranks read each other's results
        self.ranks = ranks
        for network in self._loaded.values():
            network.ranks = replace(ranks, device=network.device)
        self.refresh()
        return self

    def refresh(self) -> None:
        """Notice whether the user has changed their loaded model, which then has cache keys of its own.

        A change to its custom code cannot be seen, so such a model's earlier results expire at each call.
        """
        if not isinstance(self.source, Borrowed) or self._lent:
            return
        former, self._state, self._head_stamp = self._state, self.source.refresh(), self.source.head_stamp
        changed = former and former != self._state
        if changed:
            self._forget()
        if isinstance(store := vars(self).get("store"), ScratchStore):
            store.expire()
        if changed or self.source.has_custom_code:
            self._loaded.clear()
            if self._untouched:
                self._untouched.refresh()

    def _forget(self) -> None:
        for name in ("identity", "_scope", "store", "_sizes", "_workers_chat"):
            vars(self).pop(name, None)
        self._head = self._head if self._lent else None

    def __getstate__(self) -> dict[str, Any]:
        """A spawned process loads the weights for itself."""
        return vars(self) | {"_loaded": {}, "_head": self._head if self._lent else None}

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def describe(self) -> dict[str, Any]:
        self.refresh()
        return super().describe()

    def with_cache(self, folder: Path) -> Self:
        """The same loaded weights over another cache, for timing."""
        self.network, self.head  # noqa: B018 (loading is not timed)
        twin = copy.copy(self)
        twin.cache, twin.store, twin._untouched = folder, Store(folder), None
        return twin

    def _twin(self, variant: str) -> Self:
        """Only the features of images are the untouched model's."""
        twin = type(self)(self.source, self.cache, self.ranks)
        twin._variant, twin._untouched, twin._loaded = variant, self, self._loaded
        return twin

    @property
    def edit(self) -> Any:
        return self._edit

    def edited(self, file: Any) -> Self:
        """The model with a changed language model."""
        self.refresh()
        file.require_base(self.source)
        if self.settings.quantize or hasattr(self.source.config, "quantization_config") or self.ranks.sharded:
            raise UserError(
                f"{file.path} cannot be merged into quantised or sharded weights. Export it, and name the export."
            )
        self.require_merged()
        twin = self._twin(file.key)
        twin._edit, twin._state = file, self._state
        return twin

    def require_merged(self) -> None:
        """Training and edits name the layers of a plain model."""
        if self.source.adapter and not merges(self.source, self.dtype):
            raise UserError(
                f"{self.settings.name} holds an adapter, which is merged only in float32, and its language model can "
                "be changed only then. Set model.dtype=float32, or name a copy merged by peft's merge_and_unload."
            )

    def running_on(self, network: Network, head: Head, variant: str) -> Self:
        """A model in training, on its own network. `variant` identifies its weights."""
        twin = self._twin(variant)
        twin._lent, twin._head = network, head
        return twin

    @property
    def fallback(self) -> str:
        """Why the model runs on transformers' own `generate`, or "". Some reasons show only at the first load."""
        owner = self._untouched or self
        if self.source.fallback or (key := owner.key("fallback")) not in owner.store:
            return self.source.fallback
        return bytes(owner.store[key]["reason"].tolist()).decode()

    @property
    def notes(self) -> list[str]:
        """What a reader of the results must know about how the model ran."""
        return self_check.notes(self.source, self.fallback)

    def _network_of(self, model: Any, ranks: Ranks) -> Network:
        return (PlainNetwork if self.fallback else Network)(model, self.chat, ranks)

    def private_network(self) -> Network:
        """Weights that the caller may change. Ours are freed first, and a user's are copied."""
        if self.ranks.sharded and self.fallback:
            raise UserError(f"{self.settings.name} cannot be sharded, because {self.fallback}. Use strategy=ddp.")
        with own_numerics(self.ranks.device):
            if isinstance(self.source, Borrowed):
                model = self.source.view(share_tensors=False).requires_grad_(False)
                return self._network_of(model.to(self.ranks.device), self.ranks)
            self.unload()
            return self._network_of(load_model(self.source, self.dtype, self.ranks), self.ranks)

    @property
    def network(self) -> Network:
        if self._lent:
            return self._lent
        if self._scope not in self._loaded:
            with own_numerics(self.ranks.device):
                network = self._edited_network(self._edit) if self._edit else self._examined_network()
            if network.device.type == "cpu" and not self.ranks.sharded:
                accelerate(network.model)
            self._loaded[self._scope] = network
        return self._loaded[self._scope]

    def _examined_network(self) -> Network:
        if isinstance(self.source, Borrowed):
            network = self._network_of(self.source.view(), replace(self.ranks, device=self.source.model.device))
        else:
            network = self.private_network()
        key = self.key("head")
        if not self.ranks.first(lambda: key in self.store):
            head = self_check.examine(self.source, network.model, network)
            if fault := self_check.fast_path_fault(self.source, network):
                reason = {"reason": torch.tensor(list(fault.encode()), dtype=torch.uint8)}
                self.ranks.first(lambda: self.store.__setitem__(self.key("fallback"), reason))
                network = PlainNetwork(network.model, self.chat, network.ranks)
            self.ranks.first(lambda: self.store.__setitem__(key, head.tensors()))
        for note in self.notes:
            log.warning(note)
        return network

    def _edited_network(self, edit: Any) -> Network:
        assert self._untouched
        self._untouched.head  # noqa: B018 (the untouched model is examined first)
        if edit.replaced:
            network = self.private_network()
            edit.replace_weights(network.model, as_trained=True)
            network.mixed = network.dtype != torch.float32
        else:
            network = copy.copy(self._untouched.network)
        with schema_of(f"The model for {edit.path}"):
            layers = {network.language.get_submodule(name): pair for name, pair in edit.factors().items()}
        network.updates = {
            layer: (up.to(layer.weight.device, self.dtype), down.to(layer.weight.device, self.dtype))
            for layer, (up, down) in layers.items()
        }
        return network

    def unload(self) -> None:
        """Free the weights, unless they are the user's. The next cache miss loads them again."""
        if self._loaded:
            self._loaded.clear()
            gc.collect()

    @property
    def head(self) -> Head:
        """The head of the model as it is, in fp32 on the CPU."""
        if isinstance(self.source, Borrowed) and not self._lent and self._head_stamp != self.source.head_stamp:
            self.refresh()
        if self._head is None:
            with outside_inference_mode():
                self._head = self._read_head()
        return self._head

    @head.setter
    def head(self, head: Head) -> None:
        self._head = head

    def _read_head(self) -> Head:
        if self._edit and self._untouched:
            return self._untouched.head.with_weight(self._edit.weight(self._untouched.head.weight))
        key = self.key("head")
        if not self.ranks.first(lambda: key in self.store):
            self.unload()
            self.network  # noqa: B018 (loading stores the head)
        return Head.from_tensors(self.store[key])

    def trained(self, file: Any) -> Head:
        self.refresh()
        file.require_base(self.source)  # before any weights load
        with outside_inference_mode():
            return self.head.with_weight(file.weight(self.head.weight))

    def changed_by(self, file: Any) -> tuple[Self, Head | None]:
        """The backbone and the head with which to run what `fit` wrote."""
        if hasattr(file, "factors"):
            return self.edited(file), None
        return self, self.trained(file) if file else None
