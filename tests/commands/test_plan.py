"""The plan against real runs of a tiny model, and at the published sizes of a large one."""

import shutil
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
from lit_hallu.commands.planning.work import FitCounts
from lit_hallu.datamodule import HalluDataModule, mining
from lit_hallu.errors import UserError
from lit_hallu.fit import fit
from lit_hallu.methods.workload import HALLUCINATING
from speed.mining import mining_rounds, reply_lengths
from speed.qwen2vl7b import write_outline
from tests.benchmarks.test_amber import write_amber
from tests.methods.building import method_of


@pytest.fixture(autouse=True)
def _no_accelerator(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture(scope="module")
def plan_7b(tmp_path_factory):
    outline = write_outline(tmp_path_factory.mktemp("7b"))
    command = ["recipe=obliviate_qwen2vl7b", f"model.name={outline}", "trainer.accelerator=cuda", "cache=cache"]
    return lambda *more: fit(*command, "dry_run=true", *more)


def test_the_7b_recipe_is_sized_on_stated_assumptions(plan_7b):
    estimate = plan_7b()
    text = " ".join(str(estimate).split())
    assert "8.3B parameters in bfloat16" in text
    assert "80 GB free on each device" in text
    assert "12500 mined captions of which 16% hallucinate" in text
    assert estimate.downloads["photos and annotations"] == pytest.approx(4.8e9, rel=0.05)
    assert sum(estimate.cache.values()) == pytest.approx(72e9, rel=0.05)
    assert 40e9 < sum(estimate.memory.values()) < 80e9


def test_the_plan_follows_the_batch_limits_and_an_edits_epochs(plan_7b):
    assert sum(plan_7b("model.batch_size=8").memory.values()) < 25e9
    for method, grows in (("obliviate", False), ("lora", True)):
        one, three = (plan_7b(f"method={method}", f"trainer.max_epochs={n}").cache["final states"] for n in (1, 3))
        assert (three > one) == grows


def test_a_second_node_takes_a_copy_of_its_own(plan_7b):
    one, two = (plan_7b("strategy=fsdp", "trainer.devices=4", f"trainer.num_nodes={nodes}") for nodes in (1, 2))
    assert "on 8 x GPU, each copy sharded over 4" in two.title
    assert two.memory["backbone weights"] == one.memory["backbone weights"]


@pytest.mark.parametrize("name", recipes.names("method"))
def test_every_method_is_planned_and_only_full_fine_tuning_exceeds_the_card(name, plan_7b):
    estimate = plan_7b(f"method={name}")
    assert estimate.warnings == (["It does not fit in 80 GB."] if name == "full" else [])


def test_preferences_that_are_not_read_yet_are_still_planned_for(plan_7b):
    assert (
        "0 mined captions of which 16% hallucinate, and 4000 given"
        in plan_7b("method=hadpo", "data.preferences=p").assumptions
    )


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
    run = FitCounts.of(method, HalluDataModule.of_dataset(method.vlm, data, []), read=True)
    trained = Trainable(method.backbone, method.rank, 1.0, 0).weights.values()
    assert Footprint(method, run, torch.float32).trained_numbers == sum(each.numel() for each in trained)


@pytest.mark.parametrize("wanted", [None, 3, 2000])
def test_its_rounds_are_those_of_mining(wanted, backbone_of, monkeypatch):
    sizes = []

    def hallucinating_as_assumed(candidates, **_):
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


def test_ambers_questions_are_planned_apart_from_its_captions(arguments, tmp_path):
    method, data = method_of(*arguments())[0], build.dataset(Settings(arguments()))
    files = [*write_amber(tmp_path / "amber"), f"amber.images={tmp_path / 'amber/image'}"]
    amber = build.component(Settings([*files, "amber.answer_tokens=3"]), "benchmark", "amber")
    run = FitCounts.of(method, HalluDataModule.of_dataset(method.vlm, data, [amber]), read=True)
    assert [(stage.replies, stage.new_images, stage.mean_tokens) for stage in run.stages[3:5]] == [
        (2, 2, 256),
        (6, 0, 16),
    ]


def test_distill_writes_its_samples_and_trains_on_its_own_captions(plan_7b):
    command = ["method=distill", "data.max_train=3000", "distill.samples=2", "distill.max_photos=2000"]
    sampled = plan_7b(*command)
    assert "6000 mined captions of which 16% hallucinate, and 0 given answers" in sampled.assumptions
    assert sampled.cache == plan_7b(*command, "data.instructions=null").cache
