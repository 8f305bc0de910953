"""Places where a text names a thing without adding an object: comments, headings, writing, and the parts of things."""

from collections.abc import Collection
from itertools import groupby

from lit_hallu.objects.english.denial import list_end
from lit_hallu.objects.english.outline import LONGEST_NAME, Field
from lit_hallu.objects.english.tagging import parse, text_at, token_at
from lit_hallu.objects.english.words import GRAMMAR, Token
from lit_hallu.objects.lexicon import builtin
from lit_hallu.objects.nouns import RELATED, WORDS, is_thing, kinds_of, opener_of

_QUOTES = {'"': '"', "\u201c": "\u201d"}
_SENTENCE_ENDS = frozenset(".;!?:\n")
_RESUMING = _SENTENCE_ENDS | {"there", "presence", "while", "but", "including"}
_HAVING = frozenset({"has", "have", "with", "features", "featuring"})
_PARTS_OF = [
    ({each.replace("_", " ") for each in owners.split()}, parts) for owners, parts in RELATED["parts_of"].items()
]


def quoted(tokens: list[Token]) -> set[int]:
    """The indices of words that the picture shows as writing. Quotes around a whole caption or in JSON show none."""
    indices: set[int] = set()
    opened = None
    for index, token in enumerate(tokens):
        before = token_at(tokens, index - 1)
        if opened is not None and token.word.text == _QUOTES[tokens[opened].word.text]:
            indices.update(range(opened, index))
            opened = None
        elif token.word.text in _QUOTES and before.end < token.start:
            introduced = before.tag != "MARK" or token_at(tokens, index - 2).word.verb in ("read", "say")
            opened = index if introduced or (indices and before.word.text in ',"') else opened
        elif token.word.text == "\n":
            opened = None
    return indices


def _comment_end(tokens: list[Token], start: int, ends_at_comma: bool) -> int:
    """Where a comment ends: with its sentence, or where the text says again what there is."""
    for end in range(start, len(tokens)):
        resumes = ends_at_comma or text_at(tokens, end + 1) in ("with", "and", "is", "are")
        if tokens[end].word.text in _RESUMING or (tokens[end].word.text == "," and resumes):
            return end
    return len(tokens)


def remarks(tokens: list[Token]) -> set[int]:
    """The indices of words in an inference, in a general remark, or in what a thing depicts or serves as."""
    indices: set[int] = set()
    things = (index for index, token in enumerate(tokens) if token.tag == "NOUN" and is_thing(token.word.singular))
    first_thing = next(things, 0)
    for index, token in enumerate(tokens):
        if index in indices:
            continue
        word, before, after = token.word, token_at(tokens, index - 1), token_at(tokens, index + 1)
        link = token_at(tokens, index - 2) if before.tag == "ADV" else before
        if word.verb in WORDS["inferring"] and (link.word.text, word.form) in ((",", "ing"), ("which", "s")):
            span = range(index, _comment_end(tokens, index, ends_at_comma=False))
            is_clause = after.word.text == "that"  # ", suggesting that he will hit the ball" takes a ball as seen
            indices.update(at for at in span if not (is_clause and text_at(tokens, at - 1) == "the"))
        elif not WORDS["generalising"].isdisjoint((word.text, f"{word.text} {after.word.text}")):
            indices.update(range(index, _comment_end(tokens, index, ends_at_comma=True)))
        elif word.text in WORDS["pictures"] and index <= first_thing:
            continue  # "An illustration of a cat" is the whole picture
        elif any(f"{lemma} {after.word.text}" in WORDS["depicting"] for lemma in (word.singular, word.verb)):
            indices.update(range(index + 2, list_end(tokens, index + 2)))
    return indices


def _names_thing(label: str) -> bool:
    nouns = [token.word.singular for token in parse(label) if token.tag == "NOUN"]
    return bool(nouns) and is_thing(nouns[-1])


def _is_heading(node: Field, among_objects: bool) -> bool:
    """Whether a field's label is only a topic, as in "**Takeaway:** A calm day" but not "**Lamp:** Tall and lit"."""
    label, value = parse(node.label), parse(node.value)
    if len(label) > LONGEST_NAME or any(token.tag in ("DET", "NUM", "PREP") for token in label):
        return False
    describes = value and value[0].word.text != "there" and value[0].tag not in ("DET", "NOUN")
    return not (among_objects or describes or builtin().mentions(node.label))


def headings(fields: list[Field], tokens: list[Token]) -> set[int]:
    """The indices of words in labels that are only topics. A label among names of things is such a name too."""
    characters: set[int] = set()
    for parent in fields:
        for _, siblings in groupby((node for node in parent.children if node.label), key=lambda node: node.depth):
            things = [(node, _names_thing(node.label)) for node in siblings]
            count = sum(thing for _, thing in things)
            for node, thing in things:
                if _is_heading(node, among_objects=2 * (count - thing) > len(things) - 1):
                    characters.update(range(*node.label_span))
    return {index for index, token in enumerate(tokens) if token.start in characters}


def _owner_kinds(tokens: list[Token], verb: int, named: Collection[str]) -> Collection[str]:
    """The kinds of the nearest thing before this verb in its sentence. "It" may be anything `named` so far."""
    for token in reversed(tokens[max(0, verb - 12) : verb]):
        if token.word.text in _SENTENCE_ENDS:
            break
        if token.word.text == "it":
            return named
        if token.tag == "NOUN" and is_thing(token.word.singular):
            return kinds_of(token.word.singular)
    return ()


def _list_start(tokens: list[Token], index: int) -> int:
    """The index of the word before a list of noun phrases: "has" in "has a roof and a row of windows"."""
    for at in range(index, index - 12, -1):
        token = token_at(tokens, at)
        if token.tag not in ("DET", "NUM", "ADJ", "NOUN", "CONJ") and token.word.text != "of":
            break
    return at


def is_part(tokens: list[Token], first: int, last: int, named: Collection[str]) -> bool:
    """Whether a noun is a part of a thing: "its wheels", "the door of the bus", "a bus with large windows".

    `named` are the names and classes of the objects so far: after a bus, "the wheels" are its own.
    """
    head, opener = tokens[last].word.singular, opener_of(tokens, first)
    article = token_at(tokens, opener)
    if first == last and head in WORDS["owned_parts"]:
        if article.tag == "POSS":
            return token_at(tokens, opener - 1).word.singular not in GRAMMAR["people"]
        following = [token.word.text for token in tokens[last + 1 : last + 3]]
        if article.word.text == "its" or (
            following == ["of", "the"] and is_thing(token_at(tokens, last + 3).word.singular)
        ):
            return True
    owners = {owner for kinds, parts in _PARTS_OF if head in parts for owner in kinds}
    if not owners:
        return False
    link = _list_start(tokens, opener)
    is_owned = text_at(tokens, link) in _HAVING and text_at(tokens, link - 1) != ","
    if is_owned and (owner := _owner_kinds(tokens, link, named)):
        return not owners.isdisjoint(owner)
    if owners.isdisjoint(named):
        return False
    if article.word.text in ("its", "their") or (first < last and owners & kinds_of(tokens[last - 1].word.singular)):
        return True
    return head not in WORDS["also_alone"] and article.word.text not in ("a", "an", "another")
