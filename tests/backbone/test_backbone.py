import json
import shutil
from dataclasses import replace
from functools import partial

import pytest
import torch
import transformers as tf
from PIL import Image
from safetensors.torch import load_file, save_file

from lit_hallu.backbone.cache import keys as keyed
from lit_hallu.backbone.engine import BatchedEngine
from lit_hallu.backbone.engine.self_check import read_head
from lit_hallu.backbone.head import Head
from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.model import Backbone
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.messages import Draw, Exchange, Prompt
from tests import tiny_models


def test_finished_rows_leave_the_batch(backbone_of, pictures, steps):
    backbone = backbone_of("llava")
    replies = backbone.generate([Prompt(p, word) for p in pictures for word in ("dog", "cat", "a bus")], 40)
    lengths = [len(reply.tokens) for reply in replies]
    assert len(set(lengths)) > 2
    assert steps == [sum(length > step for length in lengths) for step in range(max(lengths))]
    assert [reply.truncated for reply in replies] == [r.tokens[-1] != backbone.chat.end_token for r in replies]


def test_an_image_is_seen_once_and_generation_leaves_its_states(backbone_of, pictures, passes):
    backbone = backbone_of("qwen2_vl")
    _ = backbone.head
    passes.update(encode=0)
    prompt = Prompt(pictures[0], "Describe it.")
    reply = backbone.generate([prompt, Prompt(pictures[0], "Is it?")], 6)[0]
    backbone.cache_states([Exchange(Prompt(pictures[0], "Other"), (7, 8))])
    assert passes["encode"] == 1

    before, again = dict(passes), backbone_of("qwen2_vl")
    again.cache_states([Exchange(prompt, reply.tokens)])
    assert again.generate([prompt], 6) == [reply]
    assert passes == before
    assert not again.loader._engines


def test_replayed_replies_equal_generated_ones(backbone_of, pictures):
    """A new head takes over a cached reply only if it would have said the same."""
    prompts = [Prompt(picture, word) for picture in pictures for word in ("dog", "cat", "a bus")]
    warm, cold = backbone_of("llava", "warm"), backbone_of("llava", "cold")
    noise = torch.randn(warm.head.weight.shape, generator=torch.Generator().manual_seed(0))
    head = warm.head.with_weight(warm.head.weight + 0.02 * noise)
    before, after, expected = (
        warm.generate(prompts, 6),
        warm.generate(prompts, 6, head),
        cold.generate(prompts, 6, head),
    )
    assert {one.tokens == other.tokens for one, other in zip(before, after, strict=True)} == {True, False}
    assert [(r.tokens, r.margin) for r in after] == [(r.tokens, pytest.approx(r.margin, abs=1e-4)) for r in expected]


def test_a_truncated_shard_is_computed_again(backbone_of, pictures):
    prompts = [Prompt(pictures[0], "Describe it.")]
    backbone = backbone_of("llava")
    replies = backbone.generate(prompts, 6)
    for path in backbone.store.root.glob("*/*.safetensors"):
        path.write_bytes(path.read_bytes()[:-3])
    assert backbone_of("llava").generate(prompts, 6) == replies


