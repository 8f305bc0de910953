"""The mix's samples and sampler, which live in `lit_hallu.datamodule`."""

from lit_hallu.datamodule import MixSample
from lit_hallu.datamodule.batching import MixSampler

__all__ = ["MixSample", "MixSampler"]
