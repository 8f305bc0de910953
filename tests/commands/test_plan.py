"""The plan against real runs of a tiny model, and at the published sizes of a large one. No test looks at a time."""

import shutil
from dataclasses import astuple
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from lit_hallu import recipes
from lit_hallu.backbone.trainable import Trainable
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.planning.disk import Need, require_room
from lit_hallu.commands.planning.space import Footprint
from lit_hallu.commands.planning.work import Run, mining_rounds, reply_lengths
from lit_hallu.datamodule import HalluDataModule
from lit_hallu.errors import UserError
from lit_hallu.fit import fit
from lit_hallu.methods import mining
from lit_hallu.methods.workload import HALLUCINATING
from speed.qwen2vl7b import write_outline
from tests.benchmarks.test_amber import write_amber
from tests.methods.building import method_of

H100 = "H100 80 GB"
HEAD_NUMBERS = 152064 * 3584


@pytest.fixture(autouse=True)
def _no_accelerator(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)


@pytest.fixture(scope="module")
def plan_7b(tmp_path_factory):
    outline = write_outline(tmp_path_factory.mktemp("7b"))
    command = ["recipe=obliviate_qwen2vl7b", f"model.name={outline}", "trainer.accelerator=cuda", "cache=cache"]
    return lambda *more: fit(*command, "dry_run=true", *more)


def test_the_7b_recipe_is_timed_by_stage_on_stated_assumptions(plan_7b):
    estimate = plan_7b()
    stages, text = estimate.seconds[H100], " ".join(str(estimate).split())
    assert "8.3B parameters in bfloat16" in text
    assert "50% of its data sheet's 989 TFLOP/s" in text
    assert "Up to 512 and" in text
    assert "12500 mined captions of which 16% hallucinate" in text
    assert estimate.downloads["photos and annotations"] == pytest.approx(4.8e9, rel=0.05)
    assert sum(estimate.cache.values()) == pytest.approx(72e9, rel=0.05)
    assert 40e9 < sum(estimate.memory.values()) < 80e9
    # No stage can beat its bare products at the card's peak.
    assert stages["training"] > 4 * HEAD_NUMBERS * 10_000 * 160 / 67e12
    assert stages["mining"] > 8000 * 250 * (2 * 6.5e9 / 989e12 + 2 * HEAD_NUMBERS / 67e12)
    assert estimate.seconds["this CPU"].keys() == stages.keys()


def test_the_plan_follows_the_batch_limits_the_epochs_and_the_devices(plan_7b):
    usual, narrow = plan_7b(), plan_7b("model.batch_size=8", "trainer.max_epochs=3")
    assert narrow.seconds[H100]["mining"] > 10 * usual.seconds[H100]["mining"]
    assert narrow.seconds[H100]["training"] == pytest.approx(3 * usual.seconds[H100]["training"])
    assert sum(narrow.memory.values()) < 25e9
    four = plan_7b("trainer.devices=4").seconds[H100]
    assert four["vision tower"] == pytest.approx(usual.seconds[H100]["vision tower"] / 4, rel=0.01)


def test_a_second_node_takes_a_copy_of_its_own_and_shortens_the_run(plan_7b):
    one, two = (plan_7b("strategy=fsdp", "trainer.devices=4", f"trainer.num_nodes={nodes}") for nodes in (1, 2))
    assert "on 8 x H100 80 GB, each copy sharded over 4" in two.title
    assert two.memory["backbone weights"] == one.memory["backbone weights"]
    assert two.seconds[H100]["vision tower"] == pytest.approx(one.seconds[H100]["vision tower"] / 2, rel=0.01)


@pytest.mark.parametrize("name", recipes.names("method"))
def test_every_method_is_planned_and_only_full_fine_tuning_exceeds_the_card(name, plan_7b):
    estimate = plan_7b(f"method={name}")
    assert (f"It does not fit {H100}." in estimate.warnings) == (name == "full")
    assert 600 < sum(estimate.seconds[H100].values()) < 10 * 3600


def test_preferences_that_are_not_read_yet_are_still_planned_for(plan_7b):
    assert plan_7b("method=hadpo", "data.preferences=pairs.json").seconds[H100]["training"] > 100


@pytest.mark.parametrize(
    ("family", "more", "reason"),
    [("qwen3_5", [], "transformers' own generate"), ("llava", ["model.quantize=nf4"], "quantised"), ("llava", [], "")],
)
def test_it_says_when_the_estimate_does_not_hold(family, more, reason, arguments):
    warnings = fit(*arguments(family), "dry_run=true", *more).warnings
    assert [reason in each and "does not hold" in each for each in warnings] == [True] * bool(reason)


