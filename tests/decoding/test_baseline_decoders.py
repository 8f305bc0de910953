import math
from dataclasses import replace

import pytest
import torch
import transformers as tf

from lit_hallu.backbone.engine.noise import noised, signal_share
from lit_hallu.backbone.helpers.detector import Detector
from lit_hallu.backbone.helpers.matcher import Matcher
from lit_hallu.checking.extraction import Listed
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.data.published.word_lists import load_lexicon
from lit_hallu.decoding.baselines import cgd, deco, halc, opera, vcd
from lit_hallu.decoding.baselines.early_exits import depths
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.objects.lexicon import Lexicon
from speed import whole_model
from tests import tiny_helpers, tiny_models

LIMIT = 14
NEUTRAL = {
    "vcd": "alpha=0 temperature=0",
    "vdd": "alpha=0 temperature=0",
    "deco": "alpha=0",
    "opera": "weight=0 beams=1 rollbacks=0",
    "cgd": "beams=1 temperature=0",
    "halc": "box_threshold=1",
}
ACTIVE = {"opera": "beams=2 candidates=2", "cgd": "temperature=1", "halc": "box_threshold=0 beams=2"}


@pytest.fixture(scope="session")
def helpers(tmp_path_factory):
    return {name: str(save(tmp_path_factory.mktemp(name))) for name, save in tiny_helpers.SAVERS.items()}


@pytest.fixture
def decoder(helpers):
    def make(backbone, name, options=""):
        models = {"cgd": ["match_model={clip}"], "halc": ["match_model={blip}", "detect_model={owlvit}"]}
        given = [f"decoding.{each.format(**helpers)}" for each in (*models.get(name, ()), *options.split())]
        return build.component(Settings(given), "decoder", name).bind(backbone)

    return make


@pytest.fixture
def prompts(pictures):
    return [
        Prompt(pictures[0], "Describe it."),
        Prompt(pictures[0], "Why?"),
        Prompt(pictures[1], "What is near the dog?"),
    ]


def tokens(model, prompts, limit=LIMIT):
    return [reply.tokens for reply in model.generate(prompts, limit)]


@pytest.mark.parametrize("family", tiny_models.PARTS)
def test_every_decoder_runs_on_every_family_and_is_greedy_when_neutral(family, backbone_of, decoder, prompts):
    backbone = backbone_of(family)
    greedy = tokens(backbone, prompts)
    for name, neutral in NEUTRAL.items():
        assert tokens(decoder(backbone, name, neutral), prompts) == greedy, name
        active = tokens(decoder(backbone, name, ACTIVE.get(name, "")), prompts)
        assert all(0 < len(reply) <= LIMIT for reply in active), name
        assert active != greedy or name == "halc", name


def test_the_noise_schedule():
    rates = [1e-5 + (5e-3 - 1e-5) / (1 + math.exp(6 - 12 * i / 999)) for i in range(501)]
    assert signal_share(500) == pytest.approx(math.prod(1 - rate for rate in rates))
    spread, mean = torch.std_mean(noised(torch.full((300, 300), 2.0), 500, 0))
    assert (mean, spread) == pytest.approx((2 * signal_share(500) ** 0.5, (1 - signal_share(500)) ** 0.5), rel=0.01)


def test_the_contrast_and_its_cut():
    scores, allowed = vcd.contrast(torch.tensor([[3.0, 1.0, 0.5]]), torch.tensor([[4.0, 0.0, -9.0]]), 0.5, 0.1)
    assert scores.tolist() == [[2.5, 1.5, 5.25]]
    assert allowed.tolist() == [[True, True, False]]  # 3 + ln 0.1 = 0.70


@pytest.mark.parametrize("name", ["vcd", "vdd", "deco"])
@torch.no_grad()
def test_rescoring_equals_a_loop_of_whole_passes(name, backbone_of, decoder, prompts):
    backbone = backbone_of("llava")
    model, chat = whole_model.load(backbone), backbone.chat
    replies = decoder(backbone, name, "temperature=0").generate(prompts, 8)
    for prompt, reply in zip(prompts, replies, strict=True):
        inputs, last = whole_model.teacher_forced(chat, Exchange(prompt, reply.tokens)), -len(reply.tokens)
        output = model(**inputs, output_hidden_states=True)
        logits = output.logits[0, last:]
        if name == "vcd":
            seed = int(replace(prompt.picture, noise=(500, 0)).key[:15], 16)
            other = model(**inputs | {"pixel_values": noised(inputs["pixel_values"], 500, seed)}).logits[0, last:]
            scores, allowed = vcd.contrast(logits, other, 1, 0.1)
        elif name == "vdd":
            ids = inputs["input_ids"][0].tolist()
            start = ids.index(chat.image_token)
            unk = [*ids[:start], 0, *ids[start + ids.count(chat.image_token) :]]
            blind = whole_model.teacher_forced(chat, Exchange(replace(prompt, picture=None), reply.tokens))["input_ids"]
            others = [model(input_ids=each).logits[0, last:] for each in (blind, torch.tensor([unk]))]
            scores, allowed = vcd.contrast(logits, sum(others) / 2, 1, 0.2)
        else:
            early = torch.stack([output.hidden_states[depth][0, last:] for depth in (2, 3)], 1)
            scores, allowed = deco.correct(logits, model.lm_head(model.model.language_model.norm(early)), 0.6, 20, 0.9)
        assert tuple(scores.masked_fill(~allowed, -math.inf).argmax(1).tolist()) == reply.tokens
        assert reply.margin == pytest.approx(float(scores[0, chat.yes_no[0]] - scores[0, chat.yes_no[1]]), abs=1e-3)


