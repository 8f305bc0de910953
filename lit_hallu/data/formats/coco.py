"""COCO's JSON, as COCO (also its panoptic files), LVIS, Roboflow, CVAT and Label Studio write it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lemminflect import getAllLemmas

from lit_hallu.data.download import download, extract
from lit_hallu.data.photos import (
    SPLIT_NAME,
    Photo,
    PhotoId,
    Split,
    Splits,
    by_category,
    class_name,
    name_id,
    photo_id,
    tidied,
    turned,
)
from lit_hallu.data.pictures import Box, Picture, upright_size
from lit_hallu.errors import UserError, some
from lit_hallu.files import json_values, read_json, read_text, schema_of

_PREFIX = re.compile(r"^(instances_|panoptic_|lvis_v[\d.]+_)")
_ROBOFLOW, _LABEL_STUDIO = "_annotations.coco.json", "result.json"
_PATTERNS = (
    "annotations/instances_*.json",
    "instances_*.json",
    "annotations/lvis_v*.json",
    "lvis_v*.json",
    "annotations/panoptic_*.json",
    "panoptic_*.json",
    _ROBOFLOW,
    f"*/{_ROBOFLOW}",
    _LABEL_STUDIO,
    f"*/{_LABEL_STUDIO}",
)
Entry = dict[str, Any]


def image_id(value: object) -> int:
    """The number in a benchmark's own files, whose images are COCO's. A user's photos join by their names.

    >>> [image_id(value) for value in (139, "139", "/coco/val2014/COCO_val2014_000000000139.jpg")]
    [139, 139, 139]
    """
    match = re.search(r"(\d+)(?:\.[A-Za-z]\w*|\.0)?$", str(value).strip())
    if not match:
        raise ValueError(f"{value!r} is neither an image id nor a COCO file name")
    return int(match[1])


def download_annotations(root: Path, split: str, url: str) -> None:
    for kind in ("instances", "captions"):
        member = f"annotations/{kind}_{split}.json"
        if not (root / member).exists():
            archive = f"annotations/annotations_trainval{split[-4:]}.zip"
            extract(download(f"{url}/{archive}", root / archive), member, root / member)


def split_name(path: Path) -> str:
    return path.absolute().parent.name if path.name in (_ROBOFLOW, _LABEL_STUDIO) else _PREFIX.sub("", path.stem)


def find_splits(root: Path) -> Splits:
    """The smallest first."""
    for pattern in _PATTERNS:
        if paths := [path for path in root.glob(pattern) if "image_info" not in path.name]:
            paths.sort(key=lambda path: (path.stat().st_size, path))
            return {split_name(path): partial(read_file, path) for path in paths}
    paths = [path for path in root.glob("annotations/*.json") if SPLIT_NAME.fullmatch(path.stem)]
    return {path.stem: partial(read_file, path) for path in sorted(paths)}


def _without_outline(entry: Entry) -> Entry:
    if entry.pop("segmentation", None):  # most of a file's size, and we use boxes
        entry["segmentation"] = True
    return entry


def load(path: Path) -> Any:
    """A JSON file's value, or a list of those of its lines."""
    if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz"):
        raise UserError(f"{path} is an archive. Unpack it, and give the path of its folder.")
    values = json_values(read_text(path), path, _without_outline)
    return values[0] if len(values) == 1 else values


def _captions(path: Path, split: str) -> dict[PhotoId, list[str]]:
    captions: dict[PhotoId, list[str]] = defaultdict(list)
    file = path.with_name(f"captions_{split}.json")
    if file.exists() and file != path:
        with schema_of(file):
            for entry in read_json(file)["annotations"]:
                if caption := " ".join(entry["caption"].split()):
                    captions[photo_id(entry["image_id"])].append(caption)
    return captions


def _file_name(image: Entry) -> str:
    """LVIS gives only an address, which ends in COCO's split and the name."""
    if "file_name" not in image and "coco_url" in image:
        return "/".join(image["coco_url"].split("/")[-2:])
    return image["file_name"].replace("\\", "/")


