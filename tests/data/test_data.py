import json
import shutil

import pytest

from lit_hallu.data.dataset import Dataset
from lit_hallu.data.formats.coco import read_split
from lit_hallu.data.published.popev2 import read_pairs
from lit_hallu.errors import UserError
from tests import tiny_data
from tests.data import exports


def dataset(root, **options):
    return Dataset(root, cache="cache", **options)


def edited(coco, tmp_path, edit, name="instances_val2017.json"):
    root = shutil.copytree(coco, tmp_path / "edited")
    content = json.loads((root / "annotations" / name).read_text())
    edit(content)
    (root / "annotations" / name).write_text(json.dumps(content, indent=2), encoding="utf-8-sig", newline="\r\n")
    return root


def test_a_subset_depends_on_ids_and_seed_alone(coco, tmp_path):
    def ids(root, **options):
        return [photo.id for photo in dataset(root, **options).val_photos]

    reordered = edited(coco, tmp_path, lambda content: content["images"].reverse())
    assert ids(coco, max_val=3) == ids(reordered, max_val=3) != ids(coco, max_val=3, seed=1)
    assert set(ids(coco, max_val=3)) < set(ids(coco, max_val=5))


def test_ids_as_strings_and_repeated_annotation_ids_change_nothing(coco, tmp_path):
    def edit(content):
        for annotation in content["annotations"]:
            annotation.update(id=1, image_id=str(annotation["image_id"]))

    altered, clean = (read_split(root, "val2017").photos for root in (edited(coco, tmp_path, edit), coco))
    assert [photo.boxes for photo in altered.values()] == [photo.boxes for photo in clean.values()]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda content: content.pop("categories"), "lacks 'categories'"),
        (lambda content: content["annotations"][0].pop("bbox"), "lacks 'bbox'"),
        (lambda content: content["annotations"][0].update(category_id=99), "does not list: 99"),
        (lambda content: content["annotations"][0].update(bbox=[1, 2]), "not in the expected format"),
        (lambda content: content["annotations"][0].update(bbox=[1, 2, 3, float("nan")]), "image 101 has the box"),
        (lambda content: content["categories"][2].update(name=" "), "no name to the categories 2"),
        (lambda content: content["images"].append(content["images"][0]), "more than once: 101"),
    ],
)
def test_bad_annotations_name_the_file_and_the_cause(coco, tmp_path, edit, cause):
    with pytest.raises(UserError, match=f"instances_val2017.json.*{cause}"):
        read_split(edited(coco, tmp_path, edit), "val2017")


def test_a_wrong_split_name_lists_the_right_ones(coco):
    with pytest.raises(UserError, match="train2017, val2017"):
        read_split(coco, "val")


def test_no_scored_or_held_back_image_is_trained_on(tmp_path):
    root = tiny_data.write_coco(tmp_path / "coco", train=range(1, 13), val=[1, 2, 50])
    shutil.copyfile(root / "val2017/000000000050.jpg", root / "train2017/000000000012.jpg")
    (tmp_path / "pope.json").write_text('{"image": "COCO_val2014_000000000005.jpg"}\n{"image_id": "6"}\n')
    pairs = read_pairs(str(tiny_data.write_popev2(tmp_path / "pairs [v2].parquet", [3, 4])), tmp_path / "cache")
    data = dataset(root, exclude=["pope.json"], max_val=3)
    data.reserve([pair.original for pair in pairs], [pair.image_id for pair in pairs])
    (held_back,) = data.held_back(0.1, 200)
    assert data.corpus([held_back]).image_ids == {7, 8, 9, 10, 11} - {held_back.id}
    assert [pair.image_id for pair in pairs] == [3, 4]
    assert [photo.id for photo in data.val_photos] == [1, 2, 50]
    assert data.caveats[0].startswith("7 training image(s) are scored")


