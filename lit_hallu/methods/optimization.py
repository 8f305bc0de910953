"""The optimiser and the training curves of gradient descent; and a stand-in for methods that need none."""

import math
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lit_hallu.backbone import cosine_with_warmup
from lit_hallu.datamodule import Batches, HalluDataModule
from lit_hallu.methods.base import Method


class GradientDescent(LightningModule):
    """AdamW without decay, a linear warm-up and a cosine to zero, as in the Obliviate authors' settings."""

    lr: float
    warmup: float
    eps: float = 1e-8

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.lr, eps=self.eps, weight_decay=0.0, fused=True)
        steps = int(self.trainer.estimated_stepping_batches)
        schedule = cosine_with_warmup(optimizer, math.ceil(self.warmup * steps), steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Lightning refuses to clip for a fused optimiser under mixed precision, although ours is all in fp32."""
        if gradient_clip_val:
            by_value = gradient_clip_algorithm == "value"
            clip = torch.nn.utils.clip_grad_value_ if by_value else torch.nn.utils.clip_grad_norm_
            clip(self.parameters(), gradient_clip_val)

    def log_losses(self, terms: dict[str, Tensor]) -> None:
        """At each step, and their means over the epoch as NAME_epoch. The ranks' terms add up."""
        totals = self.trainer.strategy.reduce(torch.stack(list(terms.values())).detach(), reduce_op="sum")
        for name, value in zip(terms, totals, strict=True):
            self.log(f"train/{name}", value, batch_size=1)
            self.log(f"train/{name}_epoch", value, on_step=False, on_epoch=True, batch_size=1, sync_dist=True)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        self.log("train/learning_rate", optimizer.param_groups[0]["lr"], batch_size=1)
        gradients = [each.grad for each in self.parameters() if each.grad is not None]
        self.log("train/gradient_norm", torch.nn.utils.get_total_norm(gradients), batch_size=1)


class SolvedAtOnce(Method):
    """For a method whose training is one `solve`. It all happens in the first step, whatever the Trainer's limits.

    That step also counts as one of an optimiser, without which `ModelCheckpoint` would save nothing.
    """

    def solve(self) -> None:
        raise NotImplementedError

    def build(self) -> None:
        super().build()
        if not hasattr(self, "anchor"):
            with torch.inference_mode(False):
                self.anchor = torch.nn.Parameter(torch.zeros((), device=self.device))

    def train_batches(self, datamodule: HalluDataModule) -> Batches:
        return Batches(["solve"])

    def training_step(self, batch: str, index: int) -> Tensor:
        if not self.history.faults:
            with self.full_precision():
                self.solve()
        self.trainer.should_stop = True
        return 0 * self.anchor

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD([self.anchor], lr=0)
