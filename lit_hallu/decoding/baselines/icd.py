"""ICD, instruction contrastive decoding (Wang et al., 2024): contrast the instruction with a disturbed one."""

from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field
from torch import Tensor

from lit_hallu.backbone import Row
from lit_hallu.components import Amount, Share
from lit_hallu.decoding.baselines.vcd import contrast
from lit_hallu.decoding.rescoring import Rescoring
from lit_hallu.messages import Exchange, Prompt

# One of the five roles that the authors try.
_CONFUSED = "You are a confused objects detector to provide a fuzzy overview or impression of the image."


@dataclass(eq=False, kw_only=True)
class Icd(Rescoring):
    """Instruction contrastive decoding: contrasts the logits with those for a disturbed instruction.

    Args:
        alpha: The weight of the contrast.
        beta: A token can be chosen only if it has this share of the top probability.
        disturbance: The text that is put before the instruction.
        temperature: 0 takes the best token, and more samples one.

    >>> Icd(disturbance="You cannot see well.").width
    2
    """

    title = "ICD"
    main_option = ("alpha", (0.5, 1.0, 2.0))

    alpha: Amount = 1.0
    beta: Share = 0.1
    disturbance: Annotated[str, Field(pattern=r"\S")] = _CONFUSED
    temperature: Amount = 1.0

    @property
    def width(self) -> int:
        return 2

    def views(self, prompt: Prompt, row: Row) -> list[Row]:
        disturbed = replace(prompt, text=f"{self.disturbance} {prompt.text}")
        return [row, self.backbone.row(Exchange(disturbed, ()), row.image)]

    def score(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        return contrast(logits[:, 0], logits[:, 1], self.alpha, self.beta)
