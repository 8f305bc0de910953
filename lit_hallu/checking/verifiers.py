"""The base of all verifiers, which say how sure we can be of a claim; and those that need no fitted weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor

from lit_hallu.backbone.helpers import Matcher
from lit_hallu.checking import signals
from lit_hallu.checking.bindable import Bindable
from lit_hallu.checking.signals import INSTRUCTION, Query
from lit_hallu.components import checked
from lit_hallu.data.pictures import Picture
from lit_hallu.objects.answers import question

ONE_WORD = "Describe any element of the image with only one word or phrase."
_TOP_K = 50

Threshold = Annotated[float, Field(ge=-1, le=2.5)]


@dataclass(eq=False, kw_only=True)
class Verifier(Bindable):
    """Once bound, it takes queries and returns a confidence for each. Subclass it and write `confidences`.

    Args:
        threshold: a claim at or below this confidence is doubted. None leaves the threshold to the verifier.

    >>> class Early(Verifier):
    ...     def confidences(self, queries):
    ...         return [1 - query.mention.start / len(query.reply.text) for query in queries]
    >>> Early().cutoff, Early(threshold=0.2).cutoff
    (0.5, 0.2)
    """

    default_threshold: ClassVar[float] = 0.5

    threshold: Threshold | None = None

    @property
    def cutoff(self) -> float:
        """The threshold in force."""
        return self.default_threshold if self.threshold is None else self.threshold

    def with_threshold(self, threshold: float) -> Self:
        """A copy that stays bound, if this one is."""
        return self.variant(threshold=checked("threshold", Threshold, threshold))

    def for_any_text(self) -> Self:
        """The verifier to use on text that the model may not have written."""
        return self

    def for_details(self) -> "Verifier | None":
        """The verifier for the other kinds of claim, whose queries have a `claim`. None if it checks objects alone."""
        return None

    def calibrated_on(self, pictures: Sequence[Picture]) -> Self:
        """The verifier to use on these photos. One that has no weights for its model may fit some on them."""
        return self

    def risk(self, confidence: float) -> float:
        """What a claim of that confidence adds to an estimated rate of false claims."""
        return 1 - confidence if self.is_probability else float(confidence <= self.cutoff)

    @property
    def reads_captions(self) -> bool:
        """Whether it reads a reply's states, which whoever writes the reply should then keep."""
        return False

    @property
    def is_probability(self) -> bool:
        """Whether a confidence is a fitted probability that the object is there."""
        return False

    def prefetch(self, asked: Mapping[Any, Sequence[Query]]) -> None:
        """May fill the cache for several calls at once, so that they share the pass over each image.

        Args:
            asked: the queries that this verifier, and its `for_details`, are about to get.
        """

    def confidences(self, queries: Sequence[Query]) -> Sequence[float] | Tensor:
        """A number for each query, which is higher where its claim is more likely true.

        Args:
            queries: at least one. Each has the `prompt` with its picture, the `reply`, and the `mention` in it.
        """
        raise NotImplementedError

    def __call__(self, queries: Sequence[Query]) -> list[float]:
        return [float(confidence) for confidence in self.confidences(queries)] if queries else []

    def notes(self) -> list[str]:
        """What a reader of its confidences must know."""
        return []

    def describe(self) -> dict[str, Any]:
        return super().describe() | ({"threshold": self.cutoff} if self._backbone else {})


def top_k_probability(logits: Tensor, tokens: Tensor, k: int = _TOP_K) -> Tensor:
    """The product of the tokens' probabilities, each among its step's k likeliest; 0 if any is outside them."""
    floor = logits.topk(min(k, logits.shape[1])).values[:, -1:]
    return signals.log_probability(logits.masked_fill(logits < floor, -torch.inf), tokens).exp()


class Lpfv(Verifier):
    """Language-prior-free verification: the word's probability as the answer to a one-word prompt."""

    default_threshold = 0.01

    def confidences(self, queries: Sequence[Query]) -> Tensor:
        backbone, head = self.backbone, self.backbone.head.to(self.backbone.ranks.device)
        exchanges = signals.naming(backbone, queries, ONE_WORD)
        return signals.read_off(backbone, exchanges, lambda states, tokens: top_k_probability(head(states), tokens))


class TokenProbability(Verifier):
    """The probability that the word had where the caption said it."""

    default_threshold, reads_captions = 0.1, True

    def confidences(self, queries: Sequence[Query]) -> Tensor:
        return signals.at_words(self.backbone, queries)[1].exp()


class Question(Verifier):
    """The probability of Yes against No when the model is asked."""

    def confidences(self, queries: Sequence[Query]) -> Tensor:
        asked = signals.asking(self.backbone, queries, lambda query: question(query.mention.word) + INSTRUCTION)
        return signals.margins(self.backbone, asked).double().sigmoid()


@dataclass(eq=False, kw_only=True)
class ClipScore(Verifier):
    """2.5 * max(cosine, 0) between the image and the object's name (Hessel et al., 2021).

    Args:
        clip_model: a contrastive model, as a hub id or a folder.
    """

    clip_model: str = "openai/clip-vit-base-patch32"

    def setup(self) -> None:
        self._matcher = self.helper(Matcher, self.clip_model)

    def confidences(self, queries: Sequence[Query]) -> Tensor:
        return 2.5 * signals.by_helper(self.backbone, queries, self._matcher).clamp(min=0)
