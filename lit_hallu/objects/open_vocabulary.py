"""The physical objects that a text claims, whatever their names: every noun phrase that is not known to be no thing."""

from collections.abc import Iterator

from lit_hallu.objects import asides
from lit_hallu.objects.coreference import Referents
from lit_hallu.objects.english.denial import denied
from lit_hallu.objects.english.figurative import figurative
from lit_hallu.objects.english.language import foreign_language
from lit_hallu.objects.english.markup import claiming_text
from lit_hallu.objects.english.tagging import OPENS_PHRASE, parse, text_at, token_at
from lit_hallu.objects.english.words import GRAMMAR, Token, Word
from lit_hallu.objects.lexicon import Mention
from lit_hallu.objects.nouns import KINDS, WORDS, is_thing, opener_of

_DESCRIBING = KINDS["materials"] | KINDS["colours"] | KINDS["depiction"] | GRAMMAR["colours"]
_DESCRIBING |= {"glass", "male", "female", "adult", "side", "front", "back", "top", "middle", "style", "size", "giant"}
_IMPLYING = GRAMMAR["implying_heads"] | {"droplet", "number", "peak"}
_TOWARDS = frozenset({"at", "facing", "faces", "toward", "towards", "to", "for", "from", "into"})
_LONGEST = 3  # words in a compound


def _name(phrase: list[Token]) -> str:
    head = phrase[-1].word
    return " ".join([*(token.word.text for token in phrase[:-1]), head.singular or head.text])


def _noun_runs(tokens: list[Token]) -> Iterator[tuple[int, int]]:
    """Each run of nouns, as (first, last). A listed compound counts as nouns, whatever its words are alone."""
    is_noun = [token.tag == "NOUN" for token in tokens]
    for last, token in enumerate(tokens):
        if token.joined and token.word.singular:
            for first in range(max(0, last - _LONGEST + 1), last):
                if _name(tokens[first : last + 1]) in WORDS["compounds"]:
                    is_noun[first : last + 1] = [True] * (last + 1 - first)
    first = 0
    for last, token in enumerate(tokens):
        is_person = token.word.text in GRAMMAR["people"] or token.word.text == "people"
        if is_noun[last] and token_at(tokens, last + 1).joined and is_noun[last + 1] and not is_person:
            continue
        if is_noun[last]:
            yield first, last
        first = last + 1


def _describes(token: Token) -> bool:
    word = token.word
    adjectival = word.adjective and word.text.endswith(("al", "ic", "ive", "ry", "nt", "an", "ese"))
    return word.text in _DESCRIBING or adjectival or token.hyphenated  # as in "floor-to-ceiling shelves"


def _is_thing_here(tokens: list[Token], first: int, last: int) -> bool:
    """Whether a word that mostly names no thing does here: "red bricks", "a pink top", "holding a baseball"."""
    head, before = tokens[last].word, token_at(tokens, last - 1)
    if head.singular in WORDS["counted"] and head.plural:
        return True
    if first < last:
        return head.singular in WORDS["compound_heads"] and is_thing(before.word.singular)
    if head.text == "couple":
        return text_at(tokens, last + 1) != "of"
    opener = opener_of(tokens, first)
    if head.text in WORDS["counted_once"] and text_at(tokens, opener) in ("a", "an"):
        is_part = text_at(tokens, opener - 1) in ("has", "with") or text_at(tokens, last + 1) == "of"
        return not is_part
    return False


def _follows_phrase(word: Word, before: Word) -> bool:
    """Whether a run's last word is no noun after all: "branches heavy with snow", "sunlight streams in"."""
    if before.plural and before.text != "sports":
        return not word.known or (word.adjective and not word.plural)
    return word.form == "s" and before.text in WORDS["illumination"]


def _object_in(tokens: list[Token], first: int, last: int) -> tuple[int, int] | None:
    """The words of a run that name an object: all of "coffee table", but only the pizza of "pizza slices"."""
    for start in range(max(first, last - _LONGEST + 1), last):
        if _name(tokens[start : last + 1]) in WORDS["compounds"]:
            return start, last
    if last > first and _follows_phrase(tokens[last].word, tokens[last - 1].word):
        last -= 1
    head = tokens[last].word.singular or tokens[last].word.text
    if not (is_thing(head) or _is_thing_here(tokens, first, last)):
        if last == first or head not in _IMPLYING:
            return None
        last -= 1
        if not is_thing(tokens[last].word.singular):
            return None
    start = last
    while start > max(first, last - _LONGEST + 1) and not _describes(tokens[start - 1]):
        start -= 1
    return start, last


def _is_description(tokens: list[Token], index: int, opened: bool) -> bool:
    """Whether a noun is an adjective here: "is metallic". `opened` says that a determiner opens its phrase."""
    before, after, later = (token_at(tokens, index + step) for step in (-1, 1, 2))
    if after.word.text == "of" and before.word.text == ",":  # ", indicative of a desert"
        return True
    if opened and after.word.text == "," and token_at(tokens, index + 3).hyphenated:  # "a plain, off-white wall"
        return True
    if after.joined and (after.tag in ("ADJ", "NOUN") or later.hyphenated) and not after.word.plural:
        return opened and after.word.text not in WORDS["after_nouns"]
    if tokens[index].word.text in GRAMMAR["colours"] and after.tag == "CONJ":
        return token_at(tokens, index + 3).word.singular in KINDS["colours"]
    return not opened and (before.tag in ("AUX", "ADV") or before.word.verb in GRAMMAR["copulas"])


