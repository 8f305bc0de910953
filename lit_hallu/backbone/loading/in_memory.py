"""A model that its user has loaded. We read it, and never change, move or free it."""

import copy
import json
import uuid
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.nn.modules import module as torch_module

from lit_hallu.backbone.loading.identity import Fingerprint, checksum, weights_digest
from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.loading.source import Source
from lit_hallu.backbone.loading.weights import require_parts
from lit_hallu.errors import UserError
from lit_hallu.files import digest

# What these libraries' modules and hooks compute follows from the model's tensors and config.
_LIBRARIES = ("torch", "transformers", "peft", "bitsandbytes", "timm")


def plain_model(model: Any) -> Any:
    """The transformers model within peft's or torch.compile's wrapper."""
    from transformers import PreTrainedModel

    inner = (module for module in getattr(model, "modules", tuple)() if isinstance(module, PreTrainedModel))
    if (plain := next(inner, None)) is None:
        raise UserError(f"Expected a transformers model, and got a {type(model).__name__}.")
    return plain


def _hooks(model: Any) -> list[Any]:
    """Every forward hook that runs in the model, with those that are registered for all modules."""
    tables = [table for module in model.modules() for table in (module._forward_pre_hooks, module._forward_hooks)]
    tables += [torch_module._global_forward_pre_hooks, torch_module._global_forward_hooks]
    return [hook for table in tables for hook in table.values()]


def _is_custom(code: Any) -> bool:
    return (getattr(code, "__module__", None) or "").partition(".")[0] not in _LIBRARIES


def _has_own_forward(module: Any) -> bool:
    """Whether the user has replaced the module's `forward`. accelerate replaces it too, to move tensors."""
    return "forward" in vars(module) and "_hf_hook" not in vars(module)


def _has_custom_code(model: Any) -> bool:
    """Whether a hook, a module or a replaced `forward` is the user's."""
    replaced = any(map(_has_own_forward, model.modules()))
    return replaced or any(map(_is_custom, [*_hooks(model), *(module.forward for module in model.modules())]))


@torch.no_grad()
def _require_plain_head(layer: Any) -> None:
    """Our passes end before `lm_head` and apply its weight themselves, so code on it would have no effect."""
    states = torch.ones(1, 1, layer.in_features).to(layer.weight)
    if not torch.equal(layer(states.clone()), torch.nn.functional.linear(states, layer.weight, layer.bias)):
        raise UserError(
            "A hook or a replaced forward changes the output of lm_head, which lit_hallu does not call. "
            "Remove it, and change the logits in a decoder: a subclass of lit_hallu.decoding.Rescoring."
        )


def has_files_of(model: Any, name: str, identity: str, revision: str | None) -> bool:
    """For a file of format 1, which knows its model by the digest of its files, and by that `name`."""
    places = {(model.name_or_path, revision if model.name_or_path == name else None)} if model.name_or_path else set()
    places |= {(name, None)} if name and Path(name).is_dir() else set()
    for place, commit in places:
        source = Source(ModelSettings(place, commit), None)
        try:
            if source.is_named_by(identity, revision):
                return source.fingerprint.matches(Fingerprint.of_model(model))
        except UserError:  # the files have gone since the model was loaded
            continue
    return False


class InMemorySource(Source):
    """What `Source` reads from files, taken from the objects.

    The processor is copied, because a call changes a fast tokenizer's padding and truncation. Custom code, such as a
    hook, can read anything, so no key covers it: a model that has any keeps its results under its `session` alone.
    """

    adapter = None  # a loaded model's adapters are among its modules

    def __init__(self, model: Any, processor: Any, settings: ModelSettings) -> None:
        self.model = plain_model(model)
        if not hasattr(processor, "tokenizer"):
            raise UserError(
                f"Expected the model's processor, from AutoProcessor, and got a {type(processor).__name__}."
            )
        if settings.processor or settings.quantize or settings.revision or settings.dtype != "auto":
            raise UserError("A loaded model keeps its own revision, dtype, quantisation and processor settings.")
        super().__init__(replace(settings, name=self.model.name_or_path or type(self.model).__name__), None)
        self._processor, self.session = processor, uuid.uuid4().hex
        self._state = self._current_state()
        self.chat  # noqa: B018 (refuses a model that cannot be a backbone)
        require_parts(self, self.model)

    def view(self, share_tensors: bool = True, custom_code: bool = True) -> Any:
        """Modules and a config of our own, in eval mode, over the user's tensors and with the user's hooks.

        Passes change a model: transformers adds hooks to it, and Qwen remembers its last positions.
        Without `custom_code`, the user's hooks are left out, so that they see no pass that only examines the model.
        """
        shared = [*self.model.parameters(), *self.model.buffers()] if share_tensors else []
        shared += filter(_is_custom, _hooks(self.model))
        view = copy.deepcopy(self.model, {id(each): each for each in shared}).eval()
        for module in () if custom_code else view.modules():
            for table in (module._forward_pre_hooks, module._forward_hooks):
                for number in [number for number, hook in table.items() if _is_custom(hook)]:
                    del table[number]
            if _has_own_forward(module):
                del module.forward
        return view

    @cached_property
    def fallback(self) -> str:
        own = "it has hooks or modules of your own, which see each prompt whole and alone"
        return own if self.has_custom_code else super().fallback

    def _current_state(self) -> tuple[str, str]:
        """A digest of what belongs in a cache key beside the tensors, and a checksum of those."""
        self.has_custom_code = _has_custom_code(self.model)
        processor = (self._processor.to_json_string(), self._processor.chat_template, len(self._processor.tokenizer))
        session = self.session if self.has_custom_code else None
        return digest(self._config_text(), self._read_stop_tokens(), processor, session), checksum(self.model)

    def _config_text(self) -> str:
        config = json.loads(self.model.config.to_json_string(use_diff=False))
        return json.dumps(config | {"_name_or_path": None}, sort_keys=True)

    def refresh(self) -> object:
        """Returns a value that changes with the model. If it has, all that was known of the model is dropped."""
        former, self._state = self._state, self._current_state()
        if former != self._state:
            for name in ("identity", "fingerprint", "settings_key", "config", "fallback", "chat"):
                vars(self).pop(name, None)
        if self.has_custom_code:
            _require_plain_head(self.model.lm_head)
        return self._state

    @property
    def head_stamp(self) -> tuple[int, int]:
        """The address and version of the head's weight: a free check, which notices most changes to it."""
        weight = self.model.lm_head.weight
        return weight.data_ptr(), 0 if weight.is_inference() else weight._version

    @property
    def revision(self) -> str | None:
        return None  # transformers does not keep it

    @property
    def pinned_name(self) -> str:
        path = Path(self.settings.name)
        return str(path.resolve()) if path.is_dir() else self.model.name_or_path

    @cached_property
    def identity(self) -> str:
        return weights_digest(self.model)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint.of_model(self.model)

    @cached_property
    def settings_key(self) -> str:
        tokenizer = self._processor.tokenizer
        backend = json.loads(tokenizer.backend_tokenizer.to_str()) if tokenizer.is_fast else tokenizer.get_vocab()
        words = backend | {"padding": None, "truncation": None}
        return digest(self._state[0], words)

    def _read_config(self) -> Any:
        return copy.deepcopy(self.model.config)

    def _read_processor(self) -> Any:
        return copy.deepcopy(self._processor)

    def _read_stop_tokens(self) -> Any:
        generation = getattr(self.model, "generation_config", None)
        return getattr(generation or self.model.config.get_text_config(), "eos_token_id", None)