def test_a_benchmark_that_comes_after_training_has_chosen_is_refused(coco):
    data = dataset(coco)
    photo = data.train_photos[0]
    data.reserve([each.picture for each in data.val_photos], [999])
    with pytest.raises(UserError, match=f"{photo.picture.path.name} would be scored"):
        data.reserve([photo.picture])


def test_one_split_can_be_divided_but_not_used_twice(coco):
    data = dataset(coco, val="train2017", max_val=4)
    assert {photo.id for photo in data.train_photos} == set(range(1, 14)) - {photo.id for photo in data.val_photos}
    with pytest.raises(UserError, match="none is left"):
        _ = dataset(coco, val="train2017").train_photos


@pytest.mark.parametrize(("max_val", "scored"), [(None, 2), (4, 4)])
def test_an_only_split_is_divided(tmp_path, max_val, scored):
    data = dataset(tiny_data.write_split(tmp_path / "one", "default", range(10)), max_val=max_val)
    assert len(data.val_photos) == scored
    assert sorted(photo.id for photo in data.val_photos + data.train_photos) == list(range(10))
    (caveat,) = data.caveats
    assert f"divided: {scored} of its 10 photos" in caveat


def test_an_only_split_that_is_named_for_scoring_is_scored_whole(tmp_path):
    assert len(dataset(tiny_data.write_split(tmp_path / "one", "test", range(5))).val_photos) == 5


def test_unusual_split_names_are_not_guessed(tmp_path):
    root = tiny_data.write_split(tiny_data.write_split(tmp_path / "two", "monday", [1]), "friday", [2, 3])
    with pytest.raises(UserError, match=r"friday, monday.*data\.val"):
        _ = dataset(root).val_photos
    with pytest.raises(UserError, match=r"data\.train"):
        _ = dataset(root, val="monday").train_photos
    assert len(dataset(root, val="monday", train="friday").train_photos) == 2


def test_without_captions_each_photo_is_a_request_and_nothing_is_retained(coco, tmp_path):
    data = dataset(exports.export(exports.yolo, coco, tmp_path / "yolo"), prompt="Describe.")
    corpus = data.corpus(data.held_back(0.1, 200))
    assert ([each.reference.turns for each in corpus.candidates], corpus.retain) == ([("Describe.",)] * 12, [])


def test_popev2_as_a_data_set_repository(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    (tmp_path / "POPEv2").mkdir()
    tiny_data.write_popev2(tmp_path / "POPEv2/test.parquet", [7, 3])
    first, second = read_pairs("POPEv2", tmp_path / "cache")
    assert (first.image_id, second.image_id, first.question) == (3, 7, "Is there a dog in the image?")
    assert first.original.open() != first.counterfactual.open()


@pytest.mark.parametrize("layout", [None, exports.roboflow])
def test_llava_instruct_records_are_sorted_into_captions_and_retain(coco, tmp_path, layout):
    root = exports.export(layout, coco, tmp_path / "export") if layout else coco
    path = tiny_data.write_instructions(tmp_path / "llava.json", [1, 2, 3])
    data = dataset(root, instructions=[path])
    corpus = data.corpus(data.held_back(0.1, 200))
    assert [photo.stable_id for photo in data.train_photos] == [1, 2, 3]
    assert [candidate.prompt for candidate in corpus.candidates] == ["What is this photo about?"] * 2
    assert {item.turns[::2] for item in corpus.retain} == {
        ("Why is the cat near the bus?",),
        ("Is there a cup?", "And a clock?"),
    }
    tiny_data.write_instructions(path, [1, 999])
    with pytest.raises(UserError, match=r"llava\.json, record 4.*999"):
        _ = dataset(root, instructions=[path]).train_photos


def test_subsets_of_cocos_layout_are_those_that_stored_runs_have(coco):
    data = dataset(coco, max_train=6, max_val=3)
    subsets = data.val_photos, data.train_photos, data.held_back(0.34, 200)
    assert [[photo.id for photo in photos] for photos in subsets] == [[101, 103, 104], [2, 3, 6, 7, 10, 11], [10, 11]]
