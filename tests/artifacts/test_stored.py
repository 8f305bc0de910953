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
from lit_hallu.fit import fit
from tests.stored import COMMANDS, FLOORS, SHARED, STEPS, unpack


@pytest.fixture(autouse=True)
def _stored(tmp_path):
    unpack("format1", tmp_path)


def values(scores):
    return {key: pytest.approx(estimate["value"], abs=1e-4) for key, estimate in scores.items()}


def stored(run, part="metrics"):
    return {key: estimate["value"] for key, estimate in read_json(Path(run) / "results.json")[part].items()}


@pytest.mark.parametrize("run", COMMANDS)
def test_it_evaluates_and_runs_again_with_the_same_scores(run):
    after, before = stored(run), stored(run, "baseline")
    for arguments in (SHARED, [f"recipe={run}/config.yaml", "out=again"]):
        results = evaluate(*arguments, f"head={run}")
        assert (values(results.metrics), values(results.baseline)) == (after, before)
    assert values(fit(*SHARED, *FLOORS, *COMMANDS[run], f"out={run}").metrics) == after
    assert stored(f"{run}/earlier/1") == after


def test_a_stopped_run_is_found_and_resumes_to_the_same_head():
    (folder,) = Path("checkpoints").iterdir()
    results = fit(*SHARED, *FLOORS, *STEPS)
    assert results.folder == folder.resolve()
    assert values(results.metrics) == stored("obliviate")
    torch.testing.assert_close(*(load_file(f"{each}/head.safetensors") for each in (folder, "obliviate")))
    assert fit(*SHARED, *FLOORS, *STEPS, "unlearn.alpha=0.1").folder != results.folder
    with pytest.raises(UserError, match=r"differs in unlearn\.alpha"):
        fit(*SHARED, *FLOORS, *STEPS, "unlearn.alpha=0.1", "out=obliviate")


def test_it_compares_exports_and_loads_its_checkpoint():
    evaluate(*SHARED, "head=tilt", "out=new")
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
