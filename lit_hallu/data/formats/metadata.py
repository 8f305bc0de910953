"""Label files with a record for each image or box, such as metadata.csv, read by the table in label_layouts.yaml."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from lit_hallu.data.folders import SUFFIXES, files_under
from lit_hallu.data.formats import assembly
from lit_hallu.data.formats.assembly import LabelledImage
from lit_hallu.data.formats.object_lists import cell_value, labels_of
from lit_hallu.data.formats.record_layouts import Layout, apply_layouts
from lit_hallu.data.photos import SPLIT_NAME, Split, Splits, photo_id
from lit_hallu.data.pictures import Picture, upright_size
from lit_hallu.errors import UserError, some
from lit_hallu.files import Record, read_rows, read_text, schema_of
from lit_hallu.objects.lexicon import singular

TABLES = (".jsonl", ".csv", ".tsv", ".xlsx", ".parquet")
_TABLE = yaml.safe_load(Path(__file__).with_name("label_layouts.yaml").read_text(encoding="utf-8"))
_LAYOUTS = [Layout(**entry) for entry in _TABLE["layouts"]]
_IDS = ("image_id", "img_id")
_Images = dict[str, dict[Path, LabelledImage]]  # by split and file


def _captions(row: Record) -> list[str]:
    given: Any = next((row[column] for column in ("captions", "caption", "text") if column in row), None)
    is_remark = isinstance(given, str) and re.match(r"\s*[\[{]\s*\w", given)  # "[blurred] A dog [left]" is no list
    given = given if is_remark else cell_value(given) or []
    return list(filter(None, (" ".join(text.split()) for text in ([given] if isinstance(given, str) else given))))


def _rows(path: Path, records: Sequence[Record]) -> list[Record]:
    """A file's records with the fields that label_layouts.yaml describes. A map's keys become `image_key`."""
    rows = apply_layouts(_LAYOUTS, records)[0]
    if len(rows) == 1 and rows[0].keys().isdisjoint(("photo", *_IDS)) and path.suffix.lower() not in TABLES[1:]:
        if not rows[0] or not all(isinstance(value, list | dict | None) for value in records[0].values()):
            raise UserError(f"{path} is in no known layout. A map must give image ids or names lists of objects.")
        values = (value if isinstance(value, dict) else {"objects": value} for value in records[0].values())
        keyed = zip(records[0], apply_layouts(_LAYOUTS, list(values))[0], strict=True)
        rows = [row | {"image_key": key} for key, row in keyed]
    for wanted, names in (("file_name", ("photo", "image_key", *_IDS)), ("objects", ("shown",))):
        if not any(name in row for row in rows for name in names):
            # A table's header is the first row that is as wide as most, so it is lost if most rows are too wide.
            raise UserError(
                f"{path} lacks {wanted!r} among its fields: {some(records[0])}."
                + ' A cell that holds commas needs quotes: "dog, cat".' * (path.suffix.lower() == ".csv")
            )
    return rows


def _images_by_split(path: Path, rows: Sequence[Record], listed: Mapping[str, str], default: str) -> _Images:
    """A column or the first folder may name a row's split, or else it is `default`. Rows about one image are joined."""
    splits: _Images = defaultdict(dict)
    for number, row in enumerate(rows, 1):
        given_id = next((row[key] for key in _IDS if row.get(key) not in (None, "")), "")
        file = row["photo"] if isinstance(row.get("photo"), str) else ""
        name = str(row.get("image_key") or file or given_id).strip().replace("\\", "/")
        with schema_of(f"{path}, record {number} ({name[:60]}),"):
            if not name:
                raise KeyError("file_name")
            picture, shown = Picture(path.parent / name), cell_value(row.get("shown"))
            if file and picture.path.suffix.lower() not in SUFFIXES and not picture.path.is_file():
                raise ValueError(f"{name[:60]!r} is not the name of an image file")
            folder = name.removeprefix("./").removeprefix("images/").removeprefix("data/").partition("/")[0]
            split = str(row.get("split") or "").strip().lower() or (folder if SPLIT_NAME.fullmatch(folder) else default)
            image = splits[split].setdefault(picture.path, LabelledImage(picture, is_labelled=False))
            image.id = photo_id(given_id) if file and str(given_id).strip() else None
            image.is_labelled |= shown is not None
            image.labels += labels_of(shown, listed)
            image.absent = (image.absent or []) + [name for name, _ in labels_of(row.get("absent", []), listed)]
            image.captions += [caption for caption in _captions(row) if caption not in image.captions]
    return splits


