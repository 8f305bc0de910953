"""Pascal VOC: an XML file for each image, with splits in ImageSets or in folders."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from xml.etree import ElementTree

from lit_hallu.data.folders import SUFFIXES, files_under
from lit_hallu.data.formats.yolo import names_in
from lit_hallu.data.photos import SPLIT_NAME, Split, Splits, class_name, named_photos, tidied, turned
from lit_hallu.data.pictures import Box, Picture, upright_size
from lit_hallu.errors import UserError, some
from lit_hallu.files import read_text, schema_of

_ANNOTATIONS, _IMAGES = ("Annotations", "annotations", "labels", "xmls"), ("JPEGImages", "images")


@dataclass(frozen=True)
class _Record:
    file_name: str
    size: tuple[int, int] | None
    objects: list[tuple[str, list[float], str | None]]  # a name; left, top, right and bottom, or no box; an angle


def _record(path: Path) -> _Record:
    try:
        tree = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        raise UserError(f"Cannot read {path} as XML: {error}.") from None
    with schema_of(path):
        if tree.tag != "annotation":
            raise ValueError(f"Pascal VOC's files begin with <annotation>, and not <{tree.tag}>")
        objects = []
        for each in tree.findall("object"):  # not the parts inside one, such as a person's hand
            box = each.find("bndbox")
            corners = [] if box is None else [float(box.findtext(tag, "")) for tag in ("xmin", "ymin", "xmax", "ymax")]
            if not (name := class_name(each.findtext("name", ""))) or not math.isfinite(sum(corners)):
                raise ValueError("an object has no name, or a box that is not four numbers")
            objects.append((name, corners, each.findtext("attributes/attribute[name='rotation']/value")))
        width, height = (int(float(tree.findtext(f"size/{side}", "").strip() or 0)) for side in ("width", "height"))
    name = tree.findtext("filename", "").strip().replace("\\", "/").rpartition("/")[2]
    return _Record(name, (width, height) if width and height else None, objects)


def _box(corners: Sequence[float], first: float) -> Box:
    left, top, right, bottom = corners
    return round(left - first, 6), round(top - first, 6), round(right - left + first, 6), round(bottom - top + first, 6)


def _inner(root: Path, names: Sequence[str]) -> Path:
    return next((root / name for name in names if (root / name).is_dir()), root)


def _read(root: Path, listing: Path | None, records: Callable[[], dict[Path, _Record]], listed: Sequence[str]) -> Split:
    annotations, folder, everything = _inner(root, _ANNOTATIONS), _inner(root, _IMAGES), records()
    files = [file for file in everything if file.is_relative_to(annotations)]
    if listing:
        files = [annotations / f"{line.strip()}.xml" for line in read_text(listing).splitlines() if line.strip()]
        if missing := [file.name for file in files if file not in everything]:
            raise UserError(f"{listing} names images that {annotations} lacks: {some(missing)}.")
    if not files:
        raise UserError(f"{listing or root} lists no images.")
    images = {image.with_suffix(""): image for image in files_under(folder, SUFFIXES)}
    # VOC counts pixels from 1. Most labelling tools count from 0, which a corner below 1 gives away.
    first = float(all(min(box) >= 1 for record in everything.values() for _, box, _ in record.objects if box))
    entries = []
    for file in dict.fromkeys(files):
        record, stem = everything[file], folder / file.relative_to(annotations).with_suffix("")
        # The name inside goes stale when files are renamed.
        image = images.get(stem) or stem.with_name(record.file_name or f"{stem.name}.jpg")
        boxes = [(name, turned(_box(box, first), angle) if box else None) for name, box, angle in record.objects]
        entries.append((Picture(image, record.size or upright_size(image)), boxes, ()))
    named = sorted({name for record in everything.values() for name, _, _ in record.objects})
    if not named:
        raise UserError(
            f"The XML files in {annotations} list no object. Pascal VOC has no polygons: export those as COCO."
        )
    unused = [] if listing else sorted(set(images.values()) - {picture.path for picture, _, _ in entries})
    note = f"{len(unused)} image(s) have no XML file, and are not used: {some((file.name for file in unused), 3)}."
    with schema_of(root):
        photos, classes = named_photos(entries), tuple(dict.fromkeys([*listed, *named]))
    split = Split(photos, classes, notes=(note,) if unused else (), lists_classes=bool(listed))
    return tidied(split, listing or root)


def _listed_classes(root: Path) -> list[str]:
    """A class that no photo shows is known only from a list: CVAT's labelmap.txt, classes.txt, or VOC's dog_val.txt."""
    if not (path := root / "labelmap.txt").exists():
        lists = [file.stem.rpartition("_") for file in sorted(root.glob("ImageSets/Main/*_*.txt"))]
        by_class = [name for name, _, split in lists if (root / f"ImageSets/Main/{split}.txt").exists()]
        return list(names_in(root).values()) or by_class
    names = (line.partition(":")[0].strip() for line in read_text(path).splitlines() if not line.startswith("#"))
    return [name for name in names if name not in ("", "background")]


def find_splits(root: Path) -> Splits:
    def has_records(folder: Path) -> bool:
        inner = _inner(folder, _ANNOTATIONS)
        return any(inner.glob("*.xml") if inner == folder else inner.rglob("*.xml"))

    sources: dict[str, tuple[Path, Path | None]]
    if has_records(root):
        lists = {file.stem: file for file in sorted(root.glob("ImageSets/Main/*.txt"))}
        # dog_train.txt, beside train.txt, says which of those images show a dog.
        sources = {
            name: (root, file)
            for name, file in lists.items()
            if "_" not in name or name.rpartition("_")[2] not in lists
        }
        sources = sources or {"all": (root, None)}
    else:
        folders = (folder for folder in sorted(root.glob("*/")) if SPLIT_NAME.fullmatch(folder.name))
        sources = {folder.name: (folder, None) for folder in folders if has_records(folder)}

    @cache
    def records() -> dict[Path, _Record]:
        """Of all splits, since together they tell which classes were looked for."""
        folders = dict.fromkeys(_inner(folder, _ANNOTATIONS) for folder, _ in sources.values())
        return {file: _record(file) for folder in folders for file in files_under(folder, {".xml"})}

    listed = _listed_classes(root) if sources else []
    return {name: partial(_read, folder, listing, records, listed) for name, (folder, listing) in sources.items()}
