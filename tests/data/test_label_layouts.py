"""One truth gives one score in every layout of labels, and a name finds only its own photo."""

from pathlib import Path

import pytest
from PIL import Image

from lit_hallu.benchmarks.answers.captions import find_pictures
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.formats.layouts import find_splits
from lit_hallu.data.formats.references import read_references
from lit_hallu.errors import UserError
from lit_hallu.files import write_json
from tests.benchmarks.test_answer_files import run
from tests.data.test_layouts import folder, labels, only_split
from tests.tiny_data import write_lines

TRUTH = {"yard": ["dog", "bench"], "street": ["bus"]}
BOX = {"x": 2, "y": 4, "w": 20, "h": 10}


def each_photo(record):
    return [record(photo, names) for photo, names in TRUTH.items()]


def each_object(header, row):
    return "\n".join([header, *(row.format(photo, name) for photo, names in TRUTH.items() for name in names)])


def coco(annotations, photos=TRUTH, classes=("dog", "bench", "bus", "horse")):
    return {
        "images": [{"id": at, "file_name": f"{photo}.jpg"} for at, photo in enumerate(photos)],
        "categories": [{"id": name, "name": name} for name in classes],
        "annotations": annotations,
    }


def panoptic(photo, names):
    segments = [{"category_id": name, "bbox": [2, 4, 20, 10]} for name in names]
    return {"image_id": list(TRUTH).index(photo), "segments_info": segments}


def label_studio(photo, names):
    results = ([{"value": {"rectanglelabels": [name]}} for name in each] for each in (names, ["horse"]))
    annotations = [{"id": 9 - at, "result": result} for at, result in enumerate(results)]
    return {"data": {"image": f"/data/upload/3/1a2b3c4d-{photo}.jpg"}, "annotations": annotations}


def voc(names):
    return f"<annotation>{''.join(f'<object><name>{name}</name></object>' for name in names)}</annotation>"


LAYOUTS = {
    "a map": {"a.json": TRUTH},
    "a table": {"metadata.csv": 'file_name,objects\nyard.jpg,"2 dogs and a bench"\nstreet.jpg,Bus x2'},
    "a table of ids": {"a.csv": each_object("Image ID,label", "{},{}")},
    "a row for each box": {"a.csv": each_object("filename,class,xmin,ymin,xmax,ymax", "{}.jpg,{},2,4,22,14")},
    "VOC": {f"{photo}.xml": voc(names) for photo, names in TRUTH.items()},
    "panoptic": {"panoptic_val.json": coco(each_photo(panoptic))},
    "Visual Genome": {
        "a.json": each_photo(lambda p, names: {"image_id": p, "objects": [BOX | {"names": [n]} for n in names]})
    },
    "Visual Genome's attributes": {
        "a.json": each_photo(lambda p, names: {"image_id": p, "attributes": [BOX | {"name": n} for n in names]})
    },
    "Visual Genome without boxes": {
        "a.json": each_photo(lambda p, names: {"id": p, "objects": [{"names": [n]} for n in (*names, "12")]})
    },
    "GQA": {"a.json": {p: {"objects": {n: BOX | {"name": n} for n in names}} for p, names in TRUTH.items()}},
    "Open Images": {
        "a.csv": each_object("ImageID,Source,LabelName,Confidence", "{},v,/m/{},1") + "\nstreet,v,/m/horse,0",
        "class-descriptions-boxable.csv": "\n".join(f"/m/{n},{n.title()}" for n in ("dog", "bench", "bus", "horse")),
    },
    "Label Studio": {"a.json": each_photo(label_studio)},
    "LabelMe": {f"{p}.jpg": None for p in TRUTH}
    | {f"{p}.json": {"imagePath": f"{p}.jpg", "shapes": [{"label": n} for n in names]} for p, names in TRUTH.items()},
    "CreateML": {"a.json": each_photo(lambda p, ns: {"image": f"{p}.jpg", "annotations": [{"label": n} for n in ns]})},
    "BDD100K": {"a.json": each_photo(lambda p, ns: {"name": f"{p}.jpg", "labels": [{"category": n} for n in ns]})},
}


def chair(references, *arguments):
    captions = {"yard": "A dog lies under a bench.", "street": "A bus passes a horse."}
    write_lines(Path("a.jsonl"), [{"image": f"photos/{name}.jpg", "caption": text} for name, text in captions.items()])
    return run("benchmark=chair", "answers=a.jsonl", f"references={references}", *arguments)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_truth_gives_one_score(layout):
    """No photo has a horse, so most of these files do not know the class."""
    root, first = folder(LAYOUTS[layout]), next(iter(LAYOUTS[layout]))
    scores, notes = chair(root / first if first.startswith("a.") else root)
    assert (scores["chair_i"], scores["recall"]) == (25, 100)
    assert ("Only the 4 classes" if layout in ("panoptic", "Open Images") else "every class of the word list") in notes


