"""Obliviate's loss on the whole language model, or through LoRA: the comparison in that paper's Table 3."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone import Trainable
from lit_hallu.components import Amount, Count, Share, Whole
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.datamodule import Average, MixSample, Retain, UnlearningMix
from lit_hallu.datamodule.tokens import token_weights
from lit_hallu.messages import Exchange
from lit_hallu.methods.baselines.tuning import Tuning, log_probs
from lit_hallu.methods.guard import Guard
from lit_hallu.methods.workload import Workload, mix_workload
from lit_hallu.vlm import VLM


class Full(Tuning[MixSample]):
    """`Obliviate`'s samples and loss, on every weight of the language model and on the head.

    Args:
        vlm: the frozen model, which cannot be quantised.
        alpha: the weight of the forget term.
        lr: the peak learning rate.
        warmup: the share of the steps that lead up to it.
        batch_size: samples in a step of the optimiser, over all ranks together.
        forget_samples: mining stops at this many hallucinating captions.
        retain_ratio: retain samples for each of those.
        retain: the text to retain, as for `UnlearningMix`.
        max_answer_tokens: where a reference answer is cut.
        guard: the floors and ceilings that an epoch must keep.
        seed: of the order of the samples, and of sampled captions.
        average: where the loss's means are taken, as for `UnlearningMix`.
        samples: sampled captions of each photo that are mined, beside the greedy one.
        micro_batch_size: samples in one pass on a device, as for `Tuning`.
    """

    title = "Full fine-tuning"
    main_option = ("alpha", (0.02, 0.1, 0.5))
    advice = "Lower unlearn.alpha or unlearn.lr"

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
        micro_batch_size: Count | None = None,
    ) -> None:
        super().__init__(vlm, lr, warmup, batch_size, None, guard=guard, seed=seed, micro_batch_size=micro_batch_size)
        self.alpha, self.average = alpha, average
        self.mix = UnlearningMix(forget_samples, retain_ratio, retain, max_answer_tokens, samples, seed)

    def check_data(self, data: Dataset) -> None:
        super().check_data(data)
        self.mix.check(data, self.held_back(data))

    def workload(self, photos: int, answer_tokens: float) -> Workload:
        work = mix_workload(self.mix, photos, answer_tokens)
        return replace(work, given_answers=0, trained_samples=0, trained_examples=work.trained_samples)

    def examples(self, data: Dataset) -> tuple[Sequence[MixSample], Iterable[Picture | None]]:
        self.mix.fill(self.vlm.writer, data, self.held_back(data))
        self.notes += self.mix.notes()
        return self.mix.examples, self.mix.pictures()

    def records(self) -> list[dict[str, Any]]:
        return [item.record() for item in self.mix.mined]

    def kind(self, example: MixSample) -> bool:
        return bool(example.forget)

    def exchanges(self, example: MixSample) -> list[Exchange]:
        """The answers to retain, and then any caption, up to its last token to forget."""
        exchanges = [self.mix.exchanges[key] for key in example.retain]
        if example.forget:
            caption = self.mix.exchanges[example.forget]
            exchanges.append(Exchange(caption.prompt, caption.answer[: max(example.forget_at) + 1]))
        return exchanges

    def loss(self, model: Trainable, example: MixSample, batch: Sequence[MixSample]) -> Tensor:
        exchanges = self.exchanges(example)
        answers = list(map(log_probs, model.logits(exchanges), (each.answer for each in exchanges)))
        retain_weight, forget_weight = token_weights(example, batch, self.average)
        terms = [-retain_weight * answer.sum() for answer in answers[: len(example.retain)]]
        if example.forget:
            terms.append(self.alpha * forget_weight * answers[-1][list(example.forget_at)].sum())
        return torch.stack(terms).sum()


class Lora(Full):
    """`Obliviate`'s samples and loss, through LoRA. The paper gives only the rank; the rate is a usual one.

    Args:
        vlm: the frozen model, which may be quantised.
        lr: the peak learning rate.
        rank: LoRA's rank.
        scale: LoRA's alpha over its rank.
        **options: the other arguments of `Full`.
    """

    title = "LoRA"

    def __init__(self, vlm: VLM, lr: Amount = 1e-4, rank: Count = 8, scale: Amount = 2.0, **options: Any) -> None:
        super().__init__(vlm, lr=lr, **options)
        self.rank, self.scale = rank, scale
