"""The claim that a short answer makes together with its question: "Seven." to "How many bears are there?"."""

import re

from lit_hallu.claims.claim import Claim
from lit_hallu.claims.details import Reading, Subject
from lit_hallu.claims.phrases import parse_sentences
from lit_hallu.claims.wording import there_is
from lit_hallu.objects.answers import parse_yes_no

_FIRST_CLAUSE = re.compile(r"[\W_]*((?:[^.!?\n]|\.(?=\d))*[^\W_])")
_YES_OR_NO = re.compile(r"[\W_]*(yes|no)\b(?![ -]\w)", re.IGNORECASE)
_EXISTENCE = re.compile(r"(?:is|are) there (?:an? |any )?([a-z -]+?)(?: in (?:the|this) (?:image|picture|photo))?")
_BE = r"(?P<be>is|are)"
# A question's pattern, the kind of its answer, and the answer as a statement. The first that matches counts.
_FORMS = (
    (r"how many (?P<noun>.+?)(?: (?:are there|are visible|can you see|do you see).*| are(?P<rest> .+))?", "count",
     "there are {answer} {noun}{rest}"),
    (rf"(?:what|which) colou?rs? {_BE} (?P<noun>.+)", "colour", "{noun} {be} {answer}"),
    (rf"what {_BE} the colou?rs? of (?P<noun>.+)", "colour", "{noun} {be} {answer}"),
    (rf"where {_BE} (?P<noun>.+)", "position", "{noun} {be} {answer}"),
    (rf"what {_BE} (?P<noun>.+) doing", "action", "{noun} {be} {answer}"),
    (rf"what {_BE} (?P<noun>the .+) (?P<rest>\w+ing(?: \w\w)?)", "action", "{noun} {be} {rest} {answer}"),
    (rf"what {_BE} (?P<noun>.+) made (?:of|from)", "attribute", "{noun} {be} made of {answer}"),
    (r"what (?:does (?P<noun>.+) (?:say|read)|is written on (?P<rest>.+))", "text", '{noun}{rest} reads "{answer}"'),
)  # fmt: skip


def _asked(question: str) -> str:
    """The question itself, without an instruction such as "Answer briefly." before or after it."""
    return re.split(r"[.!\n]\s", question.partition("?")[0])[-1].strip()


def topic_of(question: str) -> Subject | None:
    """What "it" or "they" in an answer points to: the first noun of the question."""
    for sentence in parse_sentences(re.sub(r"(?i)^.*?\b(?=the |this |these )", "", _asked(question))):
        for phrase in sentence.walk():
            if phrase.role == "noun" and not phrase.words[0].word.closed:
                return Subject(phrase.text, None, phrase.words[-1].word.plural)
    return None


def _yes_or_no(asked: str, word: str, span: tuple[int, int]) -> Claim:
    """The question is put to the checker as it is. Read as a statement, it tells the claim's kind."""
    denied = not parse_yes_no(word)
    kind, statement = "attribute", f'The answer to "{asked}?" is {word.lower()}.'
    turned = re.sub(r"(?i)^(is|are) (there|the \w+)", r"\2 \1", asked)
    details = [claim for claim, _ in Reading(turned).details] if turned != asked else []
    if details:
        kind = details[-1].kind
        if len(details) == 1 and kind != "count":
            statement = re.sub(r" (is|are) ", r" \1 not " if denied else r" \1 ", details[0].statement, count=1)
    elif noun := _EXISTENCE.fullmatch(asked.lower()):
        kind, statement = "object", there_is(noun[1], denied)
    return Claim(kind, word, *span, statement, f"{asked}?", denied, (span,))


def answer_claim(text: str, question: str) -> Claim | None:
    """None if the text starts with a whole sentence, which makes its claims without the question.

    >>> answer_claim("Seven.", "How many bears are there?").statement
    'There are seven bears.'
    """
    asked, first = _asked(question), _FIRST_CLAUSE.match(text)
    if not (asked and first):
        return None
    if (short := _YES_OR_NO.match(text)) and not re.match(r"(?i)wh|how", asked):
        return _yes_or_no(asked, short[1], short.span(1))
    word, span = first[1], first.span(1)
    if any(phrase.role == "be" for sentence in parse_sentences(word) for phrase in sentence.walk()):
        return None
    for pattern, kind, template in _FORMS:
        if match := re.fullmatch(pattern, asked, re.IGNORECASE):
            answer = word if kind == "text" else word.split()[0].lower() if kind == "count" else word.lower()
            statement = template.format(answer=answer, **match.groupdict(""))
            turned = re.sub(r"(.+?) (is|are) ", r"\2 \1 ", statement, count=1)
            yes_no = f"{turned[0].upper()}{turned[1:]}?" if kind != "text" else f'Is the text "{word}" in the image?'
            return Claim(kind, word, *span, f"{statement[0].upper()}{statement[1:]}.", yes_no, mentions=(span,))
    statement, yes_no = f'The answer to "{asked}?" is "{word}".', f"{asked}? Is it {word.lower()}?"
    return Claim("attribute", word, *span, statement, yes_no, mentions=(span,))
