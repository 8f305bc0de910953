import base64
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lit_hallu.data.counterfactuals import build_pairs, decoy_boxes
from lit_hallu.data.photos import Photo
from lit_hallu.data.pictures import Picture, check, find_images, find_images_counted, picture_of_image, upright_size
from lit_hallu.errors import UserError
from tests import tiny_data

# 16 x 16 red pixels. The library that reads HEIC cannot write it.
RED_HEIC = (
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAXxtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAACJpbG9jAAAA"
    "AERAAAEAAQAAAAABoAABAAAAAAAAADQAAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABodmMxAAAAAA5waXRtAAAAAAABAAAA/GlwcnAAAADc"
    "aXBjbwAAAHVodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQApQgEBA3AAAAMAkAAAAwAA"
    "AwAeoCCBBZbqrprm4CGgwIAAAAyAAAADAIRiAAEABkQBwXPBiQAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAQAAAAChjbGFw"
    "AAAAEAAAAAEAAAAQAAAAAf///9AAAAAC////0AAAAAIAAAAQcGl4aQAAAAADCAgIAAAAGGlwbWEAAAAAAAAAAQABBYECAwWEAAAAPG1kYXQAAAAw"
    "KAGvEyFmY0D4EPdn/+u8Ff+Vaz/zN7HpzshHQMDSIICbQEiTXVALFhCAh3alVtz4"
)


def black(picture):
    return (np.array(picture.open()) == 0).all(-1)


@pytest.mark.parametrize(("size", "box"), [((20, 40), (10, 0, 10, 10)), ((40, 20), (0, 0, 10, 10))])
def test_a_rotated_photo_is_upright_and_masked_on_its_object(tmp_path, size, box):
    """Labelling tools give boxes in the upright frame or in the stored one. The annotated size tells which."""
    stored = Image.new("RGB", (40, 20), "white")
    stored.paste("red", (0, 0, 10, 10))
    exif = Image.Exif()
    exif[0x0112] = 6
    stored.save(tmp_path / "turned.png", exif=exif)
    red = np.array(Picture(tmp_path / "turned.png", size).open())[..., 1] == 0
    assert red.shape == (40, 20)
    assert red[:10, 10:].all()
    assert (black(Picture(tmp_path / "turned.png", size, (box,))) == red).all()


@pytest.mark.parametrize(("mode", "name"), [("L", "a.jpg"), ("CMYK", "a.jpg"), ("P", "a.png"), ("RGBA", "a.png")])
def test_colour_modes(tmp_path, mode, name):
    Image.new("RGB", (8, 8), (102, 102, 102)).convert(mode).save(tmp_path / name)
    assert Picture(tmp_path / name).open().getpixel((3, 3)) == pytest.approx((102,) * 3, abs=2)


def test_transparency_is_white_and_16_bits_are_scaled(tmp_path):
    Image.new("RGBA", (8, 8), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    Image.new("I;16", (8, 8), 100 * 257).save(tmp_path / "deep.png")
    assert [Picture(tmp_path / name).open().getpixel((0, 0))[0] for name in ("clear.png", "deep.png")] == [255, 100]


@pytest.mark.parametrize(
    ("dtype", "white"), [("<f4", 1), ("<f4", 255), ("<f4", 65535), ("<i4", 255), ("<i4", 65535), (">u2", 65535)]
)
def test_deep_tiffs_keep_their_greys(dtype, white):
    Image.fromarray((np.array([[0, 0.4, 1]]) * white).astype(dtype)).save("deep.tif")
    assert np.array(Picture(Path("deep.tif")).open())[0, :, 0].tolist() == pytest.approx([0, 102, 255], abs=1)


@pytest.mark.parametrize("values", [[0, 1e9], [-40, 35], [0, np.nan], [0, 900]])
def test_a_tiff_whose_range_is_unclear_is_refused_by_name(values):
    Image.fromarray(np.array([values], np.float32)).save("depth.tif")
    with pytest.raises(UserError, match=r"depth\.tif: its values run from"):
        check([Picture(Path("depth.tif"))])


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_the_header_gives_the_upright_size(name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20)).save(name, exif=exif)
    assert upright_size(Path(name)) == Picture(Path(name)).open().size == (20, 40)


