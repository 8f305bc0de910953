"""The image files in a folder or a glob, without our own outputs."""

import functools
import glob
import os
from collections.abc import Collection
from pathlib import Path

from pi_heif import register_heif_opener
from PIL import Image

from lit_hallu.errors import UserError, some
from lit_hallu.files import default_cache, read_json

register_heif_opener()
# Pillow also opens documents and data files, which are no photos. Only these are told by a file's first bytes.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "JPEG2000", "PPM", "AVIF", "HEIF")
_SUFFIX_FORMATS = (*_FORMATS, "MPO", "DIB", "TGA", "QOI")
SUFFIXES = frozenset(suffix for suffix, name in Image.registered_extensions().items() if name in _SUFFIX_FORMATS)


def is_image(path: Path) -> bool:
    """Whether a file is an image: by its suffix, so that a damaged one is reported, or else by its first bytes."""
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]).close()
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        return isinstance(error, Image.DecompressionBombError)
    return True


def _is_run_folder(folder: Path) -> bool:
    try:
        record = read_json(folder / "run.json") if (folder / "run.json").is_file() else None
    except UserError:
        return False
    return isinstance(record, dict) and "command" in record


def image_files(place: str | Path, cache: Path | None = None) -> tuple[list[Path], list[str]]:
    """The image files in a file, folder or glob, and notes. The part of `place` that exists is never a pattern."""
    path = Path(place).expanduser()
    if path.is_file():
        return [path], []
    base = next(folder for folder in (path, *path.parents) if folder.is_dir())
    pattern = "**/*" if base == path else str(path.relative_to(base))
    caches = {default_cache(cache).resolve(), default_cache().resolve()}

    @functools.cache
    def is_output(folder: Path) -> bool:
        return folder != base and (folder.resolve() in caches or _is_run_folder(folder) or is_output(folder.parent))

    names = glob.glob(pattern, root_dir=base, recursive=True)  # noqa: PTH207 (it skips hidden files)
    files = [file for file in sorted(base / name for name in names) if file.is_file() and not is_output(file.parent)]
    if _is_run_folder(base) or base.resolve() in caches:
        raise UserError(f"{base} is a run folder or the cache, whose files are never input.")
    images = [file for file in files if is_image(file)]
    skipped = [file.name for file in sorted(set(files) - set(images))]
    note = f"{len(skipped)} file(s) in {place} are no images, and are skipped: {some(skipped, 3)}."
    return images, [note] if skipped else []


def files_under(folder: Path, suffixes: Collection[str], deep: bool = True) -> list[Path]:
    """The files with these suffixes, in order, without hidden files and run folders."""
    files = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        inner = (name for name in folders if deep and not name.startswith((".", "__MACOSX")))
        folders[:] = [name for name in inner if not _is_run_folder(Path(parent, name))]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(file for file in files if file.suffix.lower() in suffixes)
