"""Near copies of a picture: the same one saved again, in another format, resized, mirrored or given quarter turns."""

import base64
import filecmp
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lit_hallu.data.photos import ROBOFLOW_NAME, Photo, coco_id
from lit_hallu.data.pictures import UNREADABLE, Picture, upright_size
from lit_hallu.errors import UserError
from lit_hallu.progress import progress

_COARSE, _FINE = 8, 32  # cells along a side
# By how much, of 255, any cell of a copy may differ. Resizing or turning moves fine cells more than saving does.
_COARSE_LEVELS, _SAVED_LEVELS, _RESIZED_LEVELS = 12, 16, 48
_LENGTH = _COARSE**2 + 8  # brightness, then two colour channels of 2 x 2 cells


def _cells(image: Image.Image, side: int) -> NDArray[np.uint8]:
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))


def _orientations(grid: NDArray[Any]) -> list[NDArray[Any]]:
    """The eight ways to mirror and turn a square grid. The first leaves it as it is."""
    return [np.rot90(side, turns) for side in (grid, grid[:, ::-1]) for turns in range(4)]


_BRIGHTNESS_CELLS = np.arange(_COARSE**2).reshape(_COARSE, _COARSE)
_COLOUR_CELLS = np.arange(_COARSE**2, _LENGTH).reshape(2, 2, 2)
# For each orientation, the order in which it has a signature's cells. [8, _LENGTH]
_ORDERS = np.hstack([np.reshape(_orientations(grid), (8, -1)) for grid in (_BRIGHTNESS_CELLS, _COLOUR_CELLS)])


def picture_signature(picture: Picture) -> str:
    """An 8 x 8 thumbnail as 96 characters, or "" if the file cannot be read. It shows the picture: keep it private."""
    try:
        image = Picture(picture.path).preview().convert("YCbCr")
    except UNREADABLE:
        return ""  # the check before the long work names it
    brightness, colours = _cells(image.getchannel(0), _COARSE), _cells(image, 2)[..., 1:]
    return base64.b64encode(brightness.tobytes() + colours.tobytes()).decode()


def signatures_of(pictures: Iterable[Picture]) -> list[str]:
    pictures = list(pictures)
    if len(pictures) < 2:
        return list(map(picture_signature, pictures))
    with ThreadPoolExecutor(4) as pool:
        return list(progress("Looking for copies", pool.map(picture_signature, pictures), len(pictures), "image"))


