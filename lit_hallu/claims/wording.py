"""Stating and asking that an object is there, in good English, whatever its number."""

import re

from lit_hallu.objects.lexicon import singular

# Plurals that a dictionary takes for their own singular.
_PLURAL = "clothes goggles jeans pants people personnel scissors shorts sunglasses trousers"
_UNCOUNTED = """armor attire bread cereal cheese clothing coffee dirt dough equipment foliage food furniture gear grass
    headgear luggage meat pasta produce rice sand signage snow tea vegetation water"""


def article_for(word: str) -> str:
    """
    >>> [article_for(word) for word in ("apple", "uniform", "hour")]
    ['an', 'a', 'an']
    """
    return "an" if re.match(r"(?i)(?!uni|use|ute|eu|one)[aeiou]|hour|honest", word) else "a"


def _verb_and_article(noun: str) -> tuple[str, str]:
    last = noun.split()[-1]
    if last in _PLURAL.split() or singular(last) not in (last, ""):
        return "are", ""
    return "is", "" if last in _UNCOUNTED.split() else f"{article_for(noun)} "


def is_there(noun: str) -> str:
    """
    >>> [is_there(noun) for noun in ("apple", "palm trees", "grass")]
    ['Is there an apple in the image?', 'Are there palm trees in the image?', 'Is there grass in the image?']
    """
    verb, article = _verb_and_article(noun)
    return f"{verb.capitalize()} there {article}{noun} in the image?"


def there_is(noun: str, denied: bool = False) -> str:
    """
    >>> there_is("apple"), there_is("palm trees", denied=True)
    ('There is an apple.', 'There are no palm trees.')
    """
    verb, article = _verb_and_article(noun)
    return f"There {verb} {'no ' if denied else article}{noun}."
