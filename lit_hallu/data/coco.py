"""A split of any folder in COCO's layout."""

import contextlib
import io
import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from pycocotools.coco import COCO

from lit_hallu.data.download import download, extract
from lit_hallu.data.pictures import Box, Picture
from lit_hallu.errors import UserError, some
from lit_hallu.files import read_json, schema_of
from lit_hallu.objects.lexicon import Lexicon

COCO_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})")


@dataclass(frozen=True)
class Photo:
    id: int
    picture: Picture
    boxes: dict[str, tuple[Box, ...]]  # by category name
    captions: tuple[str, ...]

    def truth(self, lexicon: Lexicon) -> set[str]:
        """CHAIR's truth: the annotated classes, and those that the reference captions name."""
        return {lexicon.name_of(category) for category in self.boxes} | lexicon.named(self.captions)


@dataclass(frozen=True)
class Split:
    photos: dict[int, Photo]
    categories: tuple[str, ...]


def image_id(value: object) -> int:
    """
    >>> [image_id(value) for value in (139, "139", "/coco/val2014/COCO_val2014_000000000139.jpg")]
    [139, 139, 139]
    """
    match = re.search(r"(\d+)(?:\.[A-Za-z]\w*|\.0)?$", str(value).strip())
    if not match:
        raise ValueError(f"{value!r} is neither an image id nor a COCO file name")
    return int(match[1])


def _without_outline(entry: dict[str, Any]) -> dict[str, Any]:
    entry.pop("segmentation", None)  # most of a file's size, and we use boxes
    return entry


def _index(path: Path) -> COCO:
    """COCO(path) would read in the locale's encoding, and print."""
    coco = COCO()
    coco.dataset = read_json(path, _without_outline)
    with schema_of(path), contextlib.redirect_stdout(io.StringIO()):
        for image in coco.dataset.get("images", []):
            image["id"] = image_id(image["id"])
        for number, annotation in enumerate(coco.dataset["annotations"]):
            annotation.update(id=number, image_id=image_id(annotation["image_id"]))
            annotation.setdefault("category_id", None)  # a captions file may list categories too
        coco.createIndex()
    return coco


def download_annotations(root: Path, split: str, url: str) -> None:
    for kind in ("instances", "captions"):
        member = f"annotations/{kind}_{split}.json"
        if not (root / member).exists():
            archive = f"annotations/annotations_trainval{split[-4:]}.zip"
            extract(download(f"{url}/{archive}", root / archive), member, root / member)


def splits_in(root: Path) -> list[str]:
    """The smallest first."""
    paths = sorted((root / "annotations").glob("instances_*.json"), key=lambda path: path.stat().st_size)
    return [path.stem.removeprefix("instances_") for path in paths]


def find_photos(splits: Iterable[Split], ids: set[int]) -> tuple[dict[int, Photo], tuple[str, ...]]:
    """Reads splits until every id is found. Returns the photos and the categories."""
    found: dict[int, Photo] = {}
    for split in splits:
        if twice := [
            number for number in found.keys() & split.photos.keys() if found[number].boxes != split.photos[number].boxes
        ]:
            raise UserError(
                f"Two splits annotate the image ids {some(twice)} differently. Name the split with data.val."
            )
        found |= {number: split.photos[number] for number in ids & split.photos.keys()}
        if found.keys() == ids:
            return found, split.categories
    raise UserError(f"The annotations lack the images {some(sorted(ids - found.keys()))}.")


def read_split(root: Path, split: str, url: str | None = None) -> Split:
    """With `url`, pictures know where they can be downloaded."""
    path = root / "annotations" / f"instances_{split}.json"
    if not path.exists():
        present = splits_in(root)
        hint = f"This folder's splits are {some(sorted(present))}: set data.train and data.val." if present else ""
        raise UserError(f"{path} does not exist. {hint or 'data.root must be a folder in COCO layout.'}")
    instances = _index(path)
    captions_path = path.with_name(f"captions_{split}.json")
    captions: dict[int, tuple[str, ...]] = {}
    if captions_path.exists():
        with schema_of(captions_path):
            for number, entries in _index(captions_path).imgToAnns.items():
                captions[number] = tuple(filter(None, (" ".join(entry["caption"].split()) for entry in entries)))

    photos = {}
    with schema_of(path):
        counts = Counter(image["id"] for image in instances.dataset["images"])
        if doubled := [number for number, count in counts.items() if count > 1]:
            raise UserError(f"{path} lists these image ids more than once: {some(doubled)}.")
        categories = {category["id"]: category["name"].strip() for category in instances.dataset["categories"]}
        if nameless := [number for number, name in categories.items() if not name]:
            raise UserError(f"{path} gives no name to the categories {some(nameless)}.")
        if unknown := {entry["category_id"] for entry in instances.anns.values()} - categories.keys():
            raise UserError(f"{path} uses category ids that it does not list: {some(map(repr, unknown))}.")
        for number, image in sorted(instances.imgs.items()):
            name = PurePosixPath(image["file_name"].replace("\\", "/"))
            size = (int(image["width"]), int(image["height"]))
            if url:  # a downloaded name must not lead out of the folder
                picture = Picture(root / split / name.name, size, url=f"{url}/{split}/{name.name}")
            else:
                picture = Picture(root / split / name, size)
            boxes: dict[str, tuple[Box, ...]] = {}
            for annotation in instances.imgToAnns[number]:
                x, y, width, height = map(float, annotation["bbox"])
                if not math.isfinite(x + y + width + height):
                    raise ValueError(f"image {number} has the box {annotation['bbox']}")
                category = categories[annotation["category_id"]]
                boxes[category] = (*boxes.get(category, ()), (x, y, width, height))
            photos[number] = Photo(number, picture, boxes, captions.get(number, ()))
    if not photos:
        raise UserError(f"{path} lists no images.")
    return Split(photos, tuple(categories.values()))
