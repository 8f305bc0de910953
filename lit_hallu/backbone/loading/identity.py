"""Knowing a model by its tensors: exactly, for the cache, and up to rounding, for a trained head."""

import base64
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor
from torch.nn import functional as F

from lit_hallu.backbone.cache.store import tensor_digest
from lit_hallu.errors import UserError
from lit_hallu.files import digest
from lit_hallu.progress import progress

HEAD = "lm_head.weight"
_SAMPLE = 8
_ADAPTER = "adapter "


def equal_but_for_rounding(one: Tensor, other: Tensor) -> Tensor:
    """Element by element, whether both can be one number, in any of fp32, bf16 and fp16.

    That allows half a step of bf16 and half a step of fp16, so two different bf16 numbers are still told apart.
    """
    one, other = one.float(), other.float()
    step = torch.exp2(torch.maximum(one.abs(), other.abs()).log2().floor() - 7)
    return (one - other).abs() <= step * (1 / 2 + 1 / 16) + 2.0**-24


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """A few numbers of each vector and matrix but the head, grouped by shape.

    It holds no names, since transformers renames tensors as it loads them.
    """

    samples: Mapping[str, Tensor]  # for each shape (tensors, _SAMPLE)

    @classmethod
    def _of(cls, tensors: Iterable[tuple[str, Sequence[int], Any]]) -> Self:
        groups: dict[str, list[Tensor]] = {}
        for name, shape, tensor in tensors:
            if len(shape) in (1, 2) and not name.endswith(HEAD):
                sample = tensor[:_SAMPLE] if len(shape) == 1 else tensor[shape[0] // 2, :_SAMPLE]
                if sample.is_floating_point() and sample.itemsize > 1:  # quantised weights are left out
                    group = groups.setdefault(f"{_ADAPTER * ('.lora_' in name)}{list(shape)}", [])
                    group.append(F.pad(sample.float().cpu(), (0, _SAMPLE - len(sample))))
        return cls({shape: torch.stack(group) for shape, group in groups.items()})

    @classmethod
    def of_model(cls, model: Any) -> Self:
        weights = ((name, weight.data) for name, weight in model.named_parameters() if not weight.is_meta)
        return cls._of((name, weight.shape, weight) for name, weight in weights)

    @classmethod
    def of_files(cls, files: Sequence[Path]) -> Self:
        def slices() -> Iterator[tuple[str, Sequence[int], Any]]:
            for path in files:
                try:
                    with safe_open(path, "pt") as file:
                        for name in file.keys():  # noqa: SIM118
                            yield name, file.get_slice(name).get_shape(), file.get_slice(name)
                except SafetensorError as error:
                    raise UserError(f"Cannot read the weights {path}: {error}") from None

        return cls._of(slices())

    def matches(self, other: "Fingerprint") -> bool:
        """Either may lack tensors that the other has: those that are quantised, or that loading drops or fuses."""
        shared, unshared = self.samples.keys() & other.samples.keys(), self.samples.keys() ^ other.samples.keys()
        if not any("," in shape for shape in shared) or any(shape.startswith(_ADAPTER) for shape in unshared):
            return False
        for shape in shared:
            pairs = equal_but_for_rounding(self.samples[shape][:, None], other.samples[shape]).all(2)
            fewer, more = (pairs, pairs.T) if len(pairs) <= len(pairs.T) else (pairs.T, pairs)
            if not fewer.any(1).all() or (len(fewer) == len(more) and not more.any(1).all()):
                return False
        return True

    def dump(self) -> str:
        return base64.b64encode(save(dict(self.samples))).decode()

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(load(base64.b64decode(text)))


def _tensors(model: Any) -> dict[str, Tensor]:
    """With the scales of quantised weights, which are neither parameters nor buffers."""
    tensors = {name: tensor.data for name, tensor in (*model.named_parameters(), *model.named_buffers())}
    for name, weight in model.named_parameters():
        if (scales := getattr(getattr(weight, "quant_state", None), "absmax", None)) is not None:
            tensors[f"{name}.scales"] = scales
    if offloaded := [name for name, tensor in tensors.items() if tensor.is_meta]:
        raise UserError(f"The model's {offloaded[0]} is offloaded or not loaded. Load the whole model, or name it.")
    return tensors


def _adapters(model: Any) -> str:
    """Which of peft's adapters act, and how strongly, is in no tensor."""
    switches = ("_active_adapter", "_disable_adapters", "scaling")
    layers = (vars(module) for module in model.modules() if "_active_adapter" in vars(module))
    return json.dumps([[layer.get(name) for name in switches] for layer in layers], default=str)


def _sums(tensor: Tensor) -> str:
    raw = tensor.reshape(-1).view(torch.uint8)
    words = raw.view(torch.int64) if len(raw) and len(raw) % 8 == raw.storage_offset() % 8 == 0 else raw.long()
    return tensor_digest(words.view(math.gcd(len(words), 64), -1).sum(1)) if len(words) else ""


def checksum(model: Any) -> str:
    """Changes when any tensor does, at the speed of memory. torch's version counters miss a write through `.data`."""
    tensors = _tensors(model).items()
    return digest({name: (str(t.dtype), str(t.device), _sums(t)) for name, t in tensors}, _adapters(model))


def weights_digest(model: Any) -> str:
    """SHA-256 of every tensor."""
    tensors = _tensors(model)
    with ThreadPoolExecutor(8) as pool:
        digests = progress("Identifying the weights", pool.map(tensor_digest, tensors.values()), len(tensors), "tensor")
        return digest(dict(zip(tensors, digests, strict=True)), _adapters(model))