@pytest.mark.parametrize("name", ["obliviate", "tilt", "lora"])
def test_the_plan_foresees_a_real_run(name, arguments, passes, tmp_path):
    command = [*arguments(), f"method={name}", "trainer.max_epochs=1", "drift.images=2"]
    results = fit(*command)
    estimate = fit(*command, "dry_run=true")
    assert int(estimate.assumptions.split(" images")[0].split()[-1]) == pytest.approx(passes["encode"] - 2, rel=0.3)
    stored = [t for path in (tmp_path / "cache").rglob("*.safetensors") for t in load_file(path).values()]
    assert sum(estimate.cache.values()) == pytest.approx(
        sum(t.nbytes for t in stored if t.is_floating_point()), rel=0.4
    )
    files = [path for path in results.folder.rglob("*") if path.stem in ("last", "head", "edit", "adapter_model")]
    assert sum(path.stat().st_size for path in files) == pytest.approx(estimate.run_folder, rel=0.3, abs=50e3)


@pytest.mark.parametrize("name", ["lora", "full"])
def test_it_counts_the_numbers_that_train(name, arguments):
    method, data, _ = method_of(*arguments(), f"method={name}")
    run = Run.of(method, HalluDataModule.of_dataset(method.vlm, data, []), read=True)
    trained = Trainable(method.backbone, method.rank, 1.0, 0).weights.values()
    assert Footprint(method, run, torch.float32).trained_numbers == sum(each.numel() for each in trained)


@pytest.mark.parametrize("wanted", [None, 3, 2000])
def test_its_rounds_are_those_of_mining(wanted, backbone_of, monkeypatch):
    sizes = []

    def hallucinating_as_assumed(candidates, *_):
        sizes.append(len(candidates))
        return [
            mining.Mined(None, "", (), ({},) * (int((at + 1) * HALLUCINATING) - int(at * HALLUCINATING)))
            for at in candidates
        ]

    monkeypatch.setattr(mining, "_mine_round", hallucinating_as_assumed)
    mined = mining.mine(backbone_of("llava"), None, range(9000), wanted)
    planned = mining_rounds(len(mined), wanted)
    assert (len(planned), sum(planned)) == (pytest.approx(len(sizes), abs=1), len(mined))
    assert planned[:-1][:5] == sizes[:-1][:5]


def test_needs_are_added_on_each_file_system_without_what_is_there(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    cache, run = Need("the cache", 700, Path("cache"), "cache="), Need("the run", 700, Path("new/run"), "out=")
    with pytest.raises(UserError, match=r"for the cache in cache \(set by cache=\); .* for the run in new/run"):
        require_room([cache, run])
    require_room([cache, run._replace(folder=Path("/dev/another-file-system"))])
    (tmp_path / "cache/inner").mkdir(parents=True)
    (tmp_path / "cache/inner/entry").write_bytes(bytes(400))
    require_room([cache, run])


def test_reply_lengths_have_their_mean_and_limit():
    assert sum(reply_lengths(1000, 256, 10_000)) == pytest.approx(256_000, rel=0.01)
    assert max(reply_lengths(1000, 256, 300)) == 300


@pytest.mark.parametrize(
    ("more", "calls"),
    [
        ([], [(1004, 1004, 1004, 512), (14_216, 1004, 0, 16)]),
        (["data.max_val=251", "amber.parts=[relation]", "amber.answer_tokens=4"], [(416, 251, 251, 4)]),
    ],
)
def test_ambers_questions_are_planned_before_they_are_read(more, calls, arguments):
    method, data, _ = method_of(*arguments(), "data.max_val=null", *(each for each in more if "amber" not in each))
    data.max_new_tokens = 512
    amber = build.component(Settings([each for each in more if "amber" in each]), "benchmark", "amber")
    run = Run.of(method, HalluDataModule.of_dataset(method.vlm, data, [amber]), read=False)
    assert [astuple(call)[:4] for call in run.benchmarks] == calls


def test_ambers_questions_are_planned_at_their_own_limit(arguments, tmp_path):
    method, data = method_of(*arguments())[0], build.dataset(Settings(arguments()))
    files = [*write_amber(tmp_path / "amber"), f"amber.images={tmp_path / 'amber/image'}"]
    amber = build.component(Settings([*files, "amber.answer_tokens=3"]), "benchmark", "amber")
    run = Run.of(method, HalluDataModule.of_dataset(method.vlm, data, [amber]), read=True)
    assert [astuple(call)[:4] for call in run.benchmarks] == [(2, 2, 2, data.max_new_tokens), (6, 2, 0, 3)]


def test_distill_writes_its_samples_and_trains_on_its_own_captions(plan_7b):
    command = ["method=distill", "data.max_train=3000"]
    greedy, sampled = (plan_7b(*command, f"distill.samples={n}") for n in (0, 2))
    assert sampled.seconds[H100]["mining"] > 2 * greedy.seconds[H100]["mining"]
    assert "states of given answers" not in sampled.seconds[H100]
    assert "6000 mined captions." in sampled.assumptions
    assert sampled.seconds[H100] == plan_7b(*command, "data.instructions=null").seconds[H100]


@pytest.mark.parametrize("more", ["trainer.devices=4", "model.quantize=nf4"])
def test_it_says_that_an_edit_needs_one_device_and_plain_weights(more, plan_7b):
    refused = [any("refused" in each for each in plan_7b(f"method={m}", more).warnings) for m in ("distill", "tilt")]
    assert refused == [True, False]
