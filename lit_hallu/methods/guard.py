"""A method can lower CHAIR by wrecking the captions, or the replies to other prompts. The guard tells if it has."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from lit_hallu.components import Amount, Component, Count, Share, TokenLimit
from lit_hallu.data.pictures import Picture
from lit_hallu.messages import Prompt, Reply
from lit_hallu.metrics.chair import caption_counts, chair_scores
from lit_hallu.objects.lexicon import Lexicon

# By kind. No method trains on these, and the drift report has others.
OTHER_PROMPTS = {
    "other prompts": (
        "Give a long description of what is in this picture.",
        "What can you tell me about this photo?",
        "Explain everything that you see here.",
    ),
    "questions on colours": (
        "What are the main colours in this photo?",
        "What colour is the background?",
        "Which colours can you see here?",
    ),
    "questions on counts": (
        "How many things stand out in this photo?",
        "How many animals can you see?",
        "Count the people here.",
    ),
}
PROMPTS_OF_A_KIND = 48
_CONFIDENCE = 1.645  # one-sided, 95%
_COLLAPSE = 3  # a change of this many times what is allowed needs no test of significance
_FEW_WORDS = 3  # "Red." may become "It is red."


@dataclass(frozen=True)
class _Limit:
    """A score may move in one `direction` (1 is up) by a `share` of the untouched model's score, plus some `points`."""

    fault: str
    score: str
    figures: str  # a format for the score after and before
    direction: int
    share: float = 0.0
    points: float = 0.0
    ignored: float = 0.0  # a change of up to this much counts for nothing

    def excess(self, before: float, after: float, times: int = 1) -> float:
        """Above zero if the score has moved further than `times` what is allowed."""
        return self.direction * (after - before) - self.ignored - times * (self.share * before + self.points)

    def describe(self, before: float, after: float, where: str = "") -> str:
        return f"{self.fault}{where} ({self.figures.format(after, before)})"


def _surely_positive(values: Sequence[float]) -> bool:
    if len(values) < 2:
        return False
    return statistics.fmean(values) > _CONFIDENCE * statistics.stdev(values) / math.sqrt(len(values))


def _positive_without_the_largest(values: Sequence[float]) -> bool:
    return sum(sorted(values)[: max(len(values) - 1, 1)]) > 0


@dataclass(frozen=True)
class Guard(Component):
    """The floors and ceilings that a trained model must keep, on training photos that are held back.

    Args:
        share: the share of the training photos that is held back.
        max_images: the most photos that are held back.
        min_length: the shortest that replies may be, as a multiple of the untouched model's words.
        min_recall: the least recall, as a multiple of the untouched model's.
        max_empty_rise: the points by which the share of empty replies may rise.
        max_repetition_rise: the points by which repetition may rise.
        max_length: the longest that replies may be, as a multiple of the untouched model's words.
        max_truncated_rise: the points by which the share of cut-off replies may rise.
        max_new_tokens: replies are checked up to this length, even if training used shorter ones. The default is
            the length that `caption` gives.

    >>> before = {"length": 100, "recall": 40, "empty": 0, "repetition": 5, "truncated": 30}
    >>> Guard().faults(before, before | {"length": 8})
    ['short (8 words, from 100)']
    """

    share: Share = 0.1
    max_images: Count = 200
    min_length: Amount = 0.8
    min_recall: Amount = 0.0
    max_empty_rise: Amount = 2.0
    max_repetition_rise: Amount = 10.0
    max_length: Amount = 1.25
    max_truncated_rise: Amount = 10.0
    max_new_tokens: TokenLimit = 512

    def _limits(self, spare_words: int = 0) -> list[_Limit]:
        words, percent = "{:.0f} words, from {:.0f}", "{:.0f}%, from {:.0f}%"
        return [
            _Limit("short", "length", words, -1, 1 - self.min_length, ignored=spare_words),
            _Limit("long", "length", words, 1, self.max_length - 1, ignored=spare_words),
            _Limit("naming too little", "recall", f"recall {percent}", -1, 1 - self.min_recall),
            _Limit("empty", "empty", percent, 1, points=self.max_empty_rise),
            _Limit("looping", "repetition", f"repetition {percent}", 1, points=self.max_repetition_rise),
            _Limit("cut off", "truncated", percent, 1, points=self.max_truncated_rise),
        ]

    def faults(self, before: Mapping[str, float], after: Mapping[str, float]) -> list[str]:
        """The limits that the captions break, from CHAIR's scores of the untouched model and of the trained one."""
        scores = ((limit, before[limit.score], after[limit.score]) for limit in self._limits())
        return [limit.describe(old, new) for limit, old, new in scores if limit.excess(old, new) > 0]

    def other_prompts(self, pictures: Sequence[Picture]) -> list[Prompt]:
        """The prompts of `OTHER_PROMPTS`. Few pictures each get every wording, and many get one of each kind."""
        return [
            prompt
            for texts in OTHER_PROMPTS.values()
            for prompt in [
                Prompt(picture, texts[(at + turn) % len(texts)])
                for turn in range(len(texts))
                for at, picture in enumerate(pictures)
            ][:PROMPTS_OF_A_KIND]
        ]

    def other_faults(
        self, before: Sequence[Reply], after: Sequence[Reply], lexicon: Lexicon, kind: str = "other prompts"
    ) -> list[str]:
        """The limits that the replies to one kind of prompt break.

        The least change can turn one such reply from a line into a page. So a limit counts only if it is broken beyond
        noise, or grossly even without the reply that changed most.
        """
        counts = [[caption_counts(r.text, (), lexicon, bool(r.truncated)) for r in side] for side in (before, after)]
        scores = chair_scores(torch.tensor(counts, dtype=torch.float64))
        faults = []
        for limit in self._limits(_FEW_WORDS):
            if limit.score != "recall":  # these prompts have no truth
                old, new = scores[limit.score].tolist()
                gross = [limit.excess(*pair, _COLLAPSE) for pair in zip(old, new, strict=True)]
                if _surely_positive(list(map(limit.excess, old, new))) or _positive_without_the_largest(gross):
                    faults.append(limit.describe(statistics.fmean(old), statistics.fmean(new), f" under {kind}"))
        return faults
