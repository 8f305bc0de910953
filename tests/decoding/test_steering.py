"""PAI, M3ID, ICD and VISTA, against their formulas on transformers' own forward pass, one prompt at a time."""

import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import pytest
import torch
import transformers as tf
from torch.nn import functional as F
from transformers.models.llama.modeling_llama import eager_attention_forward, repeat_kv

from lit_hallu.backbone.model import Backbone
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.decoding.baselines.icd import Icd
from lit_hallu.decoding.baselines.m3id import M3id
from lit_hallu.decoding.baselines.pai import Pai
from lit_hallu.decoding.baselines.vista import Vista
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange, Prompt
from speed.whole_model import teacher_forced
from tests import tiny_models

LIMIT = 7
NEUTRAL = (Pai(alpha=0, gamma=1), M3id(forgetting=0), Icd(alpha=0, temperature=0), Vista(strength=0, gamma=0))


def plausible(logits, beta):
    return logits.softmax(1) >= beta * logits.softmax(1).amax(1, keepdim=True)


class Reference:
    """Each method gives the scores (tokens, vocabulary) from which a reply's tokens should have been chosen."""

    def __init__(self, folder, chat):
        self.model = tf.AutoModelForImageTextToText.from_pretrained(folder, attn_implementation="eager")
        self.language, self.chat = self.model.get_decoder(), chat
        self.norm = getattr(self.language, "norm", None) or self.language.embedding_norm

    def logits(self, prompt, tokens):
        inputs = teacher_forced(self.chat, Exchange(prompt, tokens))
        return self.model(**inputs, use_cache=False).logits[0, -len(tokens) :]

    def blind(self, prompt, tokens):
        return self.logits(replace(prompt, picture=None), tokens)

    def with_hooks(self, modules, hook, prompt, tokens):
        with ExitStack() as hooks:
            for layer, module in enumerate(modules):
                hooks.enter_context(module.register_forward_hook(partial(hook, layer)))
            return self.logits(prompt, tokens)

    def pai(self, prompt, tokens, decoder):
        image = teacher_forced(self.chat, Exchange(prompt, tokens))["input_ids"][0] == self.chat.image_token
        newest = torch.arange(len(image)) >= len(image) - len(tokens)

        def attend(module, query, key, value, attention_mask, scaling, **_):
            scores = query @ repeat_kv(key, module.num_key_value_groups).mT * scaling
            added = decoder.alpha * scores.abs() * (newest[:, None] & image) * (module.layer_idx >= 1)
            return eager_attention_forward(module, query, key, value, attention_mask + added, scaling)

        tf.AttentionInterface.register("amplified", attend)
        tf.AttentionMaskInterface.register("amplified", tf.AttentionMaskInterface()["eager"])
        self.language.set_attn_implementation("amplified")
        logits = self.logits(prompt, tokens)
        self.language.set_attn_implementation("eager")
        scores = decoder.gamma * logits.log_softmax(1) - (decoder.gamma - 1) * self.blind(prompt, tokens).log_softmax(1)
        return scores, plausible(logits, decoder.beta)

    def m3id(self, prompt, tokens, decoder):
        seeing, blind = self.logits(prompt, tokens).log_softmax(1), self.blind(prompt, tokens).log_softmax(1)
        remembered = torch.exp(-decoder.forgetting * (torch.arange(1, len(tokens) + 1) + decoder.offset))[:, None]
        unsure = seeing.amax(1, keepdim=True) < math.log(decoder.threshold)
        return seeing + unsure * (1 - remembered) / remembered * (seeing - blind), plausible(seeing, decoder.beta)

    def icd(self, prompt, tokens, decoder):
        logits, disturbed = (self.logits(replace(prompt, text=lead + prompt.text), tokens) for lead in ("", "A cat. "))
        scores = (1 + decoder.alpha) * logits - decoder.alpha * disturbed
        return scores, plausible(logits, decoder.beta)

    def vista(self, prompt, tokens, decoder):
        blocks, last, outputs = self.language.layers, [], {}
        for each in (prompt, replace(prompt, picture=None)):
            self.with_hooks(blocks, lambda layer, block, inputs, output: last.append(output[0, -1]), each, tokens[:1])
        seeing, blind = torch.stack(last).chunk(2)
        vectors = (seeing - blind) * ((seeing - blind).norm(dim=1) > 1e-4 * seeing.norm(dim=1))[:, None]

        def steer(layer, module, inputs, output):
            turned = output + decoder.strength * vectors[layer]
            if decoder.rule == "code":
                against = 1 + F.cosine_similarity(output, -vectors[layer], -1).clamp(min=0)[..., None]
                turned = F.normalize(output, dim=-1) + decoder.strength * against * F.normalize(vectors[layer], dim=0)
            return turned * output.norm(dim=-1, keepdim=True) / turned.norm(dim=-1, keepdim=True)

        steered = [getattr(block, "mlp", None) or block.feed_forward for block in blocks]
        with ExitStack() as hooks:
            for block in blocks[2:]:
                hooks.enter_context(block.register_forward_pre_hook(lambda b, inputs: outputs.update({b: inputs[0]})))
            logits = self.with_hooks(steered if decoder.rule == "code" else blocks, steer, prompt, tokens)
        earlier = sum(self.model.lm_head(self.norm(each[0, -len(tokens) :])) for each in outputs.values()) / 2
        if cap := getattr(self.language.config, "final_logit_softcapping", None):
            earlier = cap * torch.tanh(earlier / cap)
        return (1 - decoder.gamma) * logits + decoder.gamma * earlier, torch.tensor(True)


