"""A model that its user has loaded, and a backbone under a Trainer's modes."""

import copy
import functools
import gc
import pickle
from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText, AutoProcessor

from lit_hallu import VLM
from lit_hallu.artifacts.edit_file import EditFile
from lit_hallu.backbone.model import Backbone
from lit_hallu.backbone.pooled_states import cache_layers
from lit_hallu.backbone.trainable import Trainable
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.ranks import Ranks


@pytest.fixture
def load(tiny):
    def load(family="llava", seed=0, **options):
        folder = tiny(family, seed) if seed else tiny(family)
        return AutoModelForImageTextToText.from_pretrained(folder, **options), AutoProcessor.from_pretrained(folder)

    return load


@pytest.fixture
def prompts(pictures):
    return [Prompt(picture, "Describe it.") for picture in pictures[:3]]


def snapshot(model, processor):
    hooks = ("_forward_hooks", "_forward_pre_hooks")
    return {
        "weights": {name: (p.data_ptr(), p.requires_grad, p.grad, p.tolist()) for name, p in model.named_parameters()},
        "modules": {name: (m.training, [list(getattr(m, h)) for h in hooks]) for name, m in model.named_modules()},
        "config": (model.config.to_dict(), model.generation_config.to_dict()),
        "tokenizer": (processor.tokenizer.padding_side, processor.tokenizer.backend_tokenizer.to_str()),
    }


@pytest.mark.parametrize("family", ["llava", "qwen2_vl"])
def test_a_users_model_answers_as_by_name_and_is_left_as_it_was(family, load, backbone_of, prompts, tmp_path):
    model, processor = load(family)
    model.train().model.language_model.layers[1].eval().requires_grad_(False)
    for layer in model.model.language_model.layers:
        layer.self_attn.attention_dropout = 0.5
    model.lm_head.register_forward_hook(lambda *_: None)
    processor.tokenizer(["a dog", "a"], padding="max_length", truncation=True, max_length=5)
    before = snapshot(model, processor)

    backbone = Backbone.of_loaded(model, processor, tmp_path / "own").bind(Ranks())
    assert [r.tokens for r in backbone.generate(prompts, 8)] == [
        r.tokens for r in backbone_of(family).generate(prompts, 8)
    ]
    cache_layers(backbone, prompts)
    for rank in (2, None):
        trained = Trainable(backbone, rank, 2.0, 0)
        trained.logits([Exchange(prompts[0], (7, 8))])[0].sum().backward()
        torch.optim.SGD(trained.weights.values(), 0.01).step()
        file = EditFile.of(backbone, tmp_path / "edit.safetensors", 1, [])
        file.write_changes(trained.changes())
        assert backbone.edited(file).generate(prompts, 8) != backbone.generate(prompts, 8)
    backbone.unload()
    assert snapshot(model, processor) == before
    assert backbone.spec() is None


@torch.no_grad()
def test_a_users_model_is_known_by_its_tensors(load, prompts, tmp_path, passes):
    model, processor = load()
    backbone = Backbone.of_loaded(model, processor, tmp_path)
    first = backbone.generate(prompts, 6)
    passes.update(read=0)
    assert Backbone.of_loaded(*load(), tmp_path).generate(prompts, 6) == first
    assert passes["read"] == 0

    def swap_rows():
        rows = [first[0].tokens[0], 9]
        model.lm_head.weight.data[rows] = model.lm_head.weight.data[rows[::-1]]

    layer = model.model.language_model.layers[0].mlp.up_proj
    changes = [
        swap_rows,
        layer.weight.data.neg_,
        lambda: layer.register_forward_hook(lambda *a: a[2] * 2),
        model.bfloat16,
    ]
    seen = [first]
    for at, change in enumerate(changes):
        change()
        fresh = Backbone.of_loaded(copy.deepcopy(model), processor, tmp_path / str(at))
        replies = backbone.generate(prompts, 6)
        assert replies == fresh.generate(prompts, 6)
        assert replies not in seen
        seen.append(replies)


STRENGTH = 1.0


