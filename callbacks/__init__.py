"""Lightning callbacks for training a method."""

from lit_hallu.callbacks.cost import TrainingCost
from lit_hallu.callbacks.evaluation import EpochEvaluation
from lit_hallu.callbacks.micro_batching import MicroBatching
from lit_hallu.callbacks.offloading import Offloading
from lit_hallu.callbacks.progress import TrainingProgress

__all__ = ["EpochEvaluation", "MicroBatching", "Offloading", "TrainingCost", "TrainingProgress"]
