"""Whether a listed word, where it stands, names an object of its class."""

from collections.abc import Collection

from lit_hallu.objects.english.tagging import OPENS_PHRASE, text_at, token_at
from lit_hallu.objects.english.words import GRAMMAR, Token

# "A passenger seat" shows no person, and "a ski area" no skis.
_NEVER_IMPLIED = GRAMMAR["adjective_nouns"] | {"baby", "passenger", "driver", "pedestrian", "ski"}
_ORANGE_HEADS = frozenset({"slice", "half", "wedge", "segment", "peel", "piece"})
# Before these, a word that could be an adjective is the object: "orange slices", "remote controller".
_OWN_HEADS = _ORANGE_HEADS | {"controller", "device", "unit"}
_PLACES_FOR = frozenset({"lot", "area", "sign", "rack", "track", "space", "garage"})  # "bicycle parking area"
_SEATED = frozenset({"bicycle", "bike", "motorcycle", "scooter", "toilet", "car", "bench", "swing", "booster"})


def _modifies(tokens: list[Token], first: int, last: int, listed: Collection[int]) -> bool:
    """Whether the word only describes a noun after it: "telephone pole", "orange beak"."""
    word, after = tokens[last].word, token_at(tokens, last + 1)
    if after.tag == "POSS" and text_at(tokens, last + 2) == "eye":  # "a bird's-eye view"
        return tokens[last + 2].hyphenated or text_at(tokens, last + 3) == "view"
    if not after.joined:
        return False
    if after.hyphenated and after.word.text in GRAMMAR["unclaiming_suffixes"]:
        return True
    opener = first - 1 - (token_at(tokens, first - 1).tag == "DET")
    receives = token_at(tokens, opener).word.verb in GRAMMAR["giving"] and token_at(tokens, opener).tag == "VERB"
    if word.plural or word.text in GRAMMAR["people"] or (receives and after.word.plural and opener < first - 1):
        return False
    if word.text in GRAMMAR["colours"] and (after.hyphenated or after.tag in ("NOUN", "ADJ")):
        return after.word.singular not in _ORANGE_HEADS
    if after.word.form == "ing" and token_at(tokens, last + 2).word.singular in _PLACES_FOR:
        return token_at(tokens, last + 2).joined
    head = last + 1
    if tokens[head].tag != "NOUN" or not (tokens[head].word.known or head in listed):
        return False
    if tokens[head].word.singular in GRAMMAR["implying_heads"]:
        return word.text in _NEVER_IMPLIED and not (word.adjective and tokens[head].word.singular in _OWN_HEADS)
    if head in listed:  # "a dog bed" is one thing, but "laptop mouse keyboard" a list without its commas
        in_list = first - 1 in listed and tokens[first].joined
        in_list |= head + 1 in listed and tokens[head + 1].joined
        in_list |= text_at(tokens, head + 1) == "and" and head + 2 in listed
        is_phrase = token_at(tokens, first - 1).tag in OPENS_PHRASE or tokens[head].word.plural
        return word.text in _NEVER_IMPLIED or (is_phrase and not in_list)
    return True


def _has_other_sense(tokens: list[Token], index: int) -> bool:
    """Whether a word's neighbours make it another thing: "DVD player", "a bed of rice", "the bicycle's seat"."""
    token, before, after = tokens[index], token_at(tokens, index - 1), token_at(tokens, index + 1)
    noun = token.word.singular
    if token.joined and before.word.text in GRAMMAR["other_senses"].get(noun, ()):
        return True
    if noun in GRAMMAR["measures"] and after.word.text == "of":
        return token_at(tokens, index + 2).tag in ("NOUN", "ADJ", "DET")
    if token.word.text in GRAMMAR["colours"] and before.word.text in ("of", "in") and after.tag != "NOUN":
        return token_at(tokens, index - 2).word.singular not in _ORANGE_HEADS  # "patches of orange"
    if noun != "seat":
        return False
    owners = [token_at(tokens, index - 2)] if before.tag == "POSS" else [before] if token.joined else []
    owners += tokens[index + 2 : index + 5] if after.word.text == "of" else []
    for at in range(index - 1, max(index - 6, 0), -1):  # "the motorcycle has a black leather seat"
        if tokens[at].word.text in ("has", "have", "with"):
            owners.append(tokens[at - 1])
    return before.word.text == "its" or any(owner.word.singular in _SEATED for owner in owners)


def names_object(tokens: list[Token], first: int, last: int, listed: Collection[int]) -> bool:
    """Whether the word list's entry at these tokens names an object. `listed` has the tokens of all entries."""
    token = tokens[last]
    if first == last:
        # A listed word that cannot be a noun, such as a verb, counts whatever its tag.
        acts = token.tag == "VERB" and token.word.form in ("base", "s")
        describes = token.tag == "ADJ" and token.word.text in GRAMMAR["adjective_nouns"]
        if token.word.singular and (acts or describes or _has_other_sense(tokens, last)):
            return False
    return not _modifies(tokens, first, last, listed)
