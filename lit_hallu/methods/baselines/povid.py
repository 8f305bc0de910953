"""POVID's second stage (Zhou et al., 2024): DPO that also rejects what the model would say of a noised image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from lit_hallu.backbone import Trainable
from lit_hallu.components import Amount, Share
from lit_hallu.messages import Exchange
from lit_hallu.methods.baselines.hadpo import HaDpo, dpo_loss
from lit_hallu.methods.baselines.pairs import AnswerPair
from lit_hallu.methods.baselines.tuning import log_probs
from lit_hallu.methods.workload import Workload
from lit_hallu.vlm import VLM


def noisy_log_prob(clean: Tensor, noised: Tensor) -> Tensor:
    """The summed ln p, under the clean image's logits, of the tokens that the noised image's logits prefer."""
    return log_probs(clean, noised.argmax(1)).sum()


class Povid(HaDpo):
    """`HaDpo`, with a second rejected answer: the tokens that the model prefers when the image is noised.

    Args:
        vlm: the frozen model.
        lr: the peak learning rate.
        warmup: the share of the steps that lead up to it.
        noise_step: the strength of the noise, as a step of a diffusion of 1,000 steps.
        **options: the other arguments of `HaDpo`.
    """

    title = "POVID"
    main_option = ("lr", (1e-7, 2e-6, 2e-5))

    def __init__(
        self,
        vlm: VLM,
        lr: Amount = 1e-7,
        warmup: Share = 0.03,
        noise_step: Annotated[int, Field(ge=0, le=999)] = 500,
        **options: Any,
    ) -> None:
        super().__init__(vlm, lr, warmup, **options)
        self.noise_step = noise_step

    def workload(self, photos: int, answer_tokens: float) -> Workload:
        work = super().workload(photos, answer_tokens)
        pairs = work.given_answers // 2  # each has a third answer, about a noised image
        return replace(work, given_answers=3 * pairs, reference_images=work.reference_images + pairs)

    def compared(self, pair: AnswerPair) -> list[Exchange]:
        prompt = pair.chosen.prompt
        noised = prompt.picture and replace(prompt.picture, noise=(self.noise_step, self.seed))
        return [pair.chosen, pair.rejected, Exchange(replace(prompt, picture=noised), pair.chosen.answer)]

    def loss(self, model: Trainable, example: AnswerPair, batch: Sequence[AnswerPair]) -> Tensor:
        """As in the authors' code, the policy and the reference each have their own noisy answer."""
        chosen, rejected, noised = self.compared(example)
        with torch.no_grad():
            (noised_logits,) = model.logits([noised])
        policy = noisy_log_prob(model.logits([chosen])[0], noised_logits)
        reference = noisy_log_prob(self.reference(model, chosen), self.reference(model, noised))
        rejected_rewards = torch.stack([self.reward(model, rejected), policy - reference])
        return dpo_loss(self.reward(model, chosen), rejected_rewards, self.beta).mean() / len(batch)
