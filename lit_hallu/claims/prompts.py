"""Whether a prompt asks a question that its reply answers, or only asks for a description."""

import re

_PLACEHOLDER = re.compile(r"<\|?(?:image|img|vision)[\w|]*>", re.IGNORECASE)
_PICTURE = r"(?:this|the|that) (?:\w+ )?(?:image|picture|photo(?:graph)?|scene)"
_ASKS_FOR_DESCRIPTION = re.compile(
    r"\b(?:describe|description|caption|summari[sz]e|summary|elaborate|tell me about)\b"
    r"|\bwhat(?:'s| is| are| do you| can you| can be| does)? "
    r"(?:(?:you )?think is |the (?:key |main )?(?:elements|contents?) )?"
    rf"(?:(?:happening|going on|shown|depicted|seen?|this|here|in|of|about|show|depict|{_PICTURE}) ?)+[?.]",
    re.IGNORECASE,
)
_ASKS = re.compile(r"\?|^(?:what|which|who|where|how|is|are|does|do)\b", re.IGNORECASE)


def without_placeholder(prompt: str) -> str:
    """The prompt without the mark, such as `<image>`, that says where its picture goes."""
    return _PLACEHOLDER.sub("", prompt).strip()


def question_in(prompt: str | None) -> str | None:
    """The prompt as a question, or None if it is none or only asks for a description.

    >>> [question_in(prompt) for prompt in ("<image>\\nHow many bears?", "What's in this photo?", "Describe it.")]
    ['How many bears?', None, None]
    """
    text = without_placeholder(prompt or "")
    return text if _ASKS.search(text) and not _ASKS_FOR_DESCRIPTION.search(f"{text}.") else None
