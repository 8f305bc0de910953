"""Writes a folder in COCO's layout again, as each tool would export it: renumbered, renamed and reordered."""

import csv
import hashlib
import json
import shutil
from xml.sax.saxutils import escape

from PIL import Image

from lit_hallu.data.formats.coco import read_split
from tests.tiny_data import write_lines


def _hash(photo):
    return hashlib.md5(photo.picture.path.name.encode()).hexdigest()


def _roboflow_name(photo):
    return f"{photo.picture.path.stem}_jpg.rf.{_hash(photo)}.jpg"


def _copy(photo, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(photo.picture.path, path)


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _objects(photo):
    return [(name, box) for name, boxes in photo.boxes.items() for box in boxes][::-1]


def _coco(photos, classes, name_of, parent=None):
    photos = photos[::-1]
    categories = [{"id": at + 1, "name": name, "supercategory": parent or ""} for at, name in enumerate(classes)]
    images = [
        {"id": at, "file_name": name_of(photo), "width": photo.picture.size[0], "height": photo.picture.size[1]}
        for at, photo in enumerate(photos)
    ]
    annotations = [
        {"image_id": at, "category_id": classes.index(name) + 1, "bbox": box}
        for at, photo in enumerate(photos)
        for name, box in _objects(photo)
    ]
    parents = [{"id": 0, "name": parent, "supercategory": "none"}] if parent else []
    return {"images": images, "annotations": annotations, "categories": parents + categories}


def _yolo_rows(photo, classes, polygons=False):
    rows = []
    for name, (x, y, w, h) in _objects(photo):
        values = (x, y, x + w, y, x + w, y + h) if polygons else (x + w / 2, y + h / 2, w, h)
        shares = (f"{value / photo.picture.size[at % 2]:.6f}" for at, value in enumerate(values))
        rows.append(f"{classes.index(name)} {' '.join(shares)}\n")
    return "".join(rows)


def _xml(photo, first):
    objects = "".join(
        f"<object><name>{escape(name)}</name><part><name>hand</name></part><bndbox><xmin>{x + first}</xmin>"
        f"<ymin>{y + first}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>"
        for name, (x, y, w, h) in _objects(photo)
    )
    size = "<size><width>{}</width><height>{}</height></size>".format(*photo.picture.size)
    return f"<annotation><filename>before renaming.jpg</filename>{size}{objects}</annotation>"


def roboflow(root, split, photos, classes):
    folder = root / split.replace("val", "valid")
    for photo in photos:
        _copy(photo, folder / _roboflow_name(photo))
    _write(folder / "_annotations.coco.json", json.dumps(_coco(photos, classes, _roboflow_name, "things-x1")))


def cvat(root, split, photos, classes):
    for photo in photos:
        _copy(photo, root / "images" / split.title() / photo.picture.path.name)
    content = _coco(photos, classes, lambda photo: photo.picture.path.name)
    _write(root / "annotations" / f"instances_{split.title()}.json", json.dumps(content))


def label_studio(root, split, photos, classes):
    names = {p.id: _copy(p, root / split / "images" / f"{_hash(p)[:8]}-{p.picture.path.name}").name for p in photos}
    content = _coco(photos, classes, lambda photo: f"/data/upload/1/{names[photo.id]}")
    _write(root / split / "result.json", json.dumps(content))


def lvis(root, split, photos, classes):
    content = _coco(photos, classes, str)
    for image, photo in zip(content["images"], photos[::-1], strict=True):
        del image["file_name"]
        image["coco_url"] = (
            f"http://localhost/train2017/{_copy(photo, root / 'train2017' / photo.picture.path.name).name}"
        )
        image["neg_category_ids"] = [at + 1 for at, name in enumerate(classes) if name not in photo.boxes]
    _write(root / f"lvis_v1_{split}.json", json.dumps(content))


def yolo(root, split, photos, classes):
    for photo in photos:
        _copy(photo, root / "images" / split / photo.picture.path.name)
        if photo.boxes:
            _write(root / "labels" / split / f"{photo.picture.path.stem}.txt", _yolo_rows(photo, classes))
    names = "".join(f"  {at}: {name}\n" for at, name in enumerate(classes))
    _write(
        root / "data.yaml", f"path: ../datasets/elsewhere\ntrain: images/train\nval: images/val\ntest:\nnames:\n{names}"
    )


def roboflow_yolo(root, split, photos, classes):
    folder = root / split.replace("val", "valid")
    for photo in photos:
        stem = _copy(photo, folder / "images" / _roboflow_name(photo)).stem
        _write(folder / "labels" / f"{stem}.txt", _yolo_rows(photo, classes, polygons=True))
    places = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    _write(root / "data.yaml", f"{places}nc: {len(classes)}\nnames: {list(classes)}\n")


def darknet(root, split, photos, classes):
    files = [_copy(photo, root / f"obj_{split}_data" / photo.picture.path.name) for photo in photos]
    for file, photo in zip(files, photos, strict=True):
        _write(file.with_suffix(".txt"), _yolo_rows(photo, classes))
    _write(root / f"{split}.txt", "".join(f"data/{file.relative_to(root)}\n" for file in files))
    _write(root / "obj.names", "\n".join(classes))


def voc(root, split, photos, classes):
    root = root / "VOC2012"
    for photo in photos:
        _copy(photo, root / "JPEGImages" / photo.picture.path.name)
        _write(root / "Annotations" / f"{photo.picture.path.stem}.xml", _xml(photo, first=1))
    _write(root / f"ImageSets/Main/{split}.txt", "".join(f"{photo.picture.path.stem}\n" for photo in photos))
    _write(root / f"ImageSets/Main/dog_{split}.txt", "".join(f"{photo.picture.path.stem} -1\n" for photo in photos))
    _write(root / "labelmap.txt", "# label:color\n" + "".join(f"{name}:0,0,0::\n" for name in ("background", *classes)))


def flat_voc(root, split, photos, classes):
    for photo in photos:
        _write(_copy(photo, root / split / photo.picture.path.name).with_suffix(".xml"), _xml(photo, first=1))
    _write(root / "classes.txt", "\n".join(classes))


def hub(root, split, photos, classes):
    rows = [
        {
            "file_name": _copy(photo, root / split / photo.picture.path.name).name,
            "objects": {
                "bbox": [box for _, box in _objects(photo)],
                "category": [classes.index(name) for name, _ in _objects(photo)],
            },
        }
        for photo in photos
    ]
    write_lines(root / split / "metadata.jsonl", rows)
    _write(root / "classes.txt", "\n".join(classes))


def table(root, split, photos, classes):
    """Without boxes."""
    rows = [[_copy(p, root / split / p.picture.path.name).relative_to(root), "; ".join(p.boxes)] for p in photos]
    header = [] if (root / "metadata.csv").exists() else [["file_name", "objects"]]
    with (root / "metadata.csv").open("a", newline="") as file:
        csv.writer(file).writerows(header + rows)
    _write(root / "classes.txt", "\n".join(classes))


LAYOUTS = [roboflow, cvat, label_studio, lvis, yolo, roboflow_yolo, darknet, voc, flat_voc, hub, table]


def export(layout, source, root, train="train2017", val="val2017"):
    for name, split in (("train", read_split(source, train)), ("val", read_split(source, val))):
        layout(root, name, list(split.photos.values()), list(split.categories))
    return root


def saved_again(path, target, scale=0.5, quality=60):
    with Image.open(path) as image:
        image.convert("RGB").resize([round(side * scale) for side in image.size]).save(target, quality=quality)
    return target
