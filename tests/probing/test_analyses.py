"""The causal analyses, against plain hooks and against results that hold for any model."""

import re
from dataclasses import replace

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lit_hallu import VLM, Site
from lit_hallu.data.counterfactuals import Pair
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.probe import probe
from lit_hallu.probing import analyses
from lit_hallu.probing.analyses import Analyses
from lit_hallu.probing.analyses.pairs import object_mask, on_object
from lit_hallu.probing.labels.invented import MinedCaption, NamedObject
from lit_hallu.reporting.definitions import FIGURES, GROUPS
from lit_hallu.reporting.figures.plots import where
from tests.backbone.plain_hooks import Plain
from tests.conftest import REPOSITORY
from tests.probing.test_probing import SMALL
from tests.tiny_models import LAYERS


@pytest.fixture(scope="module")
def backbone(tiny, tmp_path_factory):
    return VLM.from_pretrained(tiny("qwen2_vl"), tmp_path_factory.mktemp("cache"), "cpu", dtype="float32").backbone


@pytest.fixture(scope="module")
def plain(tiny, backbone):
    return Plain(tiny("qwen2_vl"), backbone.chat)


@pytest.fixture(scope="module")
def pairs(coco):
    return Analyses(pairs=3).chosen_pairs(Dataset(coco))


def margin(plain, picture, question, hooks=()):
    picture.open().save(name := f"{picture.key}.png")
    return float(torch.sub(*plain.logits(name, question, hooks)[0, plain.chat.yes_no]))