@pytest.mark.parametrize("layout", ["a row for each box", "Visual Genome", "GQA", "panoptic"])
def test_boxes_are_kept(layout):
    ((name, _),) = LAYOUTS[layout].items()
    photo = read_references(folder(LAYOUTS[layout]) / name, ["street.jpg"]).photos["street.jpg"]
    assert photo.boxes == {"bus": ((2, 4, 20, 10),)}


@pytest.mark.parametrize("layout", ["a map", "a table", "VOC"])
def test_a_list_of_classes_narrows_every_layout_alike(layout):
    root = folder(LAYOUTS[layout] | {"classes.txt": "dog\nbench\nbus"})
    scores, notes = chair(root / "a.json" if layout == "a map" else root)
    assert (scores["chair_i"], scores["recall"]) == (0, 100)
    assert "Only the 3 classes (dog, bench, bus)" in notes


def test_vocs_lists_of_images_name_its_classes():
    files = {"Annotations/a.xml": voc(["dog"]), "ImageSets/Main/val.txt": "a", "ImageSets/Main/cat_val.txt": "a -1"}
    split = only_split(files)
    assert (split.categories, split.lists_classes) == (("cat", "dog"), True)


@pytest.mark.parametrize(
    ("cell", "names"),
    [
        ("2 dogs", ["dog"]),
        ("two Sheep; a forklift", ["forklift", "sheep"]),
        ("chair and dog", ["chair", "dog"]),
        ('"bed, lamp, and dog (2)"', ["bed", "dog", "lamp"]),
        ("7 up|3d printer", ["3d printer", "7 up"]),
        ("\"['salt and pepper', 'TrafficCone']\"", ["TrafficCone", "salt and pepper"]),
        ("none", []),
    ],
)
def test_counts_and_conjunctions_are_no_classes(cell, names):
    split = only_split({"metadata.csv": f"file_name,objects\na.jpg,{cell}\nb.jpg,dog"})
    assert (sorted(labels(split)["a"]), split.unlabelled) == (names, ())


@pytest.mark.parametrize(
    "cell", ["#NAME?", "#N/A", "salt and pepper", "no dog", "dog or cat", "dog?", "3", "<b>dog</b>"]
)
def test_a_cell_that_names_no_object_is_refused_by_row(cell):
    with pytest.raises(UserError, match=r"record 2 \(b\.jpg\)"):
        only_split({"metadata.csv": f"file_name,objects\na.jpg,dog\nb.jpg,{cell}"})


def partly_labelled(layout, count):
    """Ten photos, of which the first `count` have a dog as their label."""
    boxes = [{"image_id": at, "category_id": "dog", "bbox": [0, 0, 9, 9]} for at in range(count)]
    files = {
        "coco": {"result.json": coco(boxes, [f"p{at}" for at in range(10)])},
        "yolo": {"classes.txt": "dog"}
        | {f"images/p{at}.jpg": None for at in range(10)}
        | {f"labels/p{at}.txt": "0 .5 .5 .1 .1" for at in range(count)},
        "table": {
            "metadata.csv": "file_name,objects" + "".join(f"\np{n}.jpg,{'dog' * (n < count)}" for n in range(10))
        },
    }
    return folder(files[layout]), [f"p{at}.jpg" for at in range(10)]


@pytest.mark.parametrize("layout", ["coco", "yolo", "table"])
def test_many_photos_without_labels_need_the_users_word(layout):
    root, names = partly_labelled(layout, 5)
    for answered in (names, names[:6]):
        with pytest.raises(UserError, match=r"have no label.*p5\.jpg.*unlabelled=skip.*unlabelled=empty"):
            read_references(root, answered)
    assert list(read_references(root, names[:5]).photos) == names[:5]
    assert list(read_references(root, names, unlabelled="skip").photos) == names[:5]
    assert read_references(root, names, unlabelled="empty").photos["p9.jpg"].boxes == {}


@pytest.mark.parametrize("layout", ["coco", "yolo", "table"])
def test_a_few_photos_without_labels_are_empty_and_named(layout):
    references = read_references(*partly_labelled(layout, 9))
    assert references.photos["p9.jpg"].boxes == {}
    assert "(p9.jpg), and are taken to show no class" in references.notes[-1]


def test_label_studios_tasks_without_an_annotation_are_not_labelled():
    tasks = [label_studio("a", ["dog"]), label_studio("b", []), label_studio("c", []) | {"annotations": []}]
    (read,) = find_splits(folder({"tasks.json": tasks}) / "tasks.json").values()
    assert read().unlabelled == ("c",)


def write_photos(*names):
    for shade, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 40 * shade).save(name)


def by_check(photos, names):
    write_photos(*(f"set/{photo}" for photo in photos))
    pictures = find_pictures([{"image": name} for name in names], "answers/a.jsonl", "set")
    return [picture.path.relative_to("set").as_posix() for picture in pictures]