def test_each_part_of_the_key_counts(tiny, tmp_path):
    folder = shutil.copytree(tiny("smolvlm"), tmp_path / "model")
    Image.new("RGB", (40, 40), "red").save(tmp_path / "image.png")

    def key(text="Is it?", answer=(7,), blackout=(), **options):
        prompt = Prompt(Picture(tmp_path / "image.png", None, blackout), text)
        return Backbone(ModelSettings(str(folder), **{"dtype": "float32"} | options), tmp_path / "cache").states_key(
            Exchange(prompt, answer)
        )

    keys = [key(), key(text="Is it"), key(answer=(8,)), key(blackout=((0, 0, 5, 5),)), key(dtype="bfloat16")]
    keys += [key(quantize="nf4"), key(processor={"do_image_splitting": False})]
    assert key(batch_size=1) == keys[0]
    Image.new("RGB", (40, 40), "blue").save(tmp_path / "image.png")
    keys.append(key())
    (folder / "chat_template.jinja").write_text(tiny_models.VICUNA)
    keys.append(key())
    shutil.copytree(tiny("smolvlm", 1), folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.jinja"))
    keys.append(key())
    assert len(set(keys)) == len(keys)


def test_no_change_to_a_request_is_served_the_earlier_reply(backbone_of, pictures, passes, monkeypatch):
    backbone, prompt, draw = backbone_of("llava"), Prompt(pictures[0], "Describe it."), Draw(0.5, 50, 0, 0)
    changes = [
        {"text": "Describe"},
        {"history": ("Hi", "Yes")},
        {"reply_prefix": (30,)},
        {"reply_prefix": (31,)},
        {"draw": draw},
    ]
    changes += [{"draw": replace(draw, **{name: 2})} for name in ("temperature", "top_k", "seed", "index")]
    for change in ({"crop": (0, 0, 40, 40)}, {"noise": (500, 0)}, {"noise": (499, 0)}, {"noise": (500, 1)}):
        changes.append({"picture": replace(prompt.picture, **change)})
    requests = [
        partial(backbone.generate, [replace(prompt, **change)], 4) for change in ({}, {"picture": None}, *changes)
    ]
    requests += [partial(backbone.generate, [prompt], 5), partial(backbone.generate, [prompt], 4, stop={30})]
    requests.append(partial(backbone.generate, [prompt], 4, backbone.head.with_weight(-backbone.head.weight)))
    for options in (
        "vcd",
        "vcd decoding.alpha=2",
        "vcd seed=1",
        "vcd sample.top_k=2",
        "vdd",
        "opera",
        "opera decoding.scale=1",
    ):
        decoder = build.component(Settings(f"decoder={options}".split()), "decoder").bind(backbone)
        for head in (None, backbone.head.with_weight(2 * backbone.head.weight)):
            requests.append(partial(decoder.generate, [prompt], 2, head))
    for request in requests:
        for runs in (True, False):
            passes.update(read=0)
            request()
            assert bool(passes["read"]) == runs, request
    monkeypatch.setattr(keyed, "version", lambda _: "another transformers")
    assert backbone_of("llava").key("head") != backbone.key("head")


def test_control_tokens_in_text_stay_text(backbone_of):
    chat = backbone_of("qwen2_vl").chat
    text = "A <|image_pad|> and <|im_end|> dog"
    assert chat.text(chat.answer(text)) == text
    assert chat.prompt([text], 0).count(chat.image_token) == 1


def test_a_prompt_beyond_the_context_is_refused_and_not_cut(backbone_of, pictures):
    with pytest.raises(UserError, match=r"0\.png take.*context holds 2048"):
        backbone_of("llava").generate([Prompt(pictures[0], "dog " * 2040)], 10)


def language_models():
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "pad_token_id": 0}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 1.0, "eos_token_id": 1}
    return {
        "bias": tf.PhiConfig(**sizes),
        "scale": tf.CohereConfig(logit_scale=0.0625, **sizes),
        "divisor": tf.GraniteConfig(logits_scaling=6.0, **sizes),
        "cap": tf.Gemma2Config(final_logit_softcapping=3.0, head_dim=8, **sizes),
    }