def _placing(root: Path, split: str, names: Sequence[str]) -> tuple[Callable[[str], Path], bool]:
    """Where the images lie, judged by a few of them; and whether that is COCO's own layout."""
    folders = [root / split, root / "images" / split, root / "images", root, root / "data"]
    sample = names[:: max(len(names) // 20, 1)]
    for folder in folders:
        if any((folder / name).is_file() for name in sample):
            return folder.joinpath, folder == folders[0]
    are_unique = len({Path(name).name for name in names}) == len(set(names))
    for folder in folders:  # Label Studio may write the path that the file had on its server
        if are_unique and any((folder / Path(name).name).is_file() for name in sample):
            return lambda name: folder / Path(name).name, False  # noqa: B023
    return folders[0].joinpath, True


def _classes(categories: Sequence[Entry], used: Collection[str]) -> tuple[str, ...]:
    """Without the unused rows that only head others: Roboflow adds one, such as `dogs` above `dog`."""
    names = [class_name(category["name"]) for category in categories]
    parents = {str(each.get("supercategory")) for each in categories if each.get("supercategory") != each["name"]}
    lowered = {name.lower() for name in used}

    def is_parent(name: str) -> bool:
        singulars = {*getAllLemmas(name.lower(), "NOUN").get("NOUN", ()), {"people": "person"}.get(name.lower())}
        return name in parents or bool((singulars - {name.lower()}) & lowered)

    return tuple(dict.fromkeys(name for name in names if name in used or not is_parent(name)))


def _labels(content: Entry, categories: dict[PhotoId, str], path: Path) -> dict[PhotoId, list[tuple[str, Box]]]:
    labels: dict[PhotoId, list[tuple[str, Box]]] = defaultdict(list)
    entries = [  # a panoptic annotation holds all of an image's objects
        {"image_id": annotation["image_id"], **entry}
        for annotation in content["annotations"]
        for entry in annotation.get("segments_info", [annotation])
    ]
    if unknown := {photo_id(entry["category_id"]) for entry in entries} - categories.keys():
        raise UserError(f"{path} uses category ids that it does not list: {some(map(repr, unknown))}.")
    for entry in entries:
        x, y, width, height = map(float, entry["bbox"])
        if not math.isfinite(x + y + width + height):
            raise ValueError(f"image {entry['image_id']} has the box {entry['bbox']}")
        attributes = entry.get("attributes")
        # An outline's box already takes in all of it.
        angle = attributes.get("rotation") if isinstance(attributes, dict) and not entry.get("segmentation") else None
        box = turned((x, y, width, height), angle)
        labels[photo_id(entry["image_id"])].append((categories[photo_id(entry["category_id"])], box))
    return labels


def _mend_label_studio(content: Entry, place: Callable[[str], Path]) -> tuple[Entry, tuple[str, ...]]:
    """The content with each file once and in its upright frame, and notes.

    Label Studio lists a file again for each annotation, the newest first. It gives the size before the EXIF rotation,
    and scales polygons by that size, but rectangles by the upright one.
    """
    images: dict[str, Entry] = {}
    scales = {}
    for image in content["images"]:
        if (name := _file_name(image)) not in images:
            images[name], width, height = image, image["width"], image["height"]
            if upright_size(place(name)) == (height, width):
                images[name] = image | {"width": height, "height": width}
                scales[image["id"]] = (height / width, width / height) * 2
    annotations = [
        entry
        | {"bbox": [round(value * by, 2) for value, by in zip(entry["bbox"], scales[entry["image_id"]], strict=True)]}
        if entry.get("segmentation") and entry["image_id"] in scales
        else entry
        for entry in content["annotations"]
    ]
    doubled = [Path(name).name for name, count in Counter(map(_file_name, content["images"])).items() if count > 1]
    note = f"{len(doubled)} image(s) were annotated more than once, and the newest is used: {some(doubled, 3)}."
    return content | {"images": list(images.values()), "annotations": annotations}, (note,) if doubled else ()


def read_file(path: Path, url: str | None = None, content: Any = None) -> Split:
    """One annotations file, or its `content` if that has been loaded. With `url`, pictures can be downloaded."""
    content, split = content or load(path), split_name(path)
    root = path.parent.parent if path.parent.name == "annotations" else path.parent
    captions, photos = _captions(path, split), {}
    if not isinstance(content, dict):
        raise UserError(f"{path} is not in COCO's format. Give the file's own path, and not its folder's.")
    notes: tuple[str, ...] = ()
    with schema_of(path):
        place, own_layout = _placing(root, split, [_file_name(image) for image in content["images"]])
        if isinstance(info := content.get("info"), dict) and info.get("contributor") == "Label Studio":
            content, notes = _mend_label_studio(content, place)
        images = {photo_id(image["id"]): image for image in content["images"]}
        if len(images) < len(content["images"]):
            counts = Counter(photo_id(image["id"]) for image in content["images"])
            raise UserError(f"{path} lists these image ids more than once: {some(n for n in counts if counts[n] > 1)}.")
        if not images:
            raise UserError(f"{path} lists no images.")
        categories = {photo_id(category["id"]): class_name(category["name"]) for category in content["categories"]}
        if nameless := [number for number, name in categories.items() if not name]:
            raise UserError(f"{path} gives no name to the categories {some(nameless)}.")
        labels = _labels(content, categories, path)
        if labels and not labels.keys() & images.keys():
            raise UserError(f"{path} annotates only image ids that it does not list: {some(labels)}.")
        own_layout = own_layout and path.name.startswith("instances_")
        numbered = all(isinstance(number, int) for number in images)
        for number in sorted(images, key=None if numbered else str):
            image, boxes = images[number], by_category(labels.get(number, ()))
            name, absent = _file_name(image), None
            file = root / split / Path(name).name if url else place(name)  # a downloaded name must stay in the folder
            size = int(image.get("width") or 0), int(image.get("height") or 0)
            picture = Picture(file, size if all(size) else upright_size(file), url=url and f"{url}/{split}/{file.name}")
            if "neg_category_ids" in image:
                absent = frozenset(categories[photo_id(each)] for each in image["neg_category_ids"])
                # Some instances of these have no box, so blacking out the others would not remove the class.
                boxes |= {categories[photo_id(each)]: () for each in image.get("not_exhaustive_category_ids", ())}
            own = number if numbered else str(image["id"]).strip()
            named = None if url or own_layout else name_id(name, uploaded=path.name == _LABEL_STUDIO)
            photos[own] = Photo(own, picture, boxes, tuple(captions.get(number, ())), absent, named)
        used = {category for photo in photos.values() for category in (*photo.boxes, *(photo.absent or ()))}
        synonyms = {
            class_name(each["name"]): tuple(each["synonyms"]) for each in content["categories"] if "synonyms" in each
        }
        bare = tuple(own for own, photo in photos.items() if not photo.boxes and photo.absent is None)
        return tidied(Split(photos, _classes(content["categories"], used), synonyms, notes, unlabelled=bare), path)


def read_split(root: Path, split: str, url: str | None = None) -> Split:
    """A split of a folder in COCO's own layout."""
    path = root / "annotations" / f"instances_{split}.json"
    if not path.exists():
        raise UserError(f"{path} does not exist. This folder's splits are {some(sorted(find_splits(root))) or 'none'}.")
    return read_file(path, url)
