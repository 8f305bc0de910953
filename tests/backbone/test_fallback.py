"""Models that the fast path does not fit run on transformers' own generate. test_conformance.py has the basics."""

import json
import logging
import shutil
from dataclasses import replace

import pytest
import torch
import transformers as tf

from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.loading.sizes import measure
from lit_hallu.backbone.loading.source import Source
from lit_hallu.backbone.model import Backbone
from lit_hallu.backbone.pooled_states import cache_layers
from lit_hallu.backbone.trainable import Trainable
from lit_hallu.components import find_class
from lit_hallu.decoding import Decoder, Sample
from lit_hallu.errors import UserError
from lit_hallu.fit import fit
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.probe import probe
from lit_hallu.ranks import Ranks
from tests.backbone.test_conformance import CLOSE, plain_inputs, plain_logits
from tests.tiny_models import FALLBACK, LAYERS

LIMIT = 10


@pytest.fixture
def prompts(pictures):
    """Two have one length, and so run together."""
    asked = [(0, "Is a dog?"), (0, "Is a cat?"), (1, "What is near the dog?")]
    return [Prompt(pictures[at], text) for at, text in asked]


@pytest.fixture
def both_paths(backbone_of):
    """One model that the fast path fits: on it, and made to fall back."""
    fast, slow = backbone_of("qwen2_vl", "fast"), backbone_of("qwen2_vl", "slow")
    slow.source.fallback = "a test says so"
    return fast, slow


def decoder_of(name, **options):
    return find_class("decoder", name, Decoder)(**options)


def tokens_of(model, prompts, head=None):
    return [reply.tokens for reply in model.generate(prompts, LIMIT, head)]


def test_decoders_give_the_fast_paths_replies_also_with_a_trained_head(both_paths, prompts):
    untouched = both_paths[0].head
    noise = torch.randn(untouched.weight.shape, generator=torch.Generator().manual_seed(0))
    head = untouched.with_weight(untouched.weight + 0.1 * noise)
    assert tokens_of(both_paths[0], prompts, head) != tokens_of(both_paths[0], prompts)
    sampled = [decoder_of(name, n=3) for name in ("best_of_n", "filter_aggregate")]
    plain = map(decoder_of, ("greedy", "sample", "vcd", "vdd", "deco", "icd", "m3id", "pai", "vista"))
    for decoder in (*plain, *sampled):
        fast, slow = (decoder.bind(backbone).generate(prompts, LIMIT, head) for backbone in both_paths)
        assert [(each.text, each.tokens) for each in slow] == [(each.text, each.tokens) for each in fast], decoder.name
    assert [backbone.engine.shares_images for backbone in both_paths] == [True, False]


def test_begun_replies_stop_tokens_and_probes_equal_the_fast_paths(both_paths, prompts):
    greedy = tokens_of(both_paths[0], prompts)
    begun = [
        replace(prompt, reply_prefix=tokens[: at + 1])
        for at, (prompt, tokens) in enumerate(zip(prompts, greedy, strict=True))
    ]
    stop = max(greedy, key=len)[4:5]
    fast, slow = ([each.tokens for each in model.generate(begun, LIMIT, stop=stop)] for model in both_paths)
    assert slow == fast
    fast, slow = ([model.store[key] for key in cache_layers(model, begun)] for model in both_paths)
    torch.testing.assert_close(slow, fast, **CLOSE)


@pytest.mark.parametrize("family", FALLBACK)
def test_a_padded_view_without_the_image_is_the_models_own(family, tiny, backbone_of, prompts):
    """VDD is the one decoder that puts rows of unequal length through a recurrent layer."""
    decoder, seen = decoder_of("vdd").bind(backbone_of(family)), []
    decoder.score = lambda logits: seen.append(logits[0]) or logits[:, 0]
    (tokens,) = tokens_of(decoder, prompts[:1])
    for view, prompt in enumerate((prompts[0], replace(prompts[0], picture=None))):
        expected = plain_logits(tiny(family), Exchange(prompt, tokens))
        torch.testing.assert_close(torch.stack(seen)[:, view], expected, **CLOSE)


@pytest.mark.parametrize("family", FALLBACK)
def test_a_model_in_training_starts_as_the_model_and_has_gradients(family, tiny, backbone_of, prompts):
    model, exchange = Trainable(backbone_of(family), rank=2, scale=2.0, seed=0), Exchange(prompts[0], (30, 31, 32))
    (logits,) = model.logits([exchange])
    torch.testing.assert_close(logits, plain_logits(tiny(family), exchange), **CLOSE)
    logits.square().sum().backward()
    assert all(value.grad.any() for name, value in model.weights.items() if "lora_B" in name)


