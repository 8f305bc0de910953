"""Reading and changing states, against plain hooks on the transformers model, one whole prompt at a time."""

from dataclasses import dataclass
from functools import cache

import pytest
import torch
import transformers as tf
from PIL import Image, ImageDraw, ImageOps

from lit_hallu import VLM, Ablate, Box, Erase, KnockOut, Patch, Site, StateChange, Steer, apply_head
from lit_hallu.backbone import Sweep, cache_means
from lit_hallu.backbone.interventions import token_boxes
from lit_hallu.backbone.loading.weights import vision_blocks
from lit_hallu.decoding.baselines.pai import Pai
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.messages import Exchange, Prompt
from tests.backbone.plain_hooks import Plain
from tests.backbone.test_conformance import CLOSE
from tests.tiny_models import LAYERS, PARTS, RECENT

ALL = [*PARTS, *RECENT]
QUESTION = "Is there a dog?"


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(shape[-1]))


@pytest.fixture(scope="module")
def both(tiny, tmp_path_factory):
    """Each family's model, as ours and as plain transformers. The tests share them."""

    @cache
    def make(family):
        vlm = VLM.from_pretrained(tiny(family), tmp_path_factory.mktemp("cache"), "cpu", dtype="float32", batch_size=3)
        return vlm, Plain(tiny(family), vlm.backbone.chat)

    return make


@pytest.fixture(scope="module")
def photos(pictures, tmp_path_factory):
    """Two of different sizes, and a twin of the first."""
    twin = tmp_path_factory.mktemp("twin") / "twin.png"
    ImageOps.invert(Image.open(pictures[0].path).convert("RGB")).save(twin)
    return [pictures[0].path, pictures[1].path, twin]


# Layers 1 and 3 have attention in every tiny model.
SITES = [
    Site(0, "projector"),
    Site(0, tokens="image"),
    Site(1, "attention", "text"),
    Site(1, "head", "all", head=2),
    Site(2, "mlp", [-2, 1]),
    Site(2, tokens="text"),
    Site(3, "head", "last", head=0),
    Site(3, tokens="last"),
    Site(0, "vision"),
]


@pytest.mark.parametrize("family", ALL)
def test_activations_and_patching_equal_plain_hooks(family, both, photos):
    (vlm, plain), (photo, other, twin) = both(family), photos
    asked = [(photo, QUESTION), (photo, "Is there a cat on the bench?"), (other, QUESTION)]
    sites, reply = [*SITES, Site(2, tokens="generated")], vlm.backbone.chat.answer("a dog")[:-1]
    batched = vlm.activations(*map(list, zip(*asked, strict=True)), sites, reply="a dog")
    for states, each in zip(batched, asked, strict=True):
        torch.testing.assert_close(states, plain.states(*each, sites, reply), atol=2e-3, rtol=1e-3)

    def metric(logits):
        return logits[..., vlm.token("Yes")] - logits[..., vlm.token("No")]

    states, (high, low) = plain.states(photo, QUESTION, SITES), (plain.logits(p, QUESTION) for p in (photo, twin))
    recovered = vlm.patch(photo, twin, QUESTION, SITES, metric)
    for site in SITES:
        expected = plain.logits(twin, QUESTION, [(site, lambda _, site=site: states[site])])
        if site.part in ("projector", "mlp", "vision"):
            ours = vlm.logits(twin, QUESTION, interventions=[Patch(site, states[site])])
            torch.testing.assert_close(ours, expected[0], **CLOSE)
        assert recovered[site] * float(metric(high - low)) == pytest.approx(float(metric(expected - low)), abs=2e-3), (
            site
        )
    assert recovered[Site(3, tokens="last")] == pytest.approx(1, abs=1e-2)


@pytest.mark.parametrize("family", ALL)
def test_interventions_during_batched_generation_equal_plain_hooks(family, both, photos):
    (vlm, plain), vector = both(family), noise(64)
    knock_outs = [KnockOut([1], "text", "image"), KnockOut(3, "generated", "last")]
    steered, ablated, seen = Site(1, tokens="generated"), Site(3, "head", head=1), Site(0, "vision")
    changes = [Steer(steered, vector, 2), Ablate(ablated), Steer(seen, noise(32)), *knock_outs]
    hooks = [(steered, lambda x: x + 2 * vector), (ablated, torch.zeros_like), (seen, lambda x: x + noise(32))]
    hooks += [(each.layers[0], each) for each in knock_outs]
    asked = [(photo, text) for photo in photos[:2] for text in (QUESTION, "Describe the cat and the bus.")]
    prompts = vlm._prompts(*map(list, zip(*asked, strict=True)))
    changed = vlm.backbone.with_interventions(changes)
    replies = changed.generate(prompts, 6)
    assert replies != vlm.backbone.generate(prompts, 6)
    for each, prompt, reply in zip(asked, prompts, replies, strict=True):
        ours = changed.head(changed.store[changed.states_key(Exchange(prompt, reply.tokens))]["states"])
        torch.testing.assert_close(ours, plain.logits(*each, hooks, reply.tokens[:-1]), **CLOSE)


