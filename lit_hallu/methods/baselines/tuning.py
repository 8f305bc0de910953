"""Fine-tuning through the language model. A method gives the examples and their loss."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from lit_hallu.artifacts import EditFile
from lit_hallu.backbone import Backbone, Head, Trainable
from lit_hallu.components import Amount, Count, Share, Whole
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.datamodule import HalluDataModule
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange
from lit_hallu.methods.baselines.editing import Editing
from lit_hallu.methods.guard import Guard
from lit_hallu.methods.obliviate.mix import MixBatches, MixSampler
from lit_hallu.methods.optimization import GradientDescent
from lit_hallu.methods.workload import Workload
from lit_hallu.vlm import VLM

Example = TypeVar("Example")


def log_probs(logits: Tensor, tokens: Sequence[int] | Tensor) -> Tensor:
    """ln p of each token."""
    return -nn.functional.cross_entropy(logits, torch.as_tensor(tokens, device=logits.device), reduction="none")


class Tuning(GradientDescent, Editing, Generic[Example]):
    """Trains LoRA on the language model, or without a `rank` all its weights. Write `examples` and `loss`.

    Args:
        lr, warmup, batch_size: as for `Obliviate`.
        rank, scale: LoRA's rank, and its alpha over its rank.

    docs/extending.md has an example.
    """

    def __init__(
        self,
        vlm: VLM,
        lr: Amount = 1e-4,
        warmup: Share = 0.05,
        batch_size: Count = 16,
        rank: Count | None = 8,
        scale: Amount = 2.0,
        guard: Guard | None = None,
        seed: Whole = 0,
    ) -> None:
        super().__init__(vlm, guard, seed)
        self.lr, self.warmup, self.batch_size, self.rank, self.scale = lr, warmup, batch_size, rank, scale
        self.trained = nn.ParameterList()  # the trained weights alone, so a checkpoint holds nothing frozen
        self._model: Trainable | None = None

    def examples(self, data: Dataset) -> tuple[Sequence[Example], Iterable[Picture | None]]:
        """And the pictures in them. The untouched model, `self.backbone`, is at hand only now."""
        raise NotImplementedError

    def loss(self, model: Trainable, example: Example, batch: Sequence[Example]) -> Tensor:
        """The example's part of the batch's loss."""
        raise NotImplementedError

    @torch.no_grad()
    def reference(self, model: Trainable, exchange: Exchange) -> Tensor:
        """The untouched model's logits under LoRA, which leaves the head as it is. `examples` must cache the states."""
        return model.head(self.backbone.store[self.backbone.states_key(exchange)]["states"])

    def kind(self, example: Example) -> bool:
        """Examples of the two kinds are spread evenly over the batches."""
        return False

    def workload(self, photos: int, answer_tokens: float) -> Workload:
        return replace(super().workload(photos, answer_tokens), trained_examples=photos)

    def prepare(self, data: Dataset) -> Iterable[Picture | None]:
        self._examples, pictures = self.examples(data)
        if not self._examples:
            raise UserError(f"method={self.name} finds no example in the training photos. Use more images.")
        self.history.details["examples"] = len(self._examples)
        return pictures

    @property
    def model(self) -> Trainable:
        self.build()
        assert self._model
        return self._model

    def build(self) -> None:
        if self._model is None:
            with torch.inference_mode(False):
                self._model = Trainable(self.backbone, self.rank, self.scale, self.seed)
            self.trained.extend(self._model.weights.values())
            self.history.details["trained_numbers"] = sum(each.numel() for each in self.trained)

    def release(self) -> None:
        self._model, self.trained = None, nn.ParameterList()

    def train_batches(self, datamodule: HalluDataModule) -> MixBatches[list[Example]]:
        return MixBatches(
            self._examples, MixSampler(list(map(self.kind, self._examples)), self.batch_size, self.seed), list
        )

    def _loss(self, example: Example) -> Tensor:
        with self.full_precision():
            return self.loss(self.model, example, self._batch)

    def training_step(self, batch: list[Example], index: int) -> Tensor:
        """Each example has its own pass, so memory does not grow with the batch. `backward` runs all but one."""
        self._batch = batch
        last = self._loss(batch[-1])
        self._total = last.detach()
        return last

    def backward(self, loss: Tensor, *_: Any, **__: Any) -> None:
        loss.backward()
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)  # it has scaled `loss`, under fp16
        for example in self._batch[:-1]:
            share = (part := self._loss(example)) / self.trainer.accumulate_grad_batches
            (scaler.scale(share) if scaler else share).backward()
            self._total = self._total + part.detach()

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.log_losses({"loss": self._total})

    def changes(self) -> dict[str, Tensor]:
        return self.model.changes()

    def current(self) -> tuple[Backbone, Head | None]:
        """While it trains, the model is in memory already."""
        training = self._trainer and self._trainer.state.fn == "fit" and self._trainer.state.status == "running"
        return (self.model.as_backbone(), None) if training else super().current()

    def save_adapter(self, folder: Path) -> None:
        self.model.save_adapter(folder)

    def write(self, file: EditFile) -> None:
        super().write(file)
        if self.rank:
            self.save_adapter(
                file.path.with_name("adapter" if file.path.name == file.NAME else f"{file.path.stem}_adapter")
            )
