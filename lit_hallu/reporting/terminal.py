"""Text for the terminal."""

import re
from collections.abc import Iterable, Sequence

# Control characters other than tab and newline, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def terminal_safe(text: str) -> str:
    r"""Replaces the characters of a model's text or a file's name that a terminal would take as commands.

    >>> terminal_safe("A dog\x1b[2J\n") == "A dog\ufffd[2J\n"
    True
    """
    return _UNSAFE.sub("\ufffd", text)


def aligned(rows: Iterable[Sequence[str]]) -> list[str]:
    """The lines of a table, with the first column flush left and the others flush right."""
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
