"""All the claims of a text, of every kind."""

import re
from collections.abc import Sequence
from dataclasses import replace

from lit_hallu.claims.answers import answer_claim, topic_of
from lit_hallu.claims.claim import Claim
from lit_hallu.claims.details import Reading
from lit_hallu.claims.wording import is_there, there_is
from lit_hallu.objects.english.language import foreign_language
from lit_hallu.objects.lexicon import Mention
from lit_hallu.objects.open_vocabulary import find_objects
from lit_hallu.objects.replies import answer_in_place

_ARTICLES = re.compile(r"\b(?:an?|the) ")  # "on a plate" and "on the plate" are one claim


def object_claim(text: str, mention: Mention) -> Claim:
    word, span = text[mention.start : mention.end], (mention.start, mention.end)
    noun = " ".join(word.lower().split())
    return Claim("object", word, *span, there_is(noun), is_there(noun), mentions=(span,))


def find_claims(text: str, question: str | None = None, objects: Sequence[Mention] | None = None) -> list[Claim]:
    """Each distinct claim of an English text, unchecked, in the order of their first mentions. Thinking claims nothing.

    Args:
        text: what any system wrote about a picture.
        question: what the text answers, if it is an answer.
        objects: the mentions of objects, where a word list or a model has found them. By default the grammar does.

    >>> [claim.statement for claim in find_claims("Two red buses, and no driver.")]
    ['There are two buses.', 'The buses are red.', 'There are buses.', 'There is no driver.']
    """
    answer = answer_in_place(text)
    if objects is None:
        objects = [replace(mention, word=mention.name) for mention in find_objects(answer)]
    found = [(("object", mention.word), object_claim(text, mention)) for mention in objects]
    if not foreign_language(answer):
        details = [claim for claim, _ in Reading(answer, topic_of(question or "")).details]
        if short := answer_claim(answer, question or ""):
            details = [short, *(claim for claim in details if not claim.overlaps((short.start, short.end)))]
        found += [(("statement", _ARTICLES.sub("", claim.statement)), claim) for claim in details]
    distinct: dict[tuple[str, str], Claim] = {}
    for key, claim in sorted(found, key=lambda pair: pair[1].start):
        first = distinct.setdefault(key, claim)
        if claim is not first:
            distinct[key] = replace(first, mentions=first.mentions + claim.mentions)
    return list(distinct.values())