def test_deco_takes_the_layer_that_is_surest_of_a_candidate():
    final = torch.tensor([[0.6, 0.35, 0.05]]).log()
    earlier = torch.tensor([[[0.05, 0.05, 0.9], [0.2, 0.7, 0.1]]]).log()  # the first is sure of a token that is cut
    scores, allowed = deco.correct(final, earlier, 0.6, 20, 0.9)
    assert allowed.tolist() == [[True, True, False]]
    assert scores[0, :2].tolist() == pytest.approx([math.log(0.6 * 0.2**0.42), math.log(0.35 * 0.7**0.42)])
    assert (depths(30, 0.625, 0.875), depths(80, 0.625, 0.875)) == (range(19, 27), range(50, 71))


def test_operas_penalty_is_the_largest_product_down_a_column():
    columns = torch.zeros(0)
    for row in ([0.5], [0.2, 0.1], [0.4, 0.01, 0.3]):
        columns = opera.over_trust(columns, torch.tensor(row), 50)
    assert columns.exp().tolist() == pytest.approx([25 * 10 * 20, 5 * 0.5, 15])
    assert float(opera.penalty(columns)) == pytest.approx(5e-4)


@pytest.mark.parametrize(
    ("peaks", "place"),
    [([[12] * 4, [3, *[12] * 4]], 12), ([[12] * 3, [12] * 4], None), ([[12] * 4, [13] * 4], None), ([[9] * 9], None)],
)
def test_opera_rolls_back_when_all_beams_dwell_on_one_token(peaks, place):
    assert opera.rollback_place(peaks, 3) == place


@pytest.mark.parametrize("family", ["llava", "qwen2_vl", "gemma3"])
@torch.no_grad()
def test_the_watched_attention_is_transformers_eager_one(family, backbone_of, prompts):
    backbone, exchange = backbone_of(family), Exchange(prompts[0], (30, 31))
    model = whole_model.load(backbone)
    model.set_attn_implementation("eager")
    expected = model(**whole_model.teacher_forced(backbone.chat, exchange), output_attentions=True).attentions[-1]
    attention = opera.LastAttention(backbone.engine)
    _, cache = backbone.engine.first_pass([backbone.row(Exchange(prompts[0], ()))])
    backbone.engine.feed(cache, [[30]], [attention])
    torch.testing.assert_close(attention.weights[0, :, : cache.end], expected[0, :, -1], atol=1e-5, rtol=1e-3)


@torch.no_grad()
def test_opera_without_its_penalty_is_transformers_beam_search_over_the_candidates(backbone_of, decoder, prompts):
    backbone = backbone_of("llava")
    model, bound = whole_model.load(backbone), decoder(backbone, "opera", "weight=0 rollbacks=0 beams=3 candidates=4")
    for prompt, reply in zip(prompts, tokens(bound, prompts), strict=True):
        inputs = backbone.chat.inputs(prompt.picture.open(), prompt.turns)
        cut = [tf.TopKLogitsWarper(4)]
        expected = model.generate(
            **inputs, num_beams=3, max_new_tokens=LIMIT, logits_processor=cut, renormalize_logits=True
        )
        assert reply == tuple(expected[0, inputs["input_ids"].shape[1] :].tolist())


def test_a_rollback_bans_what_followed_and_resumes_from_true_states(backbone_of, decoder, prompts, monkeypatch):
    backbone = backbone_of("llava")
    backbone.chat.stop_tokens, prompt = set(), prompts[0]
    (greedy,) = tokens(backbone, [prompt], 16)
    monkeypatch.setattr(opera, "rollback_place", lambda peaks, _: 10 if len(peaks[0]) == 14 else None)
    (reply,) = tokens(decoder(backbone, "opera", "weight=0 beams=1 rollbacks=1"), [prompt], 16)
    (key,) = backbone.cache_states([Exchange(prompt, reply)])
    first, second = backbone.head(backbone.store[key]["states"]).topk(2).indices.T.tolist()
    assert reply[:11] == greedy[:11]
    assert list(reply) == [*first[:11], second[11], *first[12:]]


