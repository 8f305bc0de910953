"""Reading and changing states, against plain hooks on the transformers model, one whole prompt at a time."""

from contextlib import ExitStack
from dataclasses import dataclass

import pytest
import torch
import transformers as tf
from PIL import Image, ImageDraw, ImageOps

from lit_hallu import VLM, Ablate, Box, Erase, KnockOut, Patch, Site, StateChange, Steer, apply_head
from lit_hallu.backbone import cache_means
from lit_hallu.backbone.interventions import token_boxes
from lit_hallu.backbone.loading.weights import vision_blocks
from lit_hallu.decoding.baselines.pai import Pai
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.messages import Exchange, Prompt
from tests.backbone.test_conformance import CLOSE
from tests.tiny_models import LAYERS, PARTS, RECENT

ALL = [*PARTS, *RECENT]
QUESTION = "Is there a dog?"


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(shape[-1]))


class Plain:
    """The transformers model, with hooks as a researcher would write them. It has no key/value cache."""

    def __init__(self, folder, chat):
        self.model = tf.AutoModelForImageTextToText.from_pretrained(folder, attn_implementation="eager")
        self.chat, self.layers = chat, self.model.get_decoder().layers

    def where(self, tokens, ids, end):
        image = (ids == self.chat.image_token).nonzero()[:, 0].tolist()
        named = {"image": image, "text": range(image[-1] + 1, end), "last": [end - 1], "all": range(len(ids))}
        return list(
            (named | {"generated": range(end, len(ids))}).get(tokens)
            or [each % end for each in tokens if tokens != "generated"]
        )

    def hook(self, site, function, ids, end):
        """`function` maps the site's states (tokens, width) to new ones."""

        def changed(states):
            states = states.clone()
            if site.part == "vision":
                return function(states.flatten(0, -2)).view_as(states)
            width = states.shape[2] // 4 if site.part == "head" else states.shape[2]
            at = (0, self.where(site.tokens, ids, end), slice((site.head or 0) * width, ((site.head or 0) + 1) * width))
            states[at] = function(states[at])
            return states

        def after(module, inputs, output):
            return (changed(output[0]), *output[1:]) if isinstance(output, tuple) else changed(output)

        if site.part == "vision":
            return vision_blocks(self.model)[site.layer].register_forward_hook(after, prepend=True)
        block = self.layers[site.layer]
        if site.part in ("head", "projector"):
            projection = block if site.part == "projector" else getattr(block.self_attn, "o_proj", None)
            module = projection or block.self_attn.out_proj
            return module.register_forward_pre_hook(lambda _, inputs: (changed(inputs[0]), *inputs[1:]))
        mlp = getattr(block, "mlp", None) or block.feed_forward
        module = block.self_attn if site.part == "attention" else mlp if site.part == "mlp" else block
        return module.register_forward_hook(after)

    def knock_out(self, layer, knock_out, ids, end):
        def masked(module, inputs, options):
            mask = options["attention_mask"].clone()
            for query in self.where(knock_out.queries, ids, end):
                mask[:, :, query, self.where(knock_out.keys, ids, end)] = torch.finfo(mask.dtype).min
            return inputs, options | {"attention_mask": mask}

        return self.layers[layer].self_attn.register_forward_pre_hook(masked, with_kwargs=True)

    @torch.no_grad()
    def logits(self, photo, prompt, hooks=(), reply=()):
        inputs = self.chat.inputs(Image.open(photo).convert("RGB"), [prompt])
        shape, tail = inputs["input_ids"].shape, torch.tensor([reply], dtype=torch.long)
        for name, value in inputs.items():
            if value.shape == shape:
                added = tail if name == "input_ids" else torch.full_like(tail, name == "attention_mask")
                inputs[name] = torch.cat([value, added], 1)
        with ExitStack() as stack:
            for first, second in hooks:
                register = self.hook if isinstance(first, Site) else self.knock_out
                stack.enter_context(register(first, second, inputs["input_ids"][0], shape[1]))
            return self.model(**inputs, use_cache=False).logits[0, shape[1] - 1 :]

    def states(self, photo, prompt, sites, reply=()):
        seen = {}
        self.logits(photo, prompt, [(s, lambda x, s=s: seen.setdefault(s, x.clone())) for s in sites], reply)
        return seen


@pytest.fixture
def both(backbone_of, tiny):
    def make(family, **settings):
        vlm = VLM.of_backbone(backbone_of(family, **settings))
        return vlm, Plain(tiny(family), vlm.backbone.chat)

    return make


