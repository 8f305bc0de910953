"""Head and edit files: what they hold, where they load from, and which models take them."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from huggingface_hub import ModelCard, constants
from peft import PeftModel
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText, AutoProcessor, BitsAndBytesConfig

from lit_hallu.artifacts.apply import apply_head
from lit_hallu.artifacts.edit_file import EditFile
from lit_hallu.artifacts.head_file import HeadFile
from lit_hallu.artifacts.locating import open_trained
from lit_hallu.backbone.interventions.hooks import tapped
from lit_hallu.backbone.interventions.low_rank import LowRankUpdates
from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.model import Backbone
from lit_hallu.backbone.trainable import Trainable
from lit_hallu.data.pictures import Picture, find_images
from lit_hallu.errors import UserError
from lit_hallu.files import digest, file_digest
from lit_hallu.messages import Exchange, Prompt
from tests.methods.building import logits_of

load = AutoModelForImageTextToText.from_pretrained


def write_head(backbone, path="head.safetensors", rows=(3, 40, 41), trained_on=()):
    weight = backbone.head.weight.clone()
    weight[list(rows)] += 0.5
    HeadFile.of(backbone, path, 1, trained_on, method="tilt").write(weight, backbone.head)
    return weight


def write_format_1(folder, weight):
    identity = digest(sorted(map(file_digest, folder.glob("*.safetensors"))))
    metadata = {"format": "1", "model_name": str(folder), "model_revision": "", "model_weights": identity}
    metadata |= {"model_processor": "{}", "epoch": "2", "trained_on": "[]"}
    save_file({"lm_head.weight": weight}, "old.safetensors", metadata)


def test_a_file_holds_the_changed_rows_or_else_the_whole_head(backbone_of):
    backbone = backbone_of("llava")
    sparse = write_head(backbone, "sparse.safetensors")
    dense = write_head(backbone, "dense.safetensors", range(len(sparse)))
    assert load_file("sparse.safetensors")["values"].shape == (3, 64)
    assert torch.equal(load_file("dense.safetensors")["lm_head.weight"], dense)
    for name, weight in (("sparse", sparse), ("dense", dense)):
        assert torch.equal(backbone.trained(open_trained(f"{name}.safetensors")).weight, weight)
    write_head(backbone, rows=())
    assert backbone.trained(open_trained(".")).key == backbone.head.key


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", ["qwen2_vl", "smolvlm"])
def test_apply_head_changes_only_the_head_and_survives_saving(family, dtype, tiny, backbone_of):
    weight, model = write_head(backbone_of(family)), load(tiny(family), dtype=dtype)
    expected = {name: value.clone() for name, value in model.state_dict().items()} | {
        "lm_head.weight": weight.to(dtype)
    }
    for _ in range(2):
        apply_head(model, "head.safetensors").tie_weights()
    model.save_pretrained("saved")
    for each in (model, load("saved")):
        torch.testing.assert_close(dict(each.state_dict()), expected, atol=0, rtol=0)


def test_a_head_passes_between_a_loaded_model_and_its_name(tiny, backbone_of, tmp_path, pictures):
    folder, named = tiny("qwen2_vl"), backbone_of("qwen2_vl")
    model = load(folder, dtype=torch.bfloat16)
    loaded = Backbone.of_loaded(model, AutoProcessor.from_pretrained(folder), tmp_path)
    for one, other in ((named, loaded), (loaded, named)):
        weight, file = write_head(one), open_trained("head.safetensors", one.cache)
        assert torch.equal(other.trained(file).weight[40], weight[40])
        assert (file.model_name, file.notes(other)) == (str(folder), [])
    apply_head(model, file)
    assert torch.equal(loaded.head.weight, weight.bfloat16().float())
    apply_head(load(folder, quantization_config=BitsAndBytesConfig(load_in_4bit=True), device_map="cpu"), file)


@torch.no_grad()
def test_another_models_head_is_refused_and_changes_nothing(tiny, backbone_of, tmp_path):
    backbone = backbone_of("llava")
    write_format_1(tiny("llava"), write_head(backbone))
    tuned = load(tiny("llava"), dtype=torch.bfloat16)
    tuned.model.language_model.layers[2].self_attn.v_proj.weight *= 1.01
    for model in (tuned, load(tiny("llava", 1)), load(tiny("smolvlm"))):
        before = model.lm_head.weight.clone()
        for file in ("head.safetensors", "old.safetensors"):
            with pytest.raises(UserError, match="another base model"):
                apply_head(model, file)
        assert torch.equal(model.lm_head.weight, before)
    with pytest.raises(UserError, match="another base model"):
        Backbone(ModelSettings(str(tiny("llava", 1))), tmp_path).trained(open_trained("head.safetensors"))

    write_head(backbone, "second.safetensors", rows=(3, 7))
    with pytest.raises(UserError, match="2 rows of this one's head differ"):
        apply_head(apply_head(load(tiny("llava")), "head.safetensors"), "second.safetensors")


def test_format_1_still_opens_though_its_digest_covered_files_that_are_not_read(tiny, tmp_path, backbone_of):
    folder = shutil.copytree(tiny("llava"), tmp_path / "model")
    save_file({"copy": torch.ones(3)}, folder / "consolidated.safetensors")
    backbone = Backbone(ModelSettings(str(folder)), tmp_path / "cache")
    assert backbone.loader.identity == backbone_of("llava").loader.identity
    write_format_1(folder, weight := torch.randn_like(backbone.head.weight))
    assert torch.equal(backbone.trained(open_trained("old.safetensors")).weight, weight)
    assert torch.equal(apply_head(load(folder, dtype=torch.float16), "old.safetensors").lm_head.weight, weight.half())


def test_the_card_replaces_only_a_card_of_ours(backbone_of, tmp_path):
    backbone, card = backbone_of("llava"), tmp_path / "README.md"
    write_head(backbone)
    write_head(backbone, rows=(1,))
    assert ModelCard.load(card).data.library_name == "lit_hallu"
    assert '"changed_rows": 1' in card.read_text()
    assert str(tmp_path.parent) not in card.read_text()
    for text in ("# My project\n", "My note.\n" + card.read_text(), card.read_text() + "My note.\n", ""):
        card.write_text(text)
        write_head(backbone)
        assert card.read_text() == text


def test_a_head_loads_by_hub_id_and_by_hf_path(backbone_of, tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub/models--me--head", "a" * 40
    backbone = backbone_of("llava")
    weight = write_head(backbone, repository / "snapshots" / commit / "head.safetensors")
    edit = EditFile.of(backbone, repository / "snapshots" / commit / "lora/edit.safetensors", 1, [])
    edit.write_changes({"norm.weight": torch.ones(64)})
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for place in ("me/head", f"me/head@{commit}", "hf://me/head", "hf://me/head/head.safetensors"):
        assert torch.equal(backbone.trained(open_trained(place)).weight, weight)
    assert open_trained("hf://me/head/lora").key == edit.key
    with pytest.raises(UserError, match="me/absent: it is no file or folder, and the hub says"):
        open_trained("me/absent")
    with pytest.raises(UserError, match="Cannot read the head hub/mistyped: No such file"):
        open_trained("hub/mistyped")


def test_other_processor_settings_are_noted(backbone_of):
    write_head(backbone_of("smolvlm", processor={"do_image_splitting": False}))
    file = open_trained("head.safetensors")
    assert file.notes(backbone_of("smolvlm", processor={"do_image_splitting": False, "do_resize": True})) == []
    assert "do_image_splitting is True and was False" in file.notes(backbone_of("smolvlm"))[0]
    assert "is the default and was False" in replace(file, image_settings={}).notes(backbone_of("smolvlm"))[0]


def test_a_head_knows_near_copies_of_its_training_photos(backbone_of, tmp_path):
    photo = Image.effect_mandelbrot((160, 120), (-2, -1, 1, 1), 20).convert("RGB")
    photo.save("train.png")
    photo.resize((120, 90)).save("copy.jpg", quality=70)
    ImageOps.invert(photo).save("other.png")
    ImageOps.mirror(photo).save("mirror.png")
    write_head(backbone_of("llava"), trained_on=[Picture(tmp_path / "train.png"), None])
    file = open_trained("head.safetensors", tmp_path / "cache")
    file.require_unseen([Picture(tmp_path / "other.png")])
    with pytest.raises(UserError, match=r"would be scored: copy\.jpg, mirror\.png, train\.png\."):
        file.require_unseen(find_images("*.*g"))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("rank", [2, None])
@torch.no_grad()
def test_the_model_that_is_scored_is_the_model_that_was_trained(rank, dtype, tiny, backbone_of, pictures, tmp_path):
    backbone, exchange = backbone_of("qwen2_vl", dtype=dtype), Exchange(Prompt(pictures[0], "Is it?"), (7,))
    untouched, model = logits_of(backbone, exchange), Trainable(backbone, rank, 2.0, 0)
    start = model.as_backbone().key()
    for weight in model.weights.values():
        weight += 0.03 * torch.randn_like(weight)
    file = EditFile.of(backbone, tmp_path / "run/edit.safetensors", 1, [])
    file.write_changes(model.changes())
    model.save_adapter(tmp_path / "run")
    (expected,), now, edited = model.logits([exchange]), model.as_backbone(), backbone.edited(file)
    assert len({start, now.key(), edited.key(), backbone.key()}) == 4
    assert now.engine is model.engine
    assert torch.equal(edited.head.weight, model.head.weight)

    inputs = backbone.chat.inputs(pictures[0].open(), exchange.prompt.turns)
    plain = [apply_head(apply_head(load(tiny("qwen2_vl"), dtype=dtype), tmp_path / "run"), file)]
    if rank:
        plain.append(PeftModel.from_pretrained(load(tiny("qwen2_vl"), dtype=dtype), tmp_path / "run"))
        assert json.loads((tmp_path / "run/adapter_config.json").read_text())["r"] == rank
    for logits in (logits_of(now, exchange), logits_of(edited, exchange), *(m(**inputs).logits[:, -1] for m in plain)):
        assert (logits - expected).norm() < (1e-3 if dtype == "float32" else 0.2) * (expected - untouched).norm()
    assert torch.equal(logits_of(backbone_of("qwen2_vl", "fresh", dtype=dtype), exchange), untouched)


@torch.no_grad()
def test_an_update_too_small_for_bf16_weights_still_acts(tiny, backbone_of, tmp_path):
    """The input cancels the weight, so that the layer's output is the update alone."""
    backbone, name = backbone_of("llava", dtype="bfloat16"), "layers.0.mlp.up_proj"
    file = EditFile.of(backbone, tmp_path / "edit.safetensors", 1, [])
    file.write_changes({f"{name}.weight.up": torch.full((128, 1), 2.0**-20), f"{name}.weight.down": torch.ones(1, 64)})
    network, model = backbone.edited(file).engine, apply_head(load(tiny("llava"), dtype="bfloat16"), file)
    (layer,) = network.parts(name)
    inputs = torch.zeros(1, 64, dtype=torch.bfloat16)
    inputs[0, 0], inputs[0, 1] = layer.weight[0, 1], -layer.weight[0, 0]
    with tapped([tap for hooks in network.hooks if isinstance(hooks, LowRankUpdates) for tap in hooks.taps(None)]):
        outputs = [layer(inputs)[0, 0], model.model.language_model.get_submodule(name)(inputs)[0, 0]]
    assert [float(each) for each in outputs] == [pytest.approx(float(inputs.sum()) * 2.0**-20, rel=0.02)] * 2
    assert layer(inputs)[0, 0] == 0


def test_a_model_that_holds_an_edit_is_another_base_model_however_small_the_edit(tiny, backbone_of, tmp_path):
    def write_edit(backbone, path, size):
        file, name = EditFile.of(backbone, path, 1, []), "layers.0.mlp.up_proj.weight"
        file.write_changes({f"{name}.up": torch.full((128, 1), size), f"{name}.down": torch.ones(1, 64)})
        return file

    first, second = (write_edit(backbone_of("llava"), f"{size}.safetensors", size) for size in (1e-7, 2e-7))
    model = apply_head(load(tiny("llava")), first)
    loaded = Backbone.of_loaded(model, AutoProcessor.from_pretrained(tiny("llava")), tmp_path)
    for attempt in (lambda: apply_head(model, second), lambda: loaded.edited(first)):
        with pytest.raises(UserError, match="another base model"):
            attempt()
    apply_head(model, write_edit(loaded, "on_top.safetensors", 3e-7).path)
