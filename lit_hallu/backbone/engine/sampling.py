"""The choice of each row's next token."""

import random
from collections.abc import Sequence

from torch import Tensor

from lit_hallu.files import digest
from lit_hallu.messages import Draw, Prompt


class Sampler:
    def __init__(self, draw: Draw, rng: random.Random) -> None:
        self.draw, self.rng = draw, rng

    @classmethod
    def of(cls, prompt: Prompt) -> "Sampler | None":
        draw = prompt.draw
        return cls(draw, random.Random(digest(prompt.key, draw.seed, draw.index))) if draw else None

    def pick(self, logits: Tensor, tokens: list[int]) -> int:
        """From the largest logits and their tokens, in falling order."""
        weights = (logits[: self.draw.top_k] / self.draw.temperature).softmax(0)
        return self.rng.choices(tokens[: self.draw.top_k], weights.tolist())[0]


def choose(logits: Tensor, samplers: Sequence[Sampler | None]) -> list[int]:
    """A row without a sampler takes its largest logit."""
    if not any(samplers):
        return logits.argmax(-1).tolist()
    top = logits.topk(min(max(sampler.draw.top_k for sampler in samplers if sampler), logits.shape[1]))
    rows = zip(samplers, top.values.cpu(), top.indices.tolist(), strict=True)
    return [sampler.pick(values, tokens) if sampler else tokens[0] for sampler, values, tokens in rows]
