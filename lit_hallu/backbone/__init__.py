"""A frozen vision-language model, with its engine and its cache. No other package knows a model family."""

from lit_hallu.backbone.head import Head
from lit_hallu.backbone.lr_schedule import cosine_with_warmup
from lit_hallu.backbone.model import Backbone
from lit_hallu.backbone.numerics import outside_inference_mode
from lit_hallu.backbone.patching import Metric, Sweep, next_token_measure, patch_effects
from lit_hallu.backbone.pooled_states import cache_layers
from lit_hallu.backbone.reading import activations, cache_means, image_lens, map_rows
from lit_hallu.backbone.rows import EncodedImage, Row
from lit_hallu.backbone.trainable import Trainable

__all__ = [
    "Backbone",
    "EncodedImage",
    "Head",
    "Metric",
    "Row",
    "Sweep",
    "Trainable",
    "activations",
    "cache_layers",
    "cache_means",
    "cosine_with_warmup",
    "image_lens",
    "map_rows",
    "next_token_measure",
    "outside_inference_mode",
    "patch_effects",
]
