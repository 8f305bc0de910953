"""YOLO's labels, as Ultralytics, Darknet, Roboflow, CVAT and Label Studio lay them out."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from lit_hallu.data.folders import SUFFIXES, files_under
from lit_hallu.data.formats import assembly
from lit_hallu.data.formats.assembly import class_name
from lit_hallu.data.photos import SPLIT_NAME, Split, Splits
from lit_hallu.data.pictures import Box, Picture, upright_size
from lit_hallu.errors import UserError, some
from lit_hallu.files import read_json, read_text, schema_of

_OVERSHOOT = 0.1  # tools let a box stick out of the image a little
_CORNER_OVERSHOOT = 0.5  # and the corner of a turned box a lot


def _label_studio_classes(root: Path, names: dict[int, str]) -> tuple[dict[int, str], bool]:
    """The classes by their numbers in notes.json, which need not be their lines; and whether rows have keypoints."""
    content = read_json(path) if (path := root / "notes.json").is_file() else None
    categories = content.get("categories", ()) if isinstance(content, dict) else ()
    with schema_of(path):
        keypoints = any("keypoints" in category for category in categories)
        if [class_name(category["name"]) for category in categories] != list(names.values()):
            return names, keypoints  # classes.txt was edited after the export
        return {int(category["id"]): class_name(category["name"]) for category in categories}, keypoints


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(read_text(path), yaml.BaseLoader)  # all as text, so that a class `no` is not False
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    return content if isinstance(content, dict) else {}


def _labels_path(images: Path) -> Path:
    """Where the labels of these images are: in the matching folder `labels`, or else beside the images."""
    parts = images.parts
    places = [at for at, part in enumerate(parts) if part in ("images", "JPEGImages")]
    # As a rule the last `images` is the one to replace. But CVAT writes images/train/images/a.jpg.
    twins = [Path(*parts[:at], "labels", *parts[at + 1 :]) for at in reversed(places)] or [images]
    return next(filter(Path.exists, twins), twins[0])


def _label_file(image: Path) -> Path | None:
    beside = image.with_suffix(".txt")
    return next(filter(Path.is_file, (_labels_path(beside), beside)), None)


def _locate(given: str, bases: Sequence[Path]) -> Path | None:
    """Finds a path under `bases`. Its endings are tried too, as exports keep paths like `../train/images`."""
    path = Path(given.strip().replace("\\", "/"))
    parts = [part for part in path.parts if part not in ("..", path.anchor)]
    endings = [Path(*parts[at:]) for at in range(max(len(parts) - (not path.suffix), 1))]
    options = [base / ending for ending in endings for base in bases]
    options.insert(0 if path.is_absolute() else len(bases), bases[0] / path)
    has_labels = _label_file if path.suffix.lower() in SUFFIXES else lambda folder: _labels_path(folder).exists()
    return next(filter(Path.exists, options), None) or next(filter(has_labels, options), None)


def _images(source: Path, root: Path) -> list[Path]:
    """The images of a folder or a list file. If a folder has none, its labels stand for them."""
    if source.is_file():
        lines = [line.strip() for line in read_text(source).splitlines() if line.strip()]
        return [_locate(line, [source.parent, root]) or root / line for line in lines]
    if images := files_under(source, SUFFIXES):
        return images
    labels = _labels_path(source)
    return [source / file.relative_to(labels).with_suffix(".jpg") for file in _label_files(labels)]


def _label_files(folder: Path) -> list[Path]:
    return [file for file in files_under(folder, {".txt"}) if not file.name.startswith(("classes.", "README"))]


def _objects(path: Path, names: dict[int, str], keypoints: bool) -> Iterator[tuple[str, Box]]:
    """A label file's boxes, in shares of the image. A row is a centre and a size, or the corners of a polygon."""
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        with schema_of(f"{path}, line {number},"):
            index, *values = map(float, line.split())
            if index not in names:
                raise ValueError(f"its class is {index:g}, and the data set names {min(names)} to {max(names)}")
            if len(values) < 4:
                raise ValueError("a row is a class and four numbers or more, separated by spaces")
            # Keypoints, a track's id or a confidence may follow a box.
            values = values[:4] if keypoints or len(values) == 5 else values[: len(values) // 2 * 2]
            margin = _OVERSHOOT if len(values) == 4 else _CORNER_OVERSHOOT
            if not all(-margin <= value <= 1 + margin for value in values):
                raise ValueError("coordinates must be shares of the image, from 0 to 1")
        if len(values) == 4:
            x, y, width, height = values
            yield names[int(index)], (x - width / 2, y - height / 2, width, height)
        else:
            inside = [min(max(value, 0.0), 1.0) for value in values]
            xs, ys = inside[::2], inside[1::2]
            yield names[int(index)], (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))


