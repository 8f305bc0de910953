"""Label files: for each caption the objects and the details that it claims, each with a verdict."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_hallu.claims import DETAILS
from lit_hallu.errors import UserError, some
from lit_hallu.files import read_rows

VERDICTS = ("present", "absent", "unsure")
DETAIL_VERDICTS = ("true", "false", "unsure")
SHEET_STEM = re.compile(r"photo-[0-9a-f]{12}")  # what `sheet_stem` gives
_SPELLINGS = {"labeler": "labeller", "object": "word", "objects.word": "word", "objects.verdict": "verdict"}


@dataclass(frozen=True)
class ObjectLabel:
    """`verdict` is one of `VERDICTS`, or None where the labeller has given none yet."""

    word: str
    verdict: str | None

    def span(self, caption: str) -> tuple[int, int] | None:
        """Where the caption first writes the word.

        >>> ObjectLabel("cat", "absent").span("A catalogue and a Cat.")
        (18, 21)
        """
        pattern = r"\s+".join(map(re.escape, self.word.split()))
        match = re.search(rf"(?<![^\W_]){pattern}(?![^\W_])", caption, re.IGNORECASE)
        return match.span() if match else None


@dataclass(frozen=True)
class DetailLabel:
    """A claim of one of the kinds in `DETAILS`. `quote` has the caption's own words, and `claim` restates them.

    `verdict` is one of `DETAIL_VERDICTS`, or None. `start` tells which occurrence of the quote is meant.
    """

    quote: str
    kind: str
    verdict: str | None
    claim: str = ""
    start: int | None = None

    def span(self, caption: str) -> tuple[int, int] | None:
        """Where the caption has the quote: at `start`, or else first."""
        if self.start is not None and caption.startswith(self.quote, self.start):
            return self.start, self.start + len(self.quote)
        return ObjectLabel(self.quote, None).span(caption)


@dataclass(frozen=True)
class CaptionLabels:
    """One row of a label file. `objects` and `details` are None if not labelled, and empty if the caption has none.

    `details` lacks those that the file says are about an absent object.
    """

    id: str | None
    image: str | None
    caption: str | None
    objects: tuple[ObjectLabel, ...] | None
    labeller: str = ""
    details: tuple[DetailLabel, ...] | None = None

    @property
    def complete(self) -> bool:
        return self.objects is not None and all(label.verdict for label in self.objects)

    @property
    def details_complete(self) -> bool:
        return self.details is not None and all(label.verdict for label in self.details)

    def count(self, verdict: str) -> int:
        """How many of the objects have that verdict."""
        return sum(label.verdict == verdict for label in self.objects or ())


def plain_word(word: str) -> str:
    return " ".join(word.casefold().split())


def read_objects(objects: Any) -> tuple[ObjectLabel, ...]:
    """A row's `objects`, each word once. Raises a ValueError that says what is wrong with them."""
    if not isinstance(objects, list) or not all(isinstance(each, Mapping) for each in objects):
        raise ValueError('objects must be a list such as [{"word": "dog", "verdict": "present"}]')
    labels: dict[str, ObjectLabel] = {}
    for each in objects:
        word, verdict = each.get("word"), each.get("verdict")
        if not (isinstance(word, str) and word.strip()):
            raise ValueError("an object has no word")
        verdict = (verdict.strip().lower() or None) if isinstance(verdict, str) else verdict
        if verdict not in (*VERDICTS, None):
            raise ValueError(f"the verdict on {word!r} is {verdict!r}, and must be present, absent or unsure")
        if labels.setdefault(plain_word(word), ObjectLabel(word.strip(), verdict)).verdict != verdict:
            raise ValueError(f"{word!r} is listed twice, with different verdicts")
    return tuple(labels.values())


def _kind_of(entry: Mapping[str, Any]) -> str:
    return plain_word(str(entry.get("kind") or "")).replace("color", "colour")


def read_details(details: Any, objects: Sequence[ObjectLabel] = ()) -> tuple[DetailLabel, ...]:
    """A row's `details`. Raises a ValueError that says what is wrong with them.

    A detail is left out if its `about` names an absent one of the row's `objects`, since that is already the error.

    >>> read_details([{"quote": "red", "kind": "colour", "about": ["bus"]}], [ObjectLabel("bus", "absent")])
    ()
    """
    if not isinstance(details, list) or not all(isinstance(each, Mapping) for each in details):
        raise ValueError('details must be a list such as [{"quote": "red", "kind": "colour", "verdict": "true"}]')
    absent = {plain_word(label.word) for label in objects if label.verdict == "absent"}
    labels: dict[tuple[object, ...], DetailLabel] = {}
    for each in details:
        quote, kind, given, claim = each.get("quote"), _kind_of(each), each.get("verdict"), str(each.get("claim") or "")
        start, about = _listed_in(each.get("start")), _listed_in(each.get("about")) or []
        verdict = None if given is None else str(given).strip().lower() or None  # JSON's true is "true"
        if not (isinstance(quote, str) and quote.strip()):
            raise ValueError("a detail has no quote")
        if kind not in DETAILS:
            raise ValueError(f"the kind of {quote!r} is {kind!r}, and must be one of {', '.join(DETAILS)}")
        if verdict not in (*DETAIL_VERDICTS, None):
            raise ValueError(f"the verdict on {quote!r} is {given!r}, and must be true, false or unsure")
        if not isinstance(start, int | None):
            raise ValueError(f"the start of {quote!r} is {start!r}, and must be a whole number")
        if not absent & {plain_word(str(word)) for word in (about if isinstance(about, list) else [about])}:
            # Without a start, two entries with one quote may mean two places in the caption.
            identity = (len(labels),) if start is None else (quote, kind, claim, start)
            if labels.setdefault(identity, DetailLabel(quote, kind, verdict, claim, start)).verdict != verdict:
                raise ValueError(f"{quote!r} is listed twice, with different verdicts")
    return tuple(labels.values())


