"""What the readers of all layouts share. A reader lists `LabelledImage`s, and `make_split` makes a `Split` of them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lit_hallu.data.photos import UPLOAD_PREFIX, Photo, PhotoId, Split, in_order, name_id
from lit_hallu.data.pictures import Box, Picture
from lit_hallu.errors import UserError, some
from lit_hallu.files import read_text

Label = tuple[str, Box | None]  # a class, and its box if it was located
_CLASS_LISTS = ("classes.txt", "*.names", "labels/classes.txt", "*/_darknet.labels", "*/classes.txt", "*/*/classes.txt")


@dataclass
class LabelledImage:
    """What a layout's files say about one image. The fields mean what those of `Photo` do."""

    picture: Picture
    labels: list[Label] = field(default_factory=list)
    is_labelled: bool = True  # False if it may be empty, or may not have been labelled yet
    captions: list[str] = field(default_factory=list)
    absent: list[str] | None = None
    id: Any = None  # None where the layout gives none
    named_id: PhotoId | None = None


def class_name(text: str) -> str:
    """
    >>> class_name(" hot\\xa0\\uff44og. ")
    'hot dog'
    """
    return " ".join(unicodedata.normalize("NFKC", text).split()).rstrip(".")


def read_class_list(path: Path) -> dict[int, str]:
    """The classes in a file such as classes.txt, by the numbers of their lines, from 0."""
    lines = [class_name(line) for line in read_text(path).rstrip().splitlines()]
    if not lines or "" in lines:
        raise UserError(f"{path} must have a class on each line, and no empty line: a class's number is its line's.")
    return dict(enumerate(lines))


def find_class_list(root: Path) -> dict[int, str]:
    """The list of classes that a data set's folder holds, if any."""
    paths = next(filter(None, (sorted(root.glob(pattern)) for pattern in _CLASS_LISTS)), [])
    lists = [read_class_list(path) for path in paths]
    if any(names != lists[0] for names in lists):
        raise UserError(f"{some(paths)} list different classes.")
    return lists[0] if lists else {}


def finite_box(values: Iterable[Any], owner: str = "it") -> Box:
    """Raises a ValueError that names the `owner`, unless the values are four finite numbers."""
    x, y, width, height = map(float, values)
    if not math.isfinite(x + y + width + height):
        raise ValueError(f"{owner} has the box {values}")
    return x, y, width, height


def upright_box(box: Box, degrees: object) -> Box:
    """The upright box around one that is turned about its centre. CVAT keeps the angle in an attribute.

    >>> upright_box((10, 20, 40, 10), "90.0")
    (25.0, 5.0, 10.0, 40.0)
    """
    # Users can define an attribute of the same name, with any text.
    if not re.fullmatch(r"-?\d+(\.\d+)?", str(degrees)) or not (angle := math.radians(float(str(degrees)))):
        return box
    (x, y, width, height), cos, sin = box, abs(math.cos(angle)), abs(math.sin(angle))
    across, down = round(width * cos + height * sin, 2), round(width * sin + height * cos, 2)
    return round(x + (width - across) / 2, 2), round(y + (height - down) / 2, 2), across, down


def unused_note(files: Iterable[Path], problem: str) -> list[str]:
    """A note that counts and names the files that are passed over, if there are any."""
    names = [file.name for file in sorted(files)]
    return [f"{len(names)} {problem}, and are not used: {some(names, 3)}."] if names else []


def with_ids(images: Sequence[LabelledImage], place: object) -> list[LabelledImage]:
    """Unless each image has an id of its own, takes the ids from the file names, or from paths where names repeat."""
    paths = [image.picture.path for image in images]
    if doubled := [path.name for path, count in Counter(paths).items() if count > 1]:
        raise UserError(f"{place} lists {doubled[0]} more than once.")
    dated = all(path.name[:8].isdigit() for path in paths)
    uploaded = not dated and all(UPLOAD_PREFIX.match(path.name) for path in paths)
    named_ids = [name_id(path.name, uploaded) for path in paths]
    ids = [image.id for image in images]
    if len(set(ids) - {None}) < len(ids):
        ids = named_ids if len(set(map(type, named_ids))) == 1 else list(map(str, named_ids))
    depth = 0
    while len(set(ids)) < len(ids):
        depth += 1
        ids = ["/".join(path.parts[-depth:]) for path in paths]
    return [
        replace(image, id=image_id, named_id=None if named_id == image_id else named_id)
        for image, image_id, named_id in zip(images, ids, named_ids, strict=True)
    ]


def make_split(
    images: Iterable[LabelledImage], classes: Sequence[str], place: object, notes: Sequence[str], **fields: Any
) -> Split:
    """Takes images that have ids, and further `fields` of the split. Names that differ only in case are one class."""
    spellings = {name.lower(): name for name in sorted(classes)}
    photos, unlabelled = {}, []
    for image in sorted(images, key=lambda image: in_order(image.id)):
        boxes: dict[str, tuple[Box, ...]] = {}
        for name, box in image.labels:
            name = spellings[name.lower()]
            boxes[name] = boxes.get(name, ()) + ((box,) if box else ())
        absent = None if image.absent is None else frozenset(spellings[name.lower()] for name in image.absent)
        photos[image.id] = Photo(image.id, image.picture, boxes, tuple(image.captions), absent, image.named_id)
        if not image.is_labelled:
            unlabelled.append(image.id)
    if not any(photo.boxes for photo in photos.values()):
        notes = [*notes, f"No object is labelled in {place}, so its photos are taken to show no class."]
    categories = tuple(name for name in dict.fromkeys(classes) if spellings[name.lower()] == name)
    return Split(photos, categories, notes=tuple(notes), unlabelled=tuple(unlabelled), **fields)