def test_a_folder_gives_every_image_and_counts_the_rest(tmp_path):
    formats = {"a.jfif": "JPEG", "b.jp2": "JPEG2000", "c.ppm": "PPM", "d": "PNG", "e.2026.01": "JPEG"}
    for name, kind in formats.items():
        Image.new("RGB", (16, 16), "red").save(name, kind)
    Path("f.HEIC").write_bytes(base64.b64decode(RED_HEIC))
    for name in ("notes.txt", "LICENSE"):
        Path(name).write_text("text")
    pictures, (note,) = find_images_counted(".")
    assert [picture.path.name for picture in pictures] == [*formats, "f.HEIC"]
    assert [picture.open().getpixel((3, 3)) for picture in pictures] == [pytest.approx((255, 0, 0), abs=4)] * 6
    assert note.startswith("2 file(s)")


@pytest.mark.parametrize("place", ["my photos [2026]", "my photos [2026]/**/*.png"])
def test_run_folders_and_the_cache_are_never_input(place):
    root = Path("my photos [2026]")
    for folder in ("", "checkpoints/fit/plots", "cache/images", "marathon"):
        (root / folder).mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(root / folder / "a.png")
    (root / "checkpoints/fit/run.json").write_text('{"command": "fit"}')
    (root / "marathon/run.json").write_text('{"km": 42}')
    assert [picture.path for picture in find_images(place, root / "cache")] == [root / "a.png", root / "marathon/a.png"]
    with pytest.raises(UserError, match="run folder"):
        find_images(root / "checkpoints/fit")


def test_a_pil_image_is_seen_as_its_file_is(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    tiny_data.noise(0, (40, 20)).convert("CMYK").save("a.jpg", exif=exif)
    with Image.open("a.jpg") as image:
        assert (
            picture_of_image(image, tmp_path).open().tobytes() == picture_of_image("a.jpg", tmp_path).open().tobytes()
        )
    for bad, cause in (("gone.jpg", "gone.jpg is missing"), (b"bytes", "a PIL image or a path")):
        with pytest.raises(UserError, match=cause):
            picture_of_image(bad, tmp_path)


def test_bad_files_are_all_named(tmp_path, pictures):
    (tmp_path / "cut.png").write_bytes(pictures[0].path.read_bytes()[:200])
    bad = [Picture(tmp_path / "cut.png"), Picture(tmp_path / "gone.jpg"), Picture(pictures[1].path, (5, 5))]
    with pytest.raises(UserError, match=r"3 image.*cut\.png.*gone\.jpg is missing.*1\.png.*annotations say"):
        check([pictures[0], *bad])


def test_pairs_follow_the_papers_rule(tmp_path):
    Image.new("RGB", (100, 100), "white").save(tmp_path / "white.png")
    boxes = {
        "dog": ((0, 0, 20, 20), (50, 50, 20, 10)),  # 6% together
        "cat": ((60, 0, 40, 40),),
        "cup": ((0, 80, 20, 20), (0, 80, 20, 20)),  # 4%, since overlap counts once
        "bus": ((0, 0, 60, 60),),
    }
    picture = Picture(tmp_path / "white.png", (100, 100))
    photos = [Photo(number, picture, boxes, ()) for number in range(6)] + [Photo(9, picture, {"bus": boxes["bus"]}, ())]
    pairs = build_pairs(photos, seed=0)
    assert pairs == build_pairs(photos[::-1], seed=0)
    assert sorted(pair.target for pair in pairs) == ["cat"] * 3 + ["dog"] * 3
    pair = next(pair for pair in pairs if pair.target == "dog")
    assert pair.question == "Is there a dog in the image?"
    assert [black(picture).sum() for picture in pair.pictures.values()] == [0, 600, 600]
    assert not (black(pair.counterfactual) & black(pair.decoy)).any()
    assert len({picture.key for picture in pair.pictures.values()}) == 3


def test_no_decoy_without_room():
    assert decoy_boxes([(25, 25, 50, 50)], (100, 100), random.Random(0)) is None


@given(st.lists(st.tuples(*[st.floats(0, 60)] * 2, *[st.floats(1, 39)] * 2), min_size=1, max_size=3))
def test_decoys_stay_inside_and_off_the_target(boxes):
    for x, y, width, height in decoy_boxes(boxes, (100, 100), random.Random(0)) or ():
        assert x + width <= 100 and y + height <= 100
        assert not any(x < a + w and a < x + width and y < b + h and b < y + height for a, b, w, h in boxes)
