"""A system prompt, and a processor that needs a package."""

import shutil

import pytest
from transformers import SmolVLMVideoProcessor

from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.loading.source import Source
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange, Prompt

AUTHORS_PROMPT = (
    "A chat between a curious human and an artificial intelligence assistant. The assistant gives helpful, detailed, "
    "and polite answers to the human's questions. USER: <image>\nPlease describe this image in detail. ASSISTANT:"
)


@pytest.mark.parametrize("size", ["7b", "13b"])
def test_self_validations_llava_recipes_give_the_authors_prompt(size, pictures, backbone_of):
    settings = Settings([f"recipe=self_validation_llava15_{size}"])
    backbone = backbone_of("llava", processor=build.part(settings, ModelSettings, "model").processor)
    prompt = Prompt(pictures[0], build.dataset(settings).prompt)
    row = backbone.row(Exchange(prompt, ()), backbone.encoded(prompt.picture))
    expected = backbone.chat.processor(text=AUTHORS_PROMPT, images=prompt.picture.open())["input_ids"][0]
    assert [*row.image.ids, *row.prompt] == list(expected)
    assert backbone.key() != backbone_of("llava").key()


@pytest.mark.parametrize("system", ["{{ raise_exception('No system role') }}", ""])
def test_a_template_without_a_system_turn_is_refused(system, tiny, tmp_path):
    folder = shutil.copytree(tiny("llava"), tmp_path / "model")
    turn = f"{{% if m.role == 'system' %}}{system}{{% else %}}{{{{ m.content[-1].text }}}}{{% endif %}}"
    (folder / "chat_template.jinja").write_text(f"{{% for m in messages %}}{turn}{{% endfor %}}")
    with pytest.raises(UserError, match=r"takes no model\.processor\.system_prompt"):
        _ = Source(ModelSettings(str(folder), processor={"system_prompt": "Be brief."}), None).chat


def test_the_package_that_a_processor_needs_is_named(tiny, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny("smolvlm"), tmp_path / "model")
    for path in folder.glob("*.json"):
        path.write_text(path.read_text().replace("Idefics3Processor", "SmolVLMProcessor"))
    SmolVLMVideoProcessor().save_pretrained(folder)
    monkeypatch.setattr("transformers.models.smolvlm.processing_smolvlm.num2words", None)
    with pytest.raises(UserError, match=r"processor of .*pip install num2words"):
        _ = Source(ModelSettings(str(folder)), None).chat
