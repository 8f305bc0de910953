"""A benchmark's images, where they are published apart from its questions."""

from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from lit_hallu.data.download import unpacked
from lit_hallu.data.formats.tables import read_table
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError, some
from lit_hallu.files import schema_of


def _in_folder(folder: Path, names: set[str]) -> dict[str, Picture]:
    """A folder's files by their paths' endings, since archives differ in outer folders. The shallowest counts."""
    depths = {len(PurePosixPath(name).parts) for name in names}
    paths = sorted(folder.rglob("*"), key=lambda path: (-len(path.parts), path))
    return {"/".join(path.parts[-depth:]): Picture(path) for path in paths for depth in depths}


def named_pictures(
    place: str, names: Iterable[str], split: str, name_of: Callable[[dict[str, Any]], str], cache: Path
) -> dict[str, Picture]:
    """The images by name, from a folder, a zip file, or a table (hub id or parquet) whose rows `name_of` names."""
    path, wanted = Path(place).expanduser(), set(names)
    if not wanted:
        return {}
    if path.is_dir() or path.suffix.lower() == ".zip":
        pictures = _in_folder(unpacked(place, cache), wanted)
    else:
        with schema_of(place):
            pictures = {name_of(row): row["image"] for row in read_table(place, split, ["image"], cache)}
    if missing := sorted(wanted - pictures.keys()):
        raise UserError(f"{place} lacks {len(missing)} of {len(wanted)} images: {some(missing)}.")
    return pictures
