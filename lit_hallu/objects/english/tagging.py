"""Parts of speech for the English of captions, from the dictionary, the neighbouring words and agreement.

The tags are those of `grammar.yaml`, and NOUN, VERB, ADJ, POSS ('s) and MARK. In doubt a word is a noun.
"""

from dataclasses import dataclass
from itertools import pairwise

from lit_hallu.objects.english.words import EDGE, GRAMMAR, Token, Word, tokenize

OPENS_PHRASE = frozenset({"DET", "NUM", "POSS", "ADJ"})
_NOT_INFINITIVE = frozenset({"next", "close", "adjacent", "attached", "connected", "tied", "due", "similar", "up"})


@dataclass(slots=True)
class _Clause:
    number: str = ""  # of the current noun phrase, by its determiner: "one", "many", "any", or "" without one
    is_subject: bool = True  # no preposition or verb has come yet
    has_verb: bool = False
    takes_base_verb: bool = False  # after a plural subject, or "watches a man"
    plural_verb_follows: bool = False  # as "are" does in "the palm trees on the left are tall"


def _is_nominal(token: Token) -> bool:
    """Whether the token can go on with a noun phrase."""
    word = token.word
    return token.joined and not word.closed and bool(word.singular or word.adjective)


def _is_verb_after_noun(word: Word, before: Token, after: Token, clause: _Clause) -> bool:
    if after.word.closed in ("AUX", "MODAL") or after.word.text == "of":
        return word.verb in ("consist", "make", "think")
    takes_object = after.joined and after.word.closed == "DET"
    if word.verb in GRAMMAR["verbs"]:
        ends_phrase = clause.has_verb and not clause.takes_base_verb and word.form == "base"
        return not (ends_phrase and after.word.closed == "MARK")
    if before.word.text in GRAMMAR["people"] and word.form == "s":
        return True
    either = word.verb in GRAMMAR["verbs_or_nouns"]
    if word.form == "base":
        if before.word.plural:
            return takes_object or either or (not clause.has_verb and after.word.closed == "PREP")
        return clause.takes_base_verb and (takes_object or (either and clause.number != "many" and after.joined))
    if clause.number == "many":
        return False
    if clause.number == "one" and not before.word.plural:
        return True
    if clause.is_subject and not takes_object and clause.plural_verb_follows:
        return False
    if clause.is_subject and clause.number:
        return True
    return takes_object or (either and (not clause.has_verb or bool(clause.number)))


def _is_verb(word: Word, earlier: Token, before: Token, after: Token, clause: _Clause) -> bool:
    """Whether a word that can be a noun, or a verb in its base form or third person, is a verb here."""
    if before.tag in OPENS_PHRASE:
        return before.word.text in ("this", "both", "all", "each", "one") and word.verb in GRAMMAR["verbs"]
    if before.tag == "NOUN":
        return _is_verb_after_noun(word, before, after, clause)
    mostly_verb = word.verb in GRAMMAR["verbs"] or word.verb in GRAMMAR["verbs_or_nouns"]
    takes_object = after.joined and (after.word.closed == "DET" or after.word.text in ("it", "them", "him"))
    if before.word.text == "to":
        return word.form == "base" and earlier.word.text not in _NOT_INFINITIVE and (mostly_verb or takes_object)
    if before.tag == "MODAL" or before.word.text in GRAMMAR["subjects"]:
        return True
    if before.tag in ("PRON", "ADV") or before.word.text in ("that", "not", "n't"):
        return mostly_verb or takes_object
    if before.tag in ("CONJ", "MARK", "LINK") and before is not EDGE:
        return (word.verb in GRAMMAR["verbs"] and after.joined) or (takes_object and before.tag == "CONJ")
    return before.tag == "AUX" and word.form == "base" and word.verb in GRAMMAR["verbs"] | {"set"}


def _participle_tag(word: Word, before: Token, after: Token) -> str:
    if word.text in GRAMMAR["participle_nouns"]:
        acts = before.tag in ("NOUN", "AUX", "PRON") and after.word.closed == "DET"
        return "VERB" if acts or before.tag in ("AUX", "PRON") else "NOUN"
    return "ADJ" if before.tag in OPENS_PHRASE or (before.tag == "PREP" and _is_nominal(after)) else "VERB"