@pytest.fixture
def photos(pictures):
    """Two of different sizes, and a twin of the first."""
    ImageOps.invert(Image.open(pictures[0].path).convert("RGB")).save("twin.png")
    return [pictures[0].path, pictures[1].path, "twin.png"]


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
        torch.testing.assert_close(
            vlm.logits(twin, QUESTION, interventions=[Patch(site, states[site])]), expected[0], **CLOSE
        )
        assert recovered[site] * float(metric(high - low)) == pytest.approx(float(metric(expected - low)), abs=2e-3), (
            site
        )
    assert recovered[Site(3, tokens="last")] == pytest.approx(1, abs=1e-2)


@pytest.mark.parametrize("family", ALL)
def test_interventions_during_batched_generation_equal_plain_hooks(family, both, photos):
    (vlm, plain), vector = both(family, batch_size=3), noise(64)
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
def test_a_box_names_the_tokens_that_its_pixels_reach(family, backbone_of, tiny):
    """With the real weights and the tower's blocks skipped, painting the box changes exactly those tokens."""
    backbone, size = backbone_of(family), (96, 64)
    model = tf.AutoModelForImageTextToText.from_pretrained(tiny(family))
    for block in vision_blocks(model):
        block.forward = lambda hidden_states, *_, **__: hidden_states
    grey, painted = (Image.new("RGB", size, "grey") for _ in range(2))
    ImageDraw.Draw(painted).point((29, 11), "white")
    before, after = (
        VLM(model, backbone.chat.processor, "own").activations(each, "?", Site(part="projector"))
        for each in (grey, painted)
    )
    change = (after[Site(part="projector")] - before[Site(part="projector")]).norm(dim=1)
    left, top, right, bottom = token_boxes(backbone.source, size).T
    assert len(left) == len(change)
    inside = (left <= 30.5) & (right >= 28.5) & (top <= 12.5) & (bottom >= 10.5)
    near = (left <= 38) & (right >= 21) & (top <= 20) & (bottom >= 3)  # resampling spreads a pixel
    assert inside[change.argmax()] and change[inside].any() and not change[~near].any() and not near.all()
    boxed = Site(part="projector", tokens=Box(28, 10, 31, 13))
    states = VLM.of_backbone(backbone).activations(grey, "?", [boxed, Site(0, "vision", boxed.tokens)])
    assert 0 < len(states[boxed]) <= near.sum()
    assert 0 < len(states[Site(0, "vision", boxed.tokens)]) < len(token_boxes(backbone.source, size, in_tower=True))


@pytest.mark.parametrize("family", ["qwen2_vl", "lfm2_vl"])
def test_attribution_is_the_first_order_effect(family, both, photos):
    (vlm, plain), (photo, _, twin), step = both(family), photos, 1e-2
    states, (yes, no) = plain.states(photo, QUESTION, SITES[:-1]), vlm.backbone.chat.yes_no

    def margin(photo, *hooks):
        return float(torch.sub(*plain.logits(photo, QUESTION, hooks)[0, [yes, no]]))

    for site, estimate in vlm.patch(photo, twin, QUESTION, SITES[:-1], attribution=True).items():
        up, down = (margin(twin, (site, lambda x, s=site, h=h: x + h * (states[s] - x))) for h in (step, -step))
        assert estimate == pytest.approx((up - down) / (2 * step) / (margin(photo) - margin(twin)), rel=0.03, abs=0.01)


def test_a_patch_does_no_work_below_its_layer_or_before_its_tokens(both, photos):
    (vlm, _), seen = both("llava"), []
    for layer, block in enumerate(vlm.backbone.engine.sites.blocks):
        block.mlp.register_forward_pre_hook(lambda _, inputs, layer=layer: seen.append((layer, *inputs[0].shape[:2])))
    vlm.patch(photos[0], photos[2], QUESTION, [Site(1, tokens="last"), Site(2, tokens="last")])
    assert seen[2 * LAYERS :] == [(2, 2, 1), (3, 2, 1)]  # after one whole pass for each photo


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
def test_what_the_model_lacks_is_named(family, make, message, backbone_of, photos):
    with pytest.raises(UserError, match=message):
        VLM.of_backbone(backbone_of(family)).logits(photos[0], QUESTION, interventions=[make()])


@pytest.mark.parametrize("family", ["qwen2_vl", "qwen3_5"])
def test_twins_of_another_layout_or_the_same_metric_are_refused(family, backbone_of):
    vlm, wide = VLM.of_backbone(backbone_of(family)), Image.new("RGB", (64, 32), "red")
    for twin, message in (((32, 64), "in another grid"), ((64, 64), "differ in the layout"), ((64, 32), "on both")):
        with pytest.raises(UserError, match=message):
            vlm.patch(wide, Image.new("RGB", twin, "red"), QUESTION, [Site(1)])
