import json
from pathlib import Path

import pytest

from lit_hallu.data.dataset import Dataset
from lit_hallu.data.formats.references import read_references
from lit_hallu.data.published.word_lists import load_lexicon
from lit_hallu.errors import UserError


def write(path, images, parents=()):
    """`images` maps each id to a file name and a class."""
    names = sorted({name for _, name in images.values()})
    content = {
        "images": [{"id": own, "file_name": file, "width": 9, "height": 9} for own, (file, _) in images.items()],
        "categories": [{"id": name, "name": name, "supercategory": "pets"} for name in (*parents, *names)],
        "annotations": [
            {"image_id": own, "category_id": name, "bbox": [0, 0, 3, 3]} for own, (_, name) in images.items()
        ],
    }
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content))
    return path


def classes(path, keys, split=None):
    photos = read_references(path, keys, split).photos
    return [next(iter(photos[key].boxes)) for key in keys]


def test_files_join_by_name_and_not_by_their_digits():
    path = write("mine.json", {1: ("img10.jpg", "dog"), 10: ("img1.jpg", "cat"), 7: ("10.jpg", "bus")})
    assert classes(path, ["photos/img1.jpg", "C:\\img10.png", "10.jpg", "img1"]) == ["cat", "dog", "bus", "cat"]
    assert classes(path, [1, "10", 7.0]) == ["dog", "cat", "bus"]
    assert read_references(path, [1]).unanswered == [7, 10]
    with pytest.raises(UserError, match=r"lack the images img7\.jpg"):
        read_references(path, ["img7.jpg"])


def test_ids_that_look_alike_stay_apart():
    path = write("mine.json", {"cam0_51": ("a.jpg", "dog"), "cam1_51": ("b.jpg", "cat"), "051": ("c.jpg", "bus")})
    assert classes(path, ["cam1_51", "cam0_51", "051"]) == ["cat", "dog", "bus"]


def test_ids_that_start_again_need_the_split_but_names_do_not():
    write("set/annotations/instances_val.json", {0: ("a.jpg", "dog")})
    write("set/annotations/instances_test.json", {0: ("b.jpg", "cat"), 1: ("c.jpg", "bus")})
    with pytest.raises(UserError, match=r"data\.val"):
        read_references("set", [0])
    assert classes("set", [0], "val") == ["dog"]
    assert classes("set", [0, 1]) == ["cat", "bus"]
    assert [photo.id for photo in read_references("set", ["a.jpg", "b.jpg"]).photos.values()] == ["val/0", "test/0"]
    for keys, split, cause in (([0, 1], "val", "lack the images 1"), ([0], "valid", "test, val")):
        with pytest.raises(UserError, match=cause):
            read_references("set", keys, split)


def test_cocos_ids_are_found_in_any_of_its_splits(coco):
    for place in (coco, coco / "annotations"):
        references = read_references(place, [101, "COCO_val2014_000000000002.jpg"])
        assert [photo.id for photo in references.photos.values()] == [101, 2]
    photos, categories = Dataset(coco, cache="cache").find_annotated({2, 101})
    assert ([photo.id for photo in photos.values()], len(categories)) == ([2, 101], 11)


def test_unused_parent_rows_are_no_classes():
    path = write("mine.json", {1: ("a.jpg", "dog"), 2: ("b.jpg", "person")}, parents=["pets", "dogs", "people", "cat"])
    assert read_references(path, [1]).classes.categories == ("cat", "dog", "person")


@pytest.mark.parametrize("name", ["map.json", "map.jsonl", "map"])
def test_a_map_is_scored_with_the_whole_word_list(name):
    Path(name).write_text('{"kitchen.jpg": ["Sofa", "forklift"], "139": []}')
    references = read_references(name, ["kitchen", "COCO_val2014_000000000139.jpg"])
    lexicon = references.lexicon(load_lexicon("builtin", Path("cache")))
    assert [photo.truth(lexicon) for photo in references.photos.values()] == [{"couch", "forklift"}, set()]
    assert lexicon.named(["A cat on a forklift."]) == {"cat", "forklift"}


@pytest.mark.parametrize("content", ['{"1": "dog"}', "{}", "[1]"])
def test_a_file_that_is_no_map(content):
    Path("map.json").write_text(content)
    with pytest.raises(UserError, match=r"map\.json.*lists of objects"):
        read_references("map.json", [1])
