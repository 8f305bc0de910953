import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask

from lit_hallu.data.counterfactuals import build_pairs
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.formats.layouts import find_splits
from lit_hallu.data.formats.references import read_references
from lit_hallu.data.photos import Photo
from lit_hallu.data.pictures import Picture
from lit_hallu.data.published import pope
from lit_hallu.errors import UserError
from tests import tiny_data
from tests.data import exports


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    root = tiny_data.write_split(tmp_path_factory.mktemp("source"), "train2017", range(1, 11), classes=4)
    return tiny_data.write_split(root, "val2017", range(101, 109), classes=4)


def what_is_scored(root):
    data = Dataset(root, max_train=6, max_val=5, seed=3, cache="cache")
    subsets = data.val_photos, data.train_photos, data.held_back(0.3, 9)
    asked = pope.choose_photos(data.val_photos, data.seed)
    pairs = build_pairs(data.val_photos, data.seed)
    return {
        "subsets": [[photo.picture.key for photo in photos] for photos in subsets],
        "classes": sorted(data.val_lexicon.classes),
        "truth": [replace(photo, captions=()).truth(data.val_lexicon) for photo in data.val_photos],
        "pope": [(q.text, q.label) for sampler in pope.SAMPLERS for q in pope.build_questions(asked, sampler, 3)],
        "pairs": [(pair.question, [each.open().tobytes() for each in pair.pictures.values()]) for pair in pairs],
        "has boxes": data.has_boxes("val"),
    }


@pytest.mark.parametrize("layout", exports.LAYOUTS)
def test_the_same_photos_score_the_same_in_every_layout(source, tmp_path, layout):
    expected = what_is_scored(source)
    assert all(expected.values())
    if layout is exports.table:
        expected |= {"pairs": [], "has boxes": False}
    root = exports.export(layout, source, tmp_path / "my export [v2]")
    assert what_is_scored(root) == expected
    name = "000000000103.jpg"
    assert (
        read_references(root, [name]).photos[name].boxes.keys()
        == read_references(source, [103]).photos[103].boxes.keys()
    )


def folder(files):
    for name, content in files.items():
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (100, 50)).save(Path("set", name))
        else:
            Path("set", name).write_text(content if isinstance(content, str) else json.dumps(content))
    return Path("set")


def only_split(files):
    (read,) = find_splits(folder(files)).values()
    return read()


def labels(split):
    return {own: photo.boxes for own, photo in split.photos.items()}


YOLO = {"classes.txt": "dog\ncat\n", "images/a.jpg": None, "labels/a.txt": "1 0.5 0.5 0.2 0.4\n"}
YAML = {"data.yaml": "train: images\nval: images\nkpt_shape: [1, 3]\nnames: [yes, no]", "images/a.jpg": None}
XML = "<annotation><object><name>dog</name><bndbox><xmin>{}</xmin><ymin>5</ymin><xmax>20</xmax><ymax>10</ymax></bndbox></object></annotation>"  # noqa: E501


def test_yolo_backgrounds_and_stray_labels_are_counted():
    split = only_split(YOLO | {"images/empty.png": None, "labels/gone.txt": ""})
    assert labels(split) == {"a": {"cat": ((40, 15, 20, 20),)}, "empty": {}}
    assert split.unlabelled == ("empty",) and "gone.txt" in split.notes[0]


def test_yolo_keypoints_are_no_polygon_and_names_are_text():
    assert labels(only_split(YAML | {"labels/a.txt": "1 .5 .5 .2 .4 .1 .1 2"})) == {"a": {"no": ((40, 15, 20, 20),)}}


def test_yolo_boxes_are_on_the_upright_picture():
    root, exif = folder(YOLO | {"labels/a.txt": "0 0.75 0.125 0.5 0.25"}), Image.Exif()
    exif[0x0112] = 6
    stored = Image.new("RGB", (40, 20), "white")
    stored.paste("black", (0, 0, 10, 10))
    stored.save(root / "images/a.jpg", exif=exif)
    photo = find_splits(root)["all"]().photos["a"]
    painted = replace(photo.picture, blackout=photo.boxes["dog"])
    assert ((np.array(painted.open()) < 99) == (np.array(photo.picture.open()) < 99)).all()
    assert photo.boxes["dog"] == ((10, 0, 10, 10),)


def test_an_oriented_box_may_reach_far_outside():
    split = only_split(YOLO | {"labels/a.txt": "0 -.2 .5 .1 .2 .4 .5 .1 .8"})
    assert labels(split) == {"a": {"dog": ((0, 10, 40, 30),)}}


def test_a_label_file_named_like_a_split_is_no_list():
    split = only_split({"classes.txt": "train", "train1.jpg": None, "train1.txt": "0 .5 .5 .2 .4"})
    assert labels(split) == {"train1": {"train": ((40, 15, 20, 20),)}}


