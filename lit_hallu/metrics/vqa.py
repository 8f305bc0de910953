"""VQA's accuracy (Antol et al., 2015): how well a short answer matches those that people gave."""

import re
from collections.abc import Sequence
from statistics import fmean

VOTERS = 10  # the people who answered each of VQA's questions
_ENOUGH_VOTES = 3
_MARKS = ';/[]"{}()=+\\_-><@`,?!'  # a colon and an apostrophe stay, for "2:50" and "girl's"
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_DIGITS = {word: str(number) for number, word in enumerate(_NUMBERS)} | {"none": "0"}
_ARTICLES = ("a", "an", "the")
_CONTRACTION = re.compile(r"\w+n't|\w+('(ve|d|ll|re|clock|am|all))+|(he|that|there|wh\w+|how|some(one|body))'s")


def normalised(answer: str) -> str:
    """An answer as VQA compares it: in lower case, without punctuation and articles, and with digits for 0 to 10.

    A contraction equals its spelling without the apostrophe. An answer of articles alone, as the letter A, keeps them.

    >>> [normalised(text) for text in ("Two.", "A T-shirt", "1,000.5", "Don't walk!", "the girl's", "A")]
    ['2', 't shirt', '1000.5', 'dont walk', "girl's", 'a']
    """
    text = " ".join(answer.lower().replace("\u2019", "'").split())
    has_thousands = re.search(r"\d,\d", text)
    gaps = {ord(mark): "" if has_thousands or f"{mark} " in text or f" {mark}" in text else " " for mark in _MARKS}
    words = re.sub(r"\.(?!\d)", "", text.translate(gaps)).split()
    words = [word.replace("'", "") if _CONTRACTION.fullmatch(word) else _DIGITS.get(word, word) for word in words]
    return " ".join([word for word in words if word not in _ARTICLES] or words)


def vqa_accuracy(answer: str, references: Sequence[str]) -> float:
    """The accuracy of one answer, from 0 to 1.

    Args:
        answer: The model's answer. An empty one is wrong.
        references: Ten or more are people's votes. Each is left out in turn, and three matches among the others give
            the full score. Fewer than ten are alternatives, of which the answer must equal one.

    >>> [round(vqa_accuracy("Red.", ["red"] * votes + ["pink"] * (10 - votes)), 2) for votes in range(5)]
    [0.0, 0.3, 0.6, 0.9, 1.0]
    >>> vqa_accuracy("Red.", ["pink", "red"])
    1.0
    """
    said = normalised(answer)
    matching = {reference for reference in set(references) if said and normalised(reference) == said}
    matches = [reference in matching for reference in references]
    if len(references) < VOTERS:
        return float(any(matches))
    return fmean(min((sum(matches) - left_out) / _ENOUGH_VOTES, 1) for left_out in matches)
