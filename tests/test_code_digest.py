"""The digests that key cached replies and run folders by a class's code, and by what a decoder holds."""

import importlib
import os
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
import torch

from lit_hallu import metrics
from lit_hallu.benchmarks.questions.popev2 import Popev2Benchmark
from lit_hallu.code_digest import code_digest
from lit_hallu.decoding import Rescoring
from lit_hallu.decoding.baselines.pai import Pai
from lit_hallu.decoding.baselines.vista import Vista
from lit_hallu.messages import Prompt

CLASS = """
from lit_hallu.components import Component

class Mine(Component):
    def bonus(self):
        {}
        return helper.BONUS
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes the user's files, and imports their class as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] in ("own", "helper")]:
            del sys.modules[name]

    def write(files):
        forget()
        for name, code in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(code)
        importlib.invalidate_caches()
        return importlib.import_module("own.mine").Mine

    yield write
    forget()


@pytest.mark.parametrize(
    ("statement", "helper"),
    [
        ("import helper", "helper.py"),
        ("from . import helper", "own/helper.py"),
        ("from own import helper", "own/helper/__init__.py"),
        ("from .parts import helper", "own/parts/helper.py"),
    ],
)
@pytest.mark.parametrize("package", [{"own/__init__.py": ""}, {}], ids=["package", "folder"])
def test_a_file_imported_inside_a_function_counts_before_and_after_it_runs(load, statement, helper, package):
    files = package | {"own/mine.py": CLASS.format(statement), helper: "BONUS = 1"}
    before = code_digest(load(files))
    assert not any(name.endswith("helper") and name.partition(".")[0] in ("own", "helper") for name in sys.modules)
    used = load(files)
    assert used().bonus() == 1
    assert code_digest(used) == before
    assert code_digest(load(files | {helper: "BONUS = 2"})) != before


def test_a_shipped_class_has_one_digest_whatever_was_imported_before():
    script = f"""
import sys
from {Popev2Benchmark.__module__} import Popev2Benchmark
from lit_hallu.code_digest import code_digest
assert "lit_hallu.metrics.modules" not in sys.modules
print(code_digest(Popev2Benchmark))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], capture_output=True, text=True, check=True
    )
    metrics.YesNo()
    assert done.stdout.strip() == code_digest.__wrapped__(Popev2Benchmark)


@pytest.mark.parametrize(("kind", "helper"), [(Pai, "interventions/attention.py"), (Vista, "interventions/capture.py")])
def test_an_edit_to_a_helper_in_another_subpackage_counts(kind, helper, monkeypatch):
    read, before = Path.read_bytes, code_digest(kind)
    for addition, same in ((b"# a comment\n", True), (b"SCALE = 2\n", False)):
        monkeypatch.setattr(Path, "read_bytes", lambda path, more=addition: read(path) + more * path.match(helper))
        assert (code_digest.__wrapped__(kind) == before) == same


FAVOURITE = 7


@dataclass(eq=False)
class Favour(Rescoring):
    """Says the token that `choose` finds in `holder`."""

    choose: Any = None
    holder: Any = None
    offset = 0

    def score(self, logits):
        token = int(self.choose(self.holder)) + self.offset
        return logits[:, 0].index_fill(1, torch.tensor([token]), 1e4)


def test_a_decoder_gets_no_old_reply_whatever_it_holds(backbone_of, pictures, passes, monkeypatch):
    backbone, prompts = backbone_of("llava"), [Prompt(pictures[0], "Describe it.")]
    large, layer, box, file = torch.full((3000,), 7.0), torch.nn.Embedding(3000, 1), [7], Path("token.txt")
    layer.weight.data.fill_(7)
    file.write_text("7")
    monkeypatch.setenv("FAVOURITE_TOKEN", "7")
    locked = SimpleNamespace(token=7, lock=threading.Lock())
    cases = [
        (lambda held: held.vector[1500], SimpleNamespace(vector=large), lambda: large[1500].add_(1)),
        (lambda held: held.weight[1500], layer, lambda: layer.weight.data[1500].add_(1)),
        (lambda _: box[0], None, lambda: box.insert(0, 8)),
        (lambda _: max(FAVOURITE for _ in "a"), None, lambda: monkeypatch.setitem(globals(), "FAVOURITE", 8)),
        (lambda held: Path(held).read_text(), str(file), lambda: file.write_text("08")),
        (lambda _: os.environ["FAVOURITE_TOKEN"], None, lambda: monkeypatch.setenv("FAVOURITE_TOKEN", "8")),
        (lambda held: held.token, locked, lambda: setattr(locked, "token", 8)),
        (lambda _: 7, None, lambda: monkeypatch.setattr(Favour, "offset", 1)),
    ]
    for choose, holder, change in cases:
        decoder = Favour(choose, holder).bind(backbone)
        assert decoder.generate(prompts, 2)[0].tokens == (7, 7)
        passes["read"] = 0
        decoder.generate(prompts, 2)
        assert bool(passes["read"]) == (holder is locked)  # what cannot be keyed is not cached
        change()
        assert decoder.generate(prompts, 2)[0].tokens == (8, 8)


def test_an_upgrade_of_a_library_that_a_decoder_calls_counts(monkeypatch):
    before = Favour().key
    assert Favour().key == before
    monkeypatch.setattr(torch, "__version__", "99")
    assert Favour().key != before
