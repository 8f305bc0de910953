"""Run folders that version 0.2.0 wrote, with their tiny model and photos. One was stopped after its first epoch."""

from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText

from lit_hallu import VLM, Obliviate
from lit_hallu.compare import compare
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.export import export
from lit_hallu.files import read_json
from tests.stored import COMMANDS, SHARED, unpack

AS_THEN = ["model.dtype=float32"]  # what `auto` gave on any CPU


@pytest.fixture(autouse=True)
def _stored(tmp_path):
    unpack("format1", tmp_path)


def values(scores):
    return {key: pytest.approx(estimate["value"], abs=1e-4) for key, estimate in scores.items()}


def stored(run, part="metrics"):
    return {key: estimate["value"] for key, estimate in read_json(Path(run) / "results.json")[part].items()}


@pytest.mark.parametrize("run", COMMANDS)
def test_it_evaluates_with_the_same_scores(run):
    after, before = stored(run), stored(run, "baseline")
    results = evaluate(*AS_THEN, f"recipe={run}/config.yaml", f"head={run}", "out=scored")
    assert (values(results.metrics), values(results.baseline)) == (after, before)


def test_it_compares_exports_and_loads_its_checkpoint():
    evaluate(*SHARED, *AS_THEN, "lexicon=builtin:published", "head=tilt", "out=new")
    table = str(compare("runs=[plain,obliviate,new]"))
    assert all(f"{stored(run)['chair/chair_i']:.1f}" in table for run in ("plain", "obliviate", "tilt"))
    weight = load_file("obliviate/head.safetensors")["lm_head.weight"]
    exported = export("head=obliviate", "model.name=model", "out=exported", "cache=cache")
    assert torch.equal(AutoModelForImageTextToText.from_pretrained(exported).lm_head.weight, weight)
    module = Obliviate.load_from_checkpoint("obliviate/last.ckpt", vlm=VLM.from_pretrained("model", cache="cache"))
    assert torch.equal(module.head.weight, weight)
    assert (module.alpha, module.guard.min_length) == (0.3, 0)


def test_its_checkpoint_finds_the_model_where_the_head_says_that_it_is(tmp_path):
    """The stored head names the folder in which it was trained, on another machine."""
    with safe_open("obliviate/head.safetensors", "pt") as file:
        metadata, weight = file.metadata(), file.get_tensor("lm_head.weight").clone()
    save_file({"lm_head.weight": weight}, "moved.safetensors", metadata | {"model_name": str(tmp_path / "elsewhere")})
    Path("moved.safetensors").replace("obliviate/head.safetensors")
    with pytest.raises(UserError, match=r"no longer in .*elsewhere\. Pass vlm="):
        Obliviate.load_from_checkpoint("obliviate/last.ckpt")
    Path("model").rename("elsewhere")
    assert torch.equal(Obliviate.load_from_checkpoint("obliviate/last.ckpt").head.weight, weight)
