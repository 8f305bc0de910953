"""The progress of training, shown like that of every other stage."""

from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar

from lit_hallu.progress import progress


class TrainingProgress(ProgressBar):
    """Counts an epoch's batches. Validation and test have no bar here, since generation shows its own."""

    _enabled = True

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        label = f"Epoch {trainer.current_epoch + 1}"
        self._bar = progress(label, total=self.total_train_batches, unit="batch", shown=self._enabled)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        self._bar.update()
        if trainer.is_last_batch or trainer.global_step == trainer.max_steps:
            self._bar.close()