def test_cvat_keeps_an_uploaded_folder_named_images():
    files = {"data.yaml": "Train: Train.txt\nnames: {0: dog}\npath: .", "Train.txt": "data/images/Train/images/a.jpg"}
    files |= {"images/Train/images/a.jpg": None, "labels/Train/images/a.txt": "0 .5 .5 .2 .4"}
    assert labels(only_split(files)) == {"a": {"dog": ((40, 15, 20, 20),)}}


def coco_file(annotations, names=("dog",), ids=(0,), **more):
    return {
        "images": [{"id": own, "file_name": "images/a.jpg", "width": 100, "height": 50} for own in ids],
        "categories": [{"id": at, "name": name} for at, name in enumerate(names)],
        "annotations": [{"image_id": 0, "category_id": 0, "bbox": [0, 5, 20, 5]} | each for each in annotations],
    } | more


@pytest.mark.parametrize(("angle", "box"), [(90.0, (7.5, -2.5, 5, 20)), (0.0, (0, 5, 20, 5)), ("left", (0, 5, 20, 5))])
@pytest.mark.parametrize("layout", ["coco", "voc"])
def test_cvats_rotated_boxes_are_covered(layout, angle, box):
    tags = f"<attributes><attribute><name>rotation</name><value>{angle}</value></attribute></attributes></object>"
    files = {
        "coco": {"annotations/instances_default.json": coco_file([{"attributes": {"rotation": angle}}])},
        "voc": {"Annotations/a.xml": XML.format(0).replace("</object>", tags)},
    }
    assert list(labels(only_split(files[layout])).values()) == [{"dog": (box,)}]


@pytest.mark.parametrize(("listed", "name"), [("dog\ncat", "dog"), ("cat\ndog", "dog"), ("hound\ncat", "cat")])
def test_label_studio_numbers_its_classes_in_notes_json(listed, name):
    notes = {"categories": [{"id": "1", "name": "dog"}, {"id": "0", "name": "cat"}]}
    assert list(labels(only_split(YOLO | {"classes.txt": listed, "notes.json": notes}))["a"]) == [name]


def test_label_studios_keypoints_are_no_polygon():
    notes = {"categories": [{"id": 0, "name": "dog", "keypoints": ["nose"]}]}
    files = {"classes.txt": "dog", "notes.json": notes, "labels/a.txt": "0 .5 .5 .2 .4 0.0 0.0 0"}
    assert labels(only_split(YOLO | files)) == {"a": {"dog": ((40, 15, 20, 20),)}}


def encoded_mask():
    pixels = np.zeros((50, 100), np.uint8, order="F")
    pixels[5:10, 10:30] = 1
    encoded = mask.encode(pixels)
    return encoded | {"counts": encoded["counts"].decode()}


@pytest.mark.parametrize(
    "outline",
    [[[10, 5, 30, 5, 30, 10, 10, 10]], {"size": [50, 100], "counts": [505, *[5, 45] * 19, 5, 3540]}, encoded_mask()],
)
def test_a_mask_without_a_box_gets_the_box_around_it_in_silence(outline, capsys):
    split = only_split({"result.json": coco_file([{"bbox": [], "segmentation": outline}])})
    assert labels(split) == {0: {"dog": ((10, 5, 20, 5),)}}
    assert capsys.readouterr().out == ""


LABEL_STUDIO = {"contributor": "Label Studio"}


@pytest.mark.parametrize(
    "shape", [{"bbox": [25, 0, 25, 25], "segmentation": []}, {"bbox": [50, 0, 50, 12.5], "segmentation": [[50, 0]]}]
)
def test_label_studio_gives_the_stored_size_but_upright_boxes(shape):
    root, exif = folder({"result.json": coco_file([shape], info=LABEL_STUDIO), "images/a.jpg": None}), Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (100, 50), "white").save(root / "images/a.jpg", exif=exif)
    photo = find_splits(root)["set"]().photos[0]
    black = np.array(replace(photo.picture, blackout=photo.boxes["dog"]).open())[..., 0] < 99
    assert black[:25, 25:].all() and black.sum() == 25 * 25


def test_a_photo_annotated_twice_in_label_studio_counts_once():
    content = coco_file([{}, {"image_id": 1, "category_id": 1}], ("dog", "cat"), ids=(0, 1), info=LABEL_STUDIO)
    split = only_split({"result.json": content})
    assert labels(split) == {0: {"dog": ((0, 5, 20, 5),)}}
    assert "more than once" in split.notes[0]


