import json
import shutil
from collections import namedtuple
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lit_hallu.artifacts.head_file import HeadFile
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.files import read_json, read_records
from lit_hallu.fit import fit
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.methods.guard import Guard
from lit_hallu.methods.obliviate.method import Obliviate
from tests.conftest import tiny_arguments


def head_of(results):
    return load_file(results.folder / "head.safetensors")["lm_head.weight"]


@pytest.fixture(scope="module")
def command(tiny, coco, tmp_path_factory):
    return tiny_arguments(tiny("llava"), coco, tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def finished(command, tmp_path_factory):
    return fit(*command, f"out={tmp_path_factory.mktemp('run')}")


def test_the_result_file(finished):
    results = read_json(finished.folder / "results.json")
    chair = "chair_s chair_i precision recall f1 length repetition truncated empty"
    popev2 = "accuracy precision recall f1 tnr pbo auroc unparsed decoy_yes"
    keys = {f"chair/{key}" for key in chair.split()} | {f"popev2/{key}" for key in popev2.split()}
    assert results["format"] == 1
    assert set(results["metrics"]) == set(results["baseline"]) == set(results["change"]) == keys
    after, before, change = (results[part]["chair/chair_i"] for part in ("metrics", "baseline", "change"))
    assert change["value"] == pytest.approx(after["value"] - before["value"])
    assert change["low"] < change["value"] < change["high"]
    assert change["n"] == 7
    assert results["provenance"]["benchmarks"]["popev2"]["pairs"] == "built"

    threshold = results["provenance"]["threshold_only"]["threshold"]
    answers = read_records(finished.folder / "answers/popev2.baseline.jsonl")
    noes = [answer["margin"] <= threshold for answer in answers if answer["kind"] == "counterfactual"]
    assert results["controls"]["threshold_only"]["popev2/tnr"]["value"] == pytest.approx(100 * sum(noes) / 7)


def test_drift_is_measured_on_other_prompts_and_is_zero_for_an_unchanged_head(command, finished):
    assert list(finished.drift) == ["wordings", "counting", "colours", "short answers"]
    rows = [row for row in read_records(finished.folder / "answers/drift.jsonl") if row["kind"] == "counting"]
    counting = read_json(finished.folder / "results.json")["drift"]["counting"]
    assert counting["same_reply"] == pytest.approx(100 * sum(row["before"] == row["after"] for row in rows) / 7)
    assert counting["kl"] > 0 and counting["same_token"] < 100
    assert "Drift on prompts" in (finished.folder / "report.html").read_text()
    for still in fit(*command, "unlearn.lr=0", "benchmarks=[]", "trainer.max_epochs=1").drift.values():
        assert (still["kl"], still["same_token"], still["same_reply"]) == (0, 100, 100)


def test_a_head_of_format_1_opens(finished, command):
    """The metadata is spelled out, so that a change to the writer cannot hide a change to the reader."""
    metadata = {
        "format": "1",
        "model_name": command[0].partition("=")[2],
        "model_revision": "",
        "model_processor": "{}",
    }
    metadata |= {
        "model_weights": finished.provenance["model"]["weights"],
        "epoch": "2",
        "trained_on": '["0123456789ab"]',
    }
    save_file({"lm_head.weight": head_of(finished)}, "old.safetensors", metadata)
    assert evaluate(*command[1:], "head=old.safetensors", "lexicon=builtin").metrics == finished.metrics


def test_mined_spans_are_readable(finished):
    spans = [(row["caption"], span) for row in read_records(finished.folder / "mined.jsonl") for span in row["spans"]]
    assert spans
    assert all(caption[span["start"] : span["end"]] == span["text"] for caption, span in spans)


def test_tensorboard_has_scores_before_training_and_after_each_epoch(finished):
    events = EventAccumulator(str(finished.folder / "tensorboard")).Reload()
    for key in ("chair/chair_i", "popev2/tnr", "popev2/pbo"):
        first, _, last = events.Scalars(key)
        assert (first.value, last.value) == pytest.approx(
            (finished.baseline[key]["value"], finished.metrics[key]["value"])
        )
    assert "samples/chair/0" in events.Tags()["images"]
    assert len(events.Tensors("samples/chair/0/text_summary")) == 3


def test_the_checkpoint_holds_the_head_and_its_optimiser(finished):
    checkpoint = torch.load(finished.folder / "last.ckpt", weights_only=True)
    assert list(checkpoint["state_dict"]) == ["_extra_state", "lm_head.weight"]
    assert checkpoint["optimizer_states"][0]["state"][0]["exp_avg"].shape == head_of(finished).shape


def test_the_same_command_or_the_saved_config_runs_nothing_again(command, finished, passes):
    for again in ([*command, f"out={finished.folder}"], [f"recipe={finished.folder / 'config.yaml'}"]):
        assert fit(*again).metrics == finished.metrics
    assert passes == {"encode": 0, "read": 0}


def test_another_alpha_trains_without_the_backbone_and_forgets_more(command, finished, passes, monkeypatch):
    during, end = [], Obliviate.on_train_batch_end
    monkeypatch.setattr(Obliviate, "on_train_batch_end", lambda *given: during.append(passes["read"]) or end(*given))
    last = {}
    for alpha in (0, 1):
        passes.update(read=0)
        during.clear()
        results = fit(*command, f"unlearn.alpha={alpha}", "trainer.max_epochs=1")
        assert set(during) == {0}
        events = EventAccumulator(str(results.folder / "tensorboard")).Reload()
        last[alpha] = sum(event.value for event in events.Scalars("train/forget_loss"))
    assert passes["encode"] == 0
    assert last[1] < last[0]


def test_resuming_equals_an_unbroken_run(command, finished, monkeypatch):
    step, epochs = Obliviate.training_step, []

    def failing(self, batch, index):
        epochs.append(self.current_epoch)
        if (self.current_epoch, index) == (1, 1) and epochs.count(1) == 2:
            raise RuntimeError("killed")
        return step(self, batch, index)

    monkeypatch.setattr(Obliviate, "training_step", failing)
    with pytest.raises(RuntimeError, match="killed"):
        fit(*command)
    first_epoch = epochs.count(0)
    resumed = fit(*command)
    assert epochs.count(0) == first_epoch
    assert torch.equal(head_of(resumed), head_of(finished))
    assert resumed.metrics == finished.metrics


def test_other_settings_or_data_never_overwrite_a_run(command, finished, coco, tmp_path):
    before = (finished.folder / "results.json").read_bytes()
    with pytest.raises(UserError, match=r"differs in unlearn\.alpha"):
        fit(*command, f"out={finished.folder}", "unlearn.alpha=0")
    assert (finished.folder / "results.json").read_bytes() == before

    root = shutil.copytree(coco, tmp_path / "coco")
    evaluate(*command, f"data.root={root}", "out=run")
    captions = root / "annotations/captions_val2017.json"
    captions.write_text(captions.read_text().replace("There is", "A pizza, a bus and"))
    with pytest.raises(UserError, match="differs in the scored data"):
        evaluate(*command, f"data.root={root}", "out=run")
    with pytest.raises(UserError, match="not a run folder"):
        fit(*command, f"out={root}")


@pytest.mark.parametrize(
    ("after", "fault"),
    [({"length": 79}, "short"), ({"empty": 3}, "empty"), ({"repetition": 16}, "looping"), ({}, None)],
)
def test_the_guard_knows_three_kinds_of_collapse(after, fault):
    before = {"length": 100, "empty": 0, "repetition": 5, "recall": 40, "truncated": 0}
    assert [found.split()[0] for found in Guard().faults(before, before | after)] == [fault] * bool(fault)


def test_a_collapsed_epoch_is_not_delivered(command, finished, monkeypatch):
    verdicts = iter([[], ["short"]])
    monkeypatch.setattr(Guard, "faults", lambda *_: next(verdicts))
    results = fit(*command)
    assert HeadFile.open(results.folder).epoch == results.provenance["training"]["delivered_epoch"] == 1
    assert not torch.equal(head_of(results), head_of(finished))
    first_epoch = EventAccumulator(str(results.folder / "tensorboard")).Reload().Scalars("chair/length")[1]
    assert results.metrics["chair/length"]["value"] == pytest.approx(first_epoch.value)


def test_a_run_whose_captions_collapse_delivers_a_share_that_does_not(command):
    wild = ["unlearn.lr=1", "guard.min_length=0.8", "guard.max_repetition_rise=10", "guard.share=0.4"]
    results = fit(*command, *wild, "data.retain=references")
    assert 0 < results.provenance["training"]["delivered_share"] < 1
    assert "Epoch 2 failed the guard" in str(results)
    assert results.metrics["chair/length"]["value"] > results.baseline["chair/length"]["value"] / 2


def test_the_example_is_a_mined_caption_with_its_spans_probabilities(finished, backbone_of):
    example = read_json(finished.folder / "results.json")["example"]
    mined = next(row for row in read_records(finished.folder / "mined.jsonl") if row["spans"])
    assert "[[" in example["before"] and example["before"].replace("[[", "").replace("]]", "") == mined["caption"]
    backbone, photo = backbone_of("llava"), Path(finished.provenance["data"]["root"], "train2017", example["image"])
    exchange = Exchange(Prompt(Picture(photo), mined["prompt"]), tuple(mined["token_ids"]))
    states = backbone.store[backbone.cache_states([exchange])[0]]["states"]
    for side, weight in (("before", backbone.head.weight), ("after", head_of(finished))):
        each = (states @ weight.T).softmax(1)[range(len(states)), mined["token_ids"]]
        expected = [float(each[span["token_indices"]].prod()) for span in mined["spans"]]
        assert [span[side] for span in example["spans"]] == pytest.approx(expected, rel=1e-2, abs=0)
    assert f"The caption of {example['image']}" in str(finished)


def test_nothing_to_forget(command, coco, tmp_path):
    path = shutil.copytree(coco, tmp_path / "coco") / "annotations/instances_train2017.json"
    content = json.loads(path.read_text())
    for category in content["categories"]:
        category["name"] = f"unsaid{category['id']}"
    path.write_text(json.dumps(content))
    with pytest.raises(UserError, match="Nothing to forget"):
        fit(*command, "data.root=coco")


def test_a_bad_image_or_a_small_disk_stops_the_run_at_its_start(arguments, coco, tmp_path, passes, monkeypatch):
    (shutil.copytree(coco, tmp_path / "coco") / "train2017/000000000009.jpg").write_text("<html>")
    with pytest.raises(UserError, match=r"000000000009\.jpg"):
        fit(*arguments(), "data.root=coco")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    with pytest.raises(UserError, match="GB for the run folder"):
        fit(*arguments())
    assert passes == {"encode": 0, "read": 0}
    assert not (tmp_path / "checkpoints").exists()


def test_small_steps_survive_a_bf16_backbone(arguments, backbone_of):
    head = head_of(fit(*arguments(), "model.dtype=bfloat16", "unlearn.lr=1e-5", "benchmarks=[]"))
    untouched = backbone_of("llava", dtype="bfloat16").head.weight
    assert head.dtype == torch.float32
    assert (head != untouched).float().mean() > 0.5 > (head.bfloat16() != untouched.bfloat16()).float().mean()


def test_evaluate_gives_fits_figures_and_finds_the_heads_model(command, finished):
    results = evaluate(*command[1:], f"head={finished.folder / 'head.safetensors'}")
    assert (results.metrics, results.baseline, results.change) == (finished.metrics, finished.baseline, finished.change)


def test_a_head_is_refused_on_another_model_and_on_its_training_images(command, finished, tiny):
    with pytest.raises(UserError, match="another base model"):
        evaluate(*command, f"head={finished.folder}", f"model.name={tiny('llava', 1)}")
    with pytest.raises(UserError, match="was trained on images that would be scored"):
        evaluate(*command, f"head={finished.folder}", "data.val=train2017")
    with pytest.raises(UserError, match="Cannot read the head"):
        evaluate(*command, f"head={finished.folder / 'last.ckpt'}")
