"""Where a model comes from, what identifies it, and how its weights and processor load."""

from lit_hallu.backbone.loading.chat import Chat, shared_length
from lit_hallu.backbone.loading.identity import HEAD, Fingerprint, equal_but_for_rounding
from lit_hallu.backbone.loading.loaded_model import Borrowed, has_files_of, plain_model
from lit_hallu.backbone.loading.processor import image_inputs, image_settings, load_processor
from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.loading.sizes import Sizes, measure
from lit_hallu.backbone.loading.source import Source
from lit_hallu.backbone.loading.weights import (
    block_names,
    choose_dtype,
    embedding_name,
    language_model,
    load_model,
    shard_size,
    skeleton,
    untie,
)

__all__ = [
    "HEAD",
    "Borrowed",
    "Chat",
    "Fingerprint",
    "ModelSettings",
    "Sizes",
    "Source",
    "block_names",
    "choose_dtype",
    "embedding_name",
    "equal_but_for_rounding",
    "has_files_of",
    "image_inputs",
    "image_settings",
    "language_model",
    "load_model",
    "load_processor",
    "measure",
    "plain_model",
    "shard_size",
    "shared_length",
    "skeleton",
    "untie",
]
