"""Every shipped recipe runs, with nothing changed but the model, the data, and the device."""

import re

import pytest
from PIL import Image

from lit_hallu import recipes
from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.loading.source import Source
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.data.published import releases
from lit_hallu.evaluate import evaluate
from lit_hallu.files import file_digest, read_json, write_bytes
from lit_hallu.fit import fit
from lit_hallu.objects.lexicon import BUILTIN
from lit_hallu.probe import probe
from tests import tiny_data
from tests.conftest import NO_GUARD

FAMILY_BY_NAME = {
    "llava-1.5": "llava",
    "llava-v1.6": "llava_next",
    "Qwen2-VL": "qwen2_vl",
    "Qwen2.5-VL": "qwen2_5_vl",
    "InternVL": "internvl",
    "SmolVLM": "smolvlm",
}
TABLE_2 = ["llava15_7b", "llava15_13b", "llavanext7b", "llavanext13b", "qwen2vl2b", "qwen2vl7b", "qwen2vl72b"]


def family_of(settings):
    (family,) = (family for part, family in FAMILY_BY_NAME.items() if part in settings.peek("model.name", str))
    return family


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Stand-ins for the papers' data, and a cache in which the standard word list is already present."""
    folder = tmp_path_factory.mktemp("recipes")
    tiny_data.write_coco(folder / "small", range(1, 9), range(101, 103))
    tiny_data.write_coco(folder / "large", range(1, 250), range(301, 350))
    tiny_data.write_instructions(folder / "llava.json", range(1, 9))
    tiny_data.write_popev2(folder / "test.parquet", [1, 2])
    (folder / "pope.json").write_text('{"image": "COCO_val2014_000000000003.jpg"}')
    write_bytes(folder / "cache/downloads" / releases.CHAIR_WORDS.commit[:12] / "synonyms.txt", BUILTIN.read_bytes())
    return folder


@pytest.mark.parametrize("name", TABLE_2)
def test_table_2_has_the_papers_sizes(name):
    settings = Settings([f"recipe=obliviate_{name}"])
    forget = settings.peek("data.forget_samples")
    expected = (12000, 36000) if name.startswith("llava15") else (2000, 8000)
    assert (forget, forget * settings.peek("data.retain_ratio")) == expected


@pytest.mark.parametrize("name", [name for name in recipes.names() if not name.startswith(("baselines", "check"))])
def test_every_recipe_runs(name, tiny, folder, tmp_path):
    settings = Settings([f"recipe={name}"])
    command = {"probe": probe, "self": evaluate}.get(name.split("_")[0], fit)
    arguments = [f"recipe={name}", f"model.name={tiny(family_of(settings))}", f"cache={folder / 'cache'}", "out=run"]
    arguments += ["trainer.accelerator=cpu", f"data.root={folder / ('large' if command is probe else 'small')}"]
    arguments += ["data.train=train2017", "data.val=val2017", "caption.max_new_tokens=24", "model.dtype=float32"]
    if command is fit:  # a random model's captions on two held-back images say nothing
        arguments += NO_GUARD
    if settings.peek("data.instructions"):
        arguments += [f"data.instructions={folder / 'llava.json'}", f"data.exclude={folder / 'pope.json'}"]
        arguments += [f"popev2.source={folder / 'test.parquet'}"]
    if settings.peek("extract.lexicon") == "standard":
        decoder = build.component(settings, "decoder")
        assert (decoder.verifier.name, decoder.verifier.threshold, decoder.temperature) == ("lpfv", 0.01, 0.5)
    if settings.peek("strategy") == "fsdp":  # test_distributed has the sharded runs
        arguments += ["strategy=auto", "trainer.devices=1"]
    command(*arguments)
    results = read_json(tmp_path / "run/results.json")
    assert results["metrics"]["probe/best_accuracy" if command is probe else "chair/length"]["value"] > 0
    if settings.peek("popev2.source"):
        assert results["provenance"]["benchmarks"]["popev2"]["pairs"] == "official"


@pytest.mark.parametrize("method", recipes.names("method"))
def test_the_7b_recipe_is_bounded_under_every_method(method, tiny):
    plan = fit("recipe=obliviate_qwen2vl7b", f"model.name={tiny('qwen2_vl')}", f"method={method}", "dry_run=true")
    assert 2000 < int(re.search(r"for (\d+) images", plan.assumptions)[1]) < 25_000


@pytest.mark.parametrize("name", ["qwen2vl2b", "qwen2vl7b", "qwen2vl72b", "smolvlm256m", "smolvlm500m"])
def test_a_model_configs_processor_settings_take_effect(name, tiny, tmp_path):
    settings = Settings([f"model={name}"])
    processor = settings.peek("model.processor")
    source = Source(ModelSettings(str(tiny(family_of(settings))), processor=processor), tmp_path)
    inputs = source.chat.inputs(Image.new("RGB", (1024, 1024)))
    if "max_pixels" in processor:
        assert inputs["image_grid_thw"].prod() * 8 * 8 == processor["max_pixels"]
    else:
        assert (processor, inputs["pixel_values"].shape[1]) == ({"do_image_splitting": False}, 1)


def test_the_standard_lists_checksum(public_data):
    assert file_digest(public_data / "chair/synonyms.txt") == releases.CHAIR_WORDS.sha256