def _is_verb(tokens: list[Token], index: int) -> bool:
    """Whether a lone word that was tagged as a noun is a verb, as no noun phrase starts there: "is lit and stands"."""
    word, before, after = tokens[index].word, token_at(tokens, index - 1), token_at(tokens, index + 1)
    if word.form == "ing":  # ", drawing focus to it"
        return before.word.text == "," and after.joined and after.tag in ("NOUN", "DET")
    if word.form != "s" or not (word.verb in GRAMMAR["verbs"] or word.verb in GRAMMAR["verbs_or_nouns"]):
        return False
    if before.word.text in GRAMMAR["people"] or (
        before.tag != "VERB" and after.joined and after.word.text in ("a", "an", "the")
    ):
        return True
    follows_list_item = token_at(tokens, index - 2).tag == "NOUN" and word.verb != "stand"
    return before.word.text in (",", "and") and after.tag in ("PREP", "ADV") and not follows_list_item


def _opens_description(tokens: list[Token], index: int) -> bool:
    """Whether a colour and its noun go on with the phrase: "a uniform gray hue", "a lime green wall"."""
    before, after, later = (token_at(tokens, index + step) for step in (-1, 1, 2))
    goes_on = after.joined and after.word.text in GRAMMAR["colours"] and later.joined and later.tag == "NOUN"
    return goes_on and before.word.text in ("a", "an") and tokens[index].word.text not in GRAMMAR["people"]


def _is_claimed(text: str, tokens: list[Token], first: int, last: int) -> bool:
    head, after, opener = tokens[last].word, token_at(tokens, last + 1), opener_of(tokens, first)
    if after.hyphenated and after.word.text != "and":  # "snow-covered" describes what follows
        return False
    before, opened = token_at(tokens, first - 1), token_at(tokens, opener).tag in ("DET", "NUM", "POSS")
    if head.adjective and not head.plural and first == last and _is_description(tokens, last, opened):
        return False
    if first == last and (_is_verb(tokens, last) or _opens_description(tokens, last)):
        return False
    if first < last and before.tag == "PREP" and all(text[each.start].isupper() for each in tokens[first : last + 1]):
        return text.isupper() or text.istitle()  # or else a name: "a plane from Delta Airlines"
    if not head.known:
        cut_off = tokens[last].end == len(text) and "." in text and head.text not in WORDS["things"]
        proper = text[tokens[last].start].isupper() and token_at(tokens, first - 1).tag not in OPENS_PHRASE | {"MARK"}
        if cut_off or (proper and first == last):
            return False
    is_counted = text_at(tokens, opener) in ("a", "an")
    if head.text == "light" and (not is_counted or before.word.text in WORDS["glows"]):
        return first < last and is_thing(tokens[last - 1].word.singular)
    if first == last and head.text == "glass" and token_at(tokens, opener).tag not in ("DET", "NUM"):
        return False
    if first == last and f"{before.word.text} {head.text}" in WORDS["idioms"]:
        return False
    if head.text == "camera" and text_at(tokens, opener) == "the":  # the one that took the picture
        return text_at(tokens, opener - 1) not in _TOWARDS
    return not (head.singular in WORDS["abstract_before_of"] and after.word.text == "of")


def find_objects(text: str) -> list[Mention]:
    """Every mention of a physical object that an English text claims, from left to right.

    A mention's `word` is the noun or compound as written, in lower case. Its `name` is the singular, which
    later mentions of the same object share. Parts, scenes, materials, ideas, denied objects, similes and general
    remarks are left out. Nothing is found in another language.

    Args:
        text: a caption or any other reply, in prose, Markdown or JSON.

    >>> text = "Two mugs stand on a wooden coffee table in the kitchen. The table has no lamp."
    >>> [(mention.word, mention.name) for mention in find_objects(text)]
    [('mugs', 'mug'), ('coffee table', 'coffee table'), ('table', 'coffee table')]
    """
    if foreign_language(text):
        return []
    claiming, fields = claiming_text(text)
    tokens = parse(claiming)
    unclaimed = denied(tokens) | figurative(tokens) | asides.quoted(tokens)
    aside = asides.remarks(tokens) | asides.headings(fields, tokens)  # can only repeat a known object
    referents = Referents(tokens)
    for run in _noun_runs(tokens):
        bounds = _object_in(tokens, *run)
        if bounds is None or bounds[1] in unclaimed or not _is_claimed(text, tokens, *bounds):
            continue
        first, last = bounds
        word = _name(tokens[first : last + 1])
        known = referents.find(word, first, last)
        if (known or last not in aside) and not asides.is_part(tokens, first, last, referents.kinds):
            referents.add(known, word, first, last)
    spans = ((tokens[first].start, tokens[last].end, name) for first, last, name in referents.mentions())
    return [Mention(start, end, text[start:end].lower(), name) for start, end, name in spans]
