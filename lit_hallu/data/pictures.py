"""An image file as the model sees it: upright, in RGB, with some boxes blacked out."""

import glob
import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from PIL import Image, ImageOps

from lit_hallu.errors import UserError, some
from lit_hallu.files import digest, file_digest

Box = tuple[float, float, float, float]  # left, top, width, height

MAX_PIXELS = 256 * 10**6
# Pillow's own limit would refuse the 200-megapixel photos of some phones.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".heic"}


@dataclass(frozen=True)
class Picture:
    path: Path
    size: tuple[int, int] | None = None  # the width and height that the annotations give
    blackout: tuple[Box, ...] = ()
    url: str | None = None  # where the file comes from, if it is ours to download
    crop: tuple[int, int, int, int] | None = None  # left, top, right, bottom, in the upright picture
    noise: tuple[int, int] | None = None  # a diffusion step and a seed; added after the processor

    @cached_property
    def key(self) -> str:
        """Depends on the file's bytes and the boxes, not on its name."""
        changes = [{"crop": self.crop, "noise": self.noise}] if self.crop or self.noise else []
        return digest(file_digest(self.path), self.blackout and (self.blackout, self.size), *changes)

    def open(self) -> Image.Image:
        return self._upright().crop(self.crop) if self.crop else self._upright()

    def _upright(self) -> Image.Image:
        with Image.open(self.path) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise ValueError(f"it has {stored.size} pixels, and the limit is {MAX_PIXELS // 10**6} million")
            stored.load()
        upright = ImageOps.exif_transpose(stored)
        if self.size in (None, upright.size):
            return self._painted(upright)
        if self.size == stored.size:  # the boxes were drawn before the EXIF rotation
            painted = self._painted(stored)
            painted.info["exif"] = stored.getexif().tobytes()
            return ImageOps.exif_transpose(painted)
        raise ValueError(f"it has {upright.size} pixels, but its annotations say {self.size}")

    def _painted(self, image: Image.Image) -> Image.Image:
        if image.mode.startswith("I;16"):
            image = image.point(lambda value: value / 257)
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
        for x, y, width, height in self.blackout:
            image.paste("black", (math.floor(x), math.floor(y), math.ceil(x + width), math.ceil(y + height)))
        return image


def find_images(place: str) -> list[Picture]:
    """A file, a folder with its subfolders, or a glob. A name that exists is never read as a glob."""
    path = Path(place).expanduser()
    if path.is_file():
        return [Picture(path)]
    pattern = f"{glob.escape(str(path))}/**/*" if path.is_dir() else str(path)
    found = map(Path, glob.glob(pattern, recursive=True))  # noqa: PTH207 (it takes absolute patterns, and skips hidden files)
    pictures = [Picture(file) for file in sorted(found) if file.suffix.lower() in _SUFFIXES and file.is_file()]
    if not pictures:
        raise UserError(f"{place} holds no image file.")
    return pictures


def check(pictures: Iterable[Picture]) -> None:
    """Decode every file now, so that a bad one cannot end a run hours later."""

    def fault(picture: Picture) -> str | None:
        try:
            picture.open()
        except FileNotFoundError:
            return f"{picture.path} is missing"
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            return f"{picture.path}: {error}"
        return None

    with ThreadPoolExecutor(4) as pool:
        faults = [found for found in pool.map(fault, {p.path: p for p in pictures}.values()) if found]
    if faults:
        raise UserError(f"Cannot use {len(faults)} image(s): {some(faults, separator='; ')}.")