def test_the_models_own_generation_settings_are_not_used(tiny, backbone_of, prompts, tmp_path):
    folder = shutil.copytree(tiny("lfm2_vl"), tmp_path / "model")
    settings = json.loads((folder / "generation_config.json").read_text())
    own = {"do_sample": True, "num_beams": 2, "repetition_penalty": 3.0, "min_new_tokens": LIMIT}
    (folder / "generation_config.json").write_text(json.dumps(settings | own))
    backbone = Backbone(ModelSettings("model", dtype="float32"), tmp_path / "cache")
    assert tokens_of(backbone, prompts) == tokens_of(backbone_of("lfm2_vl"), prompts)


def test_a_loaded_model_keeps_its_generation_settings(tiny, prompts, tmp_path):
    model = tf.AutoModelForImageTextToText.from_pretrained(tiny("lfm2_vl"))
    model.generation_config.max_new_tokens = 7
    backbone = Backbone.of_loaded(model, tf.AutoProcessor.from_pretrained(tiny("lfm2_vl")), tmp_path)
    assert tokens_of(Sample().bind(backbone), prompts) != tokens_of(backbone, prompts)
    assert model.generation_config.max_new_tokens == 7


def test_a_failed_check_falls_back_says_so_and_is_remembered(tiny, backbone_of, prompts, monkeypatch, caplog):
    monkeypatch.setattr("lit_hallu.backbone.engine.batched_engine.batch_features", lambda *_: None.pooler_output)
    backbone, inputs = backbone_of("llava"), plain_inputs(tiny("llava"), prompts[0])
    with caplog.at_level(logging.INFO):
        (tokens,) = tokens_of(backbone, prompts[:1])
    own = tf.AutoModelForImageTextToText.from_pretrained(tiny("llava")).generate(**inputs, max_new_tokens=LIMIT)
    assert list(tokens) == own[0, inputs["input_ids"].shape[1] :].tolist()
    assert "runs on transformers' own generate" in caplog.text
    monkeypatch.setattr("lit_hallu.backbone.loader.load_model", None)
    (note,) = backbone_of("llava").notes
    assert "does not take image features" in note


def test_what_cannot_work_is_refused_before_any_weights_load(backbone_of, monkeypatch):
    monkeypatch.setattr("lit_hallu.backbone.loader.load_model", None)
    with pytest.raises(UserError, match=r"OPERA.*without a key/value cache"):
        decoder_of("opera").bind(backbone_of("qwen3_5"))
    with pytest.raises(UserError, match="cannot be sharded"):
        backbone_of("qwen3_5").bind(Ranks(size=2, sharded=True)).loader.private_engine()


def test_nullu_refuses_a_model_without_its_layers_before_it_writes_captions(arguments, monkeypatch):
    monkeypatch.setattr(Backbone, "generate", None)
    with pytest.raises(UserError, match=r"needs a language model with .*mlp\.down_proj"):
        fit(*arguments("lfm2_vl"), "method=nullu")


@pytest.mark.parametrize("family", [*FALLBACK, "gemma4", "qwen3_vl"])
def test_probe_runs_through_and_says_how(family, arguments):
    small = ["min_train=1", "min_test=1", "penalties=[10]", "folds=2", "shuffles=1", "captions=2"]
    results = probe(*arguments(family), *(f"probe.{each}" for each in small))
    assert 0 <= results.metrics["probe/best_accuracy"]["value"] <= 100
    assert ("own generate" in (results.folder / "report.html").read_text()) == (family in FALLBACK)


@pytest.mark.parametrize("family", ["qwen2_vl", *FALLBACK, "gemma4", "gemma4_large"])
def test_sizes_are_those_of_a_real_pass(family, tiny, pictures):
    source = Source(ModelSettings(str(tiny(family))), None)
    sizes, model = measure(source, torch.float32), tf.AutoModelForImageTextToText.from_pretrained(tiny(family))
    layers = model(input_ids=torch.tensor([[30]]), use_cache=True).cache.layers
    kept = [each for layer in layers for each in (getattr(layer, "keys", None), getattr(layer, "values", None))]
    assert sizes.kv_bytes == sum(each.nbytes for each in kept if each is not None)
    weights = dict(model.model.language_model.named_parameters())
    assert sizes.language_parameters == sum(
        each.numel() for name, each in weights.items() if "embed_tokens" not in name
    )
    assert sizes.layers == LAYERS


@pytest.mark.parametrize("family", [*FALLBACK, "gemma4"])
def test_decoders_that_reach_into_the_layers_run(family, backbone_of, prompts):
    backbone = backbone_of(family)
    for name in ("deco", "pai", "vista", *(() if backbone.loader.fallback else ("opera",))):
        assert all(tokens_of(decoder_of(name).bind(backbone), prompts[:1])), name