@pytest.mark.parametrize("family", ALL)
def test_a_sweep_over_an_answer_equals_plain_hooks(family, both, photos):
    """Trials that start at other tokens and layers, and several kinds in one batch."""
    (vlm, plain), vector = both(family), noise(64)
    answer, steered, ablated = vlm.backbone.chat.answer("a dog and a cat"), Site(1, tokens="generated"), SITES[6]
    early, late = KnockOut([1, 3], "text", "image"), KnockOut(3, "generated", "text")
    trials = [early, late, Steer(steered, vector), [Ablate(ablated), late]]
    hooks = [[(1, early), (3, early)], [(3, late)], [(steered, lambda x: x + vector)]]
    hooks += [[(ablated, torch.zeros_like), (3, late)]]
    exchange = Exchange(vlm._prompts(photos[0], QUESTION)[0], answer)
    found = Sweep(vlm.backbone, exchange, lambda states: vlm.backbone.head(states).flatten(1)).exact(trials)
    expected = [plain.logits(photos[0], QUESTION, each, answer[:-1]).flatten() for each in hooks]
    torch.testing.assert_close(found, torch.stack(expected), **CLOSE)


@pytest.mark.parametrize("family", ALL)
def test_a_box_names_the_tokens_that_its_pixels_reach(family, both, monkeypatch, tmp_path):
    """With the real weights and the tower's blocks skipped, painting the box changes exactly those tokens."""
    (vlm, plain), size, projector = both(family), (96, 64), Site(part="projector")
    backbone = vlm.backbone
    for block in vision_blocks(plain.model):
        monkeypatch.setattr(block, "forward", lambda hidden_states, *_, **__: hidden_states)
    grey, painted = (Image.new("RGB", size, "grey") for _ in range(2))
    ImageDraw.Draw(painted).point((29, 11), "white")
    grey.save(tmp_path / "grey.png"), painted.save(tmp_path / "painted.png")
    before, after = (plain.states(tmp_path / name, "?", [projector])[projector] for name in ("grey.png", "painted.png"))
    change = (after - before).norm(dim=1)
    left, top, right, bottom = token_boxes(backbone.source, size).T
    assert len(left) == len(change)
    inside = (left <= 30.5) & (right >= 28.5) & (top <= 12.5) & (bottom >= 10.5)
    near = (left <= 38) & (right >= 21) & (top <= 20) & (bottom >= 3)  # resampling spreads a pixel
    assert inside[change.argmax()] and change[inside].any() and not change[~near].any() and not near.all()
    boxed = Site(part="projector", tokens=Box(28, 10, 31, 13))
    states = vlm.activations(grey, "?", [boxed, Site(0, "vision", boxed.tokens)])
    assert 0 < len(states[boxed]) <= near.sum()
    assert 0 < len(states[Site(0, "vision", boxed.tokens)]) < len(token_boxes(backbone.source, size, in_tower=True))


@pytest.mark.parametrize("family", ["qwen3_vl", "lfm2_vl"])
def test_attribution_is_the_first_order_effect(family, both, photos):
    (vlm, plain), (photo, _, twin), step = both(family), photos, 1e-2
    states, (yes, no) = plain.states(photo, QUESTION, SITES), vlm.backbone.chat.yes_no

    def margin(photo, *hooks):
        return float(torch.sub(*plain.logits(photo, QUESTION, hooks)[0, [yes, no]]))

    for site, estimate in vlm.patch(photo, twin, QUESTION, SITES, attribution=True).items():
        up, down = (margin(twin, (site, lambda x, s=site, h=h: x + h * (states[s] - x))) for h in (step, -step))
        assert estimate == pytest.approx((up - down) / (2 * step) / (margin(photo) - margin(twin)), rel=0.03, abs=0.01)


