"""Data sets with images inside them, from the hub or from a local parquet file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lit_hallu.data.download import HUB, patiently
from lit_hallu.data.pictures import picture_of
from lit_hallu.errors import UserError


def read_table(source: str, split: str, images: Sequence[str], cache: Path) -> Iterator[dict[str, Any]]:
    """A table's rows, with a `Picture` in each of the columns that `images` names."""
    import datasets
    import pyarrow.parquet

    path = Path(source).expanduser()
    try:
        if path.is_file() or path.suffix == ".parquet":
            # load_dataset would read brackets in the path as a pattern.
            rows = datasets.Dataset(pyarrow.parquet.read_table(path))
        else:
            rows = patiently(source, lambda: datasets.load_dataset(source, split=split), HUB)
        for column in images:
            rows = rows.cast_column(column, datasets.Image(decode=False))
    except UserError:
        raise
    except Exception as error:  # datasets passes on the errors of pyarrow and of the hub client
        raise UserError(f"Cannot load {source}: {error}") from None
    for row in rows:
        yield row | {column: picture_of(row[column]["bytes"], cache) for column in images}
