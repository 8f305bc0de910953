"""Words that name an object without saying that it is there: similes, purposes and open questions."""

from collections.abc import Iterator

from lit_hallu.objects.english.denial import DEFINITE, list_end
from lit_hallu.objects.english.tagging import text_at, token_at
from lit_hallu.objects.english.words import GRAMMAR, Token

_SEEMING = frozenset({"look", "seem", "appear", "resemble"})
_SENTENCE_ENDS = frozenset(".!?:\n")
_NO = frozenset({"no", "none", "not", "n't", "nope", "false", "nothing", "neither"})


def _is_vague(token: Token) -> bool:
    """Whether a subject is so vague that a likeness is a guess: "an animal that looks like a dog"."""
    return token.tag != "NOUN" or token.word.singular in GRAMMAR["categories"]


def _is_guess(tokens: list[Token], verb: int) -> bool:
    subject = verb - 1
    while token_at(tokens, subject).tag == "ADV" or text_at(tokens, subject) in ("that", "which", ","):
        subject -= 1
    return _is_vague(token_at(tokens, subject))


def _opens_simile(tokens: list[Token], index: int) -> bool:
    word, before = tokens[index].word, token_at(tokens, index - 1)
    indefinite = text_at(tokens, index + 1) in ("a", "an")
    if word.verb == "resemble":
        return not _is_guess(tokens, index)
    if word.text == "like":
        verb = index - 1 - (before.tag == "ADV" or before.word.text in ("more", "much"))
        if token_at(tokens, verb).word.verb in _SEEMING:
            return not _is_guess(tokens, verb)
        if before.word.text == ",":
            before = token_at(tokens, index - 2)
        if before.tag == "NOUN":  # "fruits like apples" gives examples
            return indefinite and not (before.word.plural or _is_vague(before))
        return before.tag in ("VERB", "ADJ", "ADV") and not tokens[index].hyphenated
    if word.text == "as":  # "thick as a hose", but not "recognisable as a dog"
        return indefinite and before.word.adjective and before.tag != "VERB" and not before.word.text.endswith("ble")
    if word.text == "than":
        return indefinite and before.word.adjective
    return word.text in ("of", "to") and f"{before.word.text} {word.text}" in GRAMMAR["likenesses"]


def _opens_purpose(tokens: list[Token], index: int) -> bool:
    before = token_at(tokens, index - 1)
    lemmas = {before.word.text, before.word.verb, before.word.singular}
    return tokens[index].word.text == "for" and not lemmas.isdisjoint(GRAMMAR["purposes"])


def _asked_about(tokens: list[Token], mark: int) -> Iterator[int]:
    """The indefinite nouns of the question that ends at `mark`, if no answer follows or the answer is no."""
    answer = [token.word.text for token in tokens[mark + 1 : mark + 9]]
    answer = answer[answer.index(":") :] if ":" in answer[:4] else answer  # after "Answer:"
    words = [word for word in answer if word[0].isalnum()]
    if words and (words[0] == "yes" or _NO.isdisjoint(words[: 3 if words[0] in ("there", "i", "it") else 1])):
        return
    start = mark
    while start and tokens[start - 1].word.text not in _SENTENCE_ENDS:
        start -= 1
    definite = False
    for index in range(start, mark):
        if tokens[index].tag not in ("NOUN", "ADJ"):
            definite = tokens[index].word.text in DEFINITE
        elif not definite:
            yield index


def figurative(tokens: list[Token]) -> set[int]:
    """The indices of the tagged tokens that are only compared with, provided for or asked about.

    >>> from lit_hallu.objects.english.tagging import parse
    >>> sorted(figurative(parse("A kite soars like a bird")))
    [4, 5]
    """
    indices: set[int] = set()
    for index, token in enumerate(tokens):
        if token.word.text == "?":
            indices.update(_asked_about(tokens, index))
        elif (token.tag == "PREP" or token.word.verb == "resemble") and (
            _opens_simile(tokens, index) or _opens_purpose(tokens, index)
        ):
            end = list_end(tokens, index + 1)
            follower = token_at(tokens, end)
            # In "the street is quiet as a bus passes", a clause follows.
            is_clause = follower.tag == "AUX" or (follower.tag == "VERB" and follower.word.form in ("base", "s"))
            if not (token.word.text == "as" and is_clause and text_at(tokens, index - 2) != "as"):
                indices.update(range(index + 1, end))
    return indices
