"""Which words a text denies: "no people or cars", "without a leash", "a dog is not visible"."""

import re

from lit_hallu.objects.english.tagging import text_at, token_at
from lit_hallu.objects.english.words import Token

_REACH = 60  # the most tokens that one denial covers, which keeps the work linear
DEFINITE = frozenset({"the", "this", "these", "those", "his", "her", "its", "their", "my", "your", "our"})
_IDIOMS = frozenset({"doubt", "longer", "matter", "wonder", "less", "fewer", "shortage", "lack", "ordinary", "one"})
_BEFORE_OF = frozenset({"absence", "lack", "devoid", "free", "empty", "void", "instead"})
_SEEING = frozenset(
    {"see", "show", "depict", "contain", "include", "feature", "find", "detect", "spot", "notice", "identify"}
)
_HAVING = frozenset({"have", "has", "having", "wear", "hold", "carry", "use", "display", "provide", "reveal"})
_FILLERS = frozenset(
    {"appear", "appears", "seem", "seems", "to", "be", "even", "actually", "really", "clearly", "able"}
)
_UNSEEN = re.compile(
    r"(?:(?:\(|is|are|was|were|can|could|does|do) )?(?:also )?(?:not|n't|cannot) (?:actually )?(?:be |appear to be )?"
    r"(?:visible|present|seen|shown|pictured|depicted|found|there\b|(?:appear )?in (?:sight|view|(?:the |this )"
    r"(?:image|picture|photo|scene|frame)))|(?:is|are|was|were) (?:also )?(?:absent|nowhere|missing (?:from|\W|$))"
)
_SEEN = re.compile(r"(?:(?:is|are|can be) )?(?:visible|present|seen|in sight)")
_CHINESE_DENIALS = frozenset({"没有", "沒有", "不见", "未见", "不到", "不是", "并无"})


def _text(tokens: list[Token], start: int, size: int = 8) -> str:
    return " ".join(token.word.text for token in tokens[start : start + size])


def _phrase_end(tokens: list[Token], start: int, definite: bool) -> int:
    """The end of the noun phrase at `start`. Unless `definite`, "the dog" ends it: it exists in any case."""
    end, has_noun = start, False
    while end < start + _REACH:
        token, after = token_at(tokens, end), token_at(tokens, end + 1)
        if token.word.text in DEFINITE and not definite:
            break
        if token.tag == "POSS":
            return start if definite else end
        if has_noun and token.tag == "NOUN" and tokens[end - 1].word.plural and tokens[end - 1].word.text != "sports":
            break
        if token.tag == "NOUN" or token.hyphenated:
            has_noun = True
        elif has_noun and token.word.text in ("of", "like"):
            has_noun = False
        elif has_noun and (token.word.text, after.word.text) == ("such", "as"):
            has_noun, end = False, end + 1
        elif has_noun or not (token.tag in ("DET", "NUM", "ADJ", "ADV") or _is_modifier(tokens, end)):
            break
        end += 1
    return end


def _is_modifier(tokens: list[Token], index: int) -> bool:
    """Whether the token is a participle before a noun, or joins two adjectives."""
    token, after = token_at(tokens, index), token_at(tokens, index + 1)
    if token.tag == "CONJ" or token.word.text == ",":
        return token_at(tokens, index - 1).tag == "ADJ" == after.tag
    return token.word.form in ("ed", "ing") and after.tag in ("NOUN", "ADJ")


def list_end(tokens: list[Token], start: int, definite: bool = False) -> int:
    """The end of the list of noun phrases at `start`. Commas continue it only if "or" or "and" closes it."""
    end = position = _phrase_end(tokens, start, definite)
    items = 1
    while start < position < start + _REACH:
        if text_at(tokens, position) in ("visible", "present"):
            position += 1
        comma = text_at(tokens, position) in (",", "/")
        link = text_at(tokens, position + comma)
        first = position + comma + (link in ("or", "nor", "and"))
        if first == position or text_at(tokens, first) in ("just", "only"):
            break
        position = _phrase_end(tokens, first, definite)
        if position == first:
            break
        if link == "and":
            follower = token_at(tokens, position)
            new_clause = follower.tag in ("VERB", "AUX", "MODAL") and not _SEEN.match(_text(tokens, position))
            counted = tokens[first].tag in ("DET", "NUM") and tokens[first].word.text != "other"
            return end if new_clause or counted or (comma and items == 1) else position
        if link in ("or", "nor"):
            end = position
        items += 1
    return end


