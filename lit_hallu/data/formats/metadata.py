"""Label files with a record for each image or box, such as metadata.csv, read by the table in label_layouts.yaml."""

import csv
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from lit_hallu.data.folders import SUFFIXES, files_under
from lit_hallu.data.formats.object_lists import Label, cell_value, labels_of
from lit_hallu.data.formats.record_layouts import Layout, Record, apply_layouts
from lit_hallu.data.formats.yolo import names_in, read_names
from lit_hallu.data.photos import SPLIT_NAME, Split, Splits, class_name, named_photos, photo_id
from lit_hallu.data.pictures import Box, Picture, upright_size
from lit_hallu.errors import UserError, some
from lit_hallu.files import read_rows, read_text, schema_of
from lit_hallu.objects.lexicon import singular

TABLES = (".jsonl", ".csv", ".tsv", ".xlsx", ".parquet")
_TABLE = yaml.safe_load(Path(__file__).with_name("label_layouts.yaml").read_text(encoding="utf-8"))
_LAYOUTS = [Layout(**entry) for entry in _TABLE["layouts"]]
_IDS = ("image_id", "img_id")


@dataclass
class _Entry:
    labels: list[Label] = field(default_factory=list)
    absent: list[Label] = field(default_factory=list)
    captions: list[str] = field(default_factory=list)
    id: Any = None
    is_labelled: bool = False


def _captions(row: Record) -> list[str]:
    given: Any = next((row[column] for column in ("captions", "caption", "text") if column in row), None)
    is_remark = isinstance(given, str) and re.match(r"\s*[\[{]\s*\w", given)  # "[blurred] A dog [left]" is no list
    given = given if is_remark else cell_value(given) or []
    return list(filter(None, (" ".join(text.split()) for text in ([given] if isinstance(given, str) else given))))


def _rows(path: Path, records: Sequence[Record]) -> list[Record]:
    """With the fields that label_layouts.yaml describes. A map's keys become `image_key`."""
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


def _entries(
    path: Path, rows: Sequence[Record], listed: Mapping[str, str], default: str
) -> dict[str, dict[Path, _Entry]]:
    """By split, which a column or the first folder may name. Several rows may speak of one image."""
    splits: dict[str, dict[Path, _Entry]] = defaultdict(lambda: defaultdict(_Entry))
    for number, row in enumerate(rows, 1):
        own = next((row[key] for key in _IDS if row.get(key) not in (None, "")), None)
        file = row["photo"] if isinstance(row.get("photo"), str) else ""
        name = str(row.get("image_key") or file or ("" if own is None else own)).strip().replace("\\", "/")
        with schema_of(f"{path}, record {number} ({name[:60]}),"):
            if not name:
                raise KeyError("file_name")
            if file and Path(name).suffix.lower() not in SUFFIXES and not (path.parent / name).is_file():
                raise ValueError(f"{name[:60]!r} is not the name of an image file")
            folder = name.removeprefix("./").removeprefix("images/").removeprefix("data/").partition("/")[0]
            split = str(row.get("split") or "").strip().lower() or (folder if SPLIT_NAME.fullmatch(folder) else default)
            entry, shown = splits[split][path.parent / name], cell_value(row.get("shown"))
            entry.id, entry.is_labelled = own if file else None, entry.is_labelled or shown is not None
            entry.labels += labels_of(shown, listed)
            entry.absent += labels_of(row.get("absent", []), listed)
            entry.captions += [caption for caption in _captions(row) if caption not in entry.captions]
    return splits


def _require_sizes(located: Sequence[tuple[Box, tuple[int, int]]], place: object) -> None:
    """Corners, or shares of the image, would be blacked out in the wrong place."""
    fit_as_corners = all(x < w <= size[0] + 1 and y < h <= size[1] + 1 for (x, y, w, h), size in located)
    stick_out = any(x + w > size[0] + 2 or y + h > size[1] + 2 for (x, y, w, h), size in located)
    if located and ((fit_as_corners and stick_out) or all(max(box) <= 1 for box, _ in located)):
        raise UserError(f"The boxes in {place} must be [left, top, width, height] in pixels, and are not.")


