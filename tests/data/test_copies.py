import shutil
from pathlib import Path

import pytest
from PIL import Image

from lit_hallu.data.dataset import Dataset
from lit_hallu.data.near_copies import Copies, SignatureIndex, picture_signature, signatures_of
from lit_hallu.data.pictures import Picture, find_images
from lit_hallu.errors import UserError
from tests import tiny_data
from tests.data import exports


def copies_among(pictures):
    signatures = signatures_of(pictures)
    copies = Copies(pictures, signatures)
    return [copies.of(picture, signature) for picture, signature in zip(pictures, signatures, strict=True)]


def test_real_photos_match_their_copies_and_nothing_else(public_data):
    pictures = find_images(public_data / "coco")
    signatures = signatures_of(pictures)
    index, copies = SignatureIndex(signatures), Copies(pictures, signatures)
    assert [index.matches(signature) for signature in signatures] == [[at] for at in range(1000)]
    for at in range(0, 1000, 25):
        copy = Picture(exports.saved_again(pictures[at].path, Path(f"{at}.jpg"), scale=(1, 0.5, 0.3)[at % 3]))
        assert copies.of(copy, picture_signature(copy)) == [at]
        copy.open().transpose(list(Image.Transpose)[at % 7]).save(turned := Path(f"turned{at}.jpg"))
        assert copies.of(Picture(turned), picture_signature(Picture(turned))) == [at]


@pytest.mark.parametrize("turn", Image.Transpose)
def test_a_mirrored_or_turned_copy_of_a_scored_photo_is_left_out(turn, coco, tmp_path):
    root = exports.export(exports.yolo, coco, tmp_path / "yolo")
    with Image.open(coco / "val2017/000000000101.jpg") as scored:
        scored.transpose(turn).save(root / "images/train/turned.jpg")
        scored.resize((64, 64)).transpose(turn).save(root / "images/train/stretched.jpg")
    data = Dataset(root, images=root / "images/train", cache="cache")
    assert {photo.picture.path.name for photo in data.train_photos} == {p.name for p in (coco / "train2017").iterdir()}


def test_frames_of_a_fixed_camera_and_flat_colours_are_not_copies():
    for at in range(2):
        frame = tiny_data.noise(0, (640, 480))
        frame.paste("black", (100 + 300 * at, 200, 120 + 300 * at, 220))
        frame.save(f"frame{at}.jpg")
        Image.new("RGB", (64, 48), (at, 0, 0)).save(f"plain{at}.png")
    shutil.copyfile("plain1.png", "plain2.png")
    assert copies_among(find_images(".")) == [[0], [1], [2], [3, 4], [3, 4]]


def test_a_scored_photo_saved_again_is_left_out_of_every_source(coco, tmp_path):
    root, scored = exports.export(exports.yolo, coco, tmp_path / "yolo"), coco / "val2017/000000000101.jpg"
    copy = exports.saved_again(scored, root / "images/train/holiday.jpg")
    for options in ({}, {"images": root / "images/train"}):
        data = Dataset(root, cache="cache", **options)
        assert len(data.train_photos) == 13
        assert data.caveats[-1].startswith("1 training image(s)") and "holiday.jpg" in data.caveats[-1]
    data = Dataset(root, cache="cache")
    assert len(data.training_subset(data.allowed.values())) == 13
    assert [data.is_scored(picture) for picture in (Picture(copy), data.train_photos[0].picture)] == [True, False]


def test_only_the_subset_is_decoded(coco, monkeypatch):
    seen, preview = set(), Picture.preview
    monkeypatch.setattr(Picture, "preview", lambda picture: seen.add(picture.path) or preview(picture))
    data = Dataset(coco, max_train=3, max_val=2, cache="cache")
    data.held_back(0.1, 9)
    assert seen == {photo.picture.path for photo in data.train_photos + data.val_photos}


def test_ids_and_names_that_start_again_drop_nothing(tmp_path):
    root = tiny_data.write_coco(tmp_path / "set", train=range(1, 6), val=range(1, 4))
    for path in (root / "val2017").iterdir():
        tiny_data.noise(100 + int(path.stem), Picture(path).open().size).save(path)
    data = Dataset(root, cache="cache")
    assert ([photo.id for photo in data.train_photos], data.caveats) == ([1, 2, 3, 4, 5], [])


def test_cocos_ids_apply_to_cocos_photos_only(coco, tmp_path):
    root = exports.export(exports.yolo, coco, tmp_path / "yolo")
    for path in root.glob("*/train/00000000000[123].*"):
        path.rename(path.with_stem(str(int(path.stem))))
    tiny_data.write_lines(Path("exclude.jsonl"), [{"image_id": 1}, {"image": "3.jpg"}, {"image_id": 4}])
    data = Dataset(root, exclude=["exclude.jsonl"], cache="cache")
    data.reserve([], [2, 5])
    assert [photo.id for photo in data.train_photos] == [1, 2, *range(6, 14)]


@pytest.mark.parametrize("seed", range(3))
def test_no_copy_of_a_held_back_photo_is_trained_on(seed):
    Path("photos").mkdir()
    for at in range(5):
        tiny_data.noise(at, (96, 64)).save(f"photos/{at}.png")
        exports.saved_again(f"photos/{at}.png", f"photos/{at}.jpg")
    for share, size in ((0.1, 2), (0.5, 4)):
        held_back = Dataset(images="photos", seed=seed, cache="cache").held_back(share, 9)
        assert (len(held_back), len({photo.picture.path.stem for photo in held_back})) == (size, size // 2)
    with pytest.raises(UserError, match="all copies of one"):
        Dataset(images="photos/0.*", cache="cache").held_back(0.1, 9)


def test_roboflows_augmented_versions_are_held_back_together():
    Path("photos").mkdir()
    rows = [{"file_name": f"{at // 3}_jpg.rf.{at:032x}.jpg", "objects": ["dog"]} for at in range(13)]
    for at, row in enumerate(rows):
        tiny_data.noise(at, (64, 64)).save(Path("photos", row["file_name"]))
    tiny_data.write_lines(
        Path("photos/metadata.jsonl"), [row | {"split": "val" if row is rows[-1] else "train"} for row in rows]
    )
    held_back = Dataset("photos", cache="cache").held_back(0.25, 9)
    assert (len(held_back), len({photo.stable_id for photo in held_back})) == (3, 1)