def _require_pixel_boxes(images: Sequence[LabelledImage], place: object) -> None:
    """Refuses boxes that are corners, or shares of the image, since they would be blacked out in the wrong place."""
    boxes = [(box, image.picture.size) for image in images for _, box in image.labels if box and image.picture.size]
    fit_as_corners = all(x < w <= size[0] + 1 and y < h <= size[1] + 1 for (x, y, w, h), size in boxes)
    stick_out = any(x + w > size[0] + 2 or y + h > size[1] + 2 for (x, y, w, h), size in boxes)
    if boxes and ((fit_as_corners and stick_out) or all(max(box) <= 1 for box, _ in boxes)):
        raise UserError(f"The boxes in {place} must be [left, top, width, height] in pixels, and are not.")


def _listed_classes(root: Path, anywhere: bool) -> dict[str, str]:
    """The classes by Open Images' codes, or by their numbers in classes.txt, or any other if `anywhere`."""
    if described := min(root.glob("*class-descriptions*.csv"), default=None):
        rows = csv.reader(read_text(described).splitlines())
        return {row[0]: assembly.class_name(row[1]) for row in rows if len(row) > 1 and row[0].startswith("/")}
    names = assembly.find_class_list(root) if anywhere or (root / "classes.txt").is_file() else {}
    return {str(number): name for number, name in names.items()}


def _unify_spellings(images: Sequence[LabelledImage], listed: Iterable[str]) -> list[str]:
    """Makes one class of names that were typed differently, such as "Dogs" and "dog". Returns all that occur."""
    names = [name for image in images for name in (*dict(image.labels), *(image.absent or ()))]
    spellings = {name.lower(): name for name in listed}
    typed = {name.lower(): name for name in names if name.lower() not in spellings}
    # Capitals inside a name part its words, as in TrafficCone.
    spellings |= {lower: name if re.search("[a-z][A-Z]", name) else lower for lower, name in typed.items()}
    spellings |= {lower: spellings.get(singular(lower), spellings[lower]) for lower in typed}
    for image in images:
        image.labels = [(spellings[name.lower()], box) for name, box in image.labels]
        image.absent = [spellings[name.lower()] for name in image.absent or ()]
    return sorted({spellings[name.lower()] for name in names})


def splits_of_files(files: Mapping[Path, Sequence[Record]], root: Path) -> Splits:
    """The splits of a data set in the folder `root`, given the records of each of its label files."""
    first, place = next(iter(files)), some(files)
    listed = _listed_classes(root, anywhere=first.stem == "metadata" or first.parent != root)
    splits: _Images = defaultdict(dict)
    for path, records in files.items():
        default = "all" if path.parent == root else path.parent.name
        for name, images in _images_by_split(path, _rows(path, records), listed, default).items():
            splits[name] |= images
    everything = [image for images in splits.values() for image in images.values()]
    classes = [*listed.values(), *_unify_spellings(everything, listed.values())]
    used = {image.picture.path for image in everything}
    folders = {file.parent for file in used if file.suffix}
    present = {file for folder in folders for file in files_under(folder, SUFFIXES, deep=False)}
    notes = assembly.unused_note(present - used, f"image(s) are not in {first.name}")

    def read(name: str) -> Split:
        images = assembly.with_ids(list(splits[name].values()), place)
        lists_absent = any(image.absent for image in images)  # if so, only the classes that are listed were checked
        for image in images:
            image.absent = image.absent if lists_absent else None
            if any(box for _, box in image.labels):
                image.picture = replace(image.picture, size=upright_size(image.picture.path))
        _require_pixel_boxes(images, place)
        return assembly.make_split(images, classes, place, notes, captions_optional=True, lists_classes=bool(listed))

    return {name: partial(read, name) for name in splits}


def find_splits(root: Path) -> Splits:
    for pattern in _TABLE["files"]:
        if paths := sorted(path for path in root.glob(pattern) if path.suffix.lower() in TABLES):
            if len({path.parent for path in paths}) < len(paths):
                raise UserError(f"{root} has two tables for one folder: {some(paths)}. Give the path of one.")
            return splits_of_files({path: read_rows(path) for path in paths}, root)
    return {}


def find_files_beside_images(root: Path) -> Splits:
    """The splits of a folder with a JSON file beside each image, as LabelMe writes."""
    paths = [path for image in files_under(root, SUFFIXES) if (path := image.with_suffix(".json")).is_file()]
    return splits_of_files({path: read_rows(path) for path in paths}, root) if paths else {}
