"""The Trainer of `fit`, set up from `trainer.*`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.loggers.logger import rank_zero_experiment
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy

from lit_hallu.callbacks import TrainingProgress
from lit_hallu.commands.config import keys
from lit_hallu.commands.config.settings import Settings
from lit_hallu.errors import UserError, writing
from lit_hallu.files import replacing
from lit_hallu.lightning_base import read_checkpoint
from lit_hallu.ranks import Ranks, cluster_plugins
from lit_hallu.reporting.events import EventWriter

_DEFAULTS: dict[str, Any] = {
    "max_epochs": 1,
    "devices": 1,
    "log_every_n_steps": 1,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
}


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer holds the whole file in memory, and stages it in the system's temporary folder."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as scratch, scratch.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # after a failed write, torch trips over closing the archive
                raise error.__context__ if isinstance(error.__context__, OSError) else error from None

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(path)


def trainer_options(settings: Settings) -> dict[str, Any]:
    """Reads every `trainer.*` key."""
    options = {"max_epochs": settings.get("trainer.max_epochs", int, 1)}
    for key in keys.part_keys("trainer"):
        if settings.is_set(key) and key != "trainer.max_epochs":
            options[key.removeprefix("trainer.")] = settings.get(key)
    return {name: value for name, value in options.items() if value is not None}


def make_trainer(options: dict[str, Any], ranks: Ranks, callbacks: Sequence[Callback], **ours: Any) -> Trainer:
    """The head is replicated, also under FSDP, so a checkpoint does not depend on the number of ranks."""
    if options.get("enable_progress_bar", True):
        callbacks = [*callbacks, TrainingProgress()]
    try:
        return Trainer(
            **(_DEFAULTS | options),
            **ours,
            callbacks=list(callbacks),
            strategy=DDPStrategy() if ranks.size > 1 else "auto",
            plugins=[AtomicCheckpointIO(), *cluster_plugins()],
        )
    except Exception as error:  # Lightning rejects a value with any of several exception types
        raise UserError(f"trainer: {error}") from None


class _Logger(TensorBoardLogger):
    """Writes through `EventWriter`, and passes on its message if the disk is full."""

    @property
    @rank_zero_experiment
    def experiment(self) -> EventWriter:
        self._experiment: EventWriter = self._experiment or EventWriter(self.log_dir)
        return self._experiment

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        try:
            super().log_metrics(metrics, step)
        except ValueError as error:  # Lightning takes any failure for a value of the wrong type
            raise error.__cause__ if isinstance(error.__cause__, UserError) else error from None

    def save(self) -> None:
        with writing(Path(self.log_dir, self.NAME_HPARAMS_FILE)):
            super().save()


def tensorboard_logger(folder: Path) -> TensorBoardLogger:
    return _Logger(folder, name="tensorboard", version="", default_hp_metric=False)


def last_checkpoint(folder: Path) -> ModelCheckpoint:
    """`last.ckpt`, after each epoch and the guard's verdict on it."""
    return ModelCheckpoint(folder, "last", enable_version_counter=False, save_on_train_epoch_end=True)
