"""The benchmarks' scores, such as TNR, PBO and CHAIR, before training and after every epoch."""

from dataclasses import replace
from typing import Any

from lightning.pytorch import Callback, Trainer

from lit_hallu.benchmarks.base import Outcomes
from lit_hallu.reporting.tensorboard_log import log_pictures, log_scores


class EpochEvaluation(Callback):
    """Writes the scores to the Trainer's loggers. No other callback sees them, so nothing can be chosen on them.

    It leaves the last epoch to `trainer.test`, if that epoch's weights are the ones that are delivered.

    Args:
        writer: a TensorBoard writer, which also gets a few photos and their replies.
    """

    def __init__(self, writer: Any = None) -> None:
        self.writer = writer

    def _write_samples(self, outcomes: Outcomes, step: int) -> None:
        if self.writer:
            log_scores(self.writer, {name: replace(each, measurements=[]) for name, each in outcomes.items()}, step)

    def _write(self, module: Any, outcomes: Outcomes) -> None:
        for name, outcome in outcomes.items():
            module.write_scores(outcome.values(), f"{name}/")
        self._write_samples(outcomes, module.global_step)

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        """Now, while no optimiser takes up the device."""
        self._untouched = module.datamodule.suite.progress(module.backbone)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.global_step == 0:
            self._write(module, self._untouched)
            if self.writer:
                log_pictures(self.writer, module.datamodule.suite.benchmarks)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        last = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        if module.history.failing or not (last or trainer.global_step == trainer.max_steps):
            self._write(module, module.datamodule.suite.progress(*module.current()))

    def on_test_end(self, trainer: Trainer, module: Any) -> None:
        self._write_samples(module.outcomes, trainer.global_step)
