"""The real SmolVLM-256M, on real photos."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
from skimage import data_dir

from lit_hallu import VLM
from lit_hallu.caption import caption
from lit_hallu.evaluate import evaluate
from lit_hallu.files import read_json
from lit_hallu.probe import probe
from tests.conftest import REPOSITORY

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


def test_the_readmes_demo_runs_from_an_installed_wheel_in_any_folder(tmp_path, cache, monkeypatch):
    source = shutil.copytree(
        REPOSITORY, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "checkpoints", "*.egg-info")
    )
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target=site", source], check=True
    )
    shutil.rmtree(source)
    assert {path.name for path in (tmp_path / "site").iterdir() if "dist-info" not in path.name} == {"bin", "lit_hallu"}
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    command = re.search(r"bin/lit-hallu (fit recipe=demo)", (REPOSITORY / "README.md").read_text(encoding="utf-8"))[1]
    done = subprocess.run(
        [sys.executable, "site/bin/lit-hallu", *shlex.split(command), f"cache={cache}"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert "too small for conclusions" in done.stdout
    (folder,) = (tmp_path / "checkpoints").iterdir()
    assert {"head.safetensors", "last.ckpt", "report.html", "config.yaml"} <= {path.name for path in folder.iterdir()}
    assert read_json(folder / "results.json")["baseline"]["chair/recall"]["value"] > 30
    results = read_json(folder / "results.json")
    example = results["example"]
    assert "[[tie]]" in example["before"] and "[[" not in example["after"] and "[[tie]]" in done.stdout
    assert all(span["after"] < span["before"] / 10 for span in example["spans"])
    assert "Trained on: coffee.png, camera.png" in done.stdout
    assert results["provenance"]["training"]["delivered_share"] == 1
    for kind, drift in results["drift"].items():
        assert drift["words_after"] == pytest.approx(drift["words_before"], rel=0.2, abs=2), kind
    assert len(done.stderr.splitlines()) < 40


def test_the_shipped_edit_is_small_and_changes_a_caption(cache):
    folder, photo = REPOSITORY / "checkpoints/smolvlm256m", f"{data_dir}/coffee.png"
    assert sum(path.stat().st_size for path in folder.iterdir()) < 10e6
    ((_, reply),) = caption(f"head={folder}", f"images={photo}", "caption.max_new_tokens=64", f"cache={cache}")
    assert "cup" in reply.text
    assert reply.text != VLM.from_pretrained("smolvlm256m", cache=cache).caption(photo, 64)


def test_the_probe_demo(cache):
    results = probe("recipe=demo", f"cache={cache}")
    assert results.metrics["probe/generation_original_accuracy"]["value"] == 100
    assert results.metrics["priors/early_object_divergence"]["value"] > 0.1


def test_self_validation_keeps_the_cat(cache):
    arguments = [f"images={data_dir}/chelsea.png", "decoder=filter_aggregate", "caption.max_new_tokens=32"]
    ((_, reply),) = caption(*arguments, f"cache={cache}")
    assert "cat" in reply.text.lower()
    assert not reply.details["fallback"]


def test_benchmarks_on_coco_photos(public_data, cache):
    data = [f"data.root={public_data / 'coco'}", "data.val=val", "data.max_val=5", "caption.max_new_tokens=40"]
    metrics = evaluate("model=smolvlm256m", *data, "benchmarks=[popev2,pope,chair]", f"cache={cache}").metrics
    assert metrics["pope/auroc"]["value"] > 70
    assert metrics["pope/unparsed"]["value"] == 0
    assert metrics["chair/precision"]["value"] > 60


def test_false_claims_of_a_real_photo_are_marked_and_repaired(cache):
    vlm, photo = VLM.from_pretrained("smolvlm256m", cache), f"{data_dir}/coffee.png"
    text = "A green cup is on a saucer. The table is wooden. There is a spoon and a giraffe."
    assert [claim.word for claim in vlm.check(photo, text) if claim.invented] == ["green", "giraffe"]
    assert vlm.repair(photo, text) == "A cup is on a saucer. The table is wooden. There is a spoon."