def test_a_patch_does_no_work_below_its_layer_or_before_its_tokens(backbone_of, photos):
    vlm, seen, in_tower = VLM.of_backbone(backbone_of("qwen2_vl")), [], []
    sites, text = vlm.backbone.engine.sites, Site(2, tokens="text")
    length = len(vlm.activations(photos[0], QUESTION, text)[text])
    for layer, block in enumerate(sites.blocks):
        block.mlp.register_forward_pre_hook(lambda _, inputs, layer=layer: seen.append((layer, *inputs[0].shape[:2])))
    vlm.patch(photos[0], photos[2], QUESTION, [Site(1, tokens="last"), Site(2, tokens="last"), text])
    assert seen[2 * LAYERS :] == [(3, 1, length), (2, 2, 1), (3, 2, 1)]  # after one whole pass for each photo
    for layer, block in enumerate(sites.vision_blocks):
        block.mlp.register_forward_pre_hook(lambda *_, layer=layer: in_tower.append(layer))
    vlm.patch(photos[0], photos[2], QUESTION, Site(0, "vision"))
    assert in_tower == [0, 1, 0, 1, 1]


def test_more_sites_make_more_batches_and_no_larger_ones(backbone_of, photos):
    vlm, seen = VLM.of_backbone(backbone_of("llava", batch_size=4)), []
    vlm.backbone.engine.sites.final_norm.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    vlm.patch(photos[0], photos[2], QUESTION, [Site(1, tokens=[3, position]) for position in range(4, 24)])
    assert seen == [1, 1, 4, 4, 4, 4, 4]


def test_it_agrees_with_nnsight(both, tiny, photos):
    import nnsight

    (vlm, plain), site = both("llava"), Site(1, tokens="image")
    model = nnsight.NNsight(plain.model)
    given, twin = (plain.chat.inputs(Image.open(each).convert("RGB"), [QUESTION]) for each in (photos[0], photos[2]))
    image = given["input_ids"][0] == plain.chat.image_token
    with torch.no_grad(), model.trace(**given):
        states = model.model.language_model.layers[1].output[0, image].save()
    with torch.no_grad(), model.trace(**twin):
        model.model.language_model.layers[1].output[0, image] = states
        logits = model.output.logits[0, -1].save()
    ours = vlm.activations(photos[0], QUESTION, [site])[site]
    torch.testing.assert_close(ours, states, **CLOSE)
    torch.testing.assert_close(vlm.logits(photos[2], QUESTION, interventions=[Patch(site, ours)]), logits, **CLOSE)


def test_cached_means_are_those_of_the_activations(both, pictures, passes):
    (vlm, _), prompts = both("qwen2_vl"), [Prompt(pictures[0], text) for text in (QUESTION, "Why is that so?")]
    _ = vlm.backbone.head
    passes.update(encode=0)
    keys = cache_means(vlm.backbone, [Exchange(prompt, ()) for prompt in prompts], SITES)
    assert passes["encode"] == 1
    for key, states in zip(keys, vlm.activations(pictures[0].path, [p.text for p in prompts], SITES), strict=True):
        torch.testing.assert_close(vlm.backbone.store[key], {str(s): x.mean(0) for s, x in states.items()}, **CLOSE)


def test_after_erasure_the_classes_have_one_mean():
    states, labels = noise(90, 16), ["cat", "dog", "bus"] * 30
    states[::3, 0] += 3
    erased = Erase.fit(Site(1), states, labels).apply(states, torch.arange(90))
    torch.testing.assert_close(erased[::3].mean(0), erased[1::3].mean(0), atol=1e-4, rtol=0)
    assert torch.linalg.matrix_rank(erased - states, atol=1e-3) == 2


def test_an_intervention_is_a_value_for_the_cache_and_in_a_file(both, photos, passes, arguments):
    (vlm, plain), vector = both("llava"), noise(64)

    def changes(strength=3.0):
        erase = Erase.fit(Site(2, tokens=[0, -1]), noise(20, 64), [0, 1] * 10)
        return [Steer(Site(1), vector, strength), KnockOut(range(2), keys=Box(0, 0, 70, 40)), erase]

    assert changes() == changes() and len({*changes(), *changes(2)}) == 4
    first = vlm.logits(photos[0], QUESTION, interventions=changes())
    passes.update(read=0)
    assert torch.equal(vlm.logits(photos[0], QUESTION, interventions=changes()), first) and not passes["read"]
    vlm.save_interventions("steer.safetensors", changes())
    torch.testing.assert_close(vlm.logits(photos[0], QUESTION, head="steer.safetensors"), first)
    vector *= -1
    assert not torch.allclose(vlm.logits(photos[0], QUESTION, interventions=changes()), first)
    results = evaluate(*arguments(), "head=steer.safetensors", "benchmarks=[chair]", "data.max_val=3")
    assert (
        results.metrics["chair/length"]
        != evaluate(*arguments(), "benchmarks=[chair]", "data.max_val=3").metrics["chair/length"]
    )
    with pytest.raises(UserError, match="holds interventions"):
        apply_head(plain.model, "steer.safetensors")