def by_score(photos, names):
    write_json(Path("set/map.json"), {photo: [f"thing{at}"] for at, photo in enumerate(photos)})
    found = read_references("set/map.json", names).photos
    return [found[name].picture.path.relative_to("set").as_posix() for name in names]


@pytest.mark.parametrize("join", [by_check, by_score])
@pytest.mark.parametrize(
    ("photos", "names", "outcome"),
    [
        (["kitchen/001.jpg"], ["street/001.jpg"], "is not taken for street/001.jpg"),
        (["street/002.jpg"], ["garden/2.png"], "garden/2.png"),
        (["002.jpg"], ["2.png"], "2.png"),
        (["day1/cam/a.jpg"], ["day2/cam/a.jpg"], "folders differ"),
        (["kitchen/val/a.jpg"], ["street/val/a.jpg"], "folders differ"),
        (["images/val/a.jpg"], ["train/a.jpg"], "folders differ"),
        (["001.jpg"], ["street/001.jpg", "kitchen/001.jpg"], "folders differ"),
        (["1.jpg", "2.jpg"], ["set/1.jpg", "street/2.jpg"], "is not taken for street/2.jpg"),
        (["20240101-a.jpg"], ["a.jpg"], "a.jpg"),
        (["kitchen/001.jpg", "street/001.jpg"], ["001.jpg"], "could be .*kitchen/001.jpg or .*street/001.jpg"),
        (["kitchen/001.jpg", "street/001.jpg"], ["D:\\old\\Street\\001.jpg"], ["street/001.jpg"]),
        (["a.jpg", "b.jpg"], ["/old/machine/a.jpg", "b"], ["a.jpg", "b.jpg"]),
        (["a.jpg", "a.png", "x/a.jpg"], ["a.png", "a.jpg"], ["a.png", "a.jpg"]),
        (["valid/images/a.jpg"], ["images/val/a.jpg"], ["valid/images/a.jpg"]),
        (["002.jpg"], [2], ["002.jpg"]),
        (["train/000000000139.jpg"], ["val2014/COCO_val2014_000000000139.jpg"], ["train/000000000139.jpg"]),
    ],
)
def test_a_name_finds_only_its_own_photo(join, photos, names, outcome):
    if isinstance(outcome, list):
        assert join(photos, names) == outcome
    else:
        with pytest.raises(UserError, match=outcome):
            join(photos, names)


def test_an_id_does_not_get_around_the_folder():
    write_photos("set/kitchen/001.jpg")
    write_json(Path("map.json"), {"kitchen/001.jpg": ["dog"]})
    write_lines(Path("a.jsonl"), [record := {"image_id": 1, "image": "street/001.jpg", "caption": "A dog."}])
    with pytest.raises(UserError, match="folders differ"):
        find_pictures([record], "a.jsonl", "set")
    with pytest.raises(UserError, match="folders differ"):
        run("benchmark=chair", "answers=a.jsonl", "references=map.json")


def test_a_file_beside_the_answers_is_never_passed_over():
    write_photos("answers/new/001.jpg", "set/kitchen/001.jpg", "flat/001.jpg")
    arguments = [{"image": "new/001.jpg"}], "answers/a.jsonl"
    assert find_pictures(*arguments, "set")[0].path == Path("answers/new/001.jpg").absolute()
    with pytest.raises(UserError, match=r"could be flat/001\.jpg or .*answers/new/001\.jpg"):
        find_pictures(*arguments, "flat")
    write_photos("other.jpg", "new/001.jpg")
    with pytest.raises(UserError, match=r"could be .*answers/new/001\.jpg or .*/new/001\.jpg"):
        find_pictures(*arguments)


def test_the_commands_take_the_users_word():
    root, names = partly_labelled("yolo", 5)
    write_lines(Path("a.jsonl"), [{"image": name, "caption": "A dog."} for name in names])
    for choice, photos, chair_i in (("skip", 5, 0), ("empty", 10, 50)):
        scores, _ = run("benchmark=chair", "answers=a.jsonl", f"references={root}", f"data.unlabelled={choice}")
        assert scores["chair_i"] == chair_i
        assert len(Dataset(root, cache="cache", unlabelled=choice).val_split.photos) == photos
    with pytest.raises(UserError, match="have no label"):
        Dataset(root, cache="cache").val_split  # noqa: B018


def test_a_class_that_the_labels_do_not_know_is_scored_but_not_trained_against():
    data = Dataset(folder(LAYOUTS["a table"]), cache="cache")
    assert [each.named(["A dog and a horse."]) for each in (data.val_lexicon, data.train_lexicon)] == [
        {"dog", "horse"},
        {"dog"},
    ]
    assert any("every class of the word list" in note for note in data.caveats)
