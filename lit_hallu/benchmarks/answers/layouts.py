"""Finds the reply, the ids and the image in a tool's records, by the table in layouts.yaml."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jmespath
import yaml

from lit_hallu.data.formats.object_lists import cell_value
from lit_hallu.data.formats.record_layouts import Layout, Record, apply_layouts

_TABLE = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))
_LAYOUTS = [Layout(**entry) for entry in _TABLE["layouts"]]
_SAVED_AS_TEXT = re.compile(
    rf"""\{{.*["']({"|".join(_TABLE["reasons"])})["']:""", re.DOTALL
)  # a reply, in a table's cell
WRAPPERS: list[str] = _TABLE["wrappers"]
FILE_NAMES: dict[str, str] = _TABLE["file_names"]


def value_at(record: Record, field: str) -> Any:
    """`a.b` reaches into an object, or into each element of a list, and `a.0` takes an element.

    >>> value_at({"a": [{"b": 1}, {"c": 2}]}, "a.b"), value_at({"a": [{"b": 1}, {"b": 2}]}, "a.1.b")
    (1, 2)
    """
    value: Any = record
    for name in [field] if field in record else field.split("."):
        if isinstance(value, list) and name.isdecimal():
            value = value[int(name)] if int(name) < len(value) else None
        else:
            holders = value if isinstance(value, list) else [value]
            found = [each[name] for each in holders if isinstance(each, dict) and each.get(name) is not None]
            value = found[0] if len(found) == 1 else found or None
    return value


def _ending(holder: Record) -> Record:
    """What an object says of how its reply ended: whether it is `truncated`, and why there may be `no_answer`."""
    reason = next((str(holder[key]).lower() for key in _TABLE["reasons"] if holder.get(key)), None)
    ending: Record = {"truncated": reason in _TABLE["cut_off"]} if reason else {}
    if any(holder.get(key) for key in _TABLE["thinking"]):
        ending["no_answer"] = "thinking"
    if reason in _TABLE["refused"] or holder.get("refusal"):
        ending["no_answer"] = "refusal"
    return ending


def unwrapped(value: Any, record: Record | None = None) -> tuple[Any, Record]:
    """The text inside an API's reply, or the value itself if it has no known shape; and how the reply ended.

    >>> unwrapped({"choices": [{"message": {"content": "A"}, "finish_reason": "length"}]})
    ('A', {'truncated': True})
    """
    ending = _ending(record or {})
    if isinstance(value, str) and _SAVED_AS_TEXT.match(value):
        value = cell_value(value)
    while isinstance(value, dict | list):
        if isinstance(value, dict):
            ending |= _ending(value)
            keys, steps = set(value), _TABLE["objects"]
        else:
            keys, steps = {key for each in value if isinstance(each, dict) for key in each}, _TABLE["lists"]
        found = (jmespath.search(path, value) for key, path in steps if key in keys)
        if (inner := next((each for each in found if each is not False), False)) is not False:
            value = inner
        elif isinstance(value, list) and len(value) == 1:
            value = value[0]
        else:
            break
    return value, ending


def flattened(records: Sequence[Record]) -> tuple[list[Record], str | None]:
    """The records with their ids, prompt, label and image in fields of their own; and the reply's field, if known."""
    flat, layouts = apply_layouts(_LAYOUTS, records)
    for record in flat:
        record |= {name: unwrapped(record[name])[0] for name in ("instruction", "image", "image_url") if name in record}
    return flat, next((layout.reply for layout in layouts if layout.reply), None)
