"""Files with too many rows to hold in memory: reading them row by row, and writing a part in the same form."""

import csv
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO, TypeVar

from lit_hallu.benchmarks.answers.layouts import WRAPPERS
from lit_hallu.errors import UserError
from lit_hallu.files import Record, json_line, json_values, read_text, replacing, write_json
from lit_hallu.spreadsheets import delimiter_of

T = TypeVar("T")

_PIECE = 2**20  # characters that are read at a time. A file of one piece is read whole, by the more lenient readers
_LONGEST_ROW = 2**26
_BETWEEN_ROWS = re.compile(r"[\s,\[\]]*")


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """
    >>> list(batched("abc", 2))
    [['a', 'b'], ['c']]
    """
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


def _start_of(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_PIECE).lstrip()


def _is_json_lines(start: str) -> bool:
    return bool(re.match(r"\{.*\}\s*\n\s*\{", start))


def _json_rows(path: Path) -> Iterator[Record]:
    """The objects of a JSON list or of JSON Lines."""
    decoder, text, at, rows = json.JSONDecoder(), "", 0, 0
    with path.open(encoding="utf-8-sig") as file:
        while True:
            at = _BETWEEN_ROWS.match(text, at).end()  # type: ignore[union-attr]
            try:
                row, at = decoder.raw_decode(text, at)
            except json.JSONDecodeError as error:  # the piece may end within the row
                if len(text) - at < _LONGEST_ROW and (more := _piece(file, path)):
                    text, at = text[at:] + more, 0
                    continue
                if at == len(text):
                    return
                raise UserError(f"{path}, record {rows + 1}, is not valid JSON: {error.msg}.") from None
            if not isinstance(row, dict):
                raise UserError(f"{path} must hold JSON objects, as a list or one to a line.")
            rows += 1
            yield row


def _piece(file: TextIO, path: Path) -> str:
    try:
        return file.read(_PIECE)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _parquet_batches(path: Path) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        yield from pyarrow.parquet.ParquetFile(path, pre_buffer=False).iter_batches(1024)
    except (OSError, pyarrow.ArrowException) as error:
        raise UserError(f"Cannot read {path} as a parquet file: {error}") from None


def streamed_rows(path: Path) -> Iterator[Record] | None:
    """The rows of a large file of JSON Lines, a JSON list or parquet. None for any other, which is read whole."""
    if not path.is_file() or path.stat().st_size <= _PIECE:
        return None
    if path.suffix.lower() == ".parquet":
        return (row for batch in _parquet_batches(path) for row in batch.to_pylist())
    start = _start_of(path)
    return _json_rows(path) if start.startswith("[") or _is_json_lines(start) else None


def _write_table(target: Path, source: Path, names: Sequence[str], rows: Iterable[Record]) -> None:
    if source.suffix.lower() in (".csv", ".tsv"):
        with target.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            writer = csv.DictWriter(file, names, delimiter=delimiter_of(_start_of(source)))
            writer.writeheader()
            writer.writerows(rows)
        return
    import openpyxl

    workbook = openpyxl.Workbook()
    for cells in (names, *(list(map(row.get, names)) for row in rows)):
        workbook.active.append(cells)
    for cell in itertools.chain.from_iterable(workbook.active.iter_rows()):
        cell.data_type = "s"  # a text that starts with "=" is no formula
    workbook.save(target)


def _write_parquet(target: Path, source: Path, kept: Sequence[int]) -> None:
    import pyarrow.parquet

    flags = map(bool, kept)
    with pyarrow.parquet.ParquetWriter(target, pyarrow.parquet.ParquetFile(source).schema_arrow) as writer:
        for batch in _parquet_batches(source):
            writer.write_batch(batch.filter(list(itertools.islice(flags, len(batch)))))


def _one_object(path: Path, kept: Sequence[int]) -> Record | None:
    """The kept part of a file that is one JSON object: with the rows under one key, or with a key for each row."""
    values = json_values(read_text(path), path)
    if len(values) == 1:
        whole = values[0]
        if key := next((key for key in WRAPPERS if isinstance(whole.get(key), list)), None):
            return dict(whole) | {key: list(itertools.compress(whole[key], kept))}
        if len(whole) == len(kept) > 1:
            return dict(itertools.compress(whole.items(), kept))
    return None


def write_kept(stem: Path, source: Path, rows: Iterator[Record], kept: Sequence[int]) -> Path:
    """Writes some of a file's rows in that file's own form, and returns the path. A folder's become JSON Lines.

    Args:
        stem: Where to write, without the suffix.
        source: The file or folder.
        rows: All of its rows.
        kept: For each row, whether it is written.
    """
    suffix = source.suffix.lower().replace(".xlsm", ".xlsx") if source.is_file() else ""
    start = _start_of(source) if suffix else ""
    is_json = start.startswith(("[", "{"))
    is_table = suffix in (".csv", ".tsv", ".xlsx") and not is_json
    target = stem.with_suffix(suffix if is_json or is_table or suffix == ".parquet" else ".jsonl")
    if start.startswith("{") and not _is_json_lines(start) and (whole := _one_object(source, kept)) is not None:
        write_json(target, whole)
        return target
    first = next(rows)
    chosen = itertools.compress(itertools.chain([first], rows), kept)
    with replacing(target) as scratch:
        if suffix == ".parquet":
            _write_parquet(scratch, source, kept)
        elif is_table:
            _write_table(scratch, source, list(first), chosen)
        else:
            with scratch.open("w", encoding="utf-8") as file:
                if start.startswith("["):
                    lines = ("," * bool(at) + json_line(row) for at, row in enumerate(chosen))
                    file.writelines(itertools.chain(["[\n"], lines, ["]\n"]))
                else:
                    file.writelines(map(json_line, chosen))
    return target
