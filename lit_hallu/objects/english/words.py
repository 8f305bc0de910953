"""Text as tokens, and what the dictionary knows of each word."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from lemminflect import getAllInflections, getAllInflectionsOOV, getAllLemmas


def read_word_sets(name: str) -> dict[str, Any]:
    def as_sets(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: as_sets(each) for key, each in value.items()}
        return frozenset(word.replace("_", " ") for word in value.split())

    return as_sets(yaml.safe_load(Path(__file__).with_name(name).read_text(encoding="utf-8")))


GRAMMAR = read_word_sets("grammar.yaml")
_CLOSED = {word: tag for tag, words in GRAMMAR["closed"].items() for word in words} | {"'s": "POSS"}
_IRREGULAR = {
    "people": "person",
    "leaves": "leaf",
    "axes": "axe",
    "skis": "ski",
    "buses": "bus",
    "tvs": "tv",
    "graffiti": "graffiti",
}

# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han are written without spaces, so each character is a token.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0981-\u0dff"  # accents and vowel signs
_LETTER = rf"[^\W_{_UNSPACED}]"
# Markdown's * and _ are no tokens.
_TOKEN = re.compile(
    rf"({_LETTER}+(?:[{_MARKS}]+{_LETTER}*)*(?:['\u2019][tT]\b)?|[{_UNSPACED}]|(?<=\w)['\u2019](?i:s|re|ve|m|ll|d)\b)"
    r"|(?!(?<=\w)[-\u2010\u2011]\w)[^\s*_]|\n"
)
_PART = rf"(?:[^\W_]|[{_MARKS}\u0e31-\u0eff\u0f71-\u109d\u17b4-\u17d3])+"
_LISTED_WORD = re.compile(f"{_PART}(?:-{_PART})*")
_HYPHENS = ("-", "\u2010", "\u2011")


@dataclass(frozen=True, slots=True)
class Word:
    """What a word can be, whatever its context."""

    text: str  # lower case
    closed: str | None = None  # the tag of a function word or a mark
    known: bool = False  # whether the dictionary has it
    singular: str = ""  # its singular as a noun; "" if it is no noun
    plural: bool = False
    adjective: bool = False
    adverb: bool = False
    verb: str = ""  # its lemma as a verb; "" if it is no verb
    form: str = ""  # of the verb: base, s, ing or ed


@dataclass(slots=True)
class Token:
    start: int
    end: int
    word: Word
    joined: bool = False  # whether only spaces, a hyphen or an underscore part it from the word before
    hyphenated: bool = False  # whether a hyphen ties it to the word before
    tag: str = "MARK"


EDGE = Token(0, 0, Word("", "MARK"))  # stands for what lies before the first token and after the last


def normalized(phrase: str) -> str:
    """A word list's entry in lower case, without quotes, underscores or stray spaces."""
    return " ".join(_LISTED_WORD.findall(unicodedata.normalize("NFC", phrase.lower())))


def regular_singular(word: str) -> str:
    return re.sub(r"(?<=ch|sh|ss)es$|(?<=x)es$|(?<=\w\w[^su])s$", "", word)


@lru_cache(maxsize=100_000)
def look_up(written: str) -> Word:
    text = unicodedata.normalize("NFC", written.lower()).replace("\u2019", "'")
    if text.endswith("n't"):
        return Word("n't", "NEG")
    if text in _CLOSED or text.isdigit():
        return Word(text, _CLOSED.get(text, "NUM"))
    lemmas = getAllLemmas(text)
    known = bool(lemmas)
    if text.endswith(("surfing", "boarding", "sailing")):
        lemmas = {"VERB": (text[:-3],)}
    elif not known:  # a new word is a noun, unless its ending says otherwise
        form = "ing" if text.endswith("ing") else "ed" if text.endswith("ed") else ""
        adjective = bool(re.search(r"...(?:ous|ful|ive|less|ish|ical|able|ly|like)$", text))
        lemmas = {"VERB": (text[:-2],)} if form else {"ADJ": (text,)} if adjective else {}
        lemmas = lemmas or {"NOUN": (regular_singular(text),)}
    nouns, verb = lemmas.get("NOUN", ("",)), lemmas.get("VERB", ("",))[0]
    singular = _IRREGULAR.get(text, text if text in GRAMMAR["plural_only"] else nouns[0])
    if text in GRAMMAR["participle_nouns"] or text in GRAMMAR["nouns"]:
        singular = text
    elif text in GRAMMAR["adjectives"]:
        singular, lemmas = "", lemmas | {"ADJ": (text,)}
    elif not singular and text.removesuffix("s") in GRAMMAR["nouns"]:
        singular = text[:-1]
    form = "base" if verb == text else "ing" if text.endswith("ing") else "s" if text.endswith("s") else "ed"
    plural = singular not in ("", text) or text in GRAMMAR["plural_only"] or text in GRAMMAR["plurals"]
    return Word(text, None, known, singular, plural, "ADJ" in lemmas, "ADV" in lemmas, verb, form if verb else "")


@lru_cache(maxsize=1000)
def _mark(text: str) -> Word:
    return Word(text, _CLOSED.get(text, "MARK"))


def tokenize(text: str) -> list[Token]:
    tokens: list[Token] = []
    word_end = -1
    for match in _TOKEN.finditer(text):
        start, end = match.span()
        if match.lastindex:
            gap = text[word_end:start] if word_end >= 0 else "."
            hyphenated = gap in _HYPHENS
            joined = gap == " " or hyphenated or gap == "_" or not gap.strip(" \u00a0")
            tokens.append(Token(start, end, look_up(match[0]), joined, hyphenated))
            word_end = end
        else:
            tokens.append(Token(start, end, _mark(match[0])))
            word_end = -1
    return tokens


@lru_cache(maxsize=100_000)
def plurals(word: str) -> tuple[str, ...]:
    """A noun's plurals: the dictionary's, and the regular one too, since people write "broccolis"."""
    forms = (inflect(word, "NOUN") for inflect in (getAllInflections, getAllInflectionsOOV))
    return tuple(plural for form in forms for plural in form.get("NNS", ()))
