"""The part of a reply that is its answer: without thinking, wrappers and refusals."""

import re
import statistics
from collections.abc import Sequence

from lit_hallu.objects.english.markup import blanked
from lit_hallu.objects.english.outline import LONGEST_NAME, Offsets

_TAGS = r"think|thinking|thought|reasoning|analysis|(?:seed|mm):think"
_THINKING_STARTS = (
    rf"<(?:{_TAGS})>|\u25c1think\u25b7|\[THINK\]|<\|(?:begin_of_thought|START_THINKING)\|>"
    r"|<\|channel\|>(?:analysis|commentary)|<\|channel>"  # harmony; Gemma
)
_THINKING_ENDS = (
    rf"</(?:{_TAGS})>|\u25c1/think\u25b7|\[/THINK\]|<\|(?:end_of_thought|END_THINKING)\|>"
    r"|<\|channel\|>final(?:<\|message\|>)?|<channel\|>|\[BEGIN FINAL RESPONSE\]"
    r"|assistantfinal"  # harmony, decoded without its special tokens
)
_THINKING_MARK = re.compile(f"(?P<start>{_THINKING_STARTS})|{_THINKING_ENDS}", re.IGNORECASE)
_BARE_ANALYSIS = re.compile(r"\s*analysis(?=[A-Z])")
_OPENS_IN_WORDS = re.compile(
    r"[\s#*_>]*(?:(?:here(?:'s|\u2019s| is| are) )?(?:(?:my|a|the) )?(?:(?:step-by-step|internal) )?"
    r"(?:thinking|thoughts?|reasoning|chain[ -]of[ -]thought)(?: process| steps)?"
    r"(?:(?: (?:before|that|to|for) [^:.\n]{1,60})?[*_]*:|\.\.\.|\u2026|(?<!\bthought)[*_ ]*\n)"
    r"|(?:(?:ok|okay|alright|hmm|so|got it)[,.]? )*the user (?:wants|is asking|asks|asked|has asked|needs)\b"
    r"|(?:思考|推理)(?:过程)?[:\uff1a])",
    re.IGNORECASE,
)
_ENDS_IN_WORDS = re.compile(
    r"(?:^|(?<=[.!?] ))[#*_ ]*(?:here(?:'s|\u2019s| is) )?(?:(?:my|the) )?(?:final )?"
    r"(?:answer|response|conclusion|caption|description|output)(?:[*_]*:[*_]*|[*_ ]*$)"
    r"|\.\.\.done thinking\.|(?:回答|答案)[:\uff1a]"
    r"|\b(?:so|therefore|thus|hence|answer is)[,:]? (?=[*_]*(?:yes|no)[*_]*(?:[.!]|,[^.\n]*\.)?\s*\Z)",
    re.IGNORECASE | re.MULTILINE,
)
# A judge's verdict, whose label is part of it.
_VERDICT = re.compile(
    r"[*_]*\b(?:rating|score|accuracy|relevancy)[*_]*:[*_ \[]*\d|^[\d.]+,? [\d.]+$", re.IGNORECASE | re.MULTILINE
)
# LLaVA-CoT reasons in stages, which it marks with tags or in words.
_FIRST_STAGE = re.compile(r"\s*(?:<SUMMARY>|\(Here begins the SUMMARY stage\))")
_ANSWER_START, _ANSWER_END = (
    re.compile(rf"<{slash}(?:answer|conclusion)>|\(Here {verb} the CONCLUSION stage\)", re.IGNORECASE)
    for slash, verb in (("", "begins"), ("/", "ends"))
)
_SENTENCE_END = re.compile(r"[.!?\u3002][\W_]*\Z")
_WRAPPER = re.compile(
    r"<\|start\|>assistant|</(?:answer|conclusion)>|<turn\|>|<end_of_turn>|</?response>|\[END FINAL RESPONSE\]"
    r"|<\|(?:(?:begin|end)_of_(?:box|solution)|(?:START|END)_RESPONSE|return|end|message|im_end|eot_id|endoftext)\|>",
    re.IGNORECASE,
)

_CANNOT = (
    r"(?:\bi (?:really |just )?(?:can't|cannot|can not|won't|will not|must decline to"
    r"|(?:do not|don't) have the (?:ability|capability) to)"
    r"|\b(?:i'm|i am) (?:unable|not (?:able|allowed|permitted|going|trained)) to|^unable to)"
)
_REFUSES = re.compile(
    rf"{_CANNOT} (?:be able to )?(?:help|assist|comply|fulfil|answer|respond|provide|process|engage|continue|discuss"
    r"|describe|analy[sz]e|comment|generate|share|do (?:that|this|so)|identify objects"
    r"|(?:see|view|access|open|interpret) (?:the |this |that |any |an |your )?(?:image|picture|photo)s?\b)"
    r"|\bi (?:must|have to) (?:decline|refuse)\b|\b(?:against|violates) (?:my|our|the) (?:\w+ )?(?:guidelines|polic)"
    r"|\b(?:no (?:image|picture|photo) (?:was|has been|is)|see (?:an|any) (?:image|picture|photo))"
    r" (?:attached|provided|uploaded)"
    r"|\bi (?:do not|don't) (?:feel comfortable|understand (?:the|your) (?:question|request)"
    r"|see (?:an|any|the) image(?! of| on))"
    r"|(?:^|sorry, (?:but )?)the image (?:is not available|could not be loaded|failed to load)"
    r"|\bnot something i can (?:help|assist|do|answer)"
    r"|(?:n't|\bnot) have access to (?:the |any )?(?:image|picture|photo)"
    r"|(?:无法|不能)(?:回答|提供|协助|帮助|处理)"
)
_DECLINES_TO_NAME = re.compile(rf"{_CANNOT} (?:identify|recogni[sz]e) (?:real |specific )?(?:people|individuals|who)\b")
_ANSWERS_ANYWAY = re.compile(
    r"\b(?:yes|no[,.!]|there (?:is|are)|there's|i (?:can )?see an?"
    r"|(?:image|picture|photo|it) (?:shows|depicts|features|contains))(?!\w)"
)
_GOES_ON = re.compile(
    r"\b(?:but|however),? (?!i\b|if |you |feel |please |let )"
)  # a "but" that brings more than an offer of help
_REFUSAL_WORDS = 60  # a longer reply says something besides


