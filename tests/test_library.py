"""The Python interface, under a user's own Trainer and with a user's own model."""

import copy
import math
import re
import subprocess
import sys
from pathlib import Path

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from PIL import Image
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText, AutoProcessor

from lit_hallu import VLM, Guard, HalluDataModule, Obliviate, Tilt, apply_head
from lit_hallu.artifacts.head_file import HeadFile
from lit_hallu.artifacts.photo_hashes import seen_pictures
from lit_hallu.errors import UserError
from lit_hallu.files import read_rows
from lit_hallu.messages import Reply
from lit_hallu.methods.tilt.method import FLOORS
from lit_hallu.metrics import Chair, YesNo
from tests import tiny_data
from tests.conftest import LAX_LIMITS, REPOSITORY

LAX = Guard(share=0.25, **LAX_LIMITS)
QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}


def trainer_of(**options):
    return L.Trainer(
        **QUIET | {"max_epochs": 2, "logger": False, "enable_checkpointing": "callbacks" in options} | options
    )


def obliviate(vlm, **options):
    return Obliviate(vlm, **{"alpha": 0.3, "lr": 3e-3, "batch_size": 7, "retain_ratio": 2, "guard": LAX} | options)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def vlm(tiny, cache):
    return VLM.from_pretrained(tiny("llava"), cache=cache, dtype="float32")


@pytest.fixture
def data(vlm, coco):
    return HalluDataModule(vlm, root=coco, max_new_tokens=20)


def load(folder):
    return AutoModelForImageTextToText.from_pretrained(folder), AutoProcessor.from_pretrained(folder)


