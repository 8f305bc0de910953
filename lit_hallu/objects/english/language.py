"""Which language a text is in. The grammar and the built-in words are English, and find nothing in any other."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from lit_hallu.errors import UserError, some
from lit_hallu.objects.english.words import Word, tokenize

UNDETERMINED = "und"  # ISO 639's code, here for a few words in another script
_ENGLISH_SHARE = 0.7  # a text with this share of its words in the English dictionary is English
_FEWEST_WORDS = 3  # fewer, in English letters, may be a name
_LEAST_PROBABILITY = 0.2  # a list of rare English nouns gives no language this much
_LAST_LATIN_LETTER = "\u024f"
_LIKELY = 15  # a few words do not tell related languages apart, so this many languages count as likely


@cache
def _detector() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _ranked(words: Sequence[str]) -> dict[str, float]:
    """The probability of each language, the likeliest first."""
    return dict(_detector().rank(" ".join(words)))


def is_english(word: Word) -> bool:
    return bool(word.known or word.closed)


@lru_cache(maxsize=4096)
def foreign_language(text: str) -> str | None:
    """The ISO 639 code of the text's language, or None for English and for a text too short to tell.

    A detector alone misjudges short captions, so it is asked only where the dictionary lacks many of the words. It
    decides if the probability of its language is above the share of words that the dictionary has.

    >>> [foreign_language(text) for text in ("Ein Hund liegt auf dem Sofa.", "A dog.", "Pizza margherita", "")]
    ['de', None, None, None]
    """
    words = [token.word for token in tokenize(text) if token.word.text[0].isalpha()]
    english = sum(map(is_english, words)) / len(words) if words else 1
    latin = 2 * sum(word.text[0] <= _LAST_LATIN_LETTER for word in words) > len(words)
    if english >= _ENGLISH_SHARE or (latin and len(words) < _FEWEST_WORDS):
        return None
    language, probability = next(iter(_ranked(text.encode(errors="replace").decode().split()).items()))
    if language != "en" and probability > max(english, _LEAST_PROBABILITY):
        return language
    return None if latin else UNDETERMINED


def likely_languages(words: Sequence[str]) -> set[str]:
    """The languages that these words are more likely to be in than English."""
    ranked = list(_ranked(words))
    return {*ranked[: min(ranked.index("en"), _LIKELY)], *[UNDETERMINED] * (not "".join(words).isascii())}


def unread_note(languages: Sequence[str | None], names: Sequence[object]) -> str:
    """A note that names the texts in other languages, or "". `languages` has None for each readable text."""
    unread = [name for name, language in zip(names, languages, strict=True) if language]
    found = some(dict.fromkeys(filter(None, languages)))
    return f"{len(unread)} of {len(names)} texts are not in English ({some(unread)}; language: {found})" * bool(unread)


def refuse_unread(languages: Sequence[str | None], names: Sequence[object], way_out: str, share: float = 0.5) -> None:
    """Raises if this share of the texts cannot be read. Fewer are odd replies, which the caller leaves out."""
    if any(languages) and sum(map(bool, languages)) >= share * len(languages):
        raise UserError(f"{unread_note(languages, names)}, so their objects cannot be found. {way_out}")