def sheet_stem(picture_key: str) -> str:
    """What an audit's sheet calls a photo, in place of its file name. `picture_key` is `Picture.key`."""
    return f"photo-{picture_key[:12]}"


def _is_claim(row: Mapping[str, Any]) -> bool:
    """Whether a row is one object or detail, and not a whole caption."""
    return "word" in row and "objects" not in row


def _objects_in(row: Mapping[str, Any]) -> Any:
    """What a row lists: its `objects`, or else the one that its `word` and `verdict` give. None if it has neither."""
    if _is_claim(row):
        return [row] if row["word"] or row.get("verdict") else []
    return _listed_in(row.get("objects"))


def _listed_in(cell: Any) -> Any:
    """A list or a number that a table may hold as text."""
    if not isinstance(cell, str):
        return cell
    for parse in (json.loads, ast.literal_eval):  # pandas writes a list into a cell as Python shows it
        try:
            return parse(cell.strip() or "null")
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return cell


def _caption_labels(rows: list[dict[str, Any]]) -> CaptionLabels:
    """From the rows of one caption. A field may be blank in some of them. Raises a ValueError that names a fault."""

    def field(name: str) -> str | None:
        given = dict.fromkeys(str(row[name]) for row in rows if row.get(name) is not None)
        if len(filled := [text for text in given if text.strip()]) > 1:
            raise ValueError(f"its rows differ in their {name}")
        return filled[0] if filled else "" if given else None

    id_, image, caption, labeller = map(field, ("id", "image", "caption", "labeller"))
    if not id_ and (not image or caption is None):
        raise ValueError("it needs an id, or an image and a caption")
    first, *others = map(_objects_in, rows)
    listed, details = None if first is None else sum(others, first), _listed_in(rows[0].get("details"))
    if listed is not None and _is_claim(rows[0]) and "kind" in rows[0]:
        details = [row | {"quote": row["word"]} for row in listed if _kind_of(row) not in ("object", "")]
        listed = [row for row in listed if _kind_of(row) in ("object", "")]
    objects = None if listed is None else read_objects(listed)
    details = None if details is None else read_details(details, objects or ())
    return CaptionLabels(id_ or None, image or None, caption, objects, (labeller or "").strip(), details)


def read_labels(path: str | Path) -> list[CaptionLabels]:
    """The captions of a label file, in order. The file is anything that `read_rows` reads.

    A row is a caption, `{id, image, caption, objects: [{word, verdict}], labeller}`, or else one of its objects, with
    `word` and `verdict` in place of `objects`. It needs an `id`, or else `image` and `caption`. `image` is a file
    name, or a path from the sheet's folder. A caption's row may also have
    `details: [{quote, start, kind, claim, about, verdict}]`. A row with a `word` is a detail if its `kind` says so.
    """
    path = Path(path).expanduser()
    captions: dict[object, dict[int, dict[str, Any]]] = {}
    for number, record in enumerate(read_rows(path, ("labels", "captions", "rows")), 1):
        row = {_SPELLINGS.get(plain_word(name), plain_word(name)): value for name, value in record.items()}
        caption = str(row.get("id") or (row.get("image"), row.get("caption")))
        captions.setdefault(caption if _is_claim(row) else number, {})[number] = row
    if not any(row.keys() & {"objects", "word"} for rows in captions.values() for row in rows.values()):
        raise UserError(
            f"{path} has no labels. It needs a field objects, with a row for each caption, or the fields word and "
            "verdict, with a row for each object."
        )
    labels, faults = [], []
    for rows in captions.values():
        try:
            labels.append(_caption_labels(list(rows.values())))
        except ValueError as error:
            id_ = rows[min(rows)].get("id")
            faults.append(f"row {some(rows)}{f' ({id_})' if id_ else ''}: {error}")
    if faults:
        raise UserError(f"{path} is not a valid label file: {some(faults, separator='; ')}.")
    return labels


def credit(labeller: str) -> str:
    """How a report names a labeller. Only one that says so is called a person.

    >>> credit("model: gpt-4o"), credit("person: second shift")
    ('model-labelled by gpt-4o', 'labelled by a person (second shift)')
    """
    kind, _, name = (part.strip() for part in labeller.partition(":"))
    if kind.lower() == "person":
        return "labelled by a person" + (f" ({name})" if name else "")
    if re.search(r"\bmodel\b", labeller, re.IGNORECASE):
        return f"model-labelled by {name if kind.lower() == 'model' and name else labeller}"
    return f"labelled by {labeller or 'an unnamed labeller'} (not stated whether a person or a model)"
