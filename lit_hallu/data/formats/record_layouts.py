"""Reads other tools' records by a table of layouts, which says where each tool keeps a field."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import jmespath

from lit_hallu.files import Record


@cache
def field_name(name: str) -> str:
    """
    >>> [field_name(name) for name in ("Model Answer", "model-answer", "modelAnswer", "LLaVA")]
    ['model_answer', 'model_answer', 'model_answer', 'llava']
    """
    return "_".join(re.sub(r"-|(?<=[a-z]{2})(?=[A-Z])", " ", name).lower().split())


@dataclass(frozen=True)
class Layout:
    """One tool's layout. `when` and the values of `fields` are JMESPath expressions, applied to one record."""

    name: str
    has: Sequence[str]  # keys, which need not all be in the same record: a failed request lacks some
    when: str = "`true`"  # must hold for some record
    fields: Mapping[str, str] = field(default_factory=dict)  # filled in where a record lacks them
    drop: Sequence[str] = ()  # fields whose names would mislead
    reply: str | None = None  # in a file of answers, the field that holds the reply

    def fits(self, keys: Collection[str], records: Sequence[Record]) -> bool:
        return all(key in keys for key in self.has) and any(jmespath.search(self.when, each) for each in records)


def apply_layouts(layouts: Sequence[Layout], records: Sequence[Record]) -> tuple[list[Record], list[Layout]]:
    """A file's records, with keys in snake case and the fields of each layout that fits; and those layouts.

    >>> apply_layouts([Layout("mine", ["my_run"], fields={"id": "my_run.n"})], [{"My Run": {"n": 7}}])[0]
    [{'my_run': {'n': 7}, 'id': 7}]
    """
    flat = [{field_name(key): value for key, value in record.items()} for record in records]
    keys = {key for record in flat for key in record}
    fitting = [layout for layout in layouts if layout.fits(keys, flat)]
    for layout in fitting:
        paths = {name: jmespath.compile(path) for name, path in layout.fields.items()}
        for record in flat:
            found = {name: path.search(record) for name, path in paths.items()}
            for name in layout.drop:
                record.pop(name, None)
            record |= {name: value for name, value in found.items() if value is not None and record.get(name) is None}
    return flat, fitting
