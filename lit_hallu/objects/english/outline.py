"""The structure of a reply in Markdown or JSON, as a tree of labelled values with their places in the text.

A heading and its section, `**Dog:** No`, a table's row and a JSON member all become a `Field`.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from markdown_it import MarkdownIt
from pydantic_core import from_json

Offsets = tuple[int, int]  # where a piece of text starts and ends

_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["code", "inline", "reference"])
_MAY_HAVE_FIELDS = re.compile(r"[:|#=]|\*\*|__|\s[-\u2013]\s|\u2014|---|\n\s*(?:[-*+]|\d+\.) ")
_JSON_START = re.compile(r'\{\s*"|\[\s*[{"]')
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_SENTENCE = re.compile(r"(?:[^.!?;]|[.!?;](?![\s*_]))+")
_COLON = re.compile(r":(?![\d/])|(?<=\D):(?=\d)")
_DASH = re.compile(r"\s[-\u2013=]\s|\u2014")
_BOLD_LINE = re.compile(r"(\*\*|__)[^*_]+\1")
LONGEST_NAME = 4  # words
_BELOW_HEADINGS = 10  # the depth of a paragraph, which is deeper than that of any heading


@dataclass
class Field:
    """A label with its value and the fields under it. The spans say where the two stand. Either may be empty."""

    label: str = ""
    label_span: Offsets = (0, 0)
    value: str = ""
    value_span: Offsets = (0, 0)
    children: list["Field"] = field(default_factory=list)
    depth: int = 0  # the same for the items of one list, and for headings of one level

    def walk(self) -> Iterator["Field"]:
        yield self
        for child in self.children:
            yield from child.walk()


def _field(text: str, label: Offsets = (0, 0), value: Offsets = (0, 0)) -> Field:
    return Field(text[slice(*label)].strip(" \t*_"), label, text[slice(*value)].strip(" \t*_"), value)


def _json_field(content: Any, literals: Iterator[re.Match[str]], key: str | None = None) -> Field:
    """Parsed JSON as a field. For its offsets, each string is looked up among the text's `literals`, in order."""

    def span_of(string: str) -> Offsets:
        return next((each.span() for each in literals if json.loads(each[0], strict=False) == string), (0, 0))

    node = Field() if key is None else Field(key, span_of(key))
    if isinstance(content, str):
        node.value, node.value_span = content or "none", span_of(content)
    elif isinstance(content, dict) and content:
        node.children = [_json_field(value, literals, name) for name, value in content.items()]
    elif isinstance(content, list) and content:
        node.children = [_json_field(value, literals) for value in content]
    else:
        node.value = json.dumps(content if content not in ([], {}) else None)
    return node


def json_fields(text: str) -> Iterator[tuple[Field, Offsets]]:
    """Each JSON object or array, also one that the token limit cut off, with its span up to its last string."""
    position = 0
    while start := _JSON_START.search(text, position):
        try:
            content = from_json(text[start.start() :].encode(errors="replace"), allow_partial=True)
            node = _json_field(content, _JSON_STRING.finditer(text, start.start()))
        except ValueError:  # brackets in prose
            position = start.end()
            continue
        position = max(start.end(), *(max(each.label_span[1], each.value_span[1]) for each in node.walk()))
        yield node, (start.start(), position)


def _line_fields(text: str, start: int, end: int) -> Iterator[Field]:
    """A field for each sentence of a line, or for each label in it: "Dogs: 2, cats: none"."""
    if _BOLD_LINE.fullmatch(text, start, end) and ":" not in text[start:end].rstrip(":*_"):
        yield _field(text, (start, end))
        return
    for sentence in _SENTENCE.finditer(text, start, end):
        first, last = sentence.span()
        marks = list(_COLON.finditer(text, first, last)) or list(_DASH.finditer(text, first, last))[:1]
        if not marks and any(map(str.isalnum, sentence[0])):
            yield _field(text, value=(first, last))
        starts = [first, *(max(text.rfind(",", a.end(), b.start()) + 1, a.end()) for a, b in pairwise(marks)), last]
        for mark, (label, following) in zip(marks, pairwise(starts), strict=False):
            yield _field(text, (label, mark.start()), (mark.end(), following))


def _row(header: list[Field], cells: list[Field]) -> Field:
    """A table's row as a field, labelled by its first cell. A second cell is its value, and more are its children."""
    first, *others = cells
    if len(others) == 1:
        return Field(first.value, first.value_span, others[0].value, others[0].value_span)
    named = [Field(name.value, (0, 0), cell.value, cell.value_span) for name, cell in zip(header, cells, strict=True)]
    return Field(first.value, first.value_span, children=named[1:])


def _markdown_fields(text: str) -> Iterator[tuple[int, Field]]:
    """Each field with its depth. A field belongs to the last one before it that is less deep."""
    line_starts = [0, *(match.end() for match in re.finditer(r"\r\n?|\n", text)), len(text)]
    position = 0
    header: list[Field] = []
    cells: list[Field] = []
    for opener, token in pairwise(_MARKDOWN.parse(text)):
        if token.type == "tr_close":
            if opener.type == "th_close":
                header = cells
            else:
                yield _BELOW_HEADINGS + 2 * token.level, _row(header, cells)
            cells = []
        if token.type not in ("inline", "fence") or token.map is None:
            continue
        position, introduced = max(position, line_starts[token.map[0]]), False
        for number, line in enumerate(token.content.split("\n")):
            start = text.find(line.strip(), position, line_starts[token.map[1]])
            span = (start, position := start + len(line.strip())) if start >= 0 else (0, 0)
            if opener.type in ("th_open", "td_open"):
                cells.append(_field(text, value=span))
            elif opener.type == "heading_open":
                for node in _line_fields(text, *span):
                    yield int(opener.tag[1]), node if node.label else Field(node.value, node.value_span)
            else:
                # Markdown takes a line that follows a list without a gap for part of the last item.
                level = 1 if number and start == line_starts[token.map[0] + number] else max(token.level, 1)
                for node in _line_fields(text, *span):
                    yield _BELOW_HEADINGS + 2 * level + (introduced and not node.label), node
                    introduced = not node.value if node.label else introduced


def outline(text: str) -> Field:
    """The root of the reply's fields. Plain prose has none.

    >>> [(each.label, each.value) for each in outline('# Pets\\n- **Dog:** No\\n\\n{"cat": true}').walk()]
    [('', ''), ('', ''), ('cat', 'true'), ('Pets', ''), ('Dog', 'No')]
    """
    root = Field()
    if not _MAY_HAVE_FIELDS.search(text):
        return root
    for node, (start, end) in list(json_fields(text)):
        root.children.append(node)
        line_end = re.compile(r"[^\n]*?[\]}]+|[^\n]*").match(text, end)
        end = line_end.end() if line_end else end
        text = text[:start] + " " * (end - start) + text[end:]
    parents = [(0, root)]
    for depth, node in _markdown_fields(text):
        last_depth, last = parents[-1]
        if depth == last_depth and last.label and not (last.value or last.children or node.label):
            depth += 1  # the paragraph after "**People:**" is its value
        while parents[-1][0] >= depth:
            parents.pop()
        parent = parents[-1][1]
        if not parent.label and len(parent.value.split()) <= LONGEST_NAME:  # "Dog", with a list under it
            parent.label, parent.label_span = parent.value, parent.value_span
            parent.value, parent.value_span = "", (0, 0)
        node.depth = depth
        parent.children.append(node)
        parents.append((depth, node))
    return root
