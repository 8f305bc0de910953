"""Run folders that earlier releases wrote stay as they are, and their settings keep their meaning."""

from pathlib import Path

import pytest

from lit_hallu.commands.config.settings import Settings
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from tests.stored import SHARED, unpack


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".lock"}


@pytest.mark.parametrize("archive", ["format1", "format2"])
def test_a_command_leaves_such_a_folder_as_it_is(archive, tmp_path):
    unpack(archive, tmp_path)
    stored = contents("plain")
    with pytest.raises(UserError, match=r"stays as it is.*config\.yaml as recipe="):
        evaluate(*SHARED, "out=plain")
    assert contents("plain") == stored


@pytest.mark.parametrize(
    ("archive", "meaning"),
    [("format1", ["batch", "references", "builtin:published"]), ("format2", ["batch", "auto", "builtin"])],
)
def test_its_config_keeps_its_meaning(archive, meaning, tmp_path):
    unpack(archive, tmp_path)
    settings = Settings(["recipe=obliviate/config.yaml"])
    assert [settings.peek(key) for key in ("unlearn.average", "data.retain", "lexicon")] == meaning
    assert Settings(["recipe=obliviate/config.yaml", "unlearn.average=sample"]).peek("unlearn.average") == "sample"