@pytest.mark.parametrize(
    "files",
    [
        {"result.json": coco_file([{}, {"category_id": 1}], ("Dog", "dog"))},
        YOLO | {"classes.txt": "dog\nDog", "labels/a.txt": "0 .5 .5 .1 .1\n1 .2 .2 .1 .1"},
        {"a.xml": XML.format(1), "b.xml": XML.format(1).replace("dog", "Dog")},
    ],
)
def test_names_that_differ_in_case_are_one_class(files):
    split = only_split(files)
    assert split.categories == ("dog",)
    assert sum(len(boxes["dog"]) for boxes in labels(split).values()) == 2


@pytest.mark.parametrize("files", [{"result.json": coco_file([])}, YOLO | {"labels/a.txt": ""}])
def test_a_split_without_any_object_says_so(files):
    assert "No object is labelled" in only_split(files).notes[0]


def test_the_devkits_code_is_no_data_set():
    assert list(only_split({"VOC2012/Annotations/a.xml": XML.format(1), "VOCcode/VOCinit.m": ""}).photos) == ["a"]


def test_an_export_that_is_still_packed():
    Path("export.zip").write_bytes(b"PK\x03\x04\xff")
    with pytest.raises(UserError, match="Unpack it"):
        find_splits(Path("export.zip"))["export"]()
    with pytest.raises(UserError, match="Unpack it"):
        read_references("export.zip", [1])


def test_references_get_past_a_test_split_without_labels():
    files = {"classes.txt": "dog", "labels/val/a.txt": "0 .5 .5 .1 .1", "images/test/b.jpg": None}
    root = folder(files | {"data.yaml": "val: images/val\ntest: images/test\nnames: [dog]"})
    with pytest.raises(UserError, match=r"not on the split test, name theirs with data\.val"):
        read_references(root, ["a.jpg"])
    assert read_references(root, ["a.jpg"], "val").photos["a.jpg"].boxes == {"dog": ()}


def test_labels_without_their_images_serve_as_references():
    root = folder({"data.yaml": "val: images/val\nnames: [dog]", "labels/val/a.txt": "0 .5 .5 .1 .1"})
    assert read_references(root, ["a.png"]).photos["a.png"].boxes == {"dog": ()}


@pytest.mark.parametrize(("left", "box"), [(1, (0, 4, 20, 6)), (0, (0, 5, 20, 5))])
def test_voc_counts_pixels_from_one_unless_a_corner_is_zero(left, box):
    split = only_split({"a.jpg": None, "a.xml": XML.format(left), "b.jpg": None})
    assert (labels(split), split.photos["a"].picture.size) == ({"a": {"dog": (box,)}}, (100, 50))
    assert "b.jpg" in split.notes[0]


@pytest.mark.parametrize(
    "cell",
    [
        '"dog, hot dog"',
        "Dog; hot\xa0dog.",
        "dog|hot dog",
        '"[""dog"", ""hot dog""]"',
        "['dog' 'hot dog']",
        "\"{'dog', 'hot dog'}\"\nb.jpg,set()",
        "\"('dog', 'hot dog')\"\nb.jpg,()",
        "dogs\na.jpg,hot dog",
    ],
)
def test_a_tables_objects_however_they_were_typed(cell):
    split = only_split({"metadata.csv": f"File Name,Objects\na.jpg,{cell}\nb.jpg,\nc.jpg,dog\n"})
    assert labels(split) == {"a": {"dog": (), "hot dog": ()}, "b": {}, "c": {"dog": ()}}


def test_a_few_captions_do_not_narrow_training():
    rows = [{"file_name": f"{n}.png", "objects": ["dog"], "split": "val" if n > 4 else "train"} for n in range(6)]
    rows[0]["caption"] = "[blurred] A cat [left]"
    root = tiny_data.write_lines(Path("set/metadata.jsonl"), rows).parent
    for n in range(6):
        tiny_data.noise(n, (40, 40)).save(root / f"{n}.png")
    data = Dataset(root, cache="cache")
    assert [photo.captions for photo in data.train_photos] == [("[blurred] A cat [left]",), (), (), (), ()]
    assert "Only 1 of 5" in data.caveats[-1]


def test_files_of_one_name_in_two_folders_stay_apart():
    root = folder({"metadata.csv": "file_name,objects\ncam0/51.jpg,dog\ncam1/51.jpg,cat"})
    assert labels(find_splits(root)["all"]()) == {"cam0/51.jpg": {"dog": ()}, "cam1/51.jpg": {"cat": ()}}
    assert read_references(root, ["D:\\cam1\\51.jpg"]).photos["D:\\cam1\\51.jpg"].id == "cam1/51.jpg"
    with pytest.raises(UserError, match="could be"):
        read_references(root, ["51.jpg"])