def _thinking_in_words(text: str) -> tuple[int, bool]:
    """Where the answer starts in a reply that opens its thinking in words, and whether it never does."""
    if not (opening := _OPENS_IN_WORDS.match(text)):
        return 0, False
    if verdict := _VERDICT.search(text, opening.end()):
        return verdict.start(), False
    if ends := list(_ENDS_IN_WORDS.finditer(text, opening.end())):
        return ends[-1].end(), False
    return len(text), True


def _not_answer(text: str) -> tuple[list[Offsets], bool]:
    """The spans of thinking and of wrappers, and whether the reply ends while it is thinking."""
    marks = list(_THINKING_MARK.finditer(text))
    answers = list(_ANSWER_START.finditer(text))
    start, thinking = (0, bool(_BARE_ANALYSIS.match(text))) if marks or answers else _thinking_in_words(text)
    spans, opened = [(0, start)], 0
    for mark in marks:
        if not thinking:  # an end without a start: the chat template held the opening tag
            opened = mark.start() if mark["start"] else 0
        thinking = bool(mark["start"])
        spans.append((opened, mark.end()))
    if thinking or (not answers and (_FIRST_STAGE.match(text) or (_BARE_ANALYSIS.match(text) and not marks))):
        return [(0, len(text))], True
    if answers := [each for each in answers if not any(start <= each.start() < end for start, end in spans)]:
        closing = _ANSWER_END.search(text, answers[-1].end())
        spans += [(0, answers[-1].end()), (closing.start() if closing else len(text), len(text))]
    spans += [wrapper.span() for wrapper in _WRAPPER.finditer(text)]
    return [(start, end) for start, end in spans if start < end], False


def cut_off_thinking(text: str) -> bool:
    """Whether the reply ends while the model is still thinking.

    >>> cut_off_thinking("<think>A dog, or"), cut_off_thinking("<think>A dog?</think>No")
    (True, False)
    """
    return _not_answer(text)[1]


def answer_in_place(text: str) -> str:
    """The reply with spaces for all but its answer, so that offsets into it are offsets into the reply.

    >>> answer_in_place("A cat?</think>A dog.")
    '              A dog.'
    """
    return blanked(text, _not_answer(text)[0], " ")


def without_thinking(text: str) -> str:
    """The answer alone, or "" if the reply was cut off while thinking. A reply without such marks is left as it is.

    >>> without_thinking("<think>A cat?</think> <answer>A dog.</answer>")
    'A dog.'
    """
    spans = _not_answer(text)[0]
    return blanked(text, spans, "\0").replace("\0", "").strip() if spans else text


def unfinished_thoughts(texts: Sequence[str]) -> set[str]:
    """Those of one model's replies that have no mark of thinking, but are thinking cut off by the token limit.

    A reply that closes a thought which it never opened shows that the chat template opens it. A reply that was cut off
    then has neither mark, and is about as long as the others or ends in mid-sentence.

    >>> unfinished_thoughts(["A cat? No.</think>A dog.", "It may be a cat, or a", "A bus."])
    {'It may be a cat, or a'}
    """
    firsts = [_THINKING_MARK.search(text) for text in texts]
    closings = [mark for mark in firsts if mark and not mark["start"]]
    finished = [len(mark.string) for mark in closings if mark.string[: mark.start()].strip()]
    if not finished:
        return set()
    usual = statistics.median(finished)
    unmarked = [text for text, mark in zip(texts, firsts, strict=True) if not mark and without_thinking(text) == text]
    broken = [text for text in unmarked if len(text.split()) > LONGEST_NAME and not _SENTENCE_END.search(text)]
    if 2 * len(broken) < len(unmarked) and len(finished) < len(unmarked):  # a stray mark among ordinary replies
        return set()
    return {*broken, *(text for text in unmarked if len(text) >= usual)}


def is_refusal(text: str) -> bool:
    """Whether the reply declines the request, and gives no answer besides.

    >>> is_refusal("I'm sorry, I can't help with that."), is_refusal("Sorry, I can't see a dog.")
    (True, False)
    """
    words = without_thinking(text).lower().replace("\u2019", "'").split()
    reply = " ".join(words)
    declines = _REFUSES.search(reply) or _DECLINES_TO_NAME.search(reply)
    if len(words) > _REFUSAL_WORDS or not declines or _GOES_ON.search(reply, declines.end()):
        return False
    # "I cannot answer whether there is a dog" repeats the question.
    return not _ANSWERS_ANYWAY.search(re.sub(r"\b(?:whether|if|as|because|since) there(?: is| are|'s)", "", reply))
