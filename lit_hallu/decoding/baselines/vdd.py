"""VDD, visual debias decoding (Zhang et al., 2024): VCD's contrast, against a prompt without the image."""

from dataclasses import dataclass, replace
from typing import Literal

from torch import Tensor

from lit_hallu.backbone import Row
from lit_hallu.components import Amount, Share
from lit_hallu.decoding.baselines.vcd import contrast
from lit_hallu.decoding.rescoring import NO_IMAGE, Rescoring
from lit_hallu.messages import Prompt


@dataclass(eq=False, kw_only=True)
class Vdd(Rescoring):
    """Visual debias decoding: contrasts the logits with those for the prompt without its image.

    Args:
        alpha: The weight of the contrast.
        beta: A token can be chosen only if it has this share of the top probability.
        blank: `none` leaves the image out, `unk` puts the token of id 0 in its place, and `both` takes their mean.
        temperature: 0 takes the best token, and more samples one.
    """

    title = "VDD"
    main_option = ("alpha", (0.5, 1.0, 2.0))

    alpha: Amount = 1.0
    beta: Share = 0.2
    blank: Literal["none", "unk", "both"] = "both"
    temperature: Amount = 1.0

    @property
    def width(self) -> int:
        return 3 if self.blank == "both" else 2

    def views(self, prompt: Prompt, row: Row) -> list[Row]:
        """`none` leaves the image's placeholder out, and `unk` puts the token of id 0 in its place."""
        chat = self.backbone.chat
        blanks = {"none": chat.prompt(prompt.turns, None), "unk": chat.prompt_with_token(prompt.turns, 0)}
        chosen = (ids for name, ids in blanks.items() if self.blank in (name, "both"))
        return [row, *(replace(row, image=NO_IMAGE, prompt=[*ids, *prompt.reply_prefix]) for ids in chosen)]

    def score(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        return contrast(logits[:, 0], logits[:, 1:].mean(1), self.alpha, self.beta)