def test_lvis_knows_only_the_classes_that_were_checked():
    names = ["car_(automobile)", "dog", "cat", "bus_(vehicle)", "gazelle"]
    categories = [{"id": at, "name": name, "synonyms": [name]} for at, name in enumerate(names)]
    categories[4]["synonyms"].append("small_antelope")
    image = {"id": 9, "coco_url": "x/val2017/9.jpg", "width": 100, "height": 50}
    checked = {"neg_category_ids": [2], "not_exhaustive_category_ids": [1]}
    boxes = [{"image_id": 9, "category_id": at, "bbox": [0, 0, 20, 20]} for at in (0, 1)]
    content = {"images": [image | checked], "categories": categories, "annotations": boxes}
    data = Dataset(folder({"annotations/lvis_v1_val.json": content, "val2017/9.jpg": None}), cache="cache")
    (photo,), lexicon = data.val_photos, data.val_lexicon
    assert photo.truth(lexicon) == lexicon.named(["An automobile and a dog."])
    assert photo.unknown(lexicon) == lexicon.named(["A bus and a small antelope."])
    assert len(photo.unknown(lexicon)) == 2
    assert photo.boxes["dog"] == ()
    questions = pope.build_questions([photo], "popular", 0)
    assert [question.text for question in questions if not question.label] == ["Is there a cat in the image?"]


def test_classes_without_words_are_named():
    data = Dataset(folder(YOLO | {"classes.txt": "pizza\nforklift\naeroplane"}), cache="cache")
    assert data.val_lexicon.named(["A plane."])
    assert "no words for the classes forklift, so" in data.caveats[-1]


def hub_row(bbox):
    return {"metadata.jsonl": {"file_name": "a.jpg", "objects": {"bbox": [bbox], "category": ["dog"]}}, "a.jpg": None}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.jpg": None}, "no annotations in a known layout"),
        (YOLO | {"labels/a.txt": "2 .5 .5 .1 .1"}, r"a\.txt, line 1.*class is 2"),
        (YOLO | {"labels/a.txt": "\n0 50 25 10 10"}, r"a\.txt, line 2.*from 0 to 1"),
        (YOLO | {"labels/a.txt": "0 0,5 0,5 0,1 0,1"}, r"a\.txt, line 1.*0,5"),
        (YOLO | {"classes.txt": "dog\n\ncat"}, "no empty line"),
        (YAML, "no image with a label file"),
        ({"data.yaml": "val: images\nnc: 3\nnames: [a, b]"}, "as many as `nc`"),
        ({"data.yaml": "val: gone/images\nnames: [a]"}, "gone/images does not exist"),
        ({"Annotations/a.xml": "<annotation/>", "labelmap.txt": "dog:0,0,0::"}, "no object.*polygons"),
        ({f"VOC{year}/Annotations/a.xml": XML.format(1) for year in (2007, 2012)}, "VOC2007, VOC2012. Give the path"),
        ({"result.json": [{"id": 1, "annotations": []}]}, "Give the file's own path"),
        ({"metadata.csv": "file_name,objects\na.jpg,dog,cat\nb.jpg,bus,car"}, "needs quotes"),
        ({"result.json": coco_file([{"bbox": None, "segmentation": [[1, 2, 3, 4]]}])}, "image 0 has no box"),
        ({"a.xml": "<annotation>"}, r"a\.xml as XML"),
        ({"Annotations/a.xml": XML.format(1), "ImageSets/Main/val.txt": "a\nb"}, r"lacks: b\.xml"),
        ({"metadata.csv": "file_name,caption\na.jpg,A dog."}, "lacks 'objects'"),
        ({"metadata.csv": "file_name,objects\na.jpg,dog\nTotal,1"}, "record 2.*'Total' is not the name of an image"),
        ({"metadata.jsonl": {"file_name": "a.jpg", "objects": {"category": [3]}}}, r"is a number.*classes\.txt"),
        (hub_row([60, 20, 90, 45]), "left, top, width, height"),
        (hub_row([0.5, 0.5, 0.1, 0.1]), "in pixels"),
    ],
)
def test_bad_files_name_the_cause(files, cause):
    with pytest.raises(UserError, match=cause):
        only_split(files)


def test_questions_name_a_class_in_words():
    boxes = {"car_(automobile)": ((0, 0, 32, 32),), "diningtable": ((80, 80, 90, 90),), "TrafficCone": ()}
    photo = Photo(1, Picture(Path("1.jpg"), (100, 100)), boxes, (), frozenset({"ice_cream", "Owl", "pottedplant"}))
    names = ("a car (automobile)", "a dining table", "a traffic cone", "an ice cream", "an owl", "a potted plant")
    asked = {question.text for question in pope.build_questions([photo], "random", 0)}
    assert asked == {f"Is there {name} in the image?" for name in names}
    assert [pair.question for pair in build_pairs([photo], 0)] == ["Is there a car (automobile) in the image?"]
