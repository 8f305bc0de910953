"""COCO's JSON, as COCO (also its panoptic files), LVIS, Roboflow, CVAT and Label Studio write it."""

import gc
import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from lemminflect import getAllLemmas
from pycocotools import mask
from pycocotools.coco import COCO

from lit_hallu.data.download import download, extract
from lit_hallu.data.formats.assembly import Label, LabelledImage, class_name, finite_box, make_split, upright_box
from lit_hallu.data.photos import SPLIT_NAME, PhotoId, Split, Splits, name_id, photo_id
from lit_hallu.data.pictures import Box, Picture, upright_size
from lit_hallu.errors import UserError, some
from lit_hallu.files import Record, json_values, read_json, read_text, schema_of

_PREFIX = re.compile(r"^(instances_|panoptic_|lvis_v[\d.]+_)")
_ROBOFLOW, _LABEL_STUDIO = "_annotations.coco.json", "result.json"
# Where a data set's folder keeps its files, in order of preference.
_PATTERNS = [f"{inner}{name}*.json" for name in ("instances_", "lvis_v", "panoptic_") for inner in ("annotations/", "")]
_PATTERNS += [_ROBOFLOW, f"*/{_ROBOFLOW}", _LABEL_STUDIO, f"*/{_LABEL_STUDIO}"]
_MAX_COORDINATE = 10**6  # pycocotools allocates memory for each pixel of an outline


def download_annotations(root: Path, split: str, url: str) -> Path:
    """Downloads a split's instances and captions into `root`, and returns the file of the instances."""
    archive = f"annotations/annotations_trainval{split[-4:]}.zip"
    for member in (f"annotations/captions_{split}.json", f"annotations/instances_{split}.json"):
        if not (root / member).exists():
            extract(download(f"{url}/{archive}", root / archive), member, root / member)
    return root / member


def split_name(path: Path) -> str:
    return path.absolute().parent.name if path.name in (_ROBOFLOW, _LABEL_STUDIO) else _PREFIX.sub("", path.stem)


def find_splits(root: Path) -> Splits:
    """The splits of a folder, the smallest first, so that a search for an image may not need the large ones."""
    for pattern in _PATTERNS:
        if paths := [path for path in root.glob(pattern) if "image_info" not in path.name]:
            paths.sort(key=lambda path: (path.stat().st_size, path))
            return {split_name(path): partial(read_file, path) for path in paths}
    paths = [path for path in root.glob("annotations/*.json") if SPLIT_NAME.fullmatch(path.stem)]
    return {path.stem: partial(read_file, path) for path in sorted(paths)}


def _without_mask(entry: Record) -> Record:
    """Masks are most of a file's size, so one that has a box is dropped while the file is being parsed."""
    if entry.get("segmentation") and entry.get("bbox"):
        entry["segmentation"] = True
    return entry


def load(path: Path) -> Any:
    """A JSON file's value, or the list of its lines' values."""
    if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz"):
        raise UserError(f"{path} is an archive. Unpack it, and give the path of its folder.")
    values = json_values(read_text(path), path, _without_mask)
    return values[0] if len(values) == 1 else values


def _index(content: Record, path: Path) -> Any:
    """The file's content in pycocotools' index, with a panoptic file's segments as annotations, and checked ids."""
    annotations: list[Record] = []
    for annotation in content["annotations"]:
        for entry in annotation.get("segments_info", [annotation]):
            entry["id"] = len(annotations)  # exports omit or repeat an annotation's id
            entry["image_id"], entry["category_id"] = photo_id(annotation["image_id"]), photo_id(entry["category_id"])
            annotations.append(entry)
    images = [image | {"id": photo_id(image["id"]), "written_id": image["id"]} for image in content["images"]]
    categories = [row | {"id": photo_id(row["id"]), "name": class_name(row["name"])} for row in content["categories"]]
    coco: Any = COCO()
    coco.dataset = {"images": images, "annotations": annotations, "categories": categories}
    with redirect_stdout(io.StringIO()):
        coco.createIndex()
    if not images:
        raise UserError(f"{path} lists no images.")
    if doubled := [key for key, count in Counter(image["id"] for image in images).items() if count > 1]:
        raise UserError(f"{path} lists these image ids more than once: {some(doubled)}.")
    if nameless := [each["id"] for each in categories if not each["name"]]:
        raise UserError(f"{path} gives no name to the categories {some(nameless)}.")
    if unknown := coco.catToImgs.keys() - coco.cats.keys():
        raise UserError(f"{path} uses category ids that it does not list: {some(map(repr, unknown))}.")
    if annotations and coco.imgToAnns.keys().isdisjoint(coco.imgs):
        raise UserError(f"{path} annotates only image ids that it does not list: {some(coco.imgToAnns)}.")
    return coco


