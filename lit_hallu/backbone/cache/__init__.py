"""Results on disk, under keys that cover all that they depend on."""

from lit_hallu.backbone.cache.limit import CacheLimit
from lit_hallu.backbone.cache.store import Store, tensor_digest, write_tensors

__all__ = ["CacheLimit", "Store", "tensor_digest", "write_tensors"]