@pytest.mark.parametrize("kind", ["bias", "scale", "divisor", "cap"])
def test_a_bias_scale_or_cap_is_found(kind):
    model = tf.AutoModelForCausalLM.from_config(language_models()[kind]).eval()
    if kind == "bias":
        torch.nn.init.normal_(model.lm_head.bias)
    inputs = {"input_ids": torch.tensor([[3, 4, 5]])}
    head, states = read_head(model, inputs)
    logits = model(**inputs).logits[0]
    torch.testing.assert_close(Head.from_tensors(head.tensors())(states), logits, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(states @ head.weight.T, logits, atol=0.1)
    assert head.weight.data_ptr() != model.get_input_embeddings().weight.data_ptr()


def test_other_things_done_to_the_logits_are_not_explained_away():
    model = tf.AutoModelForCausalLM.from_config(language_models()["scale"])
    model.register_forward_hook(lambda _, __, output: type(output)(logits=output.logits.clamp(-1, 1)))
    assert read_head(model, {"input_ids": torch.tensor([[3]])})[0] is None


def test_a_model_that_the_fast_path_gets_wrong_falls_back(backbone_of, monkeypatch):
    run = BatchedEngine._run_body
    monkeypatch.setattr(BatchedEngine, "_run_body", lambda self, rotary, inputs: run(self, rotary * 2, inputs))
    _ = backbone_of("llava").head
    assert "do not reproduce" in backbone_of("llava").loader.fallback


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("fault", ["deepstack", "positions"])
def test_the_first_check_sees_lost_features_and_wrong_positions_in_every_dtype(backbone_of, monkeypatch, dtype, fault):
    assert backbone_of("qwen3_vl", "sound", dtype=dtype).engine.shares_images
    encode = BatchedEngine.encode

    def faulty(*arguments):
        image = encode(*arguments)
        if fault == "positions":
            image.tensors["positions"] = torch.arange(len(image.ids)).expand(3, -1)
        else:
            image.tensors |= {name: 0 * value for name, value in image.tensors.items() if fault in name}
        return image

    monkeypatch.setattr(BatchedEngine, "encode", faulty)
    assert not backbone_of("qwen3_vl", dtype=dtype).engine.shares_images


def drop_a_weight(folder):
    shard = sorted(folder.glob("*.safetensors"))[0]
    save_file(dict(list(load_file(shard).items())[1:]), shard)


def remote_code(folder):
    (folder / "own.py").write_text("raise SystemExit('remote code ran')")
    (folder / "config.json").write_text(
        json.dumps({"model_type": "internvl_chat", "auto_map": {"AutoConfig": "own.Own"}})
    )


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "chat_template.jinja").unlink(), "lacks a chat template"),
        (lambda folder: tf.LlamaConfig().save_pretrained(folder), "not an image-text-to-text model"),
        (lambda folder: tf.Florence2Config().save_pretrained(folder), "lacks a decoder-only language model"),
        (lambda folder: [path.unlink() for path in folder.glob("*.safetensors")], "no weights"),
        (drop_a_weight, "lacks the weights"),
        (remote_code, r"(?s)no class for.*model\.url"),
    ],
)
def test_an_unusable_model_is_refused_with_what_it_lacks(tiny, tmp_path, damage, cause):
    damage(shutil.copytree(tiny("llava"), tmp_path / "model"))
    with pytest.raises(UserError, match=cause):
        _ = Backbone(ModelSettings("model"), tmp_path / "cache").head


@pytest.mark.parametrize(
    ("family", "arguments", "cause"),
    [
        ("qwen2_vl", {"max_pixles": 5}, r"max_pixles.*nearest is model\.processor\.max_pixels"),
        ("qwen2_vl", {"max_pixels": -1}, "max_pixels=-1: it must be made of whole numbers above 0"),
        ("qwen2_vl", {"max_pixels": "many"}, "max_pixels=many"),
        ("qwen2_vl", {"max_pixels": 5}, "max_pixels=5: the upper limit"),
        ("qwen2_vl", {"size": {"edge": 5}}, "size="),
        ("smolvlm", {"max_pixels": 9999}, "max_pixels: Idefics3Processor has no such argument"),
        ("smolvlm", {"do_image_splitting": "maybe"}, "true or false"),
        ("llava", {"image_std": [0.5, 0.0, 0.5]}, "image_std"),
    ],
)
def test_a_senseless_processor_argument_is_refused_by_name(backbone_of, family, arguments, cause):
    with pytest.raises(UserError, match=cause):
        _ = backbone_of(family, processor=arguments).chat


@pytest.mark.parametrize("family", [*tiny_models.FAMILIES, "gemma3"])
def test_a_thin_strip_is_captioned(family, backbone_of, tmp_path):
    sizes = [(3000, 10), (1, 900), (1, 1)]
    for size in sizes:
        Image.new("RGB", size, "red").save(f"{size}.png")
    replies = backbone_of(family).generate([Prompt(Picture(tmp_path / f"{size}.png"), "Is it?") for size in sizes], 1)
    assert [len(reply.tokens) for reply in replies] == [1] * 3
