from pathlib import Path

import pytest

from lit_hallu.errors import UserError
from lit_hallu.files import read_rows


@pytest.mark.parametrize("name", ["a.json", "a.txt"])
@pytest.mark.parametrize(
    "reply",
    [
        'Here are the labels:\n\n[\n {"id": 1},\n {"id": 2}\n]\n\nI hope that helps [really].',
        'Sure: [{"id": 1}, {"id": 2}]',
        'My labels\n{"id": 1}\n{"id": 2}\n',
    ],
)
def test_json_amid_prose_is_read(name, reply):
    Path(name).write_text(reply)
    assert read_rows(Path(name)) == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize(
    ("reply", "line"),
    [('d": 0}\n{"id": 1}', 1), ('Labels:\n{"id": 1}\n{"id": 2', 1), ('Labels:\n\n{"id": 1}\nand\n{"id": 2}', 4)],
)
def test_a_damaged_record_is_not_passed_over_as_prose(reply, line):
    Path("a.jsonl").write_text(reply)
    with pytest.raises(UserError, match=f"line {line}, is not valid JSON"):
        read_rows(Path("a.jsonl"))
