"""CSV, TSV, xlsx and parquet files as rows, under the names in their header."""

import csv
import io
import itertools
import re
import statistics
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_hallu.errors import UserError, some

_DELIMITERS = "\t;,|"
_SAMPLED_ROWS = 50
_ERROR_VALUE = re.compile(r"#[^\s#]{2,15}[!?]|Err:\d+|#{4,}")  # #NAME?, in any language; LibreOffice's; a narrow cell
csv.field_size_limit(2**31 - 1)  # a cell may hold an image in base64


def require_value(cell: object) -> None:
    """Raises a ValueError for what a spreadsheet shows in place of text that it took for a formula."""
    if isinstance(cell, str) and _ERROR_VALUE.fullmatch(cell.strip()):
        raise ValueError(
            f"{cell.strip()} is a spreadsheet's error, and the text is lost. Import the column again, as text"
        )


def _records(grid: Sequence[Sequence[str]], path: Path) -> list[dict[str, str]]:
    """A grid's rows under the names in its header. Titles above it, empty rows and repeats of it are passed over."""
    rows = [(number, cells) for number, cells in enumerate(grid, 1) if "".join(cells).strip()]
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in rows]
    if len(rows) < 2:
        raise UserError(f"{path} must hold a header and at least one row.")
    usual, least = statistics.median_low(filled), min(max(filled), 2)
    # The header is the first row that is as full as most. It may lack its first name, above pandas' index.
    start = next(at for at, size in enumerate(filled) if size >= max(usual - (not rows[at][1][0].strip()), least))
    header = [cell.strip() for cell in rows[start][1]]
    if doubled := [name for name, count in Counter(filter(None, header)).items() if count > 1]:
        raise UserError(f"{path} has more than one column named {some(doubled)}.")
    records, first = [], next(at for at, name in enumerate(header) if name)
    for number, cells in rows[start + 1 :]:
        pairs = list(itertools.zip_longest(header, cells, fillvalue=""))
        if stray := [cell for name, cell in pairs[first:] if cell.strip() and not name]:
            raise UserError(
                f"{path}, row {number}, has {stray[0][:60]!r} in a column without a name. "
                "Put quotes around text that holds the separator, or name the column."
            )
        if [cell.strip() for cell in cells] != header:
            records.append({name: cell for name, cell in pairs if name})
    if not records:
        raise UserError(f"{path} must hold a header and at least one row.")
    return records


def _evenness(text: str, delimiter: str) -> int:
    """How many of the first rows this delimiter splits into the same number of cells."""
    rows = itertools.islice(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), _SAMPLED_ROWS)
    return max(Counter(len(cells) for cells in rows if len(cells) > 1).values(), default=0)


def delimiter_of(text: str) -> str:
    return max(_DELIMITERS, key=lambda each: _evenness(text, each))


def read_delimited(text: str, path: Path) -> list[dict[str, str]]:
    """
    >>> read_delimited('My run\\n\\nid;text\\n1;"Yes; a dog, too"\\n2;None', Path("a.csv"))
    [{'id': '1', 'text': 'Yes; a dog, too'}, {'id': '2', 'text': 'None'}]
    """
    text = re.sub(r"\Asep=.\n", "\n", text)  # a hint for Excel
    reader = csv.reader(io.StringIO(text), delimiter=delimiter_of(text), skipinitialspace=True, strict=True)
    try:
        return _records(list(reader), path)
    except csv.Error as error:
        raise UserError(
            f"{path}, line {reader.line_num}, has a stray or unclosed quote ({error}). "
            'Put such a cell in quotes, and double the quotes in it: "a ""b"" c".'
        ) from None


def read_workbook(path: Path) -> list[dict[str, str]]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    def text_of(value: object) -> str:
        whole = int(value) if isinstance(value, float) and value.is_integer() else value
        return "" if value is None else str(unescape(str(whole)))

    try:
        sheets = openpyxl.load_workbook(path, data_only=True).worksheets
    except (OSError, KeyError, ValueError, SyntaxError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot read {path} as an xlsx workbook: {error}.") from None
    grids = {sheet.title: [list(map(text_of, cells)) for cells in sheet.values] for sheet in sheets}
    filled = [title for title, grid in grids.items() if any(map(any, grid))]
    if len(filled) > 1:
        raise UserError(f"{path} has several sheets ({some(filled)}). Save the one to read as a file of its own.")
    return _records(grids[filled[0]] if filled else [], path)


def read_parquet(path: Path) -> list[dict[str, Any]]:
    import pyarrow.parquet

    try:
        rows: list[dict[str, Any]] = pyarrow.parquet.ParquetFile(path).read().to_pylist()
    except (OSError, pyarrow.ArrowException) as error:
        raise UserError(f"Cannot read {path} as a parquet file: {error}") from None
    if not rows:
        raise UserError(f"{path} has no rows.")
    return rows
