"""One thing that a text says about a picture, and what a list of checked claims adds up to."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from lit_hallu.errors import UserError

DETAILS = ("colour", "count", "position", "action", "attribute", "text")
KINDS = ("object", *DETAILS)

Span = tuple[int, int]


@dataclass(frozen=True)
class Claim:
    """Something that a text says and that its picture could confirm or refute.

    Args:
        kind: `object`, `colour`, `count`, `position`, `action`, `attribute` or `text`.
        word: `text[start:end]`, where the text first makes the claim.
        start: the index of the word's first character.
        end: the index after its last character.
        statement: the claim as a sentence that stands alone, such as "The buses are red."
        question: the claim as a yes/no question, such as "Are the buses red?"
        denied: whether the text answers that question with no, as "There is no dog" does.
        mentions: the span of every place that makes the claim.
        about: the spans of the nouns that a detail is about.
        confidence: rises with the evidence that the claim is true. It is NaN until the claim is checked.
        invented: whether the confidence is at or below the verifier's threshold.
        risk: what the claim adds to an estimated rate: about 1 - confidence, corrected to match labelled rates.
        weight: how much the claim counts in a rate. A detail counts only as far as its objects are there.
    """

    kind: str
    word: str
    start: int
    end: int
    statement: str
    question: str = field(default="", repr=False)
    denied: bool = field(default=False, repr=False)
    mentions: tuple[Span, ...] = field(default=(), repr=False)
    about: tuple[Span, ...] = field(default=(), repr=False)
    confidence: float = math.nan
    invented: bool = False
    risk: float = field(default=math.nan, repr=False)
    weight: float = field(default=1.0, repr=False)

    @property
    def names_object(self) -> bool:
        """Whether it says that an object is there. These are the claims of the invented rate."""
        return self.kind == "object" and not self.denied

    def overlaps(self, span: Span) -> bool:
        """Whether any of its mentions shares a character with the span."""
        return any(start < span[1] and span[0] < end for start, end in self.mentions)


def checked_kinds(kinds: Iterable[str] | str) -> tuple[str, ...]:
    """The kinds as a tuple, if all of them exist."""
    given = (kinds,) if isinstance(kinds, str) else tuple(kinds)
    if not given or not set(given) <= set(KINDS):
        raise UserError(f"kinds={list(given)} must list one or more of {', '.join(KINDS)}.")
    return given


def text_confidence(claims: Sequence[Claim]) -> float:
    """The confidence that none of a text's checked claims is false: the product of theirs, and 1 without claims."""
    return math.prod(min(max(claim.confidence, 0.0), 1.0) for claim in claims)


def false_rate(claims: Sequence[Claim]) -> float:
    """The estimated percentage of these checked claims that are false, or NaN if there are none."""
    counted = sum(claim.weight for claim in claims)
    return 100 * sum(claim.weight * claim.risk for claim in claims) / counted if counted else math.nan