class SignatureIndex:
    """Takes signatures, and finds those that are near another. A picture of one flat colour is near none.

    >>> ramp = base64.b64encode(bytes(range(0, 216, 3))).decode()
    >>> SignatureIndex(["", ramp]).matches(ramp), ramp in SignatureIndex([])
    ([1], False)
    """

    def __init__(self, signatures: Iterable[str]) -> None:
        content = b"".join(base64.b64decode(each) or bytes(_LENGTH) for each in signatures)
        cells = np.frombuffer(content, np.uint8).reshape(-1, _LENGTH).astype(np.int16)
        self._order = np.argsort(cells[:, 0], kind="stable")
        self._cells = cells[self._order]  # [signatures, _LENGTH], sorted by the first cell to narrow a search
        self._firsts = self._cells[:, 0].copy()

    def matches(self, signature: str) -> list[int]:
        """The indices of the signatures that are near this one, in any of its orientations."""
        cells = np.frombuffer(base64.b64decode(signature), np.uint8).astype(np.int16)
        # Pictures without contrast all look alike, so the less there is, the less may differ.
        levels = min(_COARSE_LEVELS, int(np.ptp(cells[: _COARSE**2])) // 4) if signature else 0
        return sorted({at for turned in cells[_ORDERS] for at in self._near(turned, levels)}) if levels else []

    def _near(self, cells: NDArray[np.int16], levels: int) -> list[int]:
        start, end = np.searchsorted(self._firsts, np.array([cells[0] - levels, cells[0] + levels + 1], np.int16))
        near = start + np.flatnonzero(np.abs(self._cells[start:end, _COARSE**2 - 1] - cells[_COARSE**2 - 1]) <= levels)
        return self._order[near[np.abs(self._cells[near] - cells).max(1) <= levels]].tolist()

    def __contains__(self, signature: str) -> bool:
        return bool(self.matches(signature))


class Copies:
    """Takes pictures, and finds a picture's copies among them.

    With both files at hand, a finer look keeps apart two frames of a fixed camera in which something has moved.
    """

    def __init__(self, pictures: Sequence[Picture], signatures: Sequence[str]) -> None:
        self._paths, self._index = [picture.path for picture in pictures], SignatureIndex(signatures)
        self._equal: dict[str, list[int]] = defaultdict(list)
        for at, signature in enumerate(signatures):
            self._equal[signature].append(at)
        self._detail = lru_cache(maxsize=50_000)(self._read_detail)

    @staticmethod
    def _read_detail(path: Path) -> tuple[tuple[int, int] | None, NDArray[np.uint8]]:
        cells = _cells(Picture(path).preview().convert("YCbCr"), _FINE)
        return upright_size(path), cells // np.array([1, 2, 2], np.uint8)  # JPEG keeps colour less well

    def _agree(self, one: Path, other: Path) -> bool:
        (size, cells), (other_size, other_cells) = self._detail(one), self._detail(other)
        gaps = [np.abs(turned - other_cells).max() for turned in _orientations(cells.astype(np.int16))]
        only_saved = size == other_size and gaps[0] == min(gaps)
        return bool(min(gaps) <= (_SAVED_LEVELS if only_saved else _RESIZED_LEVELS))

    def of(self, picture: Picture, signature: str) -> list[int]:
        """The indices of the picture's copies, exact or near."""
        if near := self._index.matches(signature):
            return [at for at in near if self._agree(picture.path, self._paths[at])]
        equal = self._equal.get(signature, []) if signature else []
        return [at for at in equal if Picture(self._paths[at]).key == Picture(picture.path).key]


def is_same_photo(one: Photo, other: Photo) -> bool:
    """Whether two splits' photos with one id are the same. Without both files, only COCO's names can tell."""
    paths = one.picture.path, other.picture.path
    if not (one.picture.url or other.picture.url) and all(path.is_file() for path in paths):
        return filecmp.cmp(*paths, shallow=False)
    return paths[0] == paths[1] or all(coco_id(path.name) is not None for path in paths)


class CopyFinder:
    """Keeps copies of the scored pictures, and of the held-back photos, out of training. It decodes a file once.

    A picture with a `url` is COCO's. It is compared by its id elsewhere, and need not be downloaded.
    """

    def __init__(self, scored: Iterable[Picture]) -> None:
        self._scored = [Picture(path) for path in dict.fromkeys(picture.path for picture in scored)]
        self._signatures: dict[Path, str] = {}

    def _signatures_of(self, pictures: Sequence[Picture]) -> list[str]:
        new = [picture for picture in pictures if not picture.url and picture.path not in self._signatures]
        self._signatures |= zip((picture.path for picture in new), signatures_of(new), strict=True)
        return ["" if picture.url else self._signatures[picture.path] for picture in pictures]

    @cached_property
    def _copies(self) -> Copies:
        return Copies(self._scored, self._signatures_of(self._scored))

    def are_scored(self, pictures: Sequence[Picture]) -> list[bool]:
        signed = zip(pictures, self._signatures_of(pictures), strict=True)
        return [bool(signature and self._copies.of(picture, signature)) for picture, signature in signed]

    def hold_back(self, photos: Sequence[Photo], size: int) -> list[int]:
        """The indices of the first `size` photos, where a photo is taken together with its copies or not at all."""
        pictures = [photo.picture for photo in photos]
        signatures = self._signatures_of(pictures)
        copies = Copies(pictures, signatures)
        augmented = defaultdict(list)  # Roboflow's flipped and cropped versions keep their source's name
        for at, photo in enumerate(photos):
            if ROBOFLOW_NAME.fullmatch(photo.picture.path.stem):
                augmented[photo.stable_id].append(at)
        held: list[int] = []
        seen: set[int] = set()
        smallest = list(range(len(photos)))
        for start in range(len(photos)):
            if len(held) == size:
                break
            if start in seen:
                continue
            group = [start]
            seen.add(start)
            for at in group:
                related = {*copies.of(pictures[at], signatures[at]), *augmented.get(photos[at].stable_id, ())} - seen
                group += sorted(related)
                seen |= related
            held += group if len(held) + len(group) <= size else []
            smallest = min(smallest, group, key=len)
        if len(held or smallest) == len(photos):
            raise UserError(
                "The training images are all copies of one picture, so none can be held back for the guard."
            )
        return held or smallest