class Scale(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.strength = inner, 1.0

    def forward(self, states):
        return self.strength * self.inner(states)

    def hook(self, module, arguments, output):
        return self.strength * output


def steer(how, layer, monkeypatch):
    """Scales the layer's MLP in one of the ways that users do. Returns the function that sets the strength."""
    box, tensor, scale, forward = [1.0], torch.ones(()), Scale(layer.mlp), layer.mlp.forward
    hooks = {
        "closure": lambda *a: box[0] * a[2],
        "attribute": scale.hook,
        "global": lambda *a: STRENGTH * a[2],
        "tensor": lambda *a: tensor * a[2],
        "partial": functools.partial(lambda *a, by: by[0] * a[2], by=box),
        "attribute of the module": lambda module, _, output: module.strength * output,
    }
    if how == "module":
        layer.mlp = scale
    elif how == "forward":
        layer.mlp.forward = functools.wraps(forward)(lambda states: box[0] * forward(states))
    else:
        layer.mlp.register_forward_hook(hooks[how])

    def set_strength(value):
        box[0] = scale.strength = layer.mlp.strength = value
        tensor.fill_(value)
        monkeypatch.setitem(globals(), "STRENGTH", value)

    return set_strength


@pytest.mark.parametrize(
    "how", ["closure", "attribute", "global", "tensor", "partial", "attribute of the module", "module", "forward"]
)
@torch.no_grad()
def test_custom_code_whose_strength_changes_gets_no_old_reply(how, load, prompts, tmp_path, monkeypatch):
    (model, processor), (scaled, _) = load(), load()
    set_strength = steer(how, model.model.language_model.layers[0], monkeypatch)
    backbone, replies = Backbone.of_loaded(model, processor, tmp_path / "own"), []
    for strength in (1.0, -4.0):
        set_strength(strength)
        scaled.model.language_model.layers[0].mlp.down_proj.weight *= strength
        replies.append(backbone.generate(prompts[:1], 6))
        (expected,) = Backbone.of_loaded(scaled, processor, tmp_path).generate(prompts[:1], 6)
        assert replies[-1] == [replace(expected, margin=pytest.approx(expected.margin, abs=1e-3))]
    assert replies[0][0].tokens != replies[1][0].tokens


def test_a_hooked_models_states_can_be_read_until_it_is_dropped(load, prompts, tmp_path):
    model, processor = load()
    calls = []
    model.model.vision_tower.register_forward_hook(lambda *_: calls.append(1))
    backbone, exchange = Backbone.of_loaded(model, processor, tmp_path), Exchange(prompts[0], (7, 8))
    backbone.cache_states([exchange])
    calls.clear()
    backbone.generate(prompts[:1], 3)
    assert len(calls) == 1  # the image is encoded again
    assert backbone.store[backbone.states_key(exchange)]["tokens"].tolist() == [7, 8]
    del backbone
    gc.collect()
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.parametrize("decoder", ["vcd", "deco", "vista", "opera", "icd", "vdd", "m3id", "pai"])
def test_a_hooked_model_gives_the_plain_reply_or_refuses_the_decoder(decoder, load, pictures, tmp_path):
    model, processor = load()
    caption = functools.partial(VLM(model, processor, tmp_path).caption, pictures[0].path, 4, decoder=decoder)
    plain = caption()
    model.model.language_model.layers[0].register_forward_hook(lambda *_: None)
    if decoder in ("vcd", "deco", "vista"):
        assert caption() == plain
    else:
        with pytest.raises(UserError, match="hooks"):
            caption()


def test_a_hook_that_would_have_no_effect_is_refused(load, tmp_path):
    model, processor = load()
    model.lm_head.register_forward_hook(lambda *a: a[2] + 1)
    with pytest.raises(UserError, match=r"changes the output of lm_head.*Rescoring"):
        Backbone.of_loaded(model, processor, tmp_path)


def test_a_later_change_to_the_processor_counts(load, prompts, tmp_path):
    model, processor = load()
    backbone = Backbone.of_loaded(model, processor, tmp_path)
    before = backbone.generate(prompts, 6)
    processor.image_processor.do_normalize = False
    assert before != backbone.generate(prompts, 6) == Backbone.of_loaded(model, processor, "new").generate(prompts, 6)


def test_a_peft_models_adapter_counts_while_it_is_on(load, prompts, tmp_path):
    model, processor = load()
    plain = Backbone.of_loaded(model, processor, tmp_path).generate(prompts, 6)
    wrapped = get_peft_model(model, LoraConfig(target_modules=["up_proj"], init_lora_weights=False, lora_alpha=64))
    backbone = Backbone.of_loaded(wrapped, processor, tmp_path)
    assert backbone.generate(prompts, 6) != plain
    with wrapped.disable_adapter():
        assert backbone.generate(prompts, 6) == plain


def test_what_is_no_model_or_no_processor_is_named(load, tmp_path):
    model, processor = load()
    with pytest.raises(UserError, match="transformers model, and got a str"):
        Backbone.of_loaded("llava", processor, tmp_path)
    with pytest.raises(UserError, match="the model's processor"):
        Backbone.of_loaded(model, processor.tokenizer, tmp_path)
    with pytest.raises(UserError, match="cannot be sharded"):
        Backbone.of_loaded(model, processor, tmp_path).bind(Ranks(size=2, sharded=True))


def test_a_trainers_modes_change_no_cached_value(backbone_of, prompts):
    def run(backbone):
        backbone.generate(prompts, 6)
        backbone.cache_states([Exchange(prompts[0], (7, 8))])
        cache_layers(backbone, prompts)
        return backbone.head(torch.ones(64)), {p.name: load_file(p) for p in backbone.store.root.rglob("*.safetensors")}

    expected, backbone = run(backbone_of("smolvlm", "plain")), backbone_of("smolvlm", "mixed")
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
            values = run(backbone)
            assert torch.is_autocast_enabled("cpu")
            assert torch.get_default_dtype() == torch.bfloat16
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(values, expected, atol=0, rtol=0)
    assert not any(
        tensor.is_inference() for tensor in (backbone.head.weight, *backbone.engine.model.base_model.parameters())
    )


def test_cudnns_attention_is_off_in_our_passes_only(backbone_of, prompts):
    backbone, seen = backbone_of("llava"), set()
    backbone.engine.sites.language.register_forward_pre_hook(
        lambda *_: seen.add(torch.backends.cuda.cudnn_sdp_enabled())
    )
    backbone.generate(prompts, 3)
    assert (seen, torch.backends.cuda.cudnn_sdp_enabled()) == ({False}, True)


def test_a_backbone_pickles_without_its_weights_and_binds_to_another_device(backbone_of, load, prompts, tmp_path):
    backbone = backbone_of("llava")
    backbone.generate(prompts, 3)
    pickled = pickle.dumps(backbone)
    assert len(pickled) < sum(p.nbytes for p in backbone.engine.model.base_model.parameters()) / 4
    expected = backbone_of("llava", "other").generate(prompts, 5)
    for each in (pickled, pickle.dumps(Backbone.of_loaded(*load(), tmp_path))):
        assert pickle.loads(each).generate(prompts, 5) == expected

    network = backbone.engine
    assert backbone.bind(Ranks()).engine is network
    assert backbone.bind(Ranks(device=torch.device("cpu", 0))).engine.device == torch.device("cpu", 0)
