"""Forget spans: the sub-sentences of a caption that bring in a hallucinated object."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from lit_hallu.objects.lexicon import Mention

# "3.5" and "1,000" are not cut.
DELIMITER = re.compile(r"[!?;:\n。，；：！？]|(?<!\d)[.,]|[.,](?!\d)")  # noqa: RUF001
_SENTENCE_ENDS = ".!?。！？"  # noqa: RUF001


@dataclass(frozen=True)
class Span:
    start: int
    end: int
    names: tuple[str, ...]  # the hallucinated classes that first occur here


def forget_spans(text: str, mentions: Sequence[Mention], truth: Collection[str]) -> list[Span]:
    """The pieces of text, between punctuation and true objects, in which each false object first occurs.

    >>> mentions = [Mention(2, 5, "man", "person"), Mention(14, 17, "dog", "dog")]
    >>> forget_spans("A man walks a dog, smiling.", mentions, {"person"})
    [Span(start=6, end=17, names=('dog',))]
    """
    cuts = [match.span() for match in DELIMITER.finditer(text)]
    cuts += [(mention.start, mention.end) for mention in mentions if mention.name in truth]
    spans: dict[tuple[int, int], list[str]] = {}
    seen = set(truth)
    for mention in mentions:
        if mention.name not in seen:
            seen.add(mention.name)
            start = max((end for _, end in cuts if end <= mention.start), default=0)
            end = min((start for start, _ in cuts if start >= mention.end), default=len(text))
            piece = text[start:end]
            bounds = (end - len(piece.lstrip()), start + len(piece.rstrip()))
            spans.setdefault(bounds, []).append(mention.name)
    return [Span(start, end, tuple(names)) for (start, end), names in spans.items()]


def tokens_in(start: int, end: int, offsets: Sequence[tuple[int, int]]) -> list[int]:
    """The indices of the tokens that hold any of these characters."""
    return [index for index, (first, last) in enumerate(offsets) if max(first, start) < min(last, end)]


def units(text: str, kind: str) -> list[tuple[int, int]]:
    """Sentences or clauses, each with its closing mark and the space after it, so that they add up to the text.

    >>> text = "A 3.5 m boat, red. It sails:\\n1. far"
    >>> [text[start:end] for start, end in units(text, "sentence")]
    ['A 3.5 m boat, red. ', 'It sails:\\n', '1. far']
    """
    pieces, start = [], 0
    for match in re.finditer(rf"(?:{DELIMITER.pattern})[.!?\"'\u201d)*]*\s*", text):
        ends = kind == "clause" or match.group()[0] in _SENTENCE_ENDS or "\n" in match.group()
        if ends and any(map(str.isalpha, text[start : match.end()])):  # a list's number joins its item
            pieces.append((start, start := match.end()))
    return [*pieces, (start, len(text))] if text[start:] else pieces
