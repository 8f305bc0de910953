"""Short marks of the photos that a head was trained on, to tell later whether a scored photo is among them.

A mark is the start of the digest of the photo's file, then a colon and its signature, a thumbnail by which near copies
are known. A file that is made for sharing holds marks `without_thumbnails`, which know only the very same files.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

from lit_hallu.data.pictures import Picture
from lit_hallu.data.similar import SignatureIndex, picture_signature
from lit_hallu.progress import progress

_DIGITS = 12


def _file_key(picture: Picture) -> str:
    """The same for a photo and for its versions with boxes blacked out."""
    return Picture(picture.path).key[:_DIGITS]


@lru_cache(maxsize=2**17)  # a head is written after every epoch
def _mark(path: Path, key: str) -> str:
    return f"{key}:{picture_signature(Picture(path))}"


def _marks(pictures: list[Picture]) -> list[str]:
    with ThreadPoolExecutor(4) as pool:
        marks = pool.map(lambda picture: _mark(picture.path, _file_key(picture)), pictures)
        return list(progress("Marking photos", marks, len(pictures), "photo"))


def picture_marks(pictures: Iterable[Picture | str | None]) -> list[str]:
    """A string is a mark already."""
    given = set(pictures)
    photos = [each for each in given if isinstance(each, Picture)]
    marks = _marks(photos) if photos else []
    return sorted({*marks, *(each for each in given if isinstance(each, str))})


def without_thumbnails(marks: Iterable[str]) -> list[str]:
    return [mark.partition(":")[0] for mark in marks]


def short_keys(pictures: Iterable[Picture]) -> list[str]:
    return sorted({picture.key[:_DIGITS] for picture in pictures})


def seen_pictures(marks: Iterable[str], pictures: Iterable[Picture], look_alikes: Iterable[str] = ()) -> list[Picture]:
    """The pictures that are marked, and the near copies of any that is, but for the `short_keys` in `look_alikes`."""
    signatures, distinct = dict(mark.partition(":")[::2] for mark in marks), list(set(pictures))
    if not any(signatures.values()):
        return [each for each in distinct if each.key[:_DIGITS] in signatures or _file_key(each) in signatures]
    index, own = SignatureIndex(signatures.values()), (mark.split(":") for mark in _marks(distinct))
    cleared = set(look_alikes)
    return [
        each
        for each, (key, near) in zip(distinct, own, strict=True)
        if key in signatures or (each.key[:_DIGITS] not in cleared and near in index)
    ]
