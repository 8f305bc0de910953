"""Which layout a folder is in, and which of its splits are meant for training and for scoring."""

import re
from collections.abc import Collection
from pathlib import Path

from lit_hallu.data.formats import coco, metadata, voc, yolo
from lit_hallu.data.photos import Splits
from lit_hallu.errors import UserError, some
from lit_hallu.files import read_rows

TRAIN, VAL = "train2017", "val2017"
# The usual names of the split that each default stands for, in order of preference.
_USUAL = {TRAIN: (r"train(ing)?\d*", "trainval"), VAL: (r"(val|valid|validation|dev)\d*", r"test(ing)?\d*")}
_KEYS = {TRAIN: "data.train", VAL: "data.val"}


def _splits_of_file(path: Path) -> Splits:
    if path.suffix.lower() in (".yaml", ".yml"):
        return yolo.splits_of_file(path)
    content = read_rows(path) if path.suffix.lower() in metadata.TABLES else coco.load(path)
    records = content if isinstance(content, list) else [content]
    if not records or not all(isinstance(record, dict) for record in records):
        raise UserError(f"{path} is in no known layout. A map must give image ids or names lists of objects.")
    if len(records) == 1 and ("images" in records[0] or {"annotations", "categories"} <= records[0].keys()):
        return {coco.split_name(path): lambda: coco.read_file(path, content=records[0])}
    return metadata.splits_of_files({path: records}, path.parent)


def find_splits(place: Path) -> Splits:
    """The splits of a data set's folder, or of one annotations file."""
    if not place.exists():
        raise UserError(f"{place} does not exist.")
    if place.is_file():
        return _splits_of_file(place)
    # A file that names its layout comes before labels that are only known by where they lie.
    by_file = (coco.find_splits, metadata.find_splits, yolo.find_configured_splits)
    by_labels = (voc.find_splits, yolo.find_splits, metadata.find_files_beside_images)
    for find in (*by_file, *by_labels):
        if splits := find(place):
            return splits
    years = sorted(folder for folder in place.glob("VOC*/") if folder.name != "VOCcode")  # VOCdevkit/VOC2012
    if len(years) > 1:
        raise UserError(f"{place} has several data sets: {some(year.name for year in years)}. Give the path of one.")
    if years:
        return find_splits(years[0])
    raise UserError(
        f"{place} holds no annotations in a known layout: COCO's annotations/instances_SPLIT.json, "
        "_annotations.coco.json or result.json; LVIS's lvis_v1_SPLIT.json; YOLO's data.yaml or classes.txt; "
        "Pascal VOC's XML files; or metadata.jsonl or metadata.csv. "
        "Give the path of a label file that has another name. For images without annotations, use data.images."
    )


def is_for_scoring(name: str) -> bool:
    return any(re.fullmatch(pattern, name, re.IGNORECASE) for pattern in _USUAL[VAL])


def choose_split(names: Collection[str], given: str, default: str, place: object) -> str:
    """The split that was `given`. If that is a `default` which does not exist: the usual one, or the only one.

    >>> choose_split(["test", "train", "valid"], VAL, VAL, "pets")
    'valid'
    """
    if given in names:
        return given
    if given == default:
        matches = ([name for name in names if re.fullmatch(each, name, re.IGNORECASE)] for each in _USUAL[default])
        if len(usual := next(filter(None, matches), list(names))) == 1:
            return usual[0]
    problem = "Cannot tell which split is meant" if given == default else f"There is no split {given}"
    raise UserError(f"{problem}: {place} has the splits {some(sorted(names), 12)}. Name one with {_KEYS[default]}.")