def test_cgds_score():
    assert cgd.Prefix((1, 2, 3, 4), -6.0, (0.1, 0.2)).score(1.0, 0.01) == pytest.approx(0.15 - 0.015)


def test_cgd_follows_the_matcher(backbone_of, decoder, prompts):
    backbone, counts = backbone_of("llava"), []
    for sign in (1, -1):
        bound = decoder(backbone, "cgd", "temperature=2 candidates=6")
        bound.matcher = lambda _, texts, sign=sign: [sign * text.count("a") / len(text or " ") for text in texts]
        counts.append("".join(reply.text for reply in bound.generate(prompts, 24)))
    assert counts[0].count("a") / len(counts[0]) > counts[1].count("a") / len(counts[1])


def test_halcs_crops_and_candidates():
    crops = [(180, 130, 220, 170), (150, 100, 250, 200), (120, 70, 280, 230), (72, 22, 300, 278)]
    assert halc.fields_of_view((150, 100, 250, 200), (300, 400), 0.6) == crops
    logits = torch.tensor([[9.0, 0, 0, 0], [1, 1, 1.1, 1], [0, 9, 0, 0], [1, 1, 1, 1.1]])
    assert halc.contrasted(logits, 1, 0.05) == [0, 1]
    assert halc.contrasted(torch.tensor([[5.0, 4.9, 0], [9, 0, 0]]), 1, 0.05) == [1, 0]  # 4.9 > 5 - 0.45


def test_halc_replaces_an_object_word_and_goes_on_greedily(backbone_of, decoder, prompts, monkeypatch):
    backbone, prompt = backbone_of("llava"), prompts[0]
    bound, (greedy,), (clock,) = (
        decoder(backbone, "halc"),
        backbone.generate([prompt], LIMIT),
        backbone.chat.within_sentence("clock"),
    )
    boxes = iter([(10, 10, 50, 50)])
    bound.extractor = Listed(Lexicon(load_lexicon("builtin", backbone.cache).classes, rule="published"))
    bound.detector = lambda *_: next(boxes, None)
    monkeypatch.setattr(halc, "contrasted", lambda *_: [clock])
    first = bound.extractor([greedy.text])[0].mentions[0]
    (reply,) = bound.generate([prompt], LIMIT)
    assert first.word != "clock"
    assert reply.text.startswith(f"{greedy.text[: first.start]}clock")
    settled = reply.tokens[: reply.tokens.index(clock) + 1]
    assert reply.tokens == settled + tokens(backbone, [replace(prompt, reply_prefix=settled)])[0]


@pytest.mark.parametrize("name", ["owlvit", "grounding_dino"])
def test_detectors_give_the_best_box_above_the_threshold(name, helpers, pictures):
    detector = Detector(helpers[name], torch.device("cpu"))
    left, top, right, bottom = detector(pictures[0], "dog", 0.0)
    assert left <= right and top <= bottom
    assert detector(pictures[0], "dog", 1.0) is None


@pytest.mark.parametrize("name", ["clip", "blip"])
def test_a_matchers_score_does_not_depend_on_the_other_texts(name, helpers, pictures):
    together = Matcher(helpers[name], torch.device("cpu"))(pictures[0], ["a dog", "a man with a cat near the bus"])
    assert together[0] != together[1]
    assert Matcher(helpers[name], torch.device("cpu"))(pictures[0], ["a dog"]) == pytest.approx(together[:1], abs=1e-5)


def test_evaluate_applies_a_contrast_to_questions_too_and_times_it(arguments, passes):
    command = [*arguments(), "decoder=vdd", "cost_images=1", "data.max_val=3"]
    results = evaluate(*command)
    assert results.after["popev2"].answers[0]["margin"] != results.before["popev2"].answers[0]["margin"]
    assert results.provenance["decoding"]["beta"] == 0.2
    assert results.provenance["cost"]["seconds"] > 0
    passes.update(read=0)
    assert evaluate(*command).provenance == results.provenance
    assert passes["read"] == 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("decoder=vcd decoding.alpah=1", "Did you mean decoding.alpha"),
        ("decoding.alpha=1", "does not apply .* decoder=greedy"),
        ("decoder=opera decoding.beams=1.5", "decoding.beams=1.5: .*integer"),
        ("decoder=vcd decoding.beta=2", "decoding.beta=2.*less than or equal to 1"),
        ("decoder=vdd decoding.blank=grey", "decoding.blank=grey: it must be 'none'"),
        ("decoder=cgd decoding.match_model=./absent", "Cannot load the image-text model"),
    ],
)
def test_bad_options_are_named(given, message, arguments):
    with pytest.raises(UserError, match=message):
        evaluate(*arguments(), *given.split())
