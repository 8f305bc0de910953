"""Where a model comes from, what identifies it, and how its weights and processor load."""

from lit_hallu.backbone.loading.chat import Chat, shared_length
from lit_hallu.backbone.loading.identity import HEAD, Fingerprint, equal_but_for_rounding
from lit_hallu.backbone.loading.in_memory import InMemorySource, has_files_of, plain_model
from lit_hallu.backbone.loading.processor import image_inputs, image_settings, load_processor
from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.loading.sizes import Sizes, measure
from lit_hallu.backbone.loading.source import Source, is_hub_id, public_name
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
    "Chat",
    "Fingerprint",
    "InMemorySource",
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
    "is_hub_id",
    "language_model",
    "load_model",
    "load_processor",
    "measure",
    "plain_model",
    "public_name",
    "shard_size",
    "shared_length",
    "skeleton",
    "untie",
]
