"""Running a model: the two engines, the key/value cache, and which rows run together."""

from lit_hallu.backbone.cpu.products import add_product
from lit_hallu.backbone.engine.base import Engine
from lit_hallu.backbone.engine.batched_engine import BatchedEngine
from lit_hallu.backbone.engine.generation import Decoding, Draft
from lit_hallu.backbone.engine.memory import free_bytes, limits_for
from lit_hallu.backbone.engine.sampling import Sampler
from lit_hallu.backbone.engine.scheduler import Limits

__all__ = [
    "BatchedEngine",
    "Decoding",
    "Draft",
    "Engine",
    "Limits",
    "Sampler",
    "add_product",
    "free_bytes",
    "limits_for",
]