@dataclass(frozen=True, eq=False)
class Scale(StateChange):
    factor: float

    def apply(self, states, ranks):
        return self.factor * states


def test_a_change_of_ones_own_runs_and_works_with_a_decoder(both, photos):
    (vlm, plain), site = both("llava"), Site(1, "mlp", "text")
    expected = plain.logits(photos[0], QUESTION, [(site, lambda x: -2 * x)])[0]
    torch.testing.assert_close(vlm.logits(photos[0], QUESTION, interventions=Scale(site, -2)), expected, **CLOSE)
    blind = [KnockOut(range(LAYERS), "all", "image")]  # so amplifying the image can change nothing
    assert len({vlm.caption(photos[0], 6, interventions=blind, decoder=d) for d in (None, Pai(alpha=5, gamma=1))}) == 1
    with pytest.raises(UserError, match="your own code"):
        vlm.save_interventions("own.safetensors", [Scale(site, 2)])


def test_a_users_hook_sees_whole_real_prompts_only(tiny, photos):
    model = tf.AutoModelForImageTextToText.from_pretrained(tiny("llava"))
    vlm, seen = VLM(model, tf.AutoProcessor.from_pretrained(tiny("llava")), "cache"), []
    model.get_decoder().layers[0].register_forward_hook(lambda _, __, output: seen.append(tuple(output.shape[:2])))
    questions = [QUESTION, "Is there a cat on the bench?"]
    lengths = [vlm.backbone.chat.inputs(Image.open(photos[0]), [each])["input_ids"].shape[1] for each in questions]
    vlm.ask(photos[0], questions, max_new_tokens=2)
    vlm.logits(photos[0], questions)
    vlm.patch(photos[0], photos[2], QUESTION, [Site(2, tokens="last"), Site(3, tokens="last")])
    assert [shape for shape in seen if shape != (1, 1)] == [(1, n) for n in (*lengths, *lengths, *[lengths[0]] * 4)]
    with pytest.raises(UserError, match="would see padding"):
        vlm.caption(photos[0], 2, decoder="m3id")


@pytest.mark.parametrize(
    ("family", "make", "message"),
    [
        ("llava", lambda: Ablate(Site(LAYERS)), "no layer 4: this model's language model has 4"),
        ("llava", lambda: Ablate(Site(2, "vision")), "vision tower has 2"),
        ("llava", lambda: Ablate(Site(0, "head", head=4)), "no head 4"),
        ("llava", lambda: Ablate(Site(-1)), "counted from 0"),
        ("llava", lambda: Ablate(Site(0, "attn")), "must be one of"),
        ("llava", lambda: Ablate(Site(0, tokens="question")), "must be one of"),
        ("llava", lambda: Ablate(Site(0, "head")), "go together"),
        ("llava", lambda: Ablate(Site(0, tokens=[999])), "no position 999"),
        ("llava", lambda: Ablate(Site(0, tokens=Box(900, 0, 950, 9))), "covers none"),
        ("llava", lambda: Ablate(Site(0, tokens=Box(20, 20, 10, 10))), "is empty"),
        ("llava", lambda: Steer(Site(0), noise(63)), "width 64"),
        ("llava", lambda: Steer(Site(0), noise(2, 64)), r"must be \(width,\)"),
        ("llava", lambda: Steer(Site(0), noise(64) / 0), "NaN or infinity"),
        ("llava", lambda: Patch(Site(0, tokens="image"), noise(5, 64)), "holds 5 states, and this prompt has 16"),
        ("llava", lambda: Site(0), "Expected interventions"),
        ("llava", lambda: KnockOut([9]), "no layer 9"),
        ("lfm2_vl", lambda: Ablate(Site(0, "attention")), "no attention in layer 0"),
        ("lfm2_vl", lambda: KnockOut([0, 2]), "has attention"),
    ],
)
def test_what_the_model_lacks_is_named(family, make, message, both, photos):
    with pytest.raises(UserError, match=message):
        both(family)[0].logits(photos[0], QUESTION, interventions=[make()])


@pytest.mark.parametrize("family", ["qwen2_vl", "qwen3_5"])
def test_twins_of_another_layout_or_the_same_metric_are_refused(family, both):
    vlm, wide = both(family)[0], Image.new("RGB", (64, 32), "red")
    for twin, message in (((32, 64), "in another grid"), ((64, 64), "differ in the layout"), ((64, 32), "on both")):
        with pytest.raises(UserError, match=message):
            vlm.patch(wide, Image.new("RGB", twin, "red"), QUESTION, [Site(1)])