def test_the_readmes_example_runs(tiny, tmp_path, monkeypatch):
    """As written, but for the model, and for the floors."""
    tiny_data.write_split(tiny_data.write_split(tmp_path / "coco", "train", range(1, 14)), "val", range(101, 104))
    tiny_data.noise(0, (64, 48)).save("photo.jpg")
    monkeypatch.setattr(Guard, "faults", lambda *_: [])
    monkeypatch.setattr(Guard, "other_faults", lambda *_: [])
    (code,) = re.findall(r"```python\n(.*?)```", (REPOSITORY / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    model, _ = load(tiny("smolvlm"))
    names = {"model": model}
    exec(code.replace('"smolvlm256m"', f'{str(tiny("smolvlm"))!r}, cache="cache"'), names)
    assert torch.equal(model.lm_head.weight, names["module"].head.weight)


def test_an_image_gives_a_text_and_a_list_gives_a_list(vlm, pictures):
    paths = [picture.path for picture in pictures[:2]]
    captions = vlm.caption(paths, max_new_tokens=8)
    assert [vlm.caption(Image.open(paths[0]), max_new_tokens=8), vlm.caption(str(paths[1]), 8)] == captions
    assert captions[0] != captions[1]
    assert vlm.ask(paths[0], ["A dog?", "A cat?"], 4) == [vlm.ask(paths[0], each, 4) for each in ("A dog?", "A cat?")]
    assert vlm.caption(paths, 8, decoder="sample") != captions
    claims = vlm.check(paths[0], text := "A dog on a bench, and no cat.")
    assert [(each.word, text[each.start : each.end]) for each in claims] == [
        (word, word) for word in ("dog", "on a bench", "bench", "cat")
    ]
    assert all(0 <= each.confidence <= 1 for each in claims)
    with pytest.raises(UserError, match="2 images came with 3 texts"):
        vlm.ask(paths, ["a", "b", "c"])
    with pytest.raises(UserError, match=r"absent\.jpg"):
        vlm.caption("absent.jpg")


def test_any_logger_and_callback_sees_the_torchmetrics(vlm, data, monkeypatch):
    updates = []
    for kind in (Chair, YesNo):

        def update(self, answers, *rest, update=kind.update):
            updates.append(len(answers))
            update(self, answers, *rest)

        monkeypatch.setattr(kind, "update", update)
    module, logger, best = obliviate(vlm), CSVLogger("logs"), ModelCheckpoint(monitor="held_back/chair_i")
    stop = EarlyStopping("held_back/chair_i", min_delta=1000, patience=1)
    trainer = trainer_of(max_epochs=5, logger=logger, callbacks=[best, stop], log_every_n_steps=1)
    trainer.fit(module, datamodule=data)
    assert trainer.current_epoch == 2 and len(updates) >= 2 and set(updates) == {3}
    assert not any(key.startswith(("chair/", "popev2/")) for key in trainer.callback_metrics)
    updates.clear()
    (scores,) = trainer.test(module, datamodule=data, verbose=False)
    assert sum(updates) == sum(len(each.items) for each in data.suite.benchmarks.values())
    expected = {
        f"{name}/{key}": value
        for name, each in data.suite.progress(*module.current()).items()
        for key, value in each.values().items()
    }
    assert scores == pytest.approx(expected, abs=1e-3, nan_ok=True)
    logged = read_rows(Path(logger.log_dir) / "metrics.csv")[0].keys()
    terms = {f"train/{name}{mean}" for name in ("loss", "retain_loss", "forget_loss") for mean in ("", "_epoch")}
    assert terms | {"train/learning_rate", "train/gradient_norm", "guard/passed", "popev2/tnr", "popev2/pbo"} <= logged
    assert "alpha: 0.3" in (Path(logger.log_dir) / "hparams.yaml").read_text()

    loaded = Obliviate.load_from_checkpoint(best.best_model_path)
    assert (loaded.alpha, loaded.guard) == (0.3, LAX)
    assert Path(best.best_model_path).stat().st_size < 3.3 * loaded.head.weight.numel() * 4 + 50_000
    picture = data.dataset.val_photos[0].picture.path
    module.save_head("head.safetensors")
    assert vlm.caption(picture, 20, head=module) == vlm.caption(picture, 20, head="head.safetensors")


@pytest.mark.parametrize("verdicts", ["pf", "fp", "fpf"])
@pytest.mark.parametrize(("monitor", "mode"), [("held_back/chair_i", "min"), ("held_back/f1", "max")])
def test_an_epoch_that_fails_the_guard_is_never_the_best(verdicts, monitor, mode, vlm, data, monkeypatch):
    monkeypatch.setattr("lit_hallu.methods.delivery.SHARES", ())  # test_guard has those
    heads, pending = [], iter(verdicts)

    def faults(*_):
        heads.append(module.head.weight.clone())
        return ["short"] * (next(pending) == "f")

    monkeypatch.setattr(Guard, "faults", faults)
    module, best = obliviate(vlm), ModelCheckpoint("best", monitor=monitor, mode=mode)
    last = ModelCheckpoint("last")
    trainer_of(max_epochs=len(verdicts), callbacks=[best, last]).fit(module, datamodule=data)
    passed = heads[verdicts.index("p")]
    assert f"epoch={verdicts.index('p')}" in best.best_model_path
    for each in (module, *(Obliviate.load_from_checkpoint(each.best_model_path) for each in (best, last))):
        assert torch.equal(each.head.weight, passed)


@pytest.mark.parametrize("options", [{"limit_val_batches": 0}, {"max_steps": 1}, {"check_val_every_n_epoch": 5}])
def test_no_setting_of_the_trainer_gets_round_the_guard(options, vlm, data):
    module = obliviate(vlm, guard=LAX.with_options(min_length=99))
    with pytest.raises(UserError, match="No epoch passed the guard"):
        trainer_of(**options).fit(module, datamodule=data)
    with pytest.raises(UserError, match="No epoch passed the guard"):
        module.save_head("head.safetensors")


def test_a_head_that_shortens_only_other_prompts_fails(vlm, data, monkeypatch):
    generate = type(vlm.backbone).generate

    def terse(self, prompts, limit, head=None, label="", **options):
        replies = generate(self, prompts, limit, head, label, **options)
        return (
            [Reply("a b c d e" if head is None else "a", False) for _ in replies]
            if label == "Other prompts"
            else replies
        )

    monkeypatch.setattr(type(vlm.backbone), "generate", terse)
    with pytest.raises(UserError, match="short under other prompts"):
        trainer_of().fit(obliviate(vlm, lr=0, guard=LAX.with_options(min_length=0.8)), datamodule=data)


def test_autocast_reaches_neither_the_cache_nor_the_head(tiny, coco):
    stored, heads = [], []
    for precision in ("32-true", "bf16-mixed"):
        vlm = VLM.from_pretrained(tiny("llava"), cache=precision, dtype="float32")
        data, module = HalluDataModule(vlm, root=coco, max_val=2, max_new_tokens=20), obliviate(vlm)
        trainer = trainer_of(precision=precision, gradient_clip_val=1.0)
        trainer.fit(module, datamodule=data)
        trainer.test(module, datamodule=data, verbose=False)
        stored.append({path.name: load_file(path) for path in Path(precision).rglob("*.safetensors")})
        heads.append(module.head.weight)
    torch.testing.assert_close(*stored, atol=0, rtol=0)
    assert torch.equal(*heads)
    with pytest.raises(UserError, match="dtype="):
        trainer_of(precision="bf16-true").fit(obliviate(vlm), datamodule=data)


def test_lightnings_fsdp_is_refused_with_the_option_that_shards(vlm):
    module = obliviate(vlm)
    module.trainer = trainer_of()
    module.trainer._accelerator_connector.strategy = L.pytorch.strategies.FSDPStrategy()  # it insists on a GPU
    with pytest.raises(UserError, match="shard=True"):
        module.setup("fit")


@pytest.mark.parametrize("options", [{"max_epochs": 1}, {"max_epochs": 7}, {"max_steps": 1, "gradient_clip_val": 1}])
def test_tilts_whole_search_runs_and_is_saved(options, vlm, data):
    module, best = Tilt(vlm, strengths=[1, 2, 4], guard=LAX), ModelCheckpoint(monitor="held_back/chair_i")
    trainer_of(callbacks=[best], **options).fit(module, datamodule=data)
    assert [trial["strength"] for trial in module.history.details["trials"]] == [0, 1, 2, 4]
    loaded = Tilt.load_from_checkpoint(best.best_model_path)
    assert torch.equal(loaded.head.weight, module.head.weight)
    assert not torch.equal(loaded.head.weight, vlm.backbone.head.weight)
    assert torch.equal(vlm.backbone.trained(loaded.save_head("head.safetensors")).weight, module.head.weight)
    assert Tilt(vlm).guard == FLOORS != Guard()


def test_what_is_tested_was_never_trained_on(vlm, coco, tmp_path):
    from lit_hallu.benchmarks.questions.popev2 import Popev2Benchmark

    tiny_data.write_popev2(tmp_path / "pairs.parquet", [1, 2, 3])
    official = Popev2Benchmark(source=str(tmp_path / "pairs.parquet"))
    data = HalluDataModule(vlm, root=coco, benchmarks=[official], max_new_tokens=20)
    assert {photo.id for photo in data.dataset.train_photos} == set(range(4, 14))
    module, trainer = obliviate(vlm), trainer_of(max_epochs=1)
    trainer.fit(module, datamodule=data)
    assert math.isfinite(trainer.test(module, datamodule=data, verbose=False)[0]["popev2/tnr"])
    with pytest.raises(UserError, match="trained on images that would be scored"):
        trainer.test(module, datamodule=HalluDataModule(vlm, root=coco, val="train2017", max_new_tokens=20))


def test_a_scored_frame_of_a_training_photos_camera_stays_accepted(vlm, tmp_path):
    (root := tmp_path / "frames").mkdir()
    rows = [{"file_name": f"{at}.jpg", "objects": ["dog"], "split": "val" if at < 3 else "train"} for at in range(12)]
    rows[-1]["objects"] = list(tiny_data.CLASSES)
    tiny_data.write_lines(root / "metadata.jsonl", rows)
    for at, row in enumerate(rows):
        frame = tiny_data.noise(0, (640, 480))
        frame.paste("black", (20 + 40 * at, 200, 40 + 40 * at, 220))
        frame.save(root / row["file_name"])
    data = HalluDataModule(vlm, root=root, benchmarks=["chair"], max_val=3, max_new_tokens=20)
    module, trainer = obliviate(vlm), trainer_of(max_epochs=1)
    trainer.fit(module, datamodule=data)
    head, scored = HeadFile.open(module.save_head("head.safetensors").path, vlm.cache), data.suite.pictures
    assert seen_pictures(head.trained_on, scored)  # by their thumbnails alone
    head.require_unseen(scored)
    trainer.test(module, datamodule=HalluDataModule.of_dataset(vlm, data.dataset, ["chair"]), verbose=False)
    with pytest.raises(UserError, match="trained on images that would be scored"):
        head.require_unseen(photo.picture for photo in data.dataset.train_photos)


@pytest.mark.parametrize("family", ["llava", "qwen2_vl"])
def test_a_loaded_model_is_left_as_it_was(family, tiny, coco, monkeypatch):
    model, processor = load(tiny(family))
    model.train().lm_head.register_forward_hook(lambda *_: None)
    before = copy.deepcopy(model.state_dict())

    def condition():
        hooks = [(each.training, len(each._forward_hooks), len(each._forward_pre_hooks)) for each in model.modules()]
        return hooks, [each.requires_grad for each in model.parameters()], [each.grad for each in model.parameters()]

    expected, vlm = condition(), VLM(model, processor, cache="cache")
    monkeypatch.setattr(model, "_apply", lambda *_, **__: pytest.fail("the model was moved"))
    module, saved = obliviate(vlm), ModelCheckpoint()
    trainer_of(callbacks=[saved]).fit(module, datamodule=HalluDataModule(vlm, root=coco, max_new_tokens=20))
    assert condition() == expected
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    with pytest.raises(UserError, match="Pass vlm="):
        Obliviate.load_from_checkpoint(saved.best_model_path)
    with pytest.raises(UserError, match="another base model"):
        Obliviate.load_from_checkpoint(saved.best_model_path, vlm=VLM(*load(tiny(family, 1)), cache="cache"))
    Obliviate.load_from_checkpoint(saved.best_model_path, vlm=vlm).save_head("head.safetensors")
    fresh, _ = load(tiny(family))
    apply_head(fresh, "head.safetensors")
    assert torch.equal(fresh.lm_head.weight, module.head.weight)


def test_a_checkpoint_names_no_code_to_run(vlm, data):
    trainer = trainer_of(max_epochs=1)
    trainer.fit(obliviate(vlm), datamodule=data)
    trainer.save_checkpoint("own.ckpt")
    checkpoint = torch.load("own.ckpt", weights_only=True)
    checkpoint["hyper_parameters"] |= {"_instantiator": "sys.exit", "retain": {"name": "os.abort", "code": ""}}
    torch.save(checkpoint, "own.ckpt")
    with pytest.raises(UserError, match="Pass it again"):
        Obliviate.load_from_checkpoint("own.ckpt")
    assert Obliviate.load_from_checkpoint("own.ckpt", retain="own").alpha == 0.3


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_two_ranks_of_a_users_trainer_reach_one_ranks_head(strategy, tiny, coco, vlm, data):
    line = [sys.executable, "-m", "tests.two_ranks", strategy, str(tiny("llava")), str(coco)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=400, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    module, trainer = obliviate(vlm), trainer_of()
    trainer.fit(module, datamodule=data)
    two = torch.load("two.pt", weights_only=True)
    torch.testing.assert_close(load_file("two.safetensors")["lm_head.weight"], module.head.weight, atol=2e-5, rtol=0)
    assert two["held_back"] == pytest.approx(float(trainer.callback_metrics["held_back/length"]))
    if strategy == "ddp":
        assert two["scores"] == pytest.approx(trainer.test(module, datamodule=data)[0], abs=1e-3, nan_ok=True)
