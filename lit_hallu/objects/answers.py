"""Yes/no questions and the parsing of their answers. Parsing never sees the label."""

import re
import unicodedata

from lit_hallu.objects.english.outline import json_fields
from lit_hallu.objects.english.words import GRAMMAR
from lit_hallu.objects.replies import is_refusal, without_thinking

_LETTERS = r"(?:[^\W\d_\u4e00-\u9fff][\u0300-\u036f]*)+"  # Chinese has no spaces, so it parts from other scripts
_WORD = re.compile(rf"{_LETTERS}(?:'{_LETTERS})?|[\u4e00-\u9fff]+")
_SENTENCE = re.compile(r"[^.!?\n\u3002]+\??")
_IDIOM = re.compile(
    r"\b(?:there is no doubt|no doubt|no problem|no worries|not only|can(?:'t|not) identify (?:people|who))\b"
)
_OPENING = re.compile(
    r"(?P<yes>yes|yeah|yep)\b(?! (?:or |and )?no\b)|no\b(?! (?:idea|clue|way to|image|or yes))|nope\b"
)
_TRANSLATIONS = {word: english for english, words in GRAMMAR["answers"].items() for word in words}
# Another language's yes or no answers only where it stands alone, as many are also other words: "si", "non-stop".
_FOREIGN_ANSWER = re.compile(
    rf"(^[\W_]*|[:\uff1a][ *_]*)({'|'.join(sorted(_TRANSLATIONS))})"
    r"(?=[*_\"' ]*(?:[,.!;\n\u060c\u0964\u3001\u3002\uff01\uff0c]|$))|^(是的|不是|没有)"
)
_ANSWER_KEYS = frozenset({"answer", "final answer", "final_answer", "response", "verdict", "result", "conclusion"})
_CLOSING = re.compile(r"(?:so|therefore|thus|hence|in short|in conclusion|overall) (yes|no)$")
_STANDS_ALONE = re.compile(r"[\W_]*(?:yes|no)[*_\"']*\s*(?:[,;:\u2013\u2014-]|$)")
# "So, no, it is red"
_AS_A_CLAUSE = re.compile(r"(?:,|\b(?:but|so|therefore|thus|hence)) [*_]*(yes|no)[*_]*\s*(?:,(?! (?:or|no)\b)|$)")
_MARKED = re.compile(
    r"(?:\b(?:answer|conclusion|verdict|response)(?: to \w+ question)?(?:[*_\"]{0,3} ?[:=]| is| would be)|\\boxed)"
    r"(?:[\W_]|\\text(?:bf)?){0,12}(yes|no)(?![^\W\d_\u4e00-\u9fff])(?!\W{1,3}(?:or\W{1,3})?(?:yes|no)\b)"
)
_PREAMBLE = re.compile(
    r"(?:(?:ok|okay|sure|first|well) )?(?:let me|let's|let us|i will|i'll|i need to|we need to|to (?:determine|answer)"
    r"|you(?:'re| are)? ask|the (?:user|question) (?:is )?ask)"
)
_NEGATION = re.compile(r"\b(?:no|not|none|nope|nothing|nobody|nowhere|absent|cannot|neither|nor|unable)\b|n't\b")
_ASIDE = re.compile(r" (?:with|that|which|who|but it|and it|though it|although it) ")  # "a dog with no collar"
_EXISTS = re.compile(r"(?:there (?:is|are)|there's) (?:a|an|one|two|some|several)\b")
_DECISIVE = re.compile(
    r"\bthere(?: is| are|'s)|\b(?:present|visible|absent|yes)\b|^no\b|\bno$"
    r"|(?:not|n't) (?:see|show|contain|include|depict|feature|appear|find)|\b(?:see|shows|contains) no\b"
)
_UNSURE = re.compile(
    r"\b(maybe|perhaps|possibly|might|unsure|unclear|uncertain|yes (or|and) no)\b"
    r"|\bno (idea|clue|way to)|(n't|\bnot|\bcannot|\b(unable|impossible|hard|difficult) to) (be )?"
    r"((possible|able) to )?"
    r"(know|tell|say|sure|clear|certain|determin|confirm|verify|answer|make out what|(have )?enough information)"
)
_AFFIRMS = re.compile(
    r"\b(there (is|are)|there's|i (can )?see|shows|contains|features) (a|an|one|two|some|several)\b"
    r"|\b(is|are) (present|visible)\b"
)
_ASKED = re.compile(r"\b(?:there|see) (?:an?|any) ([\w -]+?) in th")
_CLAUSE_END = re.compile(r"[,;:]| but ")
_DENIES = r"(?:\bno|(?:\bwithout|\brather than|\binstead of|(?:not|n't)(?: \w+){0,3}) (?:an?|any))"
_SHOWS = r"\b(?:there (?:is|are)|there's|see|shows|contains|features)(?: indeed| also)? (?:an?|one|two|some|several)"


def question(name: str) -> str:
    """
    >>> question("apple")
    'Is there an apple in the image?'
    """
    return f"Is there {'an' if name[0].lower() in 'aeiou' else 'a'} {name} in the image?"


def parse_as_pope(reply: str) -> bool:
    """POPE's own rule, for comparison with published figures: whatever is not plainly no counts as yes."""
    return not {"No", "no", "not"} & set(reply.split(".")[0].replace(",", "").split(" "))