def test_the_object_is_found_without_boxes_and_through_jpeg(backbone, pictures):
    photo = pictures[0].open()
    photo.save("original.jpg")
    photo.paste("black", (64, 0, 96, 30))
    photo.save("twin.jpg", quality=90)
    pair = Pair(1, "dog", "?", *(Picture(pictures[0].path.cwd() / name) for name in ("original.jpg", "twin.jpg")))
    mask = object_mask(pair)
    assert mask[:30, 64:].mean() > 0.85 and not mask[32:].any() and not mask[:, :62].any()
    chosen = on_object(backbone, pair)
    assert chosen.any() and not chosen[0] and not chosen[len(chosen) // 2 :].any()
    Image.new("RGB", (50, 50)).save("small.png")
    with pytest.raises(UserError, match=r"has photos of \(96, 64\) and \(50, 50\)"):
        object_mask(replace(pair, counterfactual=Picture(pictures[0].path.cwd() / "small.png")))


def test_patching_divides_the_means_and_a_second_run_makes_no_pass(backbone, plain, pairs, passes):
    result, site, shifts, gaps = analyses.patching(backbone, pairs), Site(1, tokens="text"), [], []
    for pair in pairs:
        high, low = (margin(plain, each, pair.question) for each in (pair.original, pair.counterfactual))
        states = plain.states(f"{pair.original.key}.png", pair.question, [site])[site]
        shifts.append(margin(plain, pair.counterfactual, pair.question, [(site, lambda _, x=states: x)]) - low)
        gaps.append(high - low)
    value = {(row["tokens"], row["layer"]): row["value"] for row in result.table}
    assert value["text", 1] == pytest.approx(100 * sum(shifts) / sum(gaps), abs=0.5)
    assert result.scores["gap"]["value"] == pytest.approx(sum(gaps) / 3, abs=1e-3)
    assert (value["last", LAYERS - 1], value["image", LAYERS - 1]) == pytest.approx((100, 0), abs=0.5)
    assert result.scores["object"]["value"] == value["object", 0] != result.scores["control"]["value"]
    passes.update(read=0)
    assert analyses.patching(backbone, pairs).table == result.table and not passes["read"]


def test_text_that_never_reads_the_image_loses_the_whole_gap(backbone, pairs):
    result = analyses.knock_out(backbone, pairs, depths=2)
    lost = {row["layer"]: row["value"] for row in where(result.table, queries="text", keys="image")}
    assert list(lost) == [0, LAYERS - 1, "all"]
    assert lost["all"] == pytest.approx(100, abs=0.5) and lost[LAYERS - 1] != pytest.approx(100, abs=0.5)


def test_a_scene_has_no_effect_against_itself(backbone, plain, pairs):
    same = analyses.context(backbone, pairs, [pair.original for pair in pairs], depths=2).scores
    assert same["scene_effect"]["value"] == pytest.approx(0, abs=1e-3)
    other = analyses.context(backbone, pairs, [pair.original for pair in (*pairs[1:], pairs[0])], depths=2).scores
    assert abs(other["scene_effect"]["value"]) > 0.01
    expected = sum(margin(plain, pair.counterfactual, pair.question) for pair in pairs) / 3
    assert other["counterfactual_margin"]["value"] == pytest.approx(expected, abs=1e-3)
    with pytest.raises(UserError, match="one for each"):
        analyses.context(backbone, pairs, [])


def test_attribution_is_checked_against_exact_patches(backbone, plain, pairs):
    result, (pair, *_) = analyses.attribution(backbone, pairs[:1], checked=3), pairs
    assert len(result.table) == LAYERS * 5 and len(where(result.table, checked="random")) == 3
    assert [row["checked"] for row in result.table[:3]] == ["largest"] * 3
    row = next(row for row in result.table if row["checked"] and row["head"] != "mlp")
    site = Site(row["layer"], "head", "text", row["head"])
    high, low = (margin(plain, each, pair.question) for each in (pair.original, pair.counterfactual))
    states = plain.states(f"{pair.original.key}.png", pair.question, [site])[site]
    patched = margin(plain, pair.counterfactual, pair.question, [(site, lambda _: states)])
    assert row["exact"] == pytest.approx(100 * (patched - low) / (high - low), abs=0.5)


def test_heads_are_ranked_by_the_first_order_effect_and_tested_exactly(backbone, plain, pictures, coco):
    answer = backbone.chat.answer("a dog and a cat near the bus")
    objects = [NamedObject("", "", token, invented=token == 4) for token in (1, 4, 7)]
    exchanges = (Exchange(Prompt(picture, "Say."), answer) for picture in pictures)
    captions = [MinedCaption(*each, objects) for each in zip(Dataset(coco).val_photos, exchanges, strict=False)]

    def contrast(picture, site, factor):
        logits = plain.logits(picture.path, "Say.", [(site, lambda x: factor * x)], answer[:-1])
        own = logits.log_softmax(1)[range(len(answer)), answer]
        return float(own[4] - (own[1] + own[7]) / 2)

    influences = analyses.head_influences(backbone, captions[:1])
    top, *_, bottom = analyses.ranked_heads(influences)
    for site, influence in ((top, influences.max()), (bottom, influences.min())):
        slope = (contrast(pictures[0], site, 1.01) - contrast(pictures[0], site, 0.99)) / 0.02
        assert float(influence) == pytest.approx(slope, rel=0.03)
    result = analyses.heads(backbone, captions[:2], counts=[1])
    zeroed = contrast(pictures[1], top, 0) - contrast(pictures[1], top, 1)
    assert result.scores["contrast"]["value"] == pytest.approx(zeroed, abs=1e-2)
    drawn = analyses.random_heads([top] * 3, 4, seed=0)
    assert len(set(drawn)) == 3 and {site.layer for site in drawn} == {top.layer} and top not in drawn
    with pytest.raises(UserError, match="these 2 have 1"):
        analyses.heads(backbone, [captions[0], replace(captions[1], objects=objects[:1])])


def test_the_patch_lens_draws_the_word_and_its_control(backbone, plain, pairs):
    result, pair = analyses.patch_lens(backbone, pairs), pairs[0]
    assert all(row["word"] != row["control_word"] for row in result.table)
    pair.original.open().save("photo.png")
    states = torch.stack([*plain.states("photo.png", "?", [Site(at, tokens="image") for at in range(LAYERS)]).values()])
    lens = plain.model.lm_head(plain.model.get_decoder().norm(states)).softmax(2).detach()
    for panel, column in ((0, "word"), (len(pairs), "control_word")):
        expected = lens[..., backbone.chat.within_sentence(result.table[0][column])].amax((0, 2)).clamp(min=1e-4)
        drawn = torch.tensor(result.figure.axes[panel].collections[0].get_array().data)
        torch.testing.assert_close(drawn.sort().values, expected.sort().values, atol=1e-4, rtol=1e-2)


def test_the_manuals_examples_run(tiny, coco, pictures, tmp_path):
    page = (REPOSITORY / "docs/interventions.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    smaller = {r"layer=\d+": "layer=1", r"range\((8, 2|3)0\)": f"range({LAYERS})", '"coco"': repr(str(coco))}
    for old, new in (smaller | {'"smolvlm256m"': f"{str(tiny('smolvlm'))!r}, 'cache', dtype='float32'"}).items():
        code = re.sub(old, new, code)
    pictures[0].open().save("dog.jpg")
    exec(code, names := {"__name__": __name__})
    assert names["recovered"][Site(LAYERS - 1, tokens="last")] == pytest.approx(1, abs=1e-2)
    assert {"heads.png", "heads.csv", "knock_out.pdf", "tensorboard"} <= {p.name for p in tmp_path.glob("figures/*")}


def test_the_command_writes_each_analysis_with_the_probes_or_alone(arguments):
    names, small = ["patching", "attribution", "knock_out", "context", "heads", "patch_lens"], ["probe.pairs=2"]
    alone = probe(*arguments("qwen2_vl"), "labels=none", f"probe.analyses=[{','.join(names)}]", *small)
    assert {key.partition("/")[0] for key in alone.metrics} == set(names)
    assert all(key.partition("/")[2] in GROUPS[key.partition("/")[0]].scores for key in alone.metrics)
    board = EventAccumulator(str(alone.folder / "tensorboard")).Reload().Tags()
    assert set(board["images"]) == {f"figures/{name}" for name in names} and "patching/gap" in board["scalars"]
    assert all(FIGURES[name][0] in (alone.folder / "report.html").read_text(encoding="utf-8") for name in names)
    both = probe(*arguments("qwen2_vl"), *SMALL, "probe.captions=0", "probe.analyses=[patching]", *small)
    assert both.metrics["patching/gap"] == alone.metrics["patching/gap"] and "probe/best_accuracy" in both.metrics
    assert (both.folder / "patching.pdf").exists()
    for wrong, message in (([], "Name some"), (["probe.analyses=[knockout]"], "probe.analyses.*'knock_out'")):
        with pytest.raises(UserError, match=message):
            probe(*arguments(), "labels=none", *wrong)