ACTIVE = (
    Pai(alpha=0.8, gamma=1.5, first_layer=0.25),
    M3id(forgetting=0.2, threshold=0.6, offset=1, beta=0.02),
    Icd(alpha=2, temperature=0, disturbance="A cat."),
    Vista(strength=0.2, first_layer=0.5),
)
AS_RELEASED = Vista(rule="code", strength=0.4, first_layer=0.5)


@pytest.fixture
def prompts(pictures):
    texts = ("Describe it.", "Why?", "What is near the dog and the cat?", "Describe it.")
    return [Prompt(picture, text) for picture, text in zip([pictures[0], *pictures[:2], None], texts, strict=True)]


@torch.no_grad()
def assert_agrees(decoder, replies, prompts, reference):
    yes, no = reference.chat.yes_no
    for prompt, reply in zip(prompts, replies, strict=True):
        scores, allowed = getattr(reference, decoder.name)(prompt, reply.tokens, decoder)
        assert tuple(scores.masked_fill(~allowed, -math.inf).argmax(1).tolist()) == reply.tokens, decoder
        assert reply.margin == pytest.approx(float(scores[0, yes] - scores[0, no]), abs=1e-3), decoder


@pytest.mark.parametrize("family", [*tiny_models.PARTS, *tiny_models.RECENT])
def test_each_is_greedy_when_neutral_and_else_follows_its_formula(family, backbone_of, tiny, prompts):
    backbone, prompts = backbone_of(family), prompts[:3]
    assert bool(backbone.loader.fallback) == (family in tiny_models.FALLBACK)
    greedy, reference = backbone.generate(prompts, LIMIT), Reference(tiny(family), backbone.chat)
    for neutral, active in zip(NEUTRAL, ACTIVE, strict=True):
        assert [each.tokens for each in neutral.bind(backbone).generate(prompts, LIMIT)] == [g.tokens for g in greedy]
        replies = active.bind(backbone).generate(prompts, LIMIT)
        assert [each.tokens for each in replies] != [each.tokens for each in greedy], active
        assert_agrees(active, replies, prompts, reference)


