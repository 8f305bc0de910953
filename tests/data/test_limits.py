"""Input past a stated limit is refused before it is read."""

import os
import shutil
import struct
import zipfile
import zlib
from collections import namedtuple
from pathlib import Path

import pytest
from PIL import Image

from lit_hallu.data.download import unpacked
from lit_hallu.data.pictures import Picture, check
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.score import score


def png_claiming(width, height):
    """Only its header is sound."""
    Image.new("L", (8, 8)).save("huge.png")
    content = bytearray(Path("huge.png").read_bytes())
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("huge.png").write_bytes(content)
    return Picture(Path("huge.png"))


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize(("side", "message"), [(16_001, "the limit is 256 million"), (60_000, "exceeds limit")])
def test_an_image_with_too_many_pixels(side, message):
    with pytest.raises(UserError, match=rf"huge\.png.*{message}"):
        check([png_claiming(side, side)])


def test_a_phones_200_megapixels_are_within_the_limit():
    with Image.open(png_claiming(16_320, 12_240).path) as image:
        assert image.size == (16_320, 12_240)


def test_a_text_file_that_is_too_large(coco):
    Path("answers.json").touch()
    os.truncate("answers.json", 5 * 10**9)  # a hole, which takes no space
    with pytest.raises(UserError, match=r"answers\.json has 5\.0 GB, and the limit"):
        score("benchmark=chair", "answers=answers.json", f"references={coco}")


def test_a_reply_longer_than_any_context(arguments):
    with pytest.raises(UserError, match=r"caption\.max_new_tokens.*32768"):
        evaluate(*arguments(), "caption.max_new_tokens=1000000")


def test_an_archive_writes_nothing_outside_its_folder_or_beyond_the_disk(tmp_path, monkeypatch):
    with zipfile.ZipFile("a.zip", "w") as archive:
        for name in ("../../../up.txt", f"{tmp_path}/absolute.txt", "inside/link"):
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o120777 if name.endswith("link") else 0o100644) << 16
            archive.writestr(entry, str(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"a\.zip unpacks to"):
        patch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(10))
        unpacked("a.zip", tmp_path / "cache")
    folder = unpacked("a.zip", tmp_path / "cache")
    assert [path.is_relative_to(folder) for path in tmp_path.rglob("*.txt")] == [True, True]
    assert not (folder / "inside/link").is_symlink()
