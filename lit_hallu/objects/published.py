"""CHAIR's published rule: every listed word counts, whatever its sense, and even where it is denied."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from lit_hallu.files import digest
from lit_hallu.objects.english.words import Token, Word

# A hyphen joins, as in the standard script. An underscore is Markdown.
_LETTERS = r"(?:[^\W_][\u0300-\u036f]*)+"
_WORD = re.compile(f"{_LETTERS}(?:-{_LETTERS})*")
_ANIMALS = ("bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe")
# These pairs name no object at all ...
BLOCKED_PAIRS = ("train track", "home plate", "baby animal", "adult animal", "baby cub", "adult cub")
# ... and these name their head word's class once.
PAIR_HEADS = {"passenger jet": "jet", "passenger train": "train", "bow tie": "tie", "toilet seat": "toilet"} | {
    f"{age} {animal}": animal for age in ("baby", "adult") for animal in _ANIMALS
}
# The digests of CHAIR's list and of Object HalBench's.
_LIST_DIGESTS = (
    "1bdc1251aa451e26d8d9954b30d36a0a620aa08617efc55b29f09afc0f28d1bc",
    "4cbebcc92c8fcaa266c4598dcfe66fd9f0dc7cbe9f7187fa198e4f79d1a1cb03",
)


def split_words(phrase: str) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFC", word.lower()) for word in _WORD.findall(phrase))


def tokenize(text: str) -> list[Token]:
    tokens: list[Token] = []
    for match in _WORD.finditer(text):
        joined = bool(tokens) and not text[tokens[-1].end : match.start()].strip(" \u00a0")
        tokens.append(Token(*match.span(), Word(unicodedata.normalize("NFC", match[0].lower())), joined))
    return tokens


def is_published_list(classes: Mapping[str, Sequence[str]]) -> bool:
    """Whether a word list has the classes and words of a published one, in any order."""
    return digest({name: sorted({name, *words}) for name, words in classes.items()}) in _LIST_DIGESTS
