"""What is scored of a reply: never its thinking, and nothing of a refusal."""

import re
from collections.abc import Sequence
from dataclasses import replace

from lit_hallu.errors import some
from lit_hallu.messages import Reply
from lit_hallu.objects.replies import cut_off_thinking, is_refusal, without_thinking

_CAUSES = {"refusal": "refusals", "thinking": "thinking without an answer", "null": "null or empty"}


def whole_characters(text: str) -> str:
    """Replaces lone surrogates, such as half an emoji, which JSON can hold and UTF-8 cannot."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def answer_of(reply: Reply, keep_refusal: bool = False) -> Reply:
    """The reply with only its answer as `text`. If it has none, `details["no_answer"]` says why.

    >>> answer_of(Reply("<think>No?</think> Yes", False)).text
    'Yes'
    >>> answer_of(Reply("<think>It may", True)).details
    {'raw_answer': '<think>It may', 'no_answer': 'thinking'}
    """
    text, details = without_thinking(reply.text), dict(reply.details)
    thought = text != reply.text
    refused = is_refusal(text)
    if thought or (refused and not keep_refusal):
        details.setdefault("raw_answer", reply.text)
    if refused:
        details["no_answer"], text = "refusal", text if keep_refusal else ""
    elif cut_off_thinking(reply.text) or (thought and not text):
        details["no_answer"] = "thinking"
    return replace(reply, text=whole_characters(text), details=details)


def unanswered_notes(title: str, ids: Sequence[str], replies: Sequence[Reply]) -> list[str]:
    """The notes on replies that hold no answer: one for each cause, with the count and the ids."""
    by_cause: dict[str, list[str]] = {}
    for name, reply in zip(ids, replies, strict=True):
        if cause := reply.details.get("no_answer"):
            by_cause.setdefault(cause, []).append(name)
    return [
        f"{title}: {len(names)} of {len(ids)} replies are {_CAUSES.get(cause, cause)} ({some(names)})."
        for cause, names in by_cause.items()
    ]