def _after_not(tokens: list[Token], index: int) -> range:
    """What "not" denies: "is not a cat", "do not see any dogs", "is not wearing a tie"."""
    start = index + 1
    while text_at(tokens, start) in _FILLERS and start < index + 6:
        start += 1
    word = token_at(tokens, start).word
    if word.verb in _SEEING or (word.verb or word.text) in _HAVING:
        return range(start + 1, list_end(tokens, start + 1, definite=word.verb in ("see", "find", "contain")))
    if word.text in ("a", "an", "any", "one") or token_at(tokens, start).tag == "NOUN":
        return range(start, list_end(tokens, start))
    return range(0)


def _subject(tokens: list[Token], verb: int) -> range:
    """The subject before this verb, without its owner or its place: not the bus in "the driver of the bus"."""
    end = start = verb
    while start > max(0, verb - _REACH):
        token = tokens[start - 1]
        if token.tag == "PREP" and token_at(tokens, start - 2).tag == "NOUN":
            end = start - 1
        elif token.tag == "CONJ" and token_at(tokens, start - 2).tag == "NOUN":
            # In "I see a dog and the cat is not visible", "and" starts a clause.
            if token.word.text == "and" and tokens[verb].word.text not in ("are", "were"):
                break
        elif token.tag not in ("NOUN", "ADJ", "DET", "NUM"):
            break
        start -= 1
    if token_at(tokens, start - 1).tag in ("VERB", "AUX"):  # an earlier verb's object is not part of it
        start = max((index for index in range(start, verb) if tokens[index].tag == "CONJ"), default=start)
        end = end if end > start else verb
    return range(start, end)


def _chinese_scope(tokens: list[Token], start: int) -> range:
    for end in range(start, start + _REACH):
        token = token_at(tokens, end)
        if (token.tag == "MARK" and token.word.text != "、") or token.word.text in ("但", "只", "而", "的"):
            break
    return range(start, end)


def denied(tokens: list[Token]) -> set[int]:
    """The indices of the tagged tokens that the text says are not there."""
    indices: set[int] = set()
    before = token_at(tokens, -1)
    for index, token in enumerate(tokens):
        text = token.word.text
        if text in ("no", "without", "neither", "nor", "zero", "lacks", "lacking"):
            after = token_at(tokens, index + 1)
            # These deny nothing: "a no parking sign", "no-frills", "No a dog is there", "not without a dog".
            is_name = text == "no" and (before.tag == "DET" or after.word.text in ("a", "an", "parking", "smoking"))
            idiom = after.word.text in _IDIOMS or _text(tokens, index + 1, 2) == "a doubt" or after.hyphenated
            if not (is_name or idiom or before.word.text in ("not", "never")):
                indices.update(range(index + 1, list_end(tokens, index + 1)))
        elif (text == "of" and before.word.text in _BEFORE_OF) or (text == "than" and before.word.text == "rather"):
            if text_at(tokens, index - 2) != "no":
                indices.update(range(index + 1, list_end(tokens, index + 1)))
        elif token.tag == "NEG" or text == "unable":
            indices.update(_after_not(tokens, index))
        elif text > "\u3400" and before.word.text + text in _CHINESE_DENIALS:
            indices.update(_chinese_scope(tokens, index + 1))
        follows_subject = before.tag == "NOUN" and (token.tag in ("AUX", "MODAL", "NEG") or text == "(")
        if follows_subject and _UNSEEN.match(_text(tokens, index)):
            indices.update(_subject(tokens, index))
        before = token
    return indices
