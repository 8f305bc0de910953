"""Models that think before they answer: how to stop that, and where their thinking is if they do it anyway."""

from collections.abc import Callable, Sequence
from typing import Any

_MARKS = {"<think>": "</think>", "<|channel>": "<channel|>", "[THINK]": "[/THINK]"}
_SWITCH = "enable_thinking"
_REPLY = "Yes"

SWITCHED_OFF = "Thinking was switched off in the model's chat template."
CLOSED = (
    "The model's chat template has no switch for thinking, so each reply was started with an empty thought. "
    "A model that was trained to think first may do worse than it would with thinking."
)


def _closing(opening: str, answered: str) -> str:
    """What takes a prompt's `opening` past an empty thought. `answered` is the same conversation with a reply."""
    before_reply = answered[: answered.rindex(_REPLY)]
    between = before_reply.removeprefix(opening) if before_reply.startswith(opening) else ""
    if between and any(end in between or opening.endswith(end) for end in _MARKS.values()):
        return between
    return next((f"\n{end}\n\n" for start, end in _MARKS.items() if opening.rstrip().endswith(start)), "")


def without_thinking(template: str, render: Callable[[str, str | None], str]) -> tuple[str, list[str]]:
    """A chat template after whose prompts the answer starts at once, and what a reader of scores must know of that.

    `render(template, reply)` gives a conversation's text: with that reply, or with None up to where one would start.
    """
    notes = []
    if _SWITCH in template:
        template, notes = f"{{% set {_SWITCH} = false %}}{{{{ '' }}}}{template}", [SWITCHED_OFF]
    if closing := _closing(render(template, None), render(template, _REPLY)):
        template = template.removesuffix("\n")  # Jinja drops a template's last line break
        template = f"{template}{{% if add_generation_prompt %}}{{{{ {closing!r} }}}}{{% endif %}}"
        notes = notes or [CLOSED]
    return template, notes


class Thoughts:
    """Finds thinking among a reply's tokens. In its text the marks may be gone, since some are special tokens."""

    def __init__(self, tokenizer: Any) -> None:
        added = tokenizer.get_added_vocab()
        pairs = [(added[start], added[end]) for start, end in _MARKS.items() if start in added and end in added]
        self.starts, self.ends = {start for start, _ in pairs}, {end for _, end in pairs}

    def answer(self, tokens: Sequence[int]) -> range:
        """The places after the last thought's end, and before any thought that does not end."""
        first = next((at + 1 for at in reversed(range(len(tokens))) if tokens[at] in self.ends), 0)
        return range(first, next((at for at in range(first, len(tokens)) if tokens[at] in self.starts), len(tokens)))