def _is_adjective(word: Word, earlier: Token, before: Token, after: Token, later: Token) -> bool:
    """Whether a word that can be a noun or an adjective is an adjective here."""
    if word.text not in GRAMMAR["adjective_nouns"]:
        return word.adjective and before.tag in ("AUX", "ADV")
    if word.text in GRAMMAR["colours"]:
        listed_before = before.word.text in (",", "and", "or", "/") and earlier.word.text in GRAMMAR["colours"]
        listed_after = after.word.text in (",", "and", "or", "/") and later.word.text in GRAMMAR["colours"]
        fruit_follows = listed_after and later.word.text == "green" and before.word.text == "an"
        if listed_before or (listed_after and not fruit_follows) or before.word.text in GRAMMAR["before_colours"]:
            return True
    linked = earlier if before.tag == "ADV" else before
    if linked.word.text in ("is", "are", "was", "were", "be") or linked.word.verb in GRAMMAR["copulas"]:
        return linked.tag in ("AUX", "VERB") and earlier.word.text != "there"
    if word.text == "light" and (after.word.text in GRAMMAR["colours"] or after.hyphenated):
        return True
    if after.word.form == "ed" and not after.word.singular:  # "an orange striped cat", but "a male dressed in red"
        return after.joined and _is_nominal(later)
    return _is_nominal(after) and after.word.adjective and not after.word.form and _is_nominal(later)


def _function_word_tag(word: Word, before: Token, after: Token) -> str:
    if word.text == "'s" and before.tag in ("PRON", "LINK"):
        return "AUX"
    if word.text == "can" and before.tag in OPENS_PHRASE | {"NOUN"}:
        verb_follows = after.word.form == "base" or after.word.closed in ("ADV", "NEG") or after.word.adverb
        verb_follows |= after.word.text in ("be", "have", "do")
        return "MODAL" if verb_follows and after.word.closed != "PREP" else "NOUN"
    return word.closed or "MARK"


def _has_plural_verb(following: list[Token]) -> bool:
    """Whether the next verb of the clause takes a plural subject."""
    for before, token in pairwise(following):
        word = token.word
        if word.closed in ("MARK", "LINK"):
            break
        ends_noun_phrase = before.word.singular and not before.word.closed
        if word.text in ("are", "were", "have") or (ends_noun_phrase and word.text in GRAMMAR["verbs"]):
            return True
    return False


def _clause_after(clause: _Clause, token: Token, before: Token) -> _Clause:
    word = token.word
    if token.tag == "LINK" or (token.tag == "MARK" and word.text not in ",'\""):
        return _Clause()
    if word.text == "," and not clause.has_verb:  # "In the park, the dog barks"
        clause.number, clause.is_subject = "", True
    elif token.tag == "NOUN":
        clause.takes_base_verb |= word.plural and not clause.has_verb
        clause.number = "many" if word.text == "couple" else clause.number
    elif token.tag in ("DET", "NUM"):
        many = word.text in GRAMMAR["plural_determiners"] or token.tag == "NUM"
        clause.number = "one" if word.text in GRAMMAR["singular_determiners"] else "many" if many else "any"
    elif token.tag != "ADJ":
        clause.number = ""
        if token.tag == "CONJ":
            clause.takes_base_verb |= before.tag == "NOUN" and not clause.has_verb
        elif token.tag in ("AUX", "MODAL") or (token.tag == "VERB" and word.form in ("base", "s")):
            clause.has_verb, clause.takes_base_verb = True, False
        clause.takes_base_verb |= token.tag == "VERB" and word.verb in GRAMMAR["perception"]
        clause.is_subject &= token.tag not in ("PREP", "VERB", "AUX", "MODAL")
    return clause


def tagged(tokens: list[Token]) -> list[Token]:
    """The same tokens, with their tags set."""
    clause = _Clause()
    padded = [EDGE, EDGE, *tokens, EDGE, EDGE]
    for index, token in enumerate(tokens):
        earlier, before, _, after, later = padded[index : index + 5]
        word = token.word
        if word.form == "s" and before.tag == "NOUN" and clause.is_subject:
            clause.plural_verb_follows = _has_plural_verb(tokens[index : index + 10])
        if word.closed:
            token.tag = _function_word_tag(word, before, after)
        elif word.form in ("ing", "ed"):
            token.tag = _participle_tag(word, before, after)
        elif word.form and (not word.singular or _is_verb(word, earlier, before, after, clause)):
            describes = word.adjective and before.tag not in ("NOUN", "PRON", "MODAL")
            token.tag = "ADJ" if describes else "NOUN" if before.word.text in ("a", "an", "the") else "VERB"
        elif not word.singular:
            token.tag = "ADJ" if word.adjective else "ADV"
        else:
            token.tag = "ADJ" if not word.plural and _is_adjective(word, earlier, before, after, later) else "NOUN"
        clause = _clause_after(clause, token, before)
    return tokens


def parse(text: str) -> list[Token]:
    """A text's tokens, with their parts of speech.

    >>> [token.tag for token in parse("A bus stops at the bus stop")]
    ['DET', 'NOUN', 'VERB', 'PREP', 'DET', 'NOUN', 'NOUN']
    """
    return tagged(tokenize(text))


def token_at(tokens: list[Token], index: int) -> Token:
    """The token at `index`, or an empty mark beyond either end of the text."""
    return tokens[index] if 0 <= index < len(tokens) else EDGE


def text_at(tokens: list[Token], index: int) -> str:
    return token_at(tokens, index).word.text
