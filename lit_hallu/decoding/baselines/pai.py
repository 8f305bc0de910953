"""PAI, paying more attention to the image (Liu et al., 2024): amplify it, and contrast with the text alone."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from torch import Tensor

from lit_hallu.backbone.engine import Hooks, Row
from lit_hallu.backbone.interventions import ImageAttention
from lit_hallu.components import Amount, Share
from lit_hallu.decoding.baselines.vcd import contrast
from lit_hallu.decoding.rescoring import Rescoring
from lit_hallu.messages import Prompt


@dataclass(eq=False, kw_only=True)
class Pai(Rescoring):
    """An attention logit s from the newest token to the image becomes s + alpha |s|, which gives logits z.

    The scores are gamma z - (gamma - 1) z', with z' from the prompt without its image, and a token needs `beta` times
    the top probability. `first_layer` and `last_layer` are shares of the depth: by default, all but the first 2 of 32.

    >>> Pai().width, Pai(gamma=1).width
    (2, 1)
    """

    title = "PAI"
    main_option = ("alpha", (0.1, 0.2, 0.4))

    alpha: Amount = 0.2
    gamma: Annotated[float, Field(ge=1)] = 1.1
    beta: Share = 0.1
    first_layer: Share = 0.0625
    last_layer: Share = 1.0

    @property
    def width(self) -> int:
        return 1 if self.gamma == 1 else 2

    def views(self, prompt: Prompt, row: Row) -> list[Row]:
        return [row, self.without_image(prompt)][: self.width]

    def hooks(self) -> Hooks:
        network = self.backbone.network
        return ImageAttention(network, self.alpha, self.first_layer, self.last_layer) if self.alpha else Hooks()

    def score(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        return contrast(logits[:, 0], logits[:, -1], self.gamma - 1, self.beta)
