"""Obliviate (Li et al., 2026): unlearn hallucinated spans in `lm_head` alone."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from lit_hallu.callbacks import Offloading
from lit_hallu.components import Amount, Count, Positive, Share, Whole
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.datamodule import Average, Retain, TokenBatch, UnlearningMix
from lit_hallu.methods.guard import Guard
from lit_hallu.methods.head_method import HeadMethod
from lit_hallu.methods.obliviate.example import unlearning_example
from lit_hallu.methods.obliviate.loss import weighted_nll
from lit_hallu.methods.optimization import GradientDescent
from lit_hallu.methods.workload import Workload, mix_workload
from lit_hallu.vlm import VLM


class Obliviate(GradientDescent, HeadMethod):
    """Mines the model's captions for spans that name an absent object, and trains the head on cached states.

    The loss is L_AR + alpha * L_DB, with L_AR = mean -ln p over retain tokens and L_DB = mean ln p over forget tokens.

    Args:
        vlm: the frozen model.
        alpha: the weight of the forget term.
        lr: the peak learning rate.
        warmup: the share of the steps that lead up to it.
        batch_size: samples in a step, over all ranks together.
        chunk_tokens: tokens whose logits exist at once.
        forget_samples: mining stops at this many hallucinating captions.
        retain_ratio: retain samples for each of those.
        retain: the text to retain: "references", "own" or "auto", as for `UnlearningMix`.
        max_answer_tokens: where a reference answer is cut.
        guard: the floors and ceilings that an epoch must keep.
        seed: of the order of the samples, and of sampled captions.
        average: whether the means are taken within each "sample" or over the "batch", as for `UnlearningMix`.
        samples: sampled captions of each photo that are mined, beside the greedy one.
        eps: AdamW's. With few samples a large one, such as 1, keeps the rows of all other tokens nearly still.
        questions: also retain the right yes/no answer about each class that a hallucinating caption names.

    Example:
        ```python
        module = Obliviate(vlm, alpha=1.0, lr=9e-5)
        Trainer(max_epochs=2).fit(module, datamodule=HalluDataModule(vlm, root="coco"))
        module.save_head("head.safetensors")
        ```
    """

    title = "Obliviate"
    main_option = ("alpha", (0.1, 0.25, 0.5))
    advice = "Lower unlearn.alpha or unlearn.lr"

    def __init__(
        self,
        vlm: VLM,
        alpha: Amount = 0.02,
        lr: Amount = 1e-5,
        warmup: Share = 0.05,
        batch_size: Count = 16,
        chunk_tokens: Count = 512,
        forget_samples: Count | None = None,
        retain_ratio: Amount = 4.0,
        retain: Retain = "auto",
        max_answer_tokens: Count = 1024,
        guard: Guard | None = None,
        seed: Whole = 0,
        average: Average = "sample",
        samples: Whole = 0,
        eps: Positive = 1e-8,
        questions: bool = False,
    ) -> None:
        super().__init__(vlm, guard, seed)
        self.alpha, self.lr, self.warmup, self.batch_size = alpha, lr, warmup, batch_size
        self.chunk_tokens, self.average, self.eps = chunk_tokens, average, eps
        self.mix = UnlearningMix(
            forget_samples, retain_ratio, retain, max_answer_tokens, samples, seed, questions, batch_size, average
        )
        self._scratch: Tensor | None = None

    def check_data(self, data: Dataset) -> None:
        super().check_data(data)
        self.mix.check(data, self.held_back(data))

    def workload(self, photos: int, answer_tokens: float) -> Workload:
        return mix_workload(self.mix, photos, answer_tokens)

    def prepare(self, data: Dataset) -> Iterable[Picture | None]:
        self.mix.fill(self.vlm.writer, data, self.held_back(data))
        self.train_set = self.mix.cached(self.backbone)
        self.history.details, self.notes = self.mix.sizes(), self.mix.notes()
        return self.mix.pictures()

    def records(self) -> list[dict[str, Any]]:
        return [item.record() for item in self.mix.mined]

    def example(self, data: Dataset) -> dict[str, Any]:
        return unlearning_example(self.mix.mined, self.backbone, self.head, data.train_lexicon, data.max_new_tokens)

    def configure_callbacks(self) -> Any:
        return Offloading(self.backbone)

    def training_step(self, batch: TokenBatch, index: int) -> Tensor:
        states, tokens, forget, weights = batch
        head = self.backbone.head.with_weight(self.lm_head["weight"])
        if self._scratch is None:
            self._scratch = head.weight.new_empty(self.chunk_tokens, len(head.weight))
        with self.full_precision():
            loss, nll = weighted_nll(head, states, tokens, weights.where(~forget, -self.alpha * weights), self._scratch)
        terms = weights * nll
        self.log_losses({"loss": loss, "retain_loss": terms[~forget].sum(), "forget_loss": -terms[forget].sum()})
        return loss * self.trainer.world_size  # the ranks' gradients are averaged, and we want their sum

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        optimizer.step(closure=optimizer_closure)
        optimizer.zero_grad()  # now, since the next forward pass already makes a gradient

    def on_train_batch_end(self, outputs: Any, batch: Any, index: int) -> None:
        if self.trainer.is_last_batch:  # the guard's captions need the memory
            self._scratch = None