def _read(entries: dict[Path, _Entry], empty: Split, place: object) -> Split:
    pictures = [
        Picture(file, upright_size(file) if any(box for _, box in entry.labels) else None)
        for file, entry in entries.items()
    ]
    located = [(box, each.size) for each in pictures for _, box in entries[each.path].labels if box and each.size]
    _require_sizes(located, place)
    named = named_photos([(each, entries[each.path].labels, entries[each.path].captions) for each in pictures])
    has_ids = len({entry.id for entry in entries.values()} - {None}) == len(entries)
    is_partial = any(entry.absent for entry in entries.values())  # then only what is listed was checked
    photos = {}
    for photo in named.values():
        entry = entries[photo.picture.path]
        photo = replace(photo, id=photo_id(entry.id), named_id=photo.stable_id) if has_ids else photo
        photos[photo.id] = replace(photo, absent=frozenset(dict(entry.absent))) if is_partial else photo
    unlabelled = tuple(own for own, photo in photos.items() if not entries[photo.picture.path].is_labelled)
    return replace(empty, photos=photos, unlabelled=unlabelled)


def _listed_classes(root: Path, anywhere: bool) -> dict[str, str]:
    """By their numbers in classes.txt, or by Open Images' codes."""
    if described := next(iter(sorted(root.glob("*class-descriptions*.csv"))), None):
        rows = csv.reader(read_text(described).splitlines())
        return {row[0]: class_name(row[1]) for row in rows if len(row) > 1 and row[0].startswith("/")}
    beside = root / "classes.txt"
    names = names_in(root) if anywhere else read_names(beside) if beside.is_file() else {}
    return {str(number): name for number, name in names.items()}


def splits_of_files(files: Mapping[Path, Sequence[Record]], root: Path) -> Splits:
    """Takes each label file's records, and the data set's folder."""
    paths, splits = list(files), defaultdict[str, dict[Path, _Entry]](dict)
    listed = _listed_classes(root, anywhere=paths[0].stem == "metadata" or paths[0].parent != root)
    for path, records in files.items():
        default = "all" if path.parent == root else path.parent.name
        for name, entries in _entries(path, _rows(path, records), listed, default).items():
            splits[name] |= entries
    lists = [each for entries in splits.values() for entry in entries.values() for each in (entry.labels, entry.absent)]
    # Typed by hand, "Dogs" and "dog" are one class. Capitals inside a name part its words, as in TrafficCone.
    spellings = {name.lower(): name for name in listed.values()}
    typed = {name.lower(): name for each in lists for name, _ in each if name.lower() not in spellings}
    spellings |= {lower: name if re.search("[a-z][A-Z]", name) else lower for lower, name in typed.items()}
    spellings |= {lower: spellings.get(singular(lower), spellings[lower]) for lower in typed}
    for each in lists:
        each[:] = [(spellings[name.lower()], box) for name, box in each]
    categories = tuple(dict.fromkeys([*listed.values(), *sorted({name for each in lists for name, _ in each})]))
    used = {file for entries in splits.values() for file in entries}
    folders = {file.parent for file in used if file.suffix}
    unused = sorted({file for folder in folders for file in files_under(folder, SUFFIXES, deep=False)} - used)
    note = f"{len(unused)} image(s) are not in {paths[0].name}, and are not used: {some((f.name for f in unused), 3)}."
    empty = Split({}, categories, notes=(note,) if unused else (), captions_optional=True, lists_classes=bool(listed))
    return {name: partial(_read, entries, empty, some(paths)) for name, entries in splits.items()}


def find_splits(root: Path) -> Splits:
    for pattern in _TABLE["files"]:
        if paths := sorted(path for path in root.glob(pattern) if path.suffix.lower() in TABLES):
            if len({path.parent for path in paths}) < len(paths):
                raise UserError(f"{root} has two tables for one folder: {some(paths)}. Give the path of one.")
            return splits_of_files({path: read_rows(path) for path in paths}, root)
    return {}


def find_files_beside_images(root: Path) -> Splits:
    """A JSON file for each image, as LabelMe writes."""
    paths = [path for image in files_under(root, SUFFIXES) if (path := image.with_suffix(".json")).is_file()]
    return splits_of_files({path: read_rows(path) for path in paths}, root) if paths else {}