def _pixels(box: Box, size: tuple[int, int]) -> Box:
    """A box in pixels. It is rounded, or the error of six decimals would make a whole number paint one more row."""
    x, y, width, height = (round(share * side, 2) + 0.0 for share, side in zip(box, size * 2, strict=True))
    return x, y, width, height


def _read(sources: Sequence[Path], root: Path, names: dict[int, str], keypoints: bool, notes: Sequence[str]) -> Split:
    images, place = [], some(sources)
    unused = {file for source in sources if source.is_dir() for file in _label_files(_labels_path(source))}
    for path in dict.fromkeys(path for source in sources for path in _images(source, root)):
        file, size = _label_file(path), upright_size(path)  # YOLO's shares are of the upright picture
        objects = _objects(file, names, keypoints) if file else ()
        labels = [(name, size and _pixels(box, size)) for name, box in objects]
        images.append(assembly.LabelledImage(Picture(path, size), labels, is_labelled=bool(file)))
        unused -= {file}
    if not any(image.is_labelled for image in images):
        raise UserError(f"{place} has no image with a label file, such as labels/NAME.txt for images/NAME.jpg.")
    notes = [*notes, *assembly.unused_note(unused, "label file(s) have no image")]
    return assembly.make_split(assembly.with_ids(images, place), list(names.values()), place, notes)


def _usual_sources(root: Path) -> dict[str, list[Path]]:
    """Each split's image folder or list file, found by its name, for a data set whose files name no splits."""
    folders = [folder for folder in sorted(root.iterdir()) if folder.is_dir()]
    photos = {file.stem for file in files_under(root, SUFFIXES, deep=False)}  # train1.txt may label train1.jpg
    for sources in (
        {file.stem: file for file in sorted(root.glob("*.txt")) if file.stem not in photos},
        {folder.name: root / "images" / folder.name for folder in sorted(root.glob("labels/*/"))},
        {folder.name: folder / "images" if (folder / "labels").is_dir() else folder for folder in folders},
        {folder.name.removeprefix("obj_").removesuffix("_data"): folder for folder in folders},
    ):
        if splits := {name: [source] for name, source in sources.items() if SPLIT_NAME.fullmatch(name)}:
            return splits
    return {"all": [root / "images" if (root / "labels").is_dir() else root]}


def splits_of_file(path: Path) -> Splits:
    """The splits that a data.yaml names."""
    content, root = _read_yaml(path), path.parent
    sources: dict[str, list[Path]] = {}
    notes = []
    with schema_of(path):
        if isinstance(listed := content["names"], str):
            listed = assembly.read_class_list(root / listed)
        numbered = listed.items() if isinstance(listed, dict) else enumerate(listed)
        names = {int(number): class_name(name) for number, name in numbered}
        if not names or not all(names.values()) or int(content.get("nc") or len(names)) != len(names):
            raise ValueError("`names` must name every class, and as many as `nc` says")
        bases = [root / Path(content.get("path") or ".").expanduser(), root]
        for name, given in content.items():
            if SPLIT_NAME.fullmatch(name) and given not in ("", "null", "~", "None"):
                places = [_locate(each, bases) for each in ([given] if isinstance(given, str) else given)]
                if any(places) and not all(places):
                    raise ValueError(f"not all of {some(given)} exist")
                if not any(places) and name != "test":  # Roboflow lists a test split even if it left that empty
                    notes.append(f"{path} names the split {name}, but {given} does not exist.")
                elif any(places) and places not in sources.values():
                    sources[name] = list(filter(None, places))
    if notes and not sources:
        raise UserError(" ".join(notes))
    read = partial(_read, root=root, names=names, keypoints="kpt_shape" in content, notes=notes)
    return {name: partial(read, places) for name, places in (sources or _usual_sources(root)).items()}


def find_configured_splits(root: Path) -> Splits:
    files = [file for pattern in ("*.yaml", "*.yml") for file in sorted(root.glob(pattern))]
    usual = [file for file in files if file.stem in ("data", "dataset")]
    files = usual or [file for file in files if "names" in _read_yaml(file)]
    if len(files) > 1:
        raise UserError(f"{root} has several YOLO files: {some(file.name for file in files)}. Give the path of one.")
    return splits_of_file(files[0]) if files else {}


def find_splits(root: Path) -> Splits:
    """The splits of a folder whose classes stand in classes.txt or obj.names."""
    if not (names := assembly.find_class_list(root)):
        return {}
    names, keypoints = _label_studio_classes(root, names)
    return {name: partial(_read, places, root, names, keypoints, ()) for name, places in _usual_sources(root).items()}
