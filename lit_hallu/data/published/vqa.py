"""Questions with short answers: VQA's official files, v1 or v2, or a user's table."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lit_hallu.data.download import unpacked
from lit_hallu.data.formats.object_lists import cell_value
from lit_hallu.data.formats.record_layouts import field_name
from lit_hallu.errors import UserError, some
from lit_hallu.files import Record, json_values, read_rows, read_text, schema_of
from lit_hallu.spreadsheets import require_value

HOME = "https://cvmlp.s3.amazonaws.com/vqa/mscoco/vqa"
ARCHIVES = ("v2_Questions_Val_mscoco.zip", "v2_Annotations_Val_mscoco.zip")
_OFFICIAL_QUESTIONS = "*OpenEnded_*_questions.json"
_IMAGE_COLUMNS = ("image", "file_name", "image_path", "image_id")


class OpenQuestion(NamedTuple):
    """A question and its reference answers. `id`, `answer_type` and `kind` are "" where the file gives none."""

    id: str
    image: str  # a path, a file name or an id
    text: str
    references: list[str]
    answer_type: str = ""
    kind: str = ""


def _cell(value: Any) -> str:
    """A cell as text, in which a truth value is yes or no, and 2.0 is 2. A nested value, such as an image, is empty."""
    require_value(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, str | int | float) or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _references(row: Record) -> list[str]:
    """The answers of a row, from a list, a list that was saved as text, or a text with `|` or `;` between them.

    >>> [_references({"answers": each}) for each in ([{"answer": "2"}, 3], "['a', 'b']", "none | 0", 0.0)]
    [['2', '3'], ['a', 'b'], ['none', '0'], ['0']]
    """
    given = row.get("answers")
    if given in (None, ""):
        given = row.get("answer")
    if isinstance(given, str):
        given = cell_value(given) if given.lstrip().startswith("[") else re.split("[|;]", given)
    listed = given if isinstance(given, list) else [given]
    return [text for each in listed if (text := _cell(each.get("answer") if isinstance(each, dict) else each))]


def _read_table(path: Path) -> list[OpenQuestion]:
    questions = []
    for number, given in enumerate(read_rows(path, ["questions"]), 1):
        row = {field_name(name): value for name, value in given.items()}
        with schema_of(f"{path}, row {number},"):
            names = ("question_id", "id", "question", "answer_type", "kind", *_IMAGE_COLUMNS)
            cells = {name: _cell(row.get(name)) for name in names}
            image, references = next(filter(None, map(cells.get, _IMAGE_COLUMNS)), ""), _references(row)
        needed = {"image": image, "question": cells["question"], "answer": references}
        if empty := [name for name, value in needed.items() if not value]:
            raise UserError(
                f"{path}, row {number}, has no {' and no '.join(empty)}. Its fields are {some(given, 20)}. Give a "
                "table of `image`, `question` and `answer`, or VQA's file of open-ended questions under its own name."
            )
        own_id = cells["question_id"] or cells["id"]
        questions.append(
            OpenQuestion(own_id, image, cells["question"], references, cells["answer_type"], cells["kind"])
        )
    if 0 < (numbered := sum(bool(question.id) for question in questions)) < len(questions):
        raise UserError(f"Only {numbered} of the {len(questions)} rows of {path} have an id. Give all one, or none.")
    counts = Counter(question.id or f"{question.image}: {question.text}" for question in questions)
    if doubled := [name for name, count in counts.items() if count > 1]:
        raise UserError(f"{path} has these questions more than once: {some(doubled)}. Give each its own `question_id`.")
    return questions


def _read_official(questions: Path, folders: Sequence[Path]) -> list[OpenQuestion]:
    """The questions of an official file, with the answers of its annotation file, which lies under one of `folders`."""
    name = questions.name.replace("OpenEnded_", "").replace("_questions", "_annotations")
    if not (path := next((path for folder in folders for path in sorted(folder.rglob(name))), None)):
        raise UserError(f"The answers to {questions.name} are in {name}, which is not in {folders[-1]}.")
    with schema_of(path):  # two million answers take much less memory as texts than as objects
        (content,) = json_values(read_text(path), path, lambda each: each.get("answer", each))
        answered = {each["question_id"]: (each["answers"], each["answer_type"]) for each in content["annotations"]}
    with schema_of(questions):
        rows = [(row["question_id"], row["image_id"], row["question"]) for row in read_rows(questions, ["questions"])]
        if missing := [number for number, _, _ in rows if number not in answered]:
            raise UserError(f"{path} has no answers to {len(missing)} questions: {some(missing)}.")
        return [OpenQuestion(str(number), f"{image:012d}.jpg", text, *answered[number]) for number, image, text in rows]


def read_questions(source: str, cache: Path) -> list[OpenQuestion]:
    """The questions of a source, in its order.

    Args:
        source: "official" for VQA v2's validation set, which is downloaded; an official file of open-ended questions,
            with its annotation file beside it; a folder that holds both; or a table.
        cache: The folder for downloads.
    """
    path = Path(source).expanduser()
    if source != "official" and not path.is_dir():
        is_official = path.is_file() and path.match(_OFFICIAL_QUESTIONS)
        return _read_official(path, [path.parent]) if is_official else _read_table(path)
    folders = [unpacked(f"{HOME}/{name}", cache) for name in ARCHIVES] if source == "official" else [path]
    files = sorted(folders[0].rglob(_OFFICIAL_QUESTIONS))
    if len(files := [file for file in files if "_val" in file.name] or files) != 1:
        found = some(file.name for file in files) or "none"
        raise UserError(f"{folders[0]} must hold one file like {_OFFICIAL_QUESTIONS}, and has {found}. Name a file.")
    return _read_official(files[0], folders)
