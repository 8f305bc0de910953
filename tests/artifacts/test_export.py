"""test_conformance checks each family's exported logits. Here are the layouts and the refusals."""

import json
import os
import re
import resource
import shlex
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText, AutoProcessor

from lit_hallu.artifacts import export as writing
from lit_hallu.artifacts.edit_file import EditFile
from lit_hallu.artifacts.head_file import HeadFile
from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.loading.source import Source
from lit_hallu.backbone.model import Backbone
from lit_hallu.errors import UserError
from lit_hallu.export import export
from lit_hallu.files import read_json, write_json
from tests.conftest import REPOSITORY


def write_head(folder, tmp_path, processor=None):
    source = Source(ModelSettings(str(folder)), tmp_path / "cache")
    weight = torch.randn(source.config.get_text_config().vocab_size, 64)
    model = (str(folder), None, source.identity, processor or {})
    file = HeadFile(tmp_path / "head.safetensors", *model, 1, [], cache=tmp_path / "cache")
    file.write(weight, torch.zeros_like(weight))
    return weight


def test_one_shard_is_in_memory_at_a_time_and_the_processor_is_the_base_models(tiny, tmp_path, monkeypatch):
    write_head(tiny("smolvlm"), tmp_path, {"do_image_splitting": False})
    loaded = []
    monkeypatch.setattr(writing, "load_file", lambda path: loaded.append(path) or load_file(path))
    monkeypatch.setattr(AutoModelForImageTextToText, "from_pretrained", None)
    folder = export("head=head.safetensors", "out=new", "cache=cache")
    assert len(loaded) == 1 < len(list(tiny("smolvlm").glob("*.safetensors")))
    exported, base = (AutoProcessor.from_pretrained(each).image_processor for each in (folder, tiny("smolvlm")))
    assert exported.do_image_splitting is True
    assert exported.to_dict() == base.to_dict()


@pytest.mark.parametrize("kind", [HeadFile, EditFile])
@torch.no_grad()
def test_the_documented_command_serves_a_change_too_small_for_bf16(kind, tiny, tmp_path):
    """vLLM casts every weight to `--dtype`. Without it, it takes the config's dtype, and half precision for float32."""
    base = shutil.copytree(tiny("qwen2_vl"), tmp_path / "base", ignore=shutil.ignore_patterns("model*"))
    AutoModelForImageTextToText.from_pretrained(tiny("qwen2_vl"), dtype=torch.bfloat16).save_pretrained(base)
    write_json(base / "config.json", read_json(base / "config.json") | {"_name_or_path": str(base)})
    backbone = Backbone(ModelSettings(str(base), processor={"max_pixels": 4096}), tmp_path / "cache")
    file, name, change = kind.of(backbone, kind.NAME, 1, []), "lm_head.weight", 2.0**-18
    if kind is HeadFile:
        file.write(backbone.head.weight + change, backbone.head)
    else:
        layer = "layers.0.mlp.up_proj.weight"
        name = f"model.language_model.{layer}"
        file.write_changes({f"{layer}.up": torch.full((128, 1), change), f"{layer}.down": torch.ones(1, 64)})
    folder = export(f"head={kind.NAME}", "model.name=base", "out=my-model", "cache=cache")
    assert not [path for path in folder.iterdir() if str(tmp_path).encode() in path.read_bytes()]
    before = AutoModelForImageTextToText.from_pretrained(base).get_parameter(name).float()
    assert torch.equal(AutoModelForImageTextToText.from_pretrained(folder).get_parameter(name), before + change)
    for page, model in ((REPOSITORY / "docs/servers.md", "my-model"), (folder / "README.md", ".")):
        flags = shlex.split(re.search(rf"vllm serve {re.escape(model)} (.*)", page.read_text())[1])
        flags = dict(zip(flags[::2], flags[1::2], strict=True))
        served = AutoModelForImageTextToText.from_pretrained(folder, dtype=flags["--dtype"])
        assert torch.equal(served.get_parameter(name), before + change)
    assert json.loads(flags["--mm-processor-kwargs"]) == {"max_pixels": 4096}
    if kind is HeadFile:
        with pytest.warns(UserWarning, match="Rounding to torch.bfloat16 alters the change"):
            file.write(backbone.head.weight + 8 * change, backbone.head)
            export(f"head={kind.NAME}", "model.name=base", "out=half", "cache=cache", "model.dtype=bfloat16")


