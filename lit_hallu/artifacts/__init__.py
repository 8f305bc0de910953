"""Trained heads and edits as files: writing, finding, applying and exporting them."""

from lit_hallu.artifacts.apply import apply_head
from lit_hallu.artifacts.edit_file import EditFile, intervention_tensors
from lit_hallu.artifacts.export import write_checkpoint
from lit_hallu.artifacts.head_file import TENSOR, HeadFile
from lit_hallu.artifacts.locating import open_trained
from lit_hallu.artifacts.photo_hashes import hash_photos, seen_pictures, short_keys
from lit_hallu.backbone.loading import public_name

__all__ = [
    "TENSOR",
    "EditFile",
    "HeadFile",
    "apply_head",
    "hash_photos",
    "intervention_tensors",
    "open_trained",
    "public_name",
    "seen_pictures",
    "short_keys",
    "write_checkpoint",
]
