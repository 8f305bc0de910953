"""The LightningDataModule, the unlearning and retain mix that it serves, and how that is mined and batched."""

from lit_hallu.datamodule.batching import Batches, MicroBatch, TrainingSet
from lit_hallu.datamodule.mix import Retain, UnlearningMix
from lit_hallu.datamodule.module import HalluDataModule
from lit_hallu.datamodule.tokens import Average, MixSample, TokenBatch

__all__ = [
    "Average",
    "Batches",
    "HalluDataModule",
    "MicroBatch",
    "MixSample",
    "Retain",
    "TokenBatch",
    "TrainingSet",
    "UnlearningMix",
]