@pytest.mark.parametrize("decoder", [*ACTIVE, AS_RELEASED], ids=lambda each: each.name)
def test_rows_that_join_a_running_batch_follow_the_formula_too(
    decoder, backbone_of, tiny, prompts, pictures, monkeypatch
):
    backbone, prompts = backbone_of("qwen2_vl", batch_size=3 * decoder.width), [*prompts, Prompt(pictures[2], "A bus?")]
    (first,) = decoder.bind(backbone).generate(prompts[:1], 2)
    backbone.chat.stop_tokens |= {first.tokens[-1]}  # so that its place comes free early
    lengths, score_at = [], type(decoder).score_at
    monkeypatch.setattr(type(decoder), "score_at", lambda *given: lengths.append(given[2]) or score_at(*given))
    replies = decoder.bind(backbone).generate(prompts, 12)
    assert any(min(step) == 0 < max(step) for step in lengths)
    assert_agrees(decoder, replies, prompts, Reference(tiny("qwen2_vl"), backbone.chat))


@pytest.mark.parametrize(("family", "attention"), [("gemma3", "eager"), ("lfm2_vl", "sdpa")])
def test_a_loaded_model_is_left_as_it_was(family, attention, tiny, prompts, tmp_path):
    model = tf.AutoModelForImageTextToText.from_pretrained(tiny(family), attn_implementation=attention)
    backbone = Backbone.of_loaded(model, tf.AutoProcessor.from_pretrained(tiny(family)), tmp_path)
    inputs, reference = backbone.chat.inputs(prompts[0].picture.open()), Reference(tiny(family), backbone.chat)
    before = model(**inputs).logits
    for decoder in (ACTIVE[0], AS_RELEASED):
        assert_agrees(decoder, decoder.bind(backbone).generate(prompts[:2], LIMIT), prompts[:2], reference)
    assert torch.equal(model(**inputs).logits, before)
    assert model.get_decoder().config._attn_implementation == attention


@pytest.mark.parametrize("decoder", [ACTIVE[0], ACTIVE[3]], ids=lambda each: each.name)
def test_a_pass_that_fails_leaves_no_hook_behind(decoder, backbone_of, prompts):
    backbone, expected = backbone_of("llava"), backbone_of("llava", cache="other").generate(prompts, LIMIT)
    passes = iter(range(6))
    failing = backbone.engine.parts("layers.3")[0].register_forward_pre_hook(
        lambda *_: None if next(passes) < 5 else 1 / 0
    )
    with failing, pytest.raises(ZeroDivisionError):
        decoder.bind(backbone).generate(prompts, LIMIT)
    assert backbone.generate(prompts, LIMIT) == expected


def test_vista_does_not_steer_a_layer_whose_window_ends_before_the_image(backbone_of, tiny, prompts):
    backbone = backbone_of("gemma4_large")
    replies = AS_RELEASED.bind(backbone).generate(prompts[:3], LIMIT)
    assert_agrees(AS_RELEASED, replies, prompts[:3], Reference(tiny("gemma4_large"), backbone.chat))


def test_m3ids_scores_stay_finite_in_the_longest_reply():
    logits = torch.tensor([[[0.0, 0.1, 0.0, 0.0], [0.0, 0.1, -1.0, 0.0]], [[9.0, 0, 0, 0], [20.0, 0, 0, 0]]])
    scores, _ = M3id().score_at(logits, [32767, 32767])
    assert scores.isfinite().all()
    assert scores.argmax(1).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("pai", "gamma=0.5", "decoding.gamma=0.5"),
        ("pai", "first_layer=0 last_layer=0", "layers 0 to 0 has attention"),
        ("m3id", "threshold=3", "decoding.threshold=3"),
        ("icd", "disturbance=", "decoding.disturbance"),
        ("vista", "last_layer=31", "decoding.last_layer=31"),
    ],
)
def test_bad_options_are_named(name, given, message, backbone_of, prompts):
    with pytest.raises(UserError, match=message):
        decoder = build.component(Settings([f"decoding.{each}" for each in given.split()]), "decoder", name)
        decoder.bind(backbone_of("lfm2_vl")).generate(prompts, LIMIT)
