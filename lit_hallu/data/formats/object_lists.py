"""The objects that a label file lists for one image, however a program or a person wrote them down."""

import ast
import json
import math
import re
from collections.abc import Mapping
from typing import Any

from lit_hallu.data.formats.assembly import Label, class_name, finite_box
from lit_hallu.data.pictures import Box
from lit_hallu.objects.lexicon import builtin, singular
from lit_hallu.spreadsheets import require_value

_CLASS_FIELDS = ("category_name", "name", "names", "category", "categories", "label", "labels", "class", "category_id")
_BLANK = ("", "nan", "null", "n/a", "na")  # how people and pandas write an empty cell
_NOTHING = ("none", "nothing", "-", "set()", "()")
_COUNT = re.compile(
    r"(?:an?|the|\d+ ?[x\u00d7]|\d+|one|two|three|four|five|six|seven|eight|nine|ten|some|several|many) (.+)"
    r"|(.+?) ?(?:[ (][x\u00d7] ?\d+\)?|: ?\d+|\(\d+\))",
    re.IGNORECASE,
)
_AND = re.compile(r"(?:^| )(?:and|&|\+) ", re.IGNORECASE)
_NO_NAME = re.compile(r"^(no|not|maybe|possibly|#n/a)\b|[?<>\x00-\x1f]| (and|or|with|&|\+) ", re.IGNORECASE)


def cell_value(value: Any) -> Any:
    """A table's cell as a value: a list or dict if it is one in JSON's or Python's form, and None if it is blank."""
    require_value(value)
    if not isinstance(value, str):
        return None if isinstance(value, float) and math.isnan(value) else value
    if (text := value.strip()).lower() in (*_BLANK, *_NOTHING):
        return [] if text.lower() in _NOTHING else None
    if text[0] + text[-1] not in ("[]", "{}") and not re.fullmatch(r"""\(['"].*['"],?\)""", text):
        return text
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        try:
            parsed = ast.literal_eval(re.sub(r"'\s+'", "', '", text))  # NumPy prints no commas
            return sorted(parsed) if isinstance(parsed, set) else list(parsed) if isinstance(parsed, tuple) else parsed
        except (SyntaxError, ValueError):
            raise ValueError(f"{text[:60]} is not a list in JSON's or Python's form") from None


def _classes(text: str, listed: Mapping[str, str]) -> list[str]:
    """The classes that a text names: without counts, and parted at "and" only where that leaves a known class."""

    def is_known(name: str) -> bool:
        is_listed = not {name.lower(), singular(name)}.isdisjoint(map(str.lower, listed.values()))
        return is_listed or builtin().name_of(name) in builtin().classes

    def uncounted(name: str) -> str:
        rest = match[match.lastindex or 0] if (match := _COUNT.fullmatch(name)) else ""
        is_count = rest and (re.match("(?i)(an?|1) ", name) or singular(rest) != rest.lower() or is_known(rest))
        return singular(rest) if is_count else name

    if text in listed or re.fullmatch(r"\d+(\.0)?|/[mg]/\w+", text):
        if (number := text.removesuffix(".0")) not in listed:
            raise ValueError(
                f"its class {text} is a number or a code. Write names, or list them in order in classes.txt "
                "(for Open Images, put class-descriptions.csv beside the file)"
            )
        return [listed[number]]
    if not (_COUNT.fullmatch(text) or _AND.search(text)) or text.lower() in map(str.lower, listed.values()):
        return [text]
    parts = [uncounted(part.strip()) for part in _AND.split(text) if part.strip()]
    return parts if len(parts) == 1 or any(map(is_known, parts)) else [text]


def _box(entry: Mapping[str, Any]) -> Box | None:
    if entry.get("corners") and not entry.get("bbox"):
        left, top, right, bottom = finite_box(entry["corners"])
        return left, top, right - left, bottom - top
    return finite_box(entry["bbox"]) if entry.get("bbox") else None


def labels_of(objects: Any, listed: Mapping[str, str]) -> list[Label]:
    """The labels in a `cell_value`. `listed` has the data set's classes by number or code.

    >>> labels_of("2 dogs; chair and a bed", {}), labels_of({"category": [0], "bbox": [[1, 2, 3, 4]]}, {"0": "cat"})
    ([('dog', None), ('chair', None), ('bed', None)], [('cat', (1.0, 2.0, 3.0, 4.0))])
    """

    def name_in(entry: Mapping[str, Any]) -> Any:
        return entry[next((name for name in _CLASS_FIELDS if name in entry), "category")]

    if is_typed := not isinstance(objects, list | dict):
        objects = re.split(r"[,;|\n\t\uff0c\u3001]", "" if objects is None else str(objects))
    if isinstance(objects, dict):
        classes = name_in(objects)
        boxes = objects.get("bbox") or [None] * len(classes)
        if not isinstance(classes, list) or len(classes) != len(boxes):
            raise ValueError("`objects` must hold a list of categories, and as many boxes")
        objects = [{"name": name, "bbox": box} for name, box in zip(classes, boxes, strict=True)]
    labels: list[Label] = []
    for entry in (each if isinstance(each, dict) else {"name": each} for each in objects):
        if not isinstance(name := name_in(entry), str | int | float):
            raise ValueError(f"{name!r} is not the name of an object")
        require_value(name)
        labels += [(each, _box(entry)) for each in _classes(class_name(str(name)), listed) if each]
    for name, _ in labels:
        if is_typed and _NO_NAME.search(name) and name.lower() not in map(str.lower, listed.values()):
            raise ValueError(
                f"{name!r} is not the name of one object. Put commas between names, and leave out what is not shown. "
                "If it is a class, list the classes in classes.txt"
            )
    return labels
