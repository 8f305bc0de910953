"""Running a model: batches, the key/value cache, and the loop that writes replies."""

from lit_hallu.backbone.engine.batch import Batch, Row
from lit_hallu.backbone.engine.cpu_kernels import add_product, linear
from lit_hallu.backbone.engine.generation import Draft, Hooks, Written
from lit_hallu.backbone.engine.images import Encoded
from lit_hallu.backbone.engine.memory import free_bytes, limits_for
from lit_hallu.backbone.engine.modes import outside_inference_mode
from lit_hallu.backbone.engine.sampling import Sampler
from lit_hallu.backbone.engine.scheduler import Limits, schedule

__all__ = [
    "Batch",
    "Draft",
    "Encoded",
    "Hooks",
    "Limits",
    "Row",
    "Sampler",
    "Written",
    "add_product",
    "free_bytes",
    "limits_for",
    "linear",
    "outside_inference_mode",
    "schedule",
]
