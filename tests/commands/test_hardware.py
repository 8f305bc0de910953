"""Quantisation, the plan, and what needs a GPU."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText

from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.loading.sizes import measure
from lit_hallu.backbone.loading.weights import load_model
from lit_hallu.backbone.model import Backbone
from lit_hallu.errors import UserError
from lit_hallu.fit import fit
from lit_hallu.messages import Prompt
from lit_hallu.ranks import Ranks

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]

# Qwen2-VL-72B's sizes, in the flat layout of the published configs.
QWEN_72B = {
    "model_type": "qwen2_vl",
    "hidden_size": 8192,
    "intermediate_size": 29568,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 152064,
    "tie_word_embeddings": False,
    "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
    "vision_config": {"depth": 32, "embed_dim": 1280, "hidden_size": 8192},
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("kind", "family"), [("nf4", "qwen2_vl"), ("int8", "llava")])
def test_the_backbone_is_quantised_and_the_head_is_not(kind, family, device, arguments, tiny, backbone_of, tmp_path):
    settings = ModelSettings(str(tiny(family)), dtype="float32", quantize=kind)
    backbone = Backbone(settings, tmp_path / "cache", Ranks(device=torch.device(device)))
    assert backbone.engine.model.base_model.language_model.layers[0].mlp.up_proj.weight.dtype in (
        torch.uint8,
        torch.int8,
    )
    assert torch.equal(backbone.head.weight, backbone_of(family).head.weight)
    held = sum(parameter.nbytes for parameter in backbone.engine.model.base_model.parameters())
    assert measure(backbone.source, torch.float32).weight_bytes == pytest.approx(held, rel=0.1)

    results = fit(*arguments(family), f"model.quantize={kind}", f"trainer.accelerator={device}", "data.max_val=2")
    trained = load_file(results.folder / "head.safetensors")["lm_head.weight"]
    assert trained.dtype == torch.float32
    assert (trained - backbone.head.weight).abs().max() > 1e-3


def test_nf4_runs_on_a_cpu_for_which_bitsandbytes_would_repack_it(backbone_of, pictures, monkeypatch):
    """The tiny tower's widths are not multiples of the blocks in which it repacks."""
    replies = []
    for native in (False, True):
        monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda native=native: native)
        backbone = backbone_of("qwen2_vl", f"cache{native}", quantize="nf4")
        replies.append(backbone.generate([Prompt(pictures[0], "Describe it.")], 4))
    assert replies[0] == replies[1]


@pytest.mark.parametrize("launcher", [None, "1"])
def test_a_rank_loads_its_shard_on_its_own_device(launcher, backbone_of, monkeypatch):
    """transformers reads the device's number from LOCAL_RANK."""
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    if launcher:
        monkeypatch.setenv("LOCAL_RANK", launcher)

    def from_pretrained(*_, **__):
        raise OSError(f"on cuda:{os.environ['LOCAL_RANK']}")

    monkeypatch.setattr(AutoModelForImageTextToText, "from_pretrained", from_pretrained)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=80e9))
    monkeypatch.setattr(Ranks, "gather", lambda self, value: [value] * self.size)
    with pytest.raises(UserError, match="on cuda:5"):
        load_model(backbone_of("llava").source, torch.float32, Ranks(1, 2, torch.device("cuda", 5), sharded=True))
    assert os.environ.get("LOCAL_RANK") == launcher


def test_a_failure_of_rank_0_reaches_the_other_ranks_and_ends_them():
    """The output's pipe closes only when both processes have ended."""
    done = subprocess.run(
        [sys.executable, "-m", "tests.commands.failing_worker"], capture_output=True, text=True, timeout=300
    )
    assert done.returncode != 0
    assert "Rank 0 failed with ZeroDivisionError" in done.stdout


def test_the_plan_for_72b_needs_only_the_config(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps(QWEN_72B))
    command = ["recipe=obliviate_qwen2vl72b", "model.name=model", "model.dtype=bfloat16", "dry_run=true", "cache=cache"]
    sharded, whole = fit(*command), fit(*command, "strategy=ddp")
    assert "73.4B parameters" in str(sharded)
    assert whole.memory["backbone weights"] == pytest.approx(2 * (73.4e9 - 152064 * 8192), rel=0.01)
    assert sum(sharded.memory.values()) < 80e9 < sum(whole.memory.values())
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_the_plan_foresees_the_size_of_the_cache(arguments, tmp_path):
    plan = fit(*arguments(), "dry_run=true")
    fit(*arguments())
    stored = [tensor for path in (tmp_path / "cache").rglob("*.safetensors") for tensor in load_file(path).values()]
    assert sum(plan.cache.values()) == pytest.approx(sum(t.nbytes for t in stored if t.is_floating_point()), rel=0.3)


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_head(arguments):
    runs = [
        fit(*arguments(), "model.dtype=float32", f"trainer.accelerator={d}", f"out={d}", f"cache={d}_")
        for d in ("cpu", "cuda")
    ]
    torch.testing.assert_close(*(load_file(results.folder / "head.safetensors") for results in runs), atol=1e-3, rtol=0)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_fsdp_on_gpus_in_half_precision(arguments):
    from tests.commands.test_distributed import run

    output = run(
        "lit_hallu.fit", *arguments("qwen2_vl"), "trainer.accelerator=cuda", "strategy=fsdp", "trainer.devices=2"
    )
    assert "chair/chair_i" in output
