"""An image file as the model sees it: upright, in RGB, with some boxes blacked out."""

import hashlib
import io
import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from lit_hallu.data.folders import image_files
from lit_hallu.errors import UserError, some
from lit_hallu.files import digest, file_digest, write_bytes
from lit_hallu.progress import progress

Box = tuple[float, float, float, float]  # left, top, width, height

MAX_PIXELS = 256 * 10**6
# Pillow's own limit would refuse the 200-megapixel photos of some phones.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError)
_PREVIEW_SIDE = 128


def _eight_bits(image: Image.Image) -> Image.Image:
    """Scales deeper greys, which Pillow would clip. Floats and 32 bits get the first usual range that fits."""
    if image.mode not in ("I", "F") and not image.mode.startswith("I;16"):
        return image
    values = np.asarray(image)
    low, high = float(values.min()), float(values.max())
    whites = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    # Resampling overshoots a little, so a float's range has a margin.
    margin = 0.1 if image.mode == "F" else 0
    white = next((each for each in whites if -margin * each <= low and high <= (1 + margin) * each), None)
    if white is None or 0 < high < white / 15:
        raise ValueError(
            f"its values run from {low:g} to {high:g}, which does not tell what is black and what is white. "
            "Save it with 8 bits for each channel"
        )
    return Image.fromarray((values / (white / 255)).clip(0, 255).astype(np.uint8))


def _rgb(image: Image.Image) -> Image.Image:
    image = _eight_bits(image)
    if image.mode == "RGB" and not image.has_transparency_data:
        return Image.frombytes("RGB", image.size, image.tobytes())  # without the file's metadata
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


@dataclass(frozen=True)
class Picture:
    """An image file, and what to change in it. `Picture(Path("dog.jpg")).open()` gives a PIL image.

    Args:
        path: the file.
        size: the width and height that the annotations give, which tell whether boxes follow the EXIF rotation.
        blackout: boxes to paint black, as left, top, width and height in pixels.
        url: where to download the file from, if it is missing.
        crop: the part to keep, as left, top, right and bottom in the upright picture.
        noise: a diffusion step and a seed, for noise that is added after the model's processor.
    """

    path: Path
    size: tuple[int, int] | None = None
    blackout: tuple[Box, ...] = ()
    url: str | None = None
    crop: tuple[int, int, int, int] | None = None
    noise: tuple[int, int] | None = None

    @cached_property
    def key(self) -> str:
        """The picture's cache key. It depends on the file's bytes and on the changes, but not on the file's name."""
        changes = [{"crop": self.crop, "noise": self.noise}] if self.crop or self.noise else []
        return digest(file_digest(self.path), self.blackout and (self.blackout, self.size), *changes)

    def open(self) -> Image.Image:
        return self._upright().crop(self.crop) if self.crop else self._upright()

    def preview(self) -> Image.Image:
        """The unchanged picture, upright. A JPEG is decoded at a fraction of its size, which is quicker."""
        return _rgb(ImageOps.exif_transpose(self._stored(_PREVIEW_SIDE)))

    def _stored(self, least_side: int | None = None) -> Image.Image:
        with Image.open(self.path) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise ValueError(f"it has {stored.size} pixels, and the limit is {MAX_PIXELS // 10**6} million")
            if least_side:
                stored.draft(None, (least_side, least_side))
            stored.load()
        return stored

    def _upright(self) -> Image.Image:
        stored = self._stored()
        upright = ImageOps.exif_transpose(stored)
        if self.size in (None, upright.size):
            return self._painted(upright)
        if self.size == stored.size:  # the boxes were drawn before the EXIF rotation
            painted = self._painted(stored)
            painted.info["exif"] = stored.getexif().tobytes()
            return ImageOps.exif_transpose(painted)
        raise ValueError(f"it has {upright.size} pixels, but its annotations say {self.size}")

    def _painted(self, image: Image.Image) -> Image.Image:
        image = _rgb(image)
        for x, y, width, height in self.blackout:
            image.paste("black", (math.floor(x), math.floor(y), math.ceil(x + width), math.ceil(y + height)))
        return image


def upright_size(path: Path) -> tuple[int, int] | None:
    """The width and height by the file's header, or None for a bad file, which `check` reports if it is needed."""
    try:
        with Image.open(path) as image:
            orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)  # a PNG's own method decodes it
            is_turned = orientation in (5, 6, 7, 8) and image.format != "TIFF"  # Pillow itself turns a TIFF
            return (image.height, image.width) if is_turned else image.size
    except UNREADABLE:
        return None


def picture_of(content: bytes, cache: Path) -> Picture:
    """Stores an image file's bytes in the cache, and returns that picture."""
    path = cache / "images" / hashlib.sha256(content).hexdigest()
    if not path.exists():
        write_bytes(path, content)
    return Picture(path)


def picture_of_image(image: Image.Image | str | Path | Picture, cache: Path) -> Picture:
    """A user's image as a `Picture`. A path is checked, and a PIL image is stored in the cache without loss."""
    if isinstance(image, Picture):
        return image
    if isinstance(image, str | Path):
        check([picture := Picture(Path(image).expanduser())])
        return picture
    if not isinstance(image, Image.Image):
        raise UserError(f"An image must be a PIL image or a path, and not {type(image).__name__}.")
    try:
        _rgb(ImageOps.exif_transpose(image)).save(content := io.BytesIO(), "PNG", compress_level=1)
    except UNREADABLE as error:
        raise UserError(f"Cannot use the image: {error}.") from None
    return picture_of(content.getvalue(), Path(cache))


def find_images_counted(place: str | Path, cache: Path | None = None) -> tuple[list[Picture], list[str]]:
    """The images of a file, a folder with its subfolders, or a glob; and notes on what was skipped."""
    files, notes = image_files(place, cache)
    if not files:
        raise UserError(" ".join([f"{place} holds no image file.", *notes]))
    return [Picture(file) for file in files], notes


def find_images(place: str | Path, cache: Path | None = None) -> list[Picture]:
    return find_images_counted(place, cache)[0]


def check(pictures: Iterable[Picture]) -> None:
    """Decodes every file now, so that a bad one cannot end a run hours later."""

    def fault(picture: Picture) -> str | None:
        try:
            picture.open()
        except FileNotFoundError:
            return f"{picture.path} is missing"
        except UNREADABLE as error:
            return f"{picture.path}: {error}"
        return None

    files = {picture.path: picture for picture in pictures}.values()
    with ThreadPoolExecutor(4) as pool:
        verdicts = pool.map(fault, files)
        faults = list(filter(None, progress("Checking images", verdicts, len(files), "image") if files else ()))
    if faults:
        raise UserError(f"Cannot use {len(faults)} image(s): {some(faults, separator='; ')}.")
