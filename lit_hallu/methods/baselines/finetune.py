"""Obliviate's loss on the whole language model, or through LoRA: the comparison in that paper's Table 3."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from lit_hallu.backbone import Trainable
from lit_hallu.components import Amount, Count, Share, Whole
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.messages import Exchange
from lit_hallu.methods.baselines.tuning import Tuning, log_probs
from lit_hallu.methods.guard import Guard
from lit_hallu.methods.obliviate.method import Obliviate
from lit_hallu.methods.obliviate.mix import Average, MixSample, token_weights
from lit_hallu.methods.obliviate.samples import Retain, UnlearningSet, unlearning_workload
from lit_hallu.methods.workload import Workload
from lit_hallu.vlm import VLM


class _Unlearning(Tuning[MixSample]):
    """`Obliviate`'s samples and loss, on whichever weights are trained."""

    main_option = ("alpha", (0.02, 0.1, 0.5))
    advice = "Lower unlearn.alpha or unlearn.lr"
    former_options = Obliviate.former_options

    alpha: float
    average: Average
    unlearning: UnlearningSet

    def check_data(self, data: Dataset) -> None:
        super().check_data(data)
        self.unlearning.check(data, self.held_back(data))

    def workload(self, photos: int, answer_tokens: float) -> Workload:
        work = unlearning_workload(self.unlearning, photos, answer_tokens)
        forget = round(work.trained_samples / (1 + self.unlearning.retain_ratio))  # a forget term has its own pass
        passes = work.trained_samples + forget
        return replace(work, given_answers=0, trained_samples=0, trained_examples=passes)

    def examples(self, data: Dataset) -> tuple[Sequence[MixSample], Iterable[Picture | None]]:
        self.unlearning.fill(self.vlm.writer, data, self.held_back(data))
        self.notes += self.unlearning.notes()
        return self.unlearning.samples, self.unlearning.pictures()

    def publish(self, folder: Path) -> None:
        self.unlearning.publish(folder)

    def kind(self, example: MixSample) -> bool:
        return bool(example.forget)

    def loss(self, model: Trainable, example: MixSample, batch: Sequence[MixSample]) -> Tensor:
        def of_answer(key: str, end: int | None = None) -> Tensor:
            whole = self.unlearning.exchanges[key]
            exchange = Exchange(whole.prompt, whole.answer[:end])
            return log_probs(model.logits([exchange])[0], exchange.answer)

        retain_weight, forget_weight = token_weights(example, batch, self.average)
        terms = [-retain_weight * of_answer(key).sum() for key in example.retain]
        if example.forget:
            forgotten = of_answer(example.forget, max(example.forget_at) + 1)[list(example.forget_at)].sum()
            terms.append(self.alpha * forget_weight * forgotten)
        return torch.stack(terms).sum()


class Lora(_Unlearning):
    """`Obliviate`'s samples and loss, through LoRA. The paper gives only the rank; the rate is a usual one."""

    title = "LoRA"

    def __init__(
        self,
        vlm: VLM,
        alpha: Amount = 0.02,
        lr: Amount = 1e-4,
        warmup: Share = 0.05,
        batch_size: Count = 16,
        rank: Count = 8,
        scale: Amount = 2.0,
        forget_samples: Count | None = None,
        retain_ratio: Amount = 4.0,
        retain: Retain = "auto",
        max_answer_tokens: Count = 1024,
        guard: Guard | None = None,
        seed: Whole = 0,
        average: Average = "sample",
        samples: Whole = 0,
    ) -> None:
        super().__init__(vlm, lr, warmup, batch_size, rank, scale, guard, seed)
        self.alpha, self.average = alpha, average
        self.unlearning = UnlearningSet(forget_samples, retain_ratio, retain, max_answer_tokens, samples, seed)


class Full(_Unlearning):
    """The same on every weight of the language model, and on the head."""

    title = "Full fine-tuning"

    def __init__(
        self,
        vlm: VLM,
        alpha: Amount = 0.02,
        lr: Amount = 1e-5,
        warmup: Share = 0.05,
        batch_size: Count = 16,
        forget_samples: Count | None = None,
        retain_ratio: Amount = 4.0,
        retain: Retain = "auto",
        max_answer_tokens: Count = 1024,
        guard: Guard | None = None,
        seed: Whole = 0,
        average: Average = "sample",
        samples: Whole = 0,
    ) -> None:
        super().__init__(vlm, lr, warmup, batch_size, None, guard=guard, seed=seed)
        self.alpha, self.average = alpha, average
        self.unlearning = UnlearningSet(forget_samples, retain_ratio, retain, max_answer_tokens, samples, seed)
