"""Reading users' files, and writing ours so that a kill never leaves half of one."""

import csv
import hashlib
import io
import json
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from platformdirs import user_cache_path

from lit_hallu.errors import UserError, writing
from lit_hallu.spreadsheets import read_delimited, read_parquet, read_workbook

Record = dict[str, Any]  # a JSON object, or a row of a table

_MAX_TEXT_GB = 4  # COCO train2017's instances file has half a gigabyte
SCRATCH_PATTERN = ".lit_hallu-*.part"  # what a killed write leaves behind
_DATA_LANGUAGE = re.compile(r"\w*json\w*|[ct]sv|te?xt|plain\w*|markdown|md|", re.IGNORECASE)
_FENCE_LINE = re.compile(r"^[ \t>]*(```|~~~)", re.MULTILINE)  # no line of JSON starts like this
# Prose without braces, then JSON objects that start a line or follow a colon, then such prose again.
_JSON_IN_PROSE = re.compile(r'([^{}]*?[\n:])[ \t]*((?:\[\s*)?\{\s*"\w.*\}(?:\s*\])?)[^{}]*', re.DOTALL)
_NOT_SPACE = re.compile(r"\S")


def default_cache(cache: str | Path | None = None) -> Path:
    """The folder given, or else the user's cache directory."""
    return Path(cache).expanduser() if cache else user_cache_path("lit_hallu")


def digest(*parts: Any) -> str:
    """SHA-256 of JSON-serialisable values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_text(path: Path) -> str:
    try:
        if (size := path.stat().st_size / 1e9) > _MAX_TEXT_GB:
            raise UserError(f"{path} has {size:.1f} GB, and the limit for a text file is {_MAX_TEXT_GB} GB.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def json_values(text: str, path: Path, object_hook: Callable[[Record], Any] | None = None) -> list[Any]:
    """The one value of a JSON text, or the many of JSON Lines. `path` is named in errors."""
    decoder, values, at = json.JSONDecoder(object_hook=object_hook), [], 0
    try:
        while match := _NOT_SPACE.search(text, at):
            value, at = decoder.raw_decode(text, match.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}, is not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise UserError(f"{path} is JSON that is nested too deeply to read.") from None
    return values


def read_json(path: Path) -> Any:
    if len(values := json_values(read_text(path), path)) != 1:
        raise UserError(f"{path} is not valid JSON: it holds {len(values)} values, and not one.")
    return values[0]


def read_records(path: Path) -> list[Record]:
    """The objects of a JSON list or of JSON Lines, whatever the file's extension."""
    return _json_records(read_text(path), path, ())


def _json_records(text: str, path: Path, wrappers: Sequence[str]) -> list[Record]:
    values = json_values(text, path)
    for at, value in enumerate(values):
        if isinstance(value, dict) and 1 in (len(values), len(value)):
            values[at] = next((value[key] for key in wrappers if isinstance(value.get(key), list)), value)
    records = [record for value in values for record in (value if isinstance(value, list) else [value])]
    if not records or not all(isinstance(record, dict) for record in records):
        raise UserError(f"{path} must hold JSON objects, as a list or one to a line.")
    return records


def _data_blocks(markdown: str) -> str:
    """The data in a chat's reply: its fenced blocks, or else its tables as CSV, or else the JSON amid its prose.

    Each part keeps its line numbers, for errors. A text that has none of these is returned whole.
    """
    nodes = list(SyntaxTreeNode(MarkdownIt().enable("table").disable("inline").parse(markdown)).walk())
    fences = [node for node in nodes if node.type == "fence"]
    fences = [node for node in fences if _DATA_LANGUAGE.fullmatch(node.info.strip().partition(" ")[0])] or fences
    kept = ""
    for node in fences or (node for node in nodes if node.type == "tr"):
        if fences:
            block = _data_blocks(node.content) if node.content.startswith("|") else node.content
        else:
            csv.writer(row := io.StringIO(), lineterminator="\n").writerow(cell[0].content for cell in node.children)
            block = row.getvalue()
        kept += "\n" * ((node.map or (0,))[0] + bool(fences) - kept.count("\n")) + block
    if not kept and (match := _JSON_IN_PROSE.fullmatch(markdown)):
        return "\n" * match[1].count("\n") + match[2]
    return kept or markdown


def read_rows(path: Path, wrappers: Sequence[str] = ()) -> list[Record]:
    """The rows of a JSON, JSON Lines, parquet, CSV, TSV or xlsx file. A spreadsheet's cells are text, "" where empty.

    Of a reply that was copied from a chat, only the data is read. A JSON list may stand in an object, under one of the
    keys in `wrappers`.
    """
    suffix = path.suffix.lower()
    if read := {".xlsx": read_workbook, ".xlsm": read_workbook, ".parquet": read_parquet}.get(suffix):
        return read(path)
    text = read_text(path)
    if suffix in (".csv", ".tsv"):  # whose cells may hold Markdown
        is_reply = text.lstrip().startswith("```")
    else:
        is_reply = not text.lstrip().startswith(("[", "{")) or bool(_FENCE_LINE.search(text))
    text = _data_blocks(text) if is_reply else text
    if suffix in (".json", ".jsonl") or text.lstrip().startswith(("[", "{")):
        return _json_records(text, path, wrappers)
    return read_delimited(text, path)


@contextmanager
def schema_of(place: object) -> Iterator[None]:
    """Turns a missing field or a wrong type in a user's file into a message that names the place."""
    try:
        yield
    except KeyError as error:
        raise UserError(f"{place} lacks {error}.") from None
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise UserError(f"{place} is not in the expected format: {error}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that takes the place of `path` once the block has ended well."""
    scratch = path.with_name(SCRATCH_PATTERN.replace("*", uuid.uuid4().hex))
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """What UTF-8 cannot hold, such as half an emoji or a stray byte of a file name, is written as JSON's escape."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def json_line(record: Record) -> str:
    return json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n"


def write_records(path: Path, records: Iterable[Record]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(map(json_line, records))
