"""VCD, visual contrastive decoding (Leng et al., 2024): contrast the image with a noised copy."""

from dataclasses import dataclass, replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from lit_hallu.backbone import Row
from lit_hallu.components import Amount, Share
from lit_hallu.decoding.rescoring import Rescoring
from lit_hallu.messages import Prompt


def contrast(logits: Tensor, degraded: Tensor, alpha: float | Tensor, beta: float) -> tuple[Tensor, Tensor]:
    """(1 + alpha) z - alpha z'; allowed are the tokens with at least beta times the top probability under z."""
    floor = logits.amax(-1, keepdim=True) + torch.tensor(beta).log()
    return logits + alpha * (logits - degraded), logits >= floor


@dataclass(eq=False, kw_only=True)
class Vcd(Rescoring):
    """Visual contrastive decoding: contrasts the logits with those for a noised copy of the image.

    Args:
        alpha: The weight of the contrast.
        beta: A token can be chosen only if it has this share of the top probability.
        noise_step: How much noise the copy gets, as a step of a diffusion schedule of 1,000.
        temperature: 0 takes the best token, and more samples one.
    """

    title = "VCD"
    main_option = ("alpha", (0.5, 1.0, 2.0))

    alpha: Amount = 1.0
    beta: Share = 0.1
    noise_step: Annotated[int, Field(ge=0, le=999)] = 500
    temperature: Amount = 1.0

    @property
    def width(self) -> int:
        return 2

    def views(self, prompt: Prompt, row: Row) -> list[Row]:
        noised = prompt.picture and replace(prompt.picture, noise=(self.noise_step, self.seed))
        return [row, replace(row, image=self.backbone.encoded(noised))]

    def score(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        return contrast(logits[:, 0], logits[:, 1:].mean(1), self.alpha, self.beta)
