"""CHAIR (Rohrbach et al., 2018), and the scores that show whether a model lowered it by saying less."""

import re
from collections.abc import Collection
from typing import NamedTuple

from torch import Tensor

from lit_hallu.objects.lexicon import Lexicon
from lit_hallu.objects.replies import cut_off_thinking, without_thinking


class CaptionCounts(NamedTuple):
    """What one caption adds to the totals from which the scores are computed."""

    captions: int = 1
    false_captions: int = 0
    mentions: int = 0
    false_mentions: int = 0
    named: int = 0  # distinct classes
    rightly_named: int = 0
    present: int = 0
    words: int = 0
    phrases: int = 0  # runs of four words
    repeated_phrases: int = 0
    truncated: int = 0
    empty: int = 0
    unread: int = 0  # in a language that the word list has no words in


def caption_counts(
    caption: str, truth: Collection[str], lexicon: Lexicon, truncated: bool = False, unknown: Collection[str] = ()
) -> CaptionCounts:
    """Compares the classes that a caption names with `truth`, the classes in its image.

    `unknown` are the classes that nobody checked in this image: a mention of one is neither true nor false.
    A caption in a language that the word list lacks is neither clean nor false, and enters no score of objects.
    """
    truncated, caption = truncated or cut_off_thinking(caption), without_thinking(caption)
    unread = lexicon.unknown_language(caption) is not None
    truth = set() if unread else lexicon.with_wider(truth)
    unknown = {*unknown, *lexicon.undecided_kinds(truth)} - truth
    names = [] if unread else [each.name for each in lexicon.mentions(caption) if each.name not in unknown]
    rightly_named = lexicon.with_wider(truth.intersection(names))
    false = sum(name not in truth for name in names)
    words = re.findall(r"\w+", caption.lower())
    phrases = list(zip(words, words[1:], words[2:], words[3:], strict=False))
    return CaptionCounts(
        false_captions=int(false > 0),
        mentions=len(names),
        false_mentions=false,
        named=len(rightly_named.union(names)),
        rightly_named=len(rightly_named),
        present=len(truth),
        words=len(caption.split()),
        phrases=len(phrases),
        repeated_phrases=len(phrases) - len(set(phrases)),
        truncated=int(truncated),
        empty=int(not words),
        unread=int(unread),
    )


def chair_scores(counts: Tensor) -> dict[str, Tensor]:
    """Every caption score. The last dimension of `counts` holds a sum of `CaptionCounts`."""
    total = dict(zip(CaptionCounts._fields, counts.unbind(-1), strict=True))
    return {
        "chair_s": 100 * total["false_captions"] / (total["captions"] - total["unread"]),
        "chair_i": 100 * total["false_mentions"] / total["mentions"],
        "precision": 100 * total["rightly_named"] / total["named"],
        "recall": 100 * total["rightly_named"] / total["present"],
        "f1": 200 * total["rightly_named"] / (total["named"] + total["present"]),
        "length": total["words"] / total["captions"],
        "repetition": 100 * total["repeated_phrases"] / total["phrases"].clamp(min=1),
        "truncated": 100 * total["truncated"] / total["captions"],
        "empty": 100 * total["empty"] / total["captions"],
    }
