"""Fine-tuning through the language model. A method gives the examples and their loss."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from lit_hallu.artifacts import EditFile
from lit_hallu.backbone import Backbone, Head, Trainable
from lit_hallu.backbone.loading import measure
from lit_hallu.callbacks import MicroBatching
from lit_hallu.components import Amount, Count, Share, Whole
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.datamodule import MicroBatch, TrainingSet
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange
from lit_hallu.methods.baselines.editing import Editing
from lit_hallu.methods.guard import Guard
from lit_hallu.methods.optimization import GradientDescent
from lit_hallu.methods.workload import Workload
from lit_hallu.vlm import VLM

Example = TypeVar("Example")

_PASS_TOKENS = 1024  # about one example of a 7B model, whose activations then take 8 GB


def log_probs(logits: Tensor, tokens: Sequence[int] | Tensor) -> Tensor:
    """The natural logarithm of the probability of each token.

    Args:
        logits: (tokens, vocabulary), as `model.logits` gives them for one answer.
        tokens: The answer's token ids.
    """
    return -nn.functional.cross_entropy(logits, torch.as_tensor(tokens, device=logits.device), reduction="none")


class Tuning(GradientDescent, Editing, Generic[Example]):
    """Trains the language model, through LoRA or wholly. Write `examples`, `exchanges` and `loss`.

    A `training_step` is one padded pass over a micro-batch, and Lightning accumulates a batch's gradients.

    Args:
        vlm: the frozen model. With LoRA, it may be quantised.
        lr: the peak learning rate.
        warmup: the share of the steps that lead up to it.
        batch_size: examples in a step of the optimiser, over all ranks together.
        rank: LoRA's rank. None trains all weights of the language model, and the head.
        scale: LoRA's alpha over its rank.
        guard: the floors and ceilings that an epoch must keep.
        seed: of LoRA's first weights, the order of the examples, and any sampled captions.
        micro_batch_size: examples in one pass on a device. By default, as many as fit 1,024 tokens, and at least one.
        layers: the share of the language model's layers that get LoRA, counted from the last; at least one.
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
        micro_batch_size: Count | None = None,
        layers: Share = 1.0,
    ) -> None:
        super().__init__(vlm, guard, seed)
        self.lr, self.warmup, self.batch_size, self.rank, self.scale = lr, warmup, batch_size, rank, scale
        self.micro_batch_size, self.layers = micro_batch_size, layers
        self.trained = nn.ParameterList()  # the trained weights alone, so a checkpoint holds nothing frozen
        self._model: Trainable | None = None
        self._micro_batching = MicroBatching()

    def examples(self, data: Dataset) -> tuple[Sequence[Example], Iterable[Picture | None]]:
        """The training examples, and the pictures that they show. Only here may `self.backbone` be run.

        Args:
            data: The data set. `self.held_back(data)` are the photos to leave out.
        """
        raise NotImplementedError

    def exchanges(self, example: Example) -> list[Exchange]:
        """The prompts and answers whose logits `loss` asks for. Those of a micro-batch run together.

        Args:
            example: One of those that `examples` returned.
        """
        return []

    def loss(self, model: Trainable, example: Example, batch: Sequence[Example]) -> Tensor:
        """The example's part of its batch's loss. The parts are summed.

        Args:
            model: The model in training. `model.logits(exchanges)` gives the logits of each answer, with gradients.
            example: One of those that `examples` returned.
            batch: All examples of this step of the optimiser, over all ranks, for a mean's denominator.
        """
        raise NotImplementedError

    def kind(self, example: Example) -> bool:
        """Examples of the two kinds are spread evenly over the batches."""
        return False

    @torch.no_grad()
    def reference(self, model: Trainable, exchange: Exchange) -> Tensor:
        """The untouched model's logits under LoRA, which leaves the head as it is. `examples` must cache the states."""
        return model.head(self.backbone.store[self.backbone.states_key(exchange)]["states"])

    def check_model(self) -> None:
        super().check_model()
        if not self.rank:
            self.require_unquantised()

    def workload(self, photos: int, answer_tokens: float) -> Workload:
        return Workload(captions=photos, trained_examples=photos)

    def _fitting_in_a_pass(self, exchanges: Sequence[list[Exchange]]) -> int:
        """How many examples like the largest fit `_PASS_TOKENS`. One, if their size is not known."""
        image = measure(self.backbone.source, self.backbone.dtype).image_tokens or _PASS_TOKENS
        largest = max(sum(image + len(each.answer) for each in own) for own in exchanges)
        return max(_PASS_TOKENS // (largest or _PASS_TOKENS), 1)

    def prepare(self, data: Dataset) -> Iterable[Picture | None]:
        examples, pictures = self.examples(data)
        if not examples:
            raise UserError(f"method={self.name} finds no example in the training photos. Use more images.")
        exchanges = list(map(self.exchanges, examples))
        lengths = [max((len(each.answer) for each in own), default=0) for own in exchanges]
        size = self.micro_batch_size or self._fitting_in_a_pass(exchanges)
        kinds = list(map(self.kind, examples))
        self.train_set = TrainingSet(examples, kinds, self.batch_size, self.seed, size, lengths)
        self._micro_batches = self.train_set.micro_batches(self.trainer.world_size)
        self._micro_batching.start(self.trainer, self._micro_batches)
        self.history.details["examples"] = len(examples)
        return pictures

    @property
    def model(self) -> Trainable:
        self.build()
        assert self._model
        return self._model

    def build(self) -> None:
        if self._model is None:
            with torch.inference_mode(False):
                self._model = Trainable(self.backbone, self.rank, self.scale, self.seed, self.layers)
            self.trained.extend(self._model.weights.values())
            self.history.details["trained_numbers"] = sum(each.numel() for each in self.trained)

    def release(self) -> None:
        self._model, self.trained = None, nn.ParameterList()

    def configure_callbacks(self) -> Any:
        return self._micro_batching

    def training_step(self, micro_batch: MicroBatch[Example], index: int) -> Tensor:
        exchanges = [each for example in micro_batch.examples for each in self.exchanges(example)]
        with self.full_precision(), self.model.batched(exchanges):
            terms = [self.loss(self.model, example, micro_batch.batch) for example in micro_batch.examples]
        if self.trainer.world_size > 1:  # DDP waits for a gradient of every weight, also from a rank without examples
            terms += [0 * weight.sum() for weight in self.trained]
        loss = torch.stack(terms).sum()
        self._batch_loss: Tensor = loss.detach() + (self._batch_loss if index % self._micro_batches else 0)
        if (index + 1) % self._micro_batches == 0 or self.trainer.is_last_batch:
            self.log_losses({"loss": self._batch_loss})
        return loss * self._micro_batches * self.trainer.world_size  # Lightning averages over both, and we want the sum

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
        name = "adapter" if file.path.name == file.NAME else f"{file.path.stem}_adapter"
        self.save_adapter(file.path.with_name(name))
