"""Decoders that change the next token's scores, and otherwise decode as usual."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from torch import Tensor

from lit_hallu.backbone import EncodedImage, Head, Row
from lit_hallu.backbone.engine import Decoding, Draft, Sampler
from lit_hallu.backbone.interventions import Hooks
from lit_hallu.components import Amount, Count, Whole
from lit_hallu.decoding.base import Decoder
from lit_hallu.errors import UserError
from lit_hallu.messages import Draw, Exchange, Prompt, Reply

NO_IMAGE = EncodedImage()  # one object, so that rows share the pass over their common start


@dataclass(eq=False, kw_only=True)
class Rescoring(Decoder):
    """Subclass it and write `score`. Replies are cached under the subclass's code, options and attributes.

    A reply's Yes/No margin is that of the new scores, before any cut.

    Args:
        temperature: 0 takes the best token, and more samples one.
        top_k: How many of the best tokens a sample is drawn from.
        seed: The seed of the samples.

    >>> @dataclass
    ... class Sharpen(Rescoring):
    ...     factor: float = 2.0
    ...
    ...     def score(self, logits):
    ...         return self.factor * logits[:, 0]
    >>> Sharpen(temperature=1.0).options
    {'factor': 2.0, 'temperature': 1.0, 'top_k': 50, 'seed': 0}
    """

    captions_only: ClassVar[bool] = False

    temperature: Amount = 0.0
    top_k: Count = 50
    seed: Whole = 0

    @property
    def width(self) -> int:
        """How many rows `views` gives."""
        return 1

    def views(self, prompt: Prompt, row: Row) -> list[Row]:
        """The inputs that are all fed the reply's tokens, the usual one first."""
        return [row]

    def without_image(self, prompt: Prompt) -> Row:
        """A view of the same words alone."""
        return self.backbone.row(Exchange(replace(prompt, picture=None), ()), NO_IMAGE)

    def hooks(self) -> list[Hooks]:
        """What it does inside the model. With `EarlyExits`, `score` gets earlier layers' logits after the last's."""
        return []

    def score(self, logits: Tensor) -> Tensor | tuple[Tensor, Tensor | None]:
        """From logits (replies, views or layers, vocabulary), the usual ones first, to scores (replies, vocabulary).

        It may also return a mask, of the scores' shape, of the tokens that can be chosen.

        Args:
            logits: those of the next token.
        """
        raise NotImplementedError

    def score_at(self, logits: Tensor, lengths: list[int]) -> Tensor | tuple[Tensor, Tensor | None]:
        """Write this in place of `score` for scores that depend on how many tokens each reply has so far.

        Args:
            logits: as in `score`.
            lengths: the tokens that each reply has so far.
        """
        return self.score(logits)

    def _scores(self, logits: Tensor, lengths: list[int]) -> tuple[Tensor, Tensor | None]:
        result = self.score_at(logits, lengths)
        scores, allowed = result if isinstance(result, tuple) else (result, None)
        scores = scores.squeeze(1)  # a single view may keep its axis
        if scores.shape != logits[:, 0].shape:
            raise UserError(
                f"{type(self).__name__}.score must return (replies, vocabulary) = {tuple(logits[:, 0].shape)}, "
                f"and not {tuple(scores.shape)}."
            )
        return scores, allowed if allowed is None else allowed.squeeze(1)

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, head: Head | None = None, label: str = "Generating"
    ) -> list[Reply]:
        backbone = self.backbone
        chosen = head or backbone.head
        placed = chosen.to(backbone.ranks.device)
        draw = Draw(float(self.temperature), self.top_k, self.seed, 0) if self.temperature else None

        def start(row: Row) -> Draft:
            return Draft(self.views(row.origin, row), Sampler.of(replace(row.origin, draw=draw)))

        def score(states: Tensor, drafts: Sequence[Draft]) -> tuple[Tensor, Tensor | None]:
            return self._scores(placed(states), [draft.length for draft in drafts])

        decoding = Decoding(score, max_new_tokens, start, self.width, self.hooks)
        return backbone.decode(prompts, decoding, (self.key, chosen.key), label)
