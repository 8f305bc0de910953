"""Signs of broken English. The parse is shallow, so a repair checks that it has added none to a sentence."""

import re
from collections import Counter

from lit_hallu.claims import vocabulary
from lit_hallu.claims.phrases import is_colour, parse_sentences
from lit_hallu.objects.english.tagging import parse, token_at

_NEEDING_MORE = "a an the of with at from into as rather including featuring says reads appears appearing being"
_PATTERNS = (
    r"\beither\b(?!.*\bor\b)",
    r"\bbetween\b(?!.*\band\b)",
    r"\b((?:an? )?\w+) (?:and )?\1\b",
    r"(?<!or )\ba similar\b",  # what it was similar to is gone
    r"\ban? (?:type|perspective|scene)[.,]",
    r"\bis an? \w+[^sui]s\.",
    r"^\W*(?:in|on|behind) [\w ]+ and there\b",
    r"\b(\w+)\b[^,.]* (?:is|are) (?:an? |the )?\1[.,]",  # "the car on the left is the car"
    r"\b(\w+), (?:with|including) \1[.,]",
    r"\b(?:has|have|with) \w+(?:al|ic|ive) of\b",  # "has typical of buses"
    r"\b(?:is|are) \w+ of (?:whom|which)\b",
    r"\b(?:or|wearing|holding) (?:in|on|at|with|to|the \w+ \w+ing)\b",
    r"\bnot rather\b",
)


def _loose_ends(sentence: str) -> list[str]:
    """Words that need another after them, and have a comma or a full stop, as in "a cup with a"."""
    tokens, found, awaits_noun = parse(sentence), [], False
    for at, token in enumerate(tokens):
        word, after = token.word, token_at(tokens, at + 1)
        awaits_noun = word.text in ("a", "an", "the") or (awaits_noun and not (word.singular or is_colour(token)))
        is_open = word.text in _NEEDING_MORE.split() or word.text in (",", ":") or token.tag in ("CONJ", "AUX")
        is_open |= word.form == "ing" and word.verb in vocabulary.NEEDING_OBJECTS
        if (is_open and after.word.text in (",", ".", ";")) or (awaits_noun and after.word.text == "."):
            found.append(word.text)
    return found


def english_faults(sentence: str) -> Counter[str]:
    """Each sign, and how often the sentence has it. Good English can have some, so compare before with after.

    >>> [sum(english_faults(each).values()) for each in ("A man is either fishing.", "A man is fishing.")]
    [1, 0]
    """
    faults = Counter(_loose_ends(sentence))
    faults.update(pattern for pattern in _PATTERNS for _ in re.finditer(pattern, sentence.lower()))
    phrases = [phrase for tree in parse_sentences(sentence) for phrase in tree.walk()]
    faults["unread words"] = sum(phrase.role == "comment" for phrase in phrases)
    faults["no verb"] = sum(phrase.role == "clause" and len(phrase.needs) < 2 for phrase in phrases)
    return +faults