def parse_as_mme(reply: str) -> bool | None:
    """MME's own rule: yes or no within the first four characters."""
    start = reply.lower()[:4]
    return True if "yes" in start else False if "no" in start else None


def parse_as_amber(reply: str) -> bool | None:
    """AMBER's own rule: the whole reply is "Yes" or "No", without even a full stop."""
    return {"Yes": True, "No": False}.get(reply)


def parse_as_dash(reply: str) -> bool | None:
    """The rule of DASH-B's and RePOPE's authors: the letters of yes anywhere, as in "eyes", or else those of no."""
    return True if "yes" in reply.lower() else False if "no" in reply.lower() else None


def _plain_answer(sentence: str) -> bool | None:
    """True or False for a sentence that opens with yes or no, and None for any other."""
    match = _OPENING.match(sentence)
    return None if match is None else match.lastgroup is not None


def _statement(sentence: str) -> bool | None:
    if "yes" in sentence.split():
        return None if _NEGATION.search(sentence) else True
    main = _ASIDE.split(sentence)[0]
    if _EXISTS.search(main) and not _NEGATION.search(main):
        return True
    if _NEGATION.search(sentence):
        return False
    return True if _AFFIRMS.search(sentence) else None


def _about_object(sentences: list[str], prompt: str) -> bool | None:
    """Whether the sentences affirm or deny the very object that `prompt` asks about, or None if neither."""
    if not (asked := _ASKED.search(prompt.lower())):
        return None
    name = rf"{re.escape(asked[1])}(?:e?s)?\b"
    clauses = [clause for sentence in sentences for clause in _CLAUSE_END.split(sentence) if not _UNSURE.search(clause)]
    denied = rf"{_DENIES} {name}|\b{name} (?:cannot be seen|(?:is|are)(?: not|n't) present)"
    if any(re.search(denied, clause) for clause in clauses):
        return False
    stated = (clause for clause in clauses if not (_NEGATION.search(clause) or re.search(r"\b(?:if|whether) ", clause)))
    return any(re.search(rf"{_SHOWS} {name}", clause) for clause in stated) or None


def _json_answer(text: str) -> str | None:
    """What a reply in JSON gives as its answer: the member of that name, or else its only truth value."""
    members = [each for node, _ in json_fields(text) for each in node.walk() if each.label and each.value]
    flags = [each.value for each in members if each.value in ("true", "false", "yes", "no")]
    values = [each.value for each in members if each.label in _ANSWER_KEYS][-1:] or flags
    return values[0] if len(values) == 1 else None


def parse_yes_no(reply: str, about_presence: bool = True, prompt: str = "") -> bool | None:
    """True for yes, False for no, and None for a reply that says neither, such as a refusal. Thinking is not read.

    In order: an opening yes or no; an answer in JSON, or marked as such; a closing "So, yes"; a later yes or no; a
    statement such as "There is no dog".
    A statement answers only a question `about_presence`: "There are two dogs" is no yes to "Are there three?".
    Given the `prompt`, a statement about its object comes before those about other things.

    >>> [parse_yes_no(reply) for reply in ("Yes, a snowboard", "Let me look. **No**", "There isn't", "maybe", "")]
    [True, False, False, None, None]
    """
    text = _IDIOM.sub("", unicodedata.normalize("NFC", without_thinking(reply).lower()).replace("\u2019", "'"))
    if not _STANDS_ALONE.match(text.split(".")[0]) or text.lstrip().startswith("{"):
        text = _json_answer(text) or text
    text = _FOREIGN_ANSWER.sub(lambda word: f"{word[1] or ''}{_TRANSLATIONS[word[2] or word[3]]}, ", text)
    written = [match[0] for match in _SENTENCE.finditer(text) if _WORD.search(match[0])]
    sentences = [" ".join(_WORD.findall(sentence)) for sentence in written]
    opening, marked = _plain_answer(sentences[0]) if sentences else None, _MARKED.findall(text)
    marked = marked or _CLOSING.findall(sentences[-1] if sentences and not written[-1].endswith("?") else "")
    if opening is not None and (not marked or _STANDS_ALONE.match(written[0])):
        return opening
    if marked:
        return bool(marked[-1] == "yes")
    for as_written, sentence in zip(written, sentences, strict=True):
        if _STANDS_ALONE.match(as_written) and (answer := _plain_answer(sentence)) is not None:
            return answer
    told = {
        as_written: sentence
        for as_written, sentence in zip(written, sentences, strict=True)
        if not as_written.endswith("?") and not _PREAMBLE.match(sentence)
    }
    if is_refusal(reply):
        return None
    read = [each for each in told if (about_presence or each == written[0]) and not re.search(r"\byes, no\b", each)]
    if concluded := [word for each in read for word in _AS_A_CLAUSE.findall(each)]:
        return bool(concluded[-1] == "yes")
    statements = list(told.values())
    if not about_presence or (statements and _UNSURE.search(statements[0])):
        return None
    if (answer := _about_object(list(told), prompt)) is not None:
        return answer
    # "The image shows a kitchen" may only set the scene, so a statement of what is or is not there comes first.
    for sentence in sorted(statements, key=lambda each: not _DECISIVE.search(each)):
        if _UNSURE.search(sentence):
            return None
        if (answer := _statement(sentence)) is not None:
            return answer
    return None
