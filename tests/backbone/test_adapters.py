"""A model that is named with a peft adapter in its folder, and the adapter that a LoRA method writes."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForImageTextToText, AutoProcessor

from lit_hallu.artifacts.head_file import HeadFile
from lit_hallu.artifacts.locating import open_trained
from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.model import Backbone
from lit_hallu.backbone.trainable import Trainable
from lit_hallu.errors import UserError
from lit_hallu.export import export
from lit_hallu.fit import fit
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.ranks import Ranks
from tests.conftest import REPOSITORY

load = AutoModelForImageTextToText.from_pretrained


def named(folder, dtype="float32", ranks=None):
    return Backbone(ModelSettings(str(folder), dtype=dtype), Path("cache"), ranks)


def write_adapter(base, folder, seed=0, beside=False, **options):
    """Returns peft's model. Adapters of different seeds have the same config."""
    if beside:
        shutil.copytree(base, folder)
    torch.manual_seed(seed)
    options = {"target_modules": ["up_proj"], "init_lora_weights": False, "lora_alpha": 32} | options
    model = get_peft_model(load(base), LoraConfig(**options))
    for name, weight in model.named_parameters():
        if "modules_to_save" in name:
            weight.data.neg_()
    model.save_pretrained(folder, save_embedding_layers=False)
    return model


def logits_of(backbone, prompt):
    (key,) = backbone.cache_states([Exchange(prompt, (7,))])
    return backbone.head(backbone.store[key]["states"])[0]


@torch.no_grad()
def plain_logits(model, backbone, prompt):
    return model(**backbone.chat.inputs(prompt.picture.open(), prompt.turns)).logits[0, -1]


@pytest.fixture
def prompt(pictures):
    return Prompt(pictures[0], "Describe it.")


@pytest.mark.parametrize("beside", [True, False])
def test_each_adapter_gives_its_merged_models_caption(beside, tiny, prompt):
    captions = {named(tiny("llava")).generate([prompt], 8)[0].tokens}
    for seed in (0, 1):
        model = write_adapter(tiny("llava"), f"step{seed}", seed, beside).merge_and_unload()
        merged = Backbone.of_loaded(model, AutoProcessor.from_pretrained(tiny("llava")), Path("other"))
        (reply,) = named(f"step{seed}").generate([prompt], 8)
        assert reply.tokens == merged.generate([prompt], 8)[0].tokens
        captions.add(reply.tokens)
    assert len(captions) == 3


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("head", [{"target_modules": ["up_proj", "lm_head"]}, {"modules_to_save": ["lm_head"]}])
@pytest.mark.filterwarnings("ignore:.*tie")
def test_an_adapter_may_change_a_tied_head(head, dtype, tiny, prompt):
    model, backbone = write_adapter(tiny("qwen2_vl"), "adapter", **head), named("adapter", dtype)
    expected, untouched = (plain_logits(each, backbone, prompt) for each in (model, load(tiny("qwen2_vl"))))
    error = (logits_of(backbone, prompt) - expected).norm() / (expected - untouched).norm()
    assert error < (1e-3 if dtype == "float32" else 0.2)


def test_a_head_over_an_adapter_is_exported_merged_and_fits_no_other_model(tiny, prompt):
    write_adapter(tiny("llava"), "adapter")
    backbone = named("adapter")
    file = HeadFile.of(backbone, "head.safetensors", 1, [])
    file.write(-backbone.head.weight, backbone.head)
    folder = export("head=head.safetensors", "model.name=adapter", "out=new", "cache=cache")
    assert not list(folder.glob("adapter*"))
    found = plain_logits(load(folder), backbone, prompt)
    torch.testing.assert_close(found, -logits_of(backbone, prompt), atol=1e-3, rtol=0)
    with pytest.raises(UserError, match="another base model"):
        named(tiny("llava")).trained(file)


def test_the_template_beside_an_adapter_replaces_its_base_models(tiny):
    write_adapter(tiny("llava"), "adapter")
    template = (tiny("llava") / "chat_template.jinja").read_text().replace("USER", "HUMAN")
    Path("adapter/chat_template.jinja").write_text(template)
    assert named("adapter").chat.template == template


def test_what_an_adapter_cannot_do_is_refused_with_the_way_out(tiny, prompt):
    write_adapter(shutil.copytree(tiny("llava"), Path("base").resolve()), "adapter")
    with pytest.raises(UserError, match=r"model\.dtype=float32"):
        Trainable(named("adapter", "bfloat16"), 2, 2.0, 0)
    with pytest.raises(UserError, match=r"cannot be sharded.*merge_and_unload"):
        named("adapter", ranks=Ranks(sharded=True)).generate([prompt], 2)
    shutil.rmtree("base")
    with pytest.raises(UserError, match=r"base_model_name_or_path=.*base of adapter"):
        named("adapter").generate([prompt], 2)


def test_the_docs_peft_example_gives_the_model_that_was_scored(arguments, tiny, prompt):
    quick = ["benchmarks=[]", "drift.images=1", "trainer.max_epochs=1", "data.max_train=8"]
    run = fit(*arguments(), *quick, "method=lora", "out=checkpoints/RUN").folder
    page, names = (REPOSITORY / "docs/heads.md").read_text(), {"model": load(tiny("llava"))}
    exec(re.search(r"```python\n(from peft.*?)```", page, re.DOTALL)[1], names)
    backbone = named(tiny("llava"))
    expected = logits_of(backbone.edited(open_trained(run)), prompt)
    change = (expected - logits_of(backbone, prompt)).norm()
    assert (plain_logits(names["model"], backbone, prompt) - expected).norm() < change / 100
