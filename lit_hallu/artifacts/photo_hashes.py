"""Hashes of the photos that a head was trained on, to tell later whether a scored photo is among them.

A hash is "DIGEST:THUMBNAIL": the start of the file's SHA-256, and a tiny thumbnail that also matches near copies.
A file that is made for sharing holds hashes `without_thumbnails`, which match only the very same files.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

from lit_hallu.data.near_copies import SignatureIndex, picture_signature
from lit_hallu.data.pictures import Picture
from lit_hallu.progress import progress

_DIGITS = 12


def _file_key(picture: Picture) -> str:
    """The same for a photo and for its versions with boxes blacked out."""
    return Picture(picture.path).key[:_DIGITS]


@lru_cache(maxsize=2**17)  # a head is written after every epoch
def _hash(path: Path, key: str) -> str:
    return f"{key}:{picture_signature(Picture(path))}"


def _hashes(pictures: list[Picture]) -> list[str]:
    with ThreadPoolExecutor(4) as pool:
        hashes = pool.map(lambda picture: _hash(picture.path, _file_key(picture)), pictures)
        return list(progress("Hashing photos", hashes, len(pictures), "photo"))


def hash_photos(pictures: Iterable[Picture | str | None]) -> list[str]:
    """The sorted hashes of the pictures. A string is taken to be a hash already."""
    given = set(pictures)
    photos = [each for each in given if isinstance(each, Picture)]
    hashes = _hashes(photos) if photos else []
    return sorted({*hashes, *(each for each in given if isinstance(each, str))})


def without_thumbnails(hashes: Iterable[str]) -> list[str]:
    return [each.partition(":")[0] for each in hashes]


def short_keys(pictures: Iterable[Picture]) -> list[str]:
    return sorted({picture.key[:_DIGITS] for picture in pictures})


def seen_pictures(hashes: Iterable[str], pictures: Iterable[Picture], look_alikes: Iterable[str] = ()) -> list[Picture]:
    """The pictures that match a hash, as the same file or as a near copy. Those in `look_alikes` are no copies."""
    signatures, distinct = dict(each.partition(":")[::2] for each in hashes), list(set(pictures))
    if not any(signatures.values()):
        return [each for each in distinct if each.key[:_DIGITS] in signatures or _file_key(each) in signatures]
    index, own = SignatureIndex(signatures.values()), (each.split(":") for each in _hashes(distinct))
    cleared = set(look_alikes)
    return [
        each
        for each, (key, near) in zip(distinct, own, strict=True)
        if key in signatures or (each.key[:_DIGITS] not in cleared and near in index)
    ]
