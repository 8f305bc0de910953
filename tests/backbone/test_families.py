"""What docs/families.md says of shipped configs, and of models that transformers has no class for."""

import json
import re

import pytest
import torch
import transformers as tf

from lit_hallu import recipes
from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.loading.sizes import measure
from lit_hallu.backbone.loading.source import Source
from lit_hallu.errors import UserError
from lit_hallu.score import score
from tests.conftest import REPOSITORY


def source_of(config, folder):
    config.save_pretrained(folder)
    return Source(ModelSettings(str(folder)), None)


def test_the_page_lists_the_shipped_configs():
    rows = [line.split("|") for line in (REPOSITORY / "docs/families.md").read_text().splitlines()]
    listed = {name for row in rows if len(row) == 6 for name in re.findall(r"`(\w+)`", row[2])}
    assert listed == set(recipes.names("model"))


def test_a_tokens_work_counts_only_the_experts_that_it_goes_to(tmp_path):
    def sizes(chosen):
        text = {"num_hidden_layers": 2, "hidden_size": 64, "moe_intermediate_size": 8, "num_experts": 16}
        config = tf.Qwen3VLMoeConfig(text_config=text | {"num_experts_per_tok": chosen}, vision_config={"depth": 1})
        return measure(source_of(config, tmp_path / str(chosen)), torch.bfloat16)

    one, three = sizes(1), sizes(3)
    assert three.parameters == one.parameters
    assert three.language_parameters - one.language_parameters == 2 * 2 * (3 * 64 * 8)


def test_gemma_3n_names_the_package_that_it_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr("lit_hallu.backbone.loading.source.find_spec", lambda _: None)
    with pytest.raises(UserError, match="pip install timm"):
        measure(source_of(tf.Gemma3nConfig(), tmp_path), torch.bfloat16)


def test_answers_as_llava_mofs_script_writes_them_are_scored(coco, tmp_path):
    annotations = json.loads((coco / "annotations/instances_val2017.json").read_text())
    names = {each["id"]: each["name"] for each in annotations["categories"]}
    present = {}
    for each in annotations["annotations"]:
        present.setdefault(each["image_id"], set()).add(names[each["category_id"]])
    texts = {key: f"A {min(truth)} and a {min(set(names.values()) - truth)}." for key, truth in present.items()}
    others = {"prompt": "Describe the bus.", "answer_id": "n8Zq", "model_id": "MoF_Models", "metadata": {}}
    rows = [{"question_id": key, "text": text, **others} for key, text in texts.items()]
    (tmp_path / "answers.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    metrics = score("benchmark=chair", "answers=answers.jsonl", f"references={coco}").metrics
    assert (metrics["chair/chair_s"]["value"], metrics["chair/chair_i"]["value"]) == (100, 50)
