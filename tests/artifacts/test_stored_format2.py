"""What version 0.3.0 wrote opens whole: heads, edits, adapters, checkpoints, results, fits, an audit and its labels."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText

from lit_hallu import VLM, Distill, Obliviate, Tilt, apply_head
from lit_hallu.artifacts.locating import open_trained
from lit_hallu.audit import audit
from lit_hallu.checking.checker import Checker
from lit_hallu.compare import compare
from lit_hallu.data.pictures import Picture, find_images
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.export import export
from lit_hallu.files import read_json, read_records
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.methods.baselines.finetune import Lora
from tests.data.exports import saved_again
from tests.stored import COMMANDS, unpack

load = AutoModelForImageTextToText.from_pretrained


@pytest.fixture(autouse=True)
def _stored(tmp_path):
    unpack("format2", tmp_path)


@pytest.fixture
def vlm():
    return VLM.from_pretrained("model", cache="cache")


@pytest.mark.parametrize("run", COMMANDS)
def test_a_head_or_edit_writes_the_captions_that_it_wrote_then(run, vlm):
    """But for near ties: they were written in bf16, whose rounding depends on the batch and on the processor."""
    backbone, head = vlm.backbone.changed_by(open_trained(run))

    def greedy(folder):
        """The folder's captions whose every token is within 0.1 logits of the best. Some tokenise differently."""
        photos = {path.name: Picture(path) for path in Path("coco/val2017").iterdir()}
        exchanges = [
            Exchange(Prompt(photos[Path(row["image_file"]).name], row["prompt"]), backbone.chat.answer(row["answer"]))
            for row in read_records(Path(folder) / "answers/chair.jsonl")
        ]
        entries = [backbone.store[key] for key in backbone.cache_states(exchanges)]
        logits = [(head or backbone.head)(each["states"]) for each in entries]
        gaps = [own.amax(1) - own[range(len(own)), each["tokens"]] for own, each in zip(logits, entries, strict=True)]
        return {at for at, gap in enumerate(gaps) if (gap[:-1] < 0.1).all()}

    again = evaluate(f"recipe={run}/config.yaml", f"head={run}", "benchmarks=[chair]", "out=again").folder
    assert min(len(greedy(run)), len(greedy(again))) >= 5 > len(greedy("plain"))


@pytest.mark.parametrize("run", COMMANDS)
def test_a_head_or_edit_refuses_its_training_photos_and_their_near_copies(run):
    file, photo = open_trained(run), Path("coco/train2017/000000000002.jpg")
    file.require_unseen(find_images("coco/val2017"))
    for path in (photo, saved_again(photo, Path("copy.jpg"))):
        with pytest.raises(UserError, match=f"would be scored: {path.name}"):
            file.require_unseen([Picture(path)])


@pytest.mark.parametrize(("run", "kind"), [("obliviate", Obliviate), ("tilt", Tilt), ("lora", Lora)])
def test_a_checkpoint_gives_its_runs_file_again(run, kind, vlm):
    module, stored = kind.load_from_checkpoint(f"{run}/last.ckpt", vlm=vlm), open_trained(run)
    again = open_trained(module.save_head(f"again/{stored.NAME}").path, "cache")
    torch.testing.assert_close(load_file(again.path), load_file(stored.path), atol=0, rtol=0)
    assert (again.epoch, again.trained_on, again.card) == (stored.epoch, stored.trained_on, stored.card)
    assert (module.guard.min_length, module.history.failing) == (0, False)


def test_distills_checkpoint_keeps_its_gain_and_all_its_layers(vlm, tmp_path):
    unpack("distill", tmp_path)
    again = Distill.load_from_checkpoint("distill/last.ckpt", vlm=vlm).save_head("again/edit.safetensors")
    torch.testing.assert_close(load_file(again.path), load_file("distill/edit.safetensors"))


@pytest.mark.parametrize("run", COMMANDS)
def test_a_copy_in_todays_format_has_the_same_weights_and_leaves_the_private_facts_behind(run):
    stored = open_trained(run, "cache")
    stored.copy_to(path := Path("shared", stored.NAME))
    torch.testing.assert_close(load_file(path), load_file(stored.path), atol=0, rtol=0)
    assert replace(open_trained(path, "cache"), path=stored.path) == stored
    private = [stored.model_name, *(mark.partition(":")[2] for mark in stored.trained_on)]
    assert all(fact.encode() in stored.path.read_bytes() for fact in private)
    assert not [fact for fact in private for file in path.parent.iterdir() if fact.encode() in file.read_bytes()]
    apply_head(load("model"), path)


def test_a_stopped_runs_checkpoint_holds_its_first_epoch(vlm):
    (checkpoint,) = Path("checkpoints").glob("*/last.ckpt")
    module = Obliviate.load_from_checkpoint(checkpoint, vlm=vlm)
    assert (module.alpha, module.history.delivered_epoch) == (0.3, 1)
    assert module.history.trained_on == open_trained("obliviate").trained_on
    (weight,) = (value for value in torch.load(checkpoint)["state_dict"].values() if value.is_floating_point())
    assert torch.equal(module.head.weight, weight)
    assert not torch.equal(weight, vlm.backbone.head.weight)


def test_the_adapter_is_the_edit_and_the_export_holds_the_head():
    merged = PeftModel.from_pretrained(load("model"), "lora/adapter").merge_and_unload()
    torch.testing.assert_close(merged.state_dict(), apply_head(load("model"), "lora").state_dict())
    exported = export("head=obliviate", "model.name=model", "out=exported", "cache=cache")
    assert torch.equal(load(exported).lm_head.weight, load_file("obliviate/head.safetensors")["lm_head.weight"])


def test_results_are_compared():
    runs = ["plain", *COMMANDS]
    table = str(compare(f"runs=[{','.join(runs)}]"))
    for run in runs:
        assert f"{read_json(Path(run) / 'results.json')['metrics']['chair/chair_i']['value']:.1f}" in table


def test_a_verifier_takes_its_fit(vlm):
    checker = Checker(fit="calibration/fits.json").bind(vlm.backbone)
    stored = read_json(Path("calibration/fits.json"))[0]
    fit = checker.fitted
    assert (checker.cutoff, fit.bias, fit.weights) == (stored["threshold"], stored["bias"], stored["weights"])
    assert all(map(fit.has_seen, find_images("coco/train2017")))


def test_an_audits_key_and_labels_give_its_scores():
    def scores(runs):
        return {name: {key: each["value"] for key, each in run["metrics"].items()} for name, run in runs.items()}

    stored = scores(read_json(Path("audit/results.json"))["runs"])
    assert scores(audit("out=audit", "labels=labels.jsonl").runs) == stored
    assert [run["invented/absent"] for run in stored.values()] == [16, 7]
