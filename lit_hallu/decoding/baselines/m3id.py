"""M3ID, mutual-information decoding (Favero et al., 2024): a contrast with the text alone that grows with the reply."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lit_hallu.backbone import Row
from lit_hallu.components import Amount, Share, Whole
from lit_hallu.decoding.baselines.vcd import contrast
from lit_hallu.decoding.rescoring import Rescoring
from lit_hallu.messages import Prompt

_LARGEST_EXPONENT = 30.0  # by then the contrast alone ranks the tokens, and fp32 would soon overflow


@dataclass(eq=False, kw_only=True)
class M3id(Rescoring):
    """M3ID: a contrast with the prompt without its image, whose weight grows with the reply.

    At the t-th token the scores are z + (exp(forgetting (t + offset)) - 1) (z - z'), with z' for no image.

    Args:
        forgetting: How quickly the weight grows.
        threshold: There is no contrast where the top probability reaches this.
        offset: The number of tokens that the reply is taken to have at its start.
        beta: A token can be chosen only if it has this share of the top probability.
            The paper has 0, with which a long reply fills with rare tokens.

    >>> unsure = torch.tensor([[[0.0, 0.0], [1.0, 0.0]]])
    >>> M3id(forgetting=0.1, threshold=0.6).score_at(unsure, [6])[0].round().tolist()
    [[-1.0, 0.0]]
    """

    title = "M3ID"
    main_option = ("forgetting", (0.005, 0.01, 0.02))

    forgetting: Amount = 0.02
    threshold: Share = 0.3
    offset: Whole = 0
    beta: Share = 0.1

    @property
    def width(self) -> int:
        return 2

    def views(self, prompt: Prompt, row: Row) -> list[Row]:
        return [row, self.without_image(prompt)]

    def score_at(self, logits: Tensor, lengths: list[int]) -> tuple[Tensor, Tensor]:
        steps = logits.new_tensor(lengths)[:, None] + 1 + self.offset
        weights = torch.expm1((self.forgetting * steps).clamp(max=_LARGEST_EXPONENT))
        unsure = logits[:, 0].softmax(1).amax(1, keepdim=True) < self.threshold
        return contrast(logits[:, 0], logits[:, 1], weights * unsure, self.beta)
