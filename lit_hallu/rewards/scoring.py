"""What a reply earns by its checked claims, and which of several replies to prefer. Nothing here runs a model."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from lit_hallu.claims import Claim, find_claims, repair, vocabulary
from lit_hallu.claims.answers import answer_claim
from lit_hallu.claims.prompts import without_placeholder
from lit_hallu.files import Record
from lit_hallu.objects.english.tagging import parse
from lit_hallu.objects.lexicon import singular
from lit_hallu.objects.nouns import is_thing
from lit_hallu.objects.replies import without_thinking

LOWEST = -1.0
# All in units of one claim.
_HALF_WAY = 5  # so many true claims earn half of the highest reward
_ANSWER = 5  # the claim that answers a question, so that side remarks cannot make up for a wrong answer
_ASIDE = 0.1  # the cost of a claim that is true but was not asked for, such as a denial
_WORD = 0.005  # the cost of a word, so that filler loses a tie
_PHRASE = 4  # words


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def repeated_share(text: str) -> float:
    """The share of the sentences, or of the phrases of four words, that the text has had before: the larger of them.

    >>> repeated_share("A dog on a bench."), repeated_share("A dog. A dog.")
    (0.0, 0.5)
    """
    words = _words(text)
    phrases = [tuple(words[at : at + _PHRASE]) for at in range(len(words) - _PHRASE + 1)]
    sentences = [tuple(each) for each in map(_words, re.split(r"[.!?\n]", text)) if each]
    return max((1 - len(set(units)) / len(units) for units in (phrases, sentences) if units), default=0.0)


def _asked_for(text: str, claims: Sequence[Claim], question: str | None) -> dict[Claim, float]:
    """The claims that can earn a reward, each with how many claims it counts for.

    Where a question names things, only claims about those do. Countless things are absent from any photo, so
    a denial earns nothing unless the question is about that thing.
    """
    short, asked = answer_claim(text, question or ""), parse((question or "").partition("?")[0])
    nouns = {singular(token.word.text) for token in asked if token.tag == "NOUN"} - vocabulary.PICTURES
    topics = set(filter(is_thing, nouns))
    answers = [claim for claim in claims if short and (claim.start, claim.end) == (short.start, short.end)]
    answers.sort(key=lambda claim: claim.names_object)
    if not topics:
        wanted = [claim for claim in claims if not claim.denied]
    else:
        wanted = [claim for claim in claims if topics & set(map(singular, _words(claim.statement)))]
        answers += sorted(wanted, key=lambda claim: claim.names_object)
    return dict.fromkeys(wanted, 1.0) | dict.fromkeys(answers[:1], _ANSWER)


def reward_of(text: str, claims: Sequence[Claim], question: str | None = None, penalty: float = 1.0) -> float:
    """(true - false) / (true + false + 5), from -1 to 1, and then moved towards -1 by the share that is repeated.

    A doubted claim counts as false. Any other counts as true by its probability, and as false by the rest. A text
    that claims nothing that was asked for gets -1, so that saying nothing is never the safe way out.

    Args:
        text: The reply.
        claims: Its checked claims.
        question: What it answers, if it is no description.
        penalty: How many true claims a false one costs.

    >>> dog = Claim("object", "dog", 2, 5, "There is a dog.", risk=0.0)
    >>> round(reward_of("A dog.", [dog]), 2), reward_of("It is nice.", [])
    (0.16, -1.0)
    """
    if not (wanted := _asked_for(text, claims, question)):
        return LOWEST
    answer = without_thinking(text)
    true, false = 0.0, _WORD * len(answer.split())
    for claim in claims:
        weight = claim.weight * wanted.get(claim, 1.0)
        if claim.invented:
            false += penalty * weight
        elif claim in wanted:
            true, false = true + weight * (1 - claim.risk), false + penalty * weight * claim.risk
        else:
            false += _ASIDE * weight
    score = (true - false) / (true + false + _HALF_WAY)
    return LOWEST + (score - LOWEST) * (1 - repeated_share(answer))


class Rated(NamedTuple):
    """One reply to a prompt. `repaired` is None if it needs no repair, or if its repair would claim nothing."""

    text: str
    reward: float
    repaired: str | None

    @classmethod
    def of(cls, text: str, claims: Sequence[Claim], question: str | None, penalty: float = 1.0) -> "Rated":
        repaired = repair(text, claims)
        is_better = repaired != text and bool(find_claims(repaired, question))
        return cls(text, reward_of(text, claims, question, penalty), repaired if is_better else None)


def preference_pair(image: Any, prompt: str, replies: Sequence[Rated]) -> Record | None:
    """A row for TRL's `DPOTrainer`: the best reply against the worst, or else a lone reply's repair against itself.

    It is None where there is nothing to prefer.
    """
    worst, best = (choose(replies, key=lambda reply: reply.reward) for choose in (min, max))
    if not (chosen := best.text if best.reward > worst.reward else worst.repaired):
        return None
    return {
        "images": [image],
        "prompt": [{"role": "user", "content": without_placeholder(prompt)}],
        "chosen": [{"role": "assistant", "content": chosen}],
        "rejected": [{"role": "assistant", "content": worst.text}],
    }