def test_a_tied_pair_stored_under_the_heads_name_keeps_its_embedding(tiny, tmp_path):
    folder = shutil.copytree(tiny("qwen2_vl"), tmp_path / "model", ignore=shutil.ignore_patterns("model*"))
    tensors = {name: t for path in tiny("qwen2_vl").glob("*.safetensors") for name, t in load_file(path).items()}
    tensors["lm_head.weight"] = tensors.pop(next(name for name in tensors if "embed_tokens" in name))
    save_file(tensors, folder / "model.safetensors")
    weight = write_head(folder, tmp_path)
    model = AutoModelForImageTextToText.from_pretrained(export("head=head.safetensors", "out=new", "cache=cache"))
    assert torch.equal(model.lm_head.weight, weight)
    assert torch.equal(model.get_input_embeddings().weight, tensors["lm_head.weight"])


def test_nothing_is_overwritten_or_left_half_written(tiny, tmp_path, monkeypatch):
    write_head(tiny("llava"), tmp_path)
    with pytest.raises(UserError, match="not an empty folder"):
        export("head=head.safetensors", f"out={tiny('llava')}", "cache=cache")
    with pytest.raises(UserError, match="another base model"):
        export("head=head.safetensors", "out=new", f"model.name={tiny('llava', 1)}", "cache=cache")
    monkeypatch.setattr(writing, "save_file", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        export("head=head.safetensors", "out=new", "cache=cache")
    assert {path.name for path in tmp_path.iterdir()} == {"cache", "head.safetensors", "README.md"}


def test_a_full_disk_is_named_and_a_killed_export_is_done_again(tiny, tmp_path):
    weight, limits = write_head(tiny("llava"), tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"Cannot write .*my-model"):
            export("head=head.safetensors", "out=my-model", "cache=cache")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    write_json(tmp_path / "my-model/.my-model.part/left.json", {})
    folder = export("head=head.safetensors", "out=my-model", "cache=cache")
    assert not [*folder.glob(".*"), *folder.glob("left.json")]
    assert torch.equal(AutoModelForImageTextToText.from_pretrained(folder).lm_head.weight, weight)


@pytest.mark.parametrize("family", ["qwen2_vl", "llava"])
def test_a_sparse_head_is_exported_in_the_dtype_that_is_asked_for(family, backbone_of, tiny):
    backbone = backbone_of(family)
    weight = backbone.head.weight.index_fill(0, torch.tensor([5]), 0.3)
    HeadFile.of(backbone, "head.safetensors", 1, []).write(weight, backbone.head)
    folder = export("head=head.safetensors", "out=new", "cache=cache", "model.dtype=bfloat16")
    assert {t.dtype for path in folder.glob("*.safetensors") for t in load_file(path).values()} == {torch.bfloat16}
    expected = AutoModelForImageTextToText.from_pretrained(tiny(family), dtype=torch.bfloat16).state_dict()
    expected["lm_head.weight"] = weight.bfloat16()
    torch.testing.assert_close(
        AutoModelForImageTextToText.from_pretrained(folder).state_dict(), expected, atol=0, rtol=0
    )


def test_a_setting_that_cannot_take_effect_is_refused(backbone_of):
    factors = {
        "layers.0.mlp.up_proj.weight.up": torch.ones(128, 1),
        "layers.0.mlp.up_proj.weight.down": torch.ones(1, 64),
    }
    EditFile.of(backbone_of("llava"), "edit.safetensors", 1, []).write_changes(factors)
    for setting in ("model.dtype=bfloat16", "model.quantize=nf4", "model.batch_size=2"):
        with pytest.raises(UserError, match=setting.partition("=")[0]):
            export("head=edit.safetensors", "out=new", "cache=cache", setting)


@pytest.mark.parametrize("kind", [HeadFile, EditFile])
def test_files_follow_the_umask_and_a_folder_keeps_its_mode(kind, backbone_of, tmp_path):
    backbone = backbone_of("llava")
    file = kind.of(backbone, kind.NAME, 1, [])
    if kind is HeadFile:
        file.write(-backbone.head.weight, backbone.head)
    else:
        file.write_changes({"norm.weight": torch.ones(64)})
    (tmp_path / "private").mkdir(0o700)
    former = os.umask(0o027)
    try:
        folders = [export(f"head={kind.NAME}", f"out={out}", "cache=cache") for out in ("private", "new")]
    finally:
        os.umask(former)
    assert [folder.stat().st_mode & 0o777 for folder in folders] == [0o700, 0o750]
    assert {path.stat().st_mode & 0o777 for folder in folders for path in folder.iterdir()} == {0o640}
