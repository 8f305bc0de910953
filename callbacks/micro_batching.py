"""Has Lightning accumulate the gradients of a batch's micro-batches."""

from typing import Any

from lightning.pytorch import Callback, Trainer


class MicroBatching(Callback):
    """Turns the Trainer's counts of batches into counts of micro-batches, and back when `fit` ends or fails."""

    def __init__(self) -> None:
        self._given: dict[str, int] = {}

    def start(self, trainer: Trainer, micro_batches: int) -> None:
        """Call it during the module's `setup`, since Lightning counts the steps before any callback's next hook."""
        for name in ("accumulate_grad_batches", "limit_train_batches", "val_check_interval"):
            if isinstance(count := getattr(trainer, name), int):  # the last two may also be shares of an epoch
                self._given[name] = count
                setattr(trainer, name, count * micro_batches)

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        while self._given:
            setattr(trainer, *self._given.popitem())

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        self.on_fit_end(trainer, module)
