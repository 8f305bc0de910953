"""A resumable checkpoint after each epoch: the head, its optimiser, and nothing of the backbone."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from lit_hallu.errors import UserError
from lit_hallu.files import replacing


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer holds the whole file in memory, and stages it in the system's temporary folder."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as scratch, scratch.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # after a failed write, torch trips over closing the archive
                raise error.__context__ if isinstance(error.__context__, OSError) else error from None

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file raises whatever the unpickler meets first
            raise UserError(f"Cannot read {path}: {error}. Remove it to train again from the cache.") from None


class HeadCheckpoint(Checkpoint):
    """Lightning calls `Checkpoint`s last, so the file includes the guard's verdict on the epoch."""

    def __init__(self, path: Path, model_weights: str) -> None:
        self.path, self.model_weights = path, model_weights

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)  # here "weights only" would drop the optimiser

    def state_dict(self) -> dict[str, Any]:
        return {"format": 1, "model_weights": self.model_weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["model_weights"] != self.model_weights:
            raise UserError(f"{self.path} belongs to another base model.")
