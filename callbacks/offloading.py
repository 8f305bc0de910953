"""Frees the GPU of whichever is idle: the backbone while the head trains, and the optimiser while it is scored."""

from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from lit_hallu.backbone import Backbone


def _move_optimizers(trainer: Trainer, device: torch.device) -> None:
    for optimizer in trainer.optimizers:
        for state in optimizer.state.values():
            state.update({name: value.to(device) for name, value in state.items()})


class Offloading(Callback):
    """Unloads the backbone for each epoch, unless it is sharded. It loads again at the next cache miss."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        if not self.backbone.ranks.sharded:
            self.backbone.unload()
        _move_optimizers(trainer, module.device)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        if trainer.is_last_batch:
            _move_optimizers(trainer, torch.device("cpu"))
