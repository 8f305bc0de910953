"""Lightning callbacks for training a head."""

from lit_hallu.callbacks.checkpoint import HeadCheckpoint
from lit_hallu.callbacks.cost import TrainingCost
from lit_hallu.callbacks.evaluation import EpochEvaluation
from lit_hallu.callbacks.guard import CollapseGuard
from lit_hallu.callbacks.room import MakeRoom

__all__ = ["CollapseGuard", "EpochEvaluation", "HeadCheckpoint", "MakeRoom", "TrainingCost"]
