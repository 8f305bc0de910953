"""The README's table of commands, as typed, with a tiny model and data set in place of the real ones."""

import importlib
import re
import shlex
import shutil

from lit_hallu.commands.config.settings import Settings
from lit_hallu.methods.guard import Guard
from tests import tiny_data
from tests.conftest import REPOSITORY
from tests.probing.test_probing import SMALL


def test_each_command_runs(tiny, tmp_path, monkeypatch):
    coco = tiny_data.write_split(tmp_path / "coco", "train2017", range(1, 14))
    tiny_data.write_split(coco, "val2017", range(101, 105), classes=3)
    shutil.copytree(coco / "val2017", "photos")
    name = min((tmp_path / "photos").iterdir()).name
    tiny_data.write_lines(tmp_path / "captions.jsonl", [{"image": name, "caption": "A dog."}])
    monkeypatch.setattr(Guard, "faults", lambda *_: [])
    monkeypatch.setattr(Guard, "other_faults", lambda *_: [])
    model = [f"model.name={tiny('smolvlm')}", "cache=cache"]
    writes = [*model, "caption.max_new_tokens=12"]
    rows = Settings(["recipe=baselines_smolvlm256m"]).peek("rows")
    small = {
        "check": [*model, "verify.second_model=null", "verify.detector=null"],
        "caption": writes,
        "fit": [*writes, "drift.images=1", "guard.max_new_tokens=12"],
        "evaluate": writes,
        "score": [],
        "audit": [],
        # test_compare checks the other rows.
        "compare": [*writes, "tuning.images=0", *(f"rows.{row}=null" for row in rows if row != "Greedy")],
        "probe": [*writes, *SMALL],
        "export": [],
        # test_offline runs the 7B recipe's own download.
        "download": ["recipe=check_smolvlm", *model, "verify.second_model=null", "verify.detector=null"],
    }
    readme = (REPOSITORY / "README.md").read_text(encoding="utf-8")
    commands = re.findall(r"^\| `(\w+) (\S+=[^`]*)` \|", readme, re.MULTILINE)
    assert [name for name, _ in commands] == list(small)
    for name, given in commands:
        result = getattr(importlib.import_module(f"lit_hallu.{name}"), name)(*shlex.split(given), *small[name])
        assert any(getattr(result, "cache" if name == "download" else "folder", result).iterdir()), given
