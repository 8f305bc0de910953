"""Which nouns name a physical object, by `not_objects.yaml`, and of which kind, by `related_nouns.yaml`."""

from functools import lru_cache

from lit_hallu.objects.english.tagging import token_at
from lit_hallu.objects.english.words import Token, read_word_sets
from lit_hallu.objects.lexicon import builtin

WORDS = read_word_sets("not_objects.yaml")
KINDS = WORDS["kinds"]
_NOT_OBJECTS = frozenset().union(*KINDS.values())
_ABSTRACT_ENDINGS = tuple(WORDS["abstract_endings"])
RELATED = read_word_sets("related_nouns.yaml")
_USUAL = {word: usual for usual, words in RELATED["synonyms"].items() for word in words}


def is_thing(noun: str) -> bool:
    """Whether a noun in the singular names a physical object. One that no list has is taken to.

    >>> [is_thing(noun) for noun in ("samovar", "elbow", "tranquility", "cushion")]
    [True, False, False, True]
    """
    if noun in WORDS["things"]:
        return True
    return len(noun) > 1 and noun not in _NOT_OBJECTS and not noun.endswith(_ABSTRACT_ENDINGS) and noun.isalpha()


def usual_name(name: str) -> str:
    """The one word that stands for all its synonyms: "couch" for "sofa"."""
    return _USUAL.get(name, name)


@lru_cache(maxsize=10_000)
def kinds_of(name: str) -> frozenset[str]:
    """What an object of this name is: its last noun, and its built-in class if it has one.

    >>> sorted(kinds_of("city taxi")), sorted(kinds_of("hot dog"))
    (['car', 'taxi'], ['hot dog'])
    """
    head, lexicon = usual_name(usual_name(name).rpartition(" ")[2]), builtin()
    whole, last = lexicon.name_of(name), lexicon.name_of(head)
    if whole in lexicon.classes and whole != last:
        return frozenset({whole})
    return frozenset({head, last} if last in lexicon.classes else {head})


@lru_cache(maxsize=10_000)
def related(table: str, noun: str) -> frozenset[str]:
    """The values that a table of `related_nouns.yaml` lists under this noun."""
    return frozenset().union(*(values for keys, values in RELATED[table].items() if noun in keys.split()))


def opener_of(tokens: list[Token], first: int) -> int:
    """The index of the word before the adjectives of the phrase whose nouns start at `first`, such as its article."""
    index = first - 1
    while index > first - 8:
        token, before = token_at(tokens, index), token_at(tokens, index - 1)
        joins_adjectives = token.word.text in ("and", ",") and before.tag == "ADJ" == token_at(tokens, index + 1).tag
        if not (token.tag in ("ADJ", "NOUN") or joins_adjectives or token_at(tokens, index + 1).hyphenated):
            break
        index -= 1
    return index