def _captions(path: Path) -> dict[PhotoId, list[str]]:
    captions: dict[PhotoId, list[str]] = defaultdict(list)
    file = path.with_name(f"captions_{split_name(path)}.json")
    if file.exists() and file != path:
        with schema_of(file):
            for entry in read_json(file)["annotations"]:
                if caption := " ".join(entry["caption"].split()):
                    captions[photo_id(entry["image_id"])].append(caption)
    return captions


def _file_name(image: Record) -> str:
    """LVIS gives only an address, which ends in COCO's split and the file's name."""
    if "file_name" not in image and "coco_url" in image:
        return "/".join(image["coco_url"].split("/")[-2:])
    return image["file_name"].replace("\\", "/")


def _find_images(root: Path, split: str, names: Sequence[str]) -> tuple[Callable[[str], Path], bool]:
    """A function from a file's name to its path, judged by a sample; and whether the layout is COCO's own."""
    folders = [root / split, root / "images" / split, root / "images", root, root / "data"]
    sample = names[:: max(len(names) // 20, 1)]
    for folder in folders:
        if any((folder / name).is_file() for name in sample):
            return folder.joinpath, folder == folders[0]
    for folder in folders:  # Label Studio may write the path that the file had on its server
        is_here = any((folder / Path(name).name).is_file() for name in sample)
        if is_here and len({Path(name).name for name in names}) == len(set(names)):
            return lambda name: folder / Path(name).name, False  # noqa: B023
    return folders[0].joinpath, True


def _classes(categories: Collection[Record], used: Collection[str]) -> list[str]:
    """The categories' names, without unused ones that only head others: Roboflow adds `dogs` above `dog`."""
    parents = {str(each.get("supercategory")) for each in categories if each.get("supercategory") != each["name"]}
    lowered = {name.lower() for name in used}

    def is_parent(name: str) -> bool:
        singulars = {*getAllLemmas(name.lower(), "NOUN").get("NOUN", ()), {"people": "person"}.get(name.lower())}
        return name in parents or bool((singulars - {name.lower()}) & lowered)

    return [each["name"] for each in categories if each["name"] in used or not is_parent(each["name"])]


def _box(coco: Any, annotation: Record, owner: str) -> Box:
    """An annotation's own box, or else the box around its mask, which is polygons or a run-length encoding."""
    outline = annotation.get("segmentation")
    if outline and not annotation.get("bbox"):
        for polygon in outline if isinstance(outline, list) else ():
            if len(polygon) < 6 or not all(abs(value) < _MAX_COORDINATE for value in polygon):
                raise ValueError(f"{owner} has no box, and a polygon that is not three or more points in pixels")
        return finite_box(mask.toBbox(coco.annToRLE(annotation)))
    box, attributes = finite_box(annotation["bbox"], owner), annotation.get("attributes")
    # A mask's box already takes in all of it, however it is turned.
    return upright_box(box, attributes.get("rotation")) if isinstance(attributes, dict) and not outline else box


def _labels(coco: Any, image: Record) -> list[Label]:
    # LVIS: some instances of these have no box, so blacking out the others would not remove the class.
    unlocated = [coco.cats[photo_id(each)]["name"] for each in image.get("not_exhaustive_category_ids", ())]
    owner, labels = f"image {image['id']}", list[Label]()
    for annotation in coco.imgToAnns[image["id"]]:
        name, box = coco.cats[annotation["category_id"]]["name"], _box(coco, annotation, owner)
        labels.append((name, None if name in unlocated else box))
    return labels + [(name, None) for name in unlocated]


def _mend_label_studio(coco: Any, path_of: Callable[[str], Path]) -> list[str]:
    """Leaves each file in the index once, and in its upright frame. Returns notes.

    Label Studio lists a file again for each annotation, the newest first. It gives the size before the EXIF rotation,
    and scales polygons by that size, but rectangles by the upright one.
    """
    counts: Counter[str] = Counter()
    for image in list(coco.imgs.values()):
        counts[name := _file_name(image)] += 1
        width, height = image["width"], image["height"]
        if counts[name] > 1:
            del coco.imgs[image["id"]]
        elif upright_size(path_of(name)) == (height, width):
            image["width"], image["height"] = height, width
            for at, entry in enumerate(annotations := coco.imgToAnns[image["id"]]):
                if entry.get("segmentation"):  # a copy, since the loaded content may be read again
                    scaled = zip(entry["bbox"], (height / width, width / height) * 2, strict=True)
                    annotations[at] = entry | {"bbox": [round(value * scale, 2) for value, scale in scaled]}
    doubled = [Path(name).name for name, count in counts.items() if count > 1]
    note = f"{len(doubled)} image(s) were annotated more than once, and the newest is used: {some(doubled, 3)}."
    return [note] if doubled else []


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A large file makes millions of objects without cycles, which the garbage collector would scan many times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def read_file(path: Path, url: str | None = None, content: Any = None) -> Split:
    """Reads one annotations file, or its `content` if that has been loaded. With `url`, pictures can be downloaded."""
    content, split, captions = content or load(path), split_name(path), _captions(path)
    root = path.parent.parent if path.parent.name == "annotations" else path.parent
    if not isinstance(content, dict):
        raise UserError(f"{path} is not in COCO's format. Give the file's own path, and not its folder's.")
    with schema_of(path):
        coco, images = _index(content, path), []
        path_of, is_coco_layout = _find_images(root, split, list(map(_file_name, coco.imgs.values())))
        is_label_studio = isinstance(info := content.get("info"), dict) and info.get("contributor") == "Label Studio"
        notes = _mend_label_studio(coco, path_of) if is_label_studio else []
        has_stable_ids = url or (is_coco_layout and path.name.startswith("instances_"))  # exports number them anew
        numbered = all(isinstance(key, int) for key in coco.imgs)
        for key, entry in coco.imgs.items():
            name, size = _file_name(entry), (int(entry.get("width") or 0), int(entry.get("height") or 0))
            file = root / split / Path(name).name if url else path_of(name)  # a downloaded name must stay in the folder
            picture = Picture(file, size if all(size) else upright_size(file), url=url and f"{url}/{split}/{file.name}")
            image = LabelledImage(picture, _labels(coco, entry), captions=captions[key])
            image.id = key if numbered else str(entry["written_id"]).strip()
            image.named_id = None if has_stable_ids else name_id(name, uploaded=path.name == _LABEL_STUDIO)
            if "neg_category_ids" in entry:  # LVIS
                image.absent = [coco.cats[photo_id(each)]["name"] for each in entry["neg_category_ids"]]
            image.is_labelled = bool(image.labels) or image.absent is not None
            images.append(image)
        used = {name for image in images for name in (*dict(image.labels), *(image.absent or ()))}
        synonyms = {each["name"]: tuple(each["synonyms"]) for each in coco.cats.values() if "synonyms" in each}
        return make_split(images, _classes(coco.cats.values(), used), path, notes, synonyms=synonyms)


def read_split(root: Path, split: str) -> Split:
    """Reads a split of a folder in COCO's own layout."""
    path = root / "annotations" / f"instances_{split}.json"
    if not path.exists():
        raise UserError(f"{path} does not exist. This folder's splits are {some(sorted(find_splits(root))) or 'none'}.")
    return read_file(path)
