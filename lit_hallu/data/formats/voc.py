"""Pascal VOC: an XML file for each image, with splits in ImageSets or in folders."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from xml.etree import ElementTree

from lit_hallu.data.folders import SUFFIXES, files_under
from lit_hallu.data.formats import assembly
from lit_hallu.data.photos import SPLIT_NAME, Split, Splits
from lit_hallu.data.pictures import Box, Picture, upright_size
from lit_hallu.errors import UserError, some
from lit_hallu.files import read_text, schema_of

_ANNOTATIONS, _IMAGES = ("Annotations", "annotations", "labels", "xmls"), ("JPEGImages", "images")


@dataclass(frozen=True)
class _XmlFile:
    image_name: str
    size: tuple[int, int] | None
    objects: list[tuple[str, Box | None, str | None]]  # a name; left, top, right and bottom; an angle


def _read_xml(path: Path) -> _XmlFile:
    try:
        tree = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        raise UserError(f"Cannot read {path} as XML: {error}.") from None
    with schema_of(path):
        if tree.tag != "annotation":
            raise ValueError(f"Pascal VOC's files begin with <annotation>, and not <{tree.tag}>")
        objects = []
        for each in tree.findall("object"):  # not the parts inside one, such as a person's hand
            if not (name := assembly.class_name(each.findtext("name", ""))):
                raise ValueError("an object has no name")
            corners = [each.findtext(f"bndbox/{tag}", "") for tag in ("xmin", "ymin", "xmax", "ymax")]
            box = None if each.find("bndbox") is None else assembly.finite_box(corners, name)
            objects.append((name, box, each.findtext("attributes/attribute[name='rotation']/value")))
        width, height = (int(float(tree.findtext(f"size/{side}", "").strip() or 0)) for side in ("width", "height"))
    name = tree.findtext("filename", "").strip().replace("\\", "/").rpartition("/")[2]
    return _XmlFile(name, (width, height) if width and height else None, objects)


def _box(corners: Box, origin: float, angle: str | None) -> Box:
    """`origin` is the number of the first pixel: 0 or 1."""
    left, top, right, bottom = corners
    x, y, width, height = left - origin, top - origin, right - left + origin, bottom - top + origin
    return assembly.upright_box((round(x, 6), round(y, 6), round(width, 6), round(height, 6)), angle)


def _subfolder(root: Path, names: Sequence[str]) -> Path:
    """The first of these subfolders that exists, or else `root` itself."""
    return next((root / name for name in names if (root / name).is_dir()), root)


def _read(root: Path, listing: Path | None, read_all: Callable[[], dict[Path, _XmlFile]], listed: list[str]) -> Split:
    """The split of the images that the file `listing` names, or else of all in `root`."""
    annotations, folder, xml_files = _subfolder(root, _ANNOTATIONS), _subfolder(root, _IMAGES), read_all()
    files = [file for file in xml_files if file.is_relative_to(annotations)]
    if listing:
        files = [annotations / f"{line.strip()}.xml" for line in read_text(listing).splitlines() if line.strip()]
        if missing := [file.name for file in files if file not in xml_files]:
            raise UserError(f"{listing} names images that {annotations} lacks: {some(missing)}.")
    if not files:
        raise UserError(f"{listing or root} lists no images.")
    if not (objects := [each for xml in xml_files.values() for each in xml.objects]):
        raise UserError(f"The XML files in {annotations} list no object. VOC has no polygons: export those as COCO.")
    # VOC counts pixels from 1. Most labelling tools count from 0, which a corner below 1 gives away.
    origin = float(all(min(box) >= 1 for _, box, _ in objects if box))
    by_stem, images = {path.with_suffix(""): path for path in files_under(folder, SUFFIXES)}, []
    for file in dict.fromkeys(files):
        xml, stem = xml_files[file], folder / file.relative_to(annotations).with_suffix("")
        # The name inside the XML goes stale when files are renamed.
        path = by_stem.get(stem) or stem.with_name(xml.image_name or f"{stem.name}.jpg")
        labels = [(name, box and _box(box, origin, angle)) for name, box, angle in xml.objects]
        images.append(assembly.LabelledImage(Picture(path, xml.size or upright_size(path)), labels))
    unused = set(by_stem.values()) - {image.picture.path for image in images}
    notes = [] if listing else assembly.unused_note(unused, "image(s) have no XML file")
    classes = listed + sorted({name for name, _, _ in objects})
    images = assembly.with_ids(images, root)
    return assembly.make_split(images, classes, listing or root, notes, lists_classes=bool(listed))


def _listed_classes(root: Path) -> list[str]:
    """The classes in CVAT's labelmap.txt, in classes.txt, or in the names of files like VOC's dog_val.txt."""
    if not (path := root / "labelmap.txt").exists():
        lists = [file.stem.rpartition("_") for file in sorted(root.glob("ImageSets/Main/*_*.txt"))]
        by_class = [name for name, _, split in lists if (root / f"ImageSets/Main/{split}.txt").exists()]
        return list(assembly.find_class_list(root).values()) or by_class
    names = (line.partition(":")[0].strip() for line in read_text(path).splitlines() if not line.startswith("#"))
    return [name for name in names if name not in ("", "background")]


def _has_xml(folder: Path) -> bool:
    annotations = _subfolder(folder, _ANNOTATIONS)
    return any(annotations.glob("*.xml" if annotations == folder else "**/*.xml"))


def find_splits(root: Path) -> Splits:
    sources: dict[str, tuple[Path, Path | None]] = {}  # each split's folder, and the file that lists its images
    if _has_xml(root):
        listings = {file.stem: file for file in sorted(root.glob("ImageSets/Main/*.txt"))}
        for name, file in listings.items():
            if "_" not in name or name.rpartition("_")[2] not in listings:  # dog_train.txt is no split
                sources[name] = (root, file)
        sources = sources or {"all": (root, None)}
    else:
        folders = (folder for folder in sorted(root.glob("*/")) if SPLIT_NAME.fullmatch(folder.name))
        sources = {folder.name: (folder, None) for folder in folders if _has_xml(folder)}

    @cache
    def read_all() -> dict[Path, _XmlFile]:
        """The files of all splits, since together they tell which classes were looked for."""
        folders = dict.fromkeys(_subfolder(folder, _ANNOTATIONS) for folder, _ in sources.values())
        return {file: _read_xml(file) for folder in folders for file in files_under(folder, {".xml"})}

    listed = _listed_classes(root) if sources else []
    return {name: partial(_read, folder, listing, read_all, listed) for name, (folder, listing) in sources.items()}
