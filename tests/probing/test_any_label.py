"""Probes for a user's table, and for invented objects."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score
from sklearn.preprocessing import StandardScaler

from lit_hallu import VLM, HalluDataModule, LayerwiseProbes, LinearProbe, Site
from lit_hallu.backbone import Backbone
from lit_hallu.errors import UserError
from lit_hallu.probe import probe
from lit_hallu.probing import module, states
from lit_hallu.probing.labels.table import LabelTable
from tests import tiny_data
from tests.probing.test_probing import quiet_trainer

COLOURS = ("red", "green", "blue")
QUICK = {"penalties": [1, 100], "folds": 3, "shuffles": 4}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Photo n is noise under a tint, whose colour is n % 3."""
    folder = tmp_path_factory.mktemp("tinted")
    for number in range(96):
        tint = Image.new("RGB", (32, 32), COLOURS[number % 3])
        Image.blend(tiny_data.noise(number, (32, 32)), tint, 0.3 + number / 200).save(folder / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def vlm(tiny, photos):
    return VLM.from_pretrained(str(tiny("llava")), cache=photos.parent / "probe cache", dtype="float32")


def table(label, count=96, **columns):
    return [{"image": f"{n}.png", "label": label(n), **{k: f(n) for k, f in columns.items()}} for n in range(count)]


def fitted(vlm, datamodule=None, callbacks=(), **options):
    probes, trainer = LayerwiseProbes(vlm, **QUICK | options), quiet_trainer(max_epochs=1, callbacks=list(callbacks))
    trainer.fit(probes, datamodule=datamodule)
    (scores,) = trainer.test(probes, datamodule=datamodule, verbose=False)
    return probes, scores


def halves(number):
    return "train" if number < 66 else "test"


def test_steps_train_parameters_to_what_scikit_learn_finds_on_the_same_states(vlm, photos):
    class Watch(Callback):
        losses, gradients = (), 0

        def on_after_backward(self, trainer, probes):
            self.gradients += sum(bool(each.grad is not None and each.grad.any()) for each in probes.parameters())

        def on_train_batch_end(self, trainer, probes, outputs, *_):
            self.losses += (float(outputs["loss"]),)

    sites = [Site(1, "head", "last", head=1), Site(0, "vision"), Site(part="encoder"), Site(2, "mlp", (-2, -1))]
    rows, watch = table(lambda n: n % 3 == 0, split=halves), Watch()
    probes, scores = fitted(vlm, callbacks=[watch], labels=rows, images=photos, prompt="Hm?", sites=sites)
    assert watch.gradients > 10 and len(watch.losses) == len(probes.heads)
    assert all(0 < loss < 0.69 for loss in watch.losses)  # untrained heads have log 2
    paths, labels = [photos / row["image"] for row in rows], [row["label"] for row in rows]
    read = vlm.activations(paths, "Hm?", sites)
    for site, penalty in zip(sites, probes.selection.penalties, strict=True):
        means = torch.stack([each[site].mean(0) for each in read])
        inputs = StandardScaler().fit(means[:66].double()).transform(means.double())
        model = LogisticRegression(C=1 / penalty, class_weight="balanced", tol=1e-9).fit(inputs[:66], labels[:66])
        own, expected = probes.probe(site), model.decision_function(inputs[66:])
        assert own(means[66:])[:, 0].numpy() == pytest.approx(expected, abs=1e-2)
        is_red = torch.tensor(labels[:66])
        torch.testing.assert_close(own.direction, means[:66][is_red].mean(0) - means[:66][~is_red].mean(0))
        found = {row["measure"]: row["value"] for row in probes.findings.tables["layers"] if row["site"] == str(site)}
        assert found["accuracy"] == pytest.approx(100 * balanced_accuracy_score(labels[66:], expected > 0))
        assert found["auroc"] == pytest.approx(100 * roc_auc_score(labels[66:], expected), abs=0.5)
    assert scores["probe/best_accuracy"] > 90 and scores["probe/shuffled_accuracy"] < 75


def test_the_test_labels_choose_nothing(vlm, photos):
    """The labels are noise, which a choice among 48 heads on the test photos would seem to predict."""
    noise = torch.rand(96, generator=torch.Generator().manual_seed(0)) > 0.5
    options = {"images": photos, "sites": ["head"]}
    one, scores = fitted(vlm, labels=table(lambda n: bool(noise[n]), split=halves), **options)
    other, flipped = fitted(vlm, labels=table(lambda n: bool(noise[n]) != (n >= 66), split=halves), **options)
    assert len(one.selection.sites) == 48
    assert one.selection.penalties == other.selection.penalties and one.findings.best_sites == other.findings.best_sites
    assert scores["probe/best_accuracy"] + flipped["probe/best_accuracy"] == pytest.approx(100)
    assert scores["probe/best_accuracy"] == pytest.approx(50, abs=25)


def test_a_planted_signal_is_found_at_its_layer_and_not_before(backbone_of, photos):
    """The labels are random, so only the vector that is added to the output of layer 2 can tell them."""
    vlm, labels = (
        VLM.of_backbone(backbone_of("llava")),
        torch.rand(96, generator=torch.Generator().manual_seed(1)) > 0.5,
    )
    signal, sites = (
        torch.randn(64, generator=torch.Generator().manual_seed(0)),
        [Site(n, tokens="last") for n in range(4)],
    )
    rows = table(lambda n: bool(labels[n]))
    marked = LabelTable([row for row in rows if row["label"]], photos, "Hm?", vlm.cache)
    block = vlm.backbone.engine.model.base_model.language_model.layers[2]
    with block.register_forward_hook(lambda _, __, output: output + signal):
        states.States(vlm.backbone, marked._training + marked._test, sites)
    probes, _ = fitted(vlm, labels=rows, images=photos, prompt="Hm?", sites=sites)
    accuracies = [row["value"] for row in probes.findings.tables["layers"] if row["measure"] == "accuracy"]
    assert max(accuracies[:2]) < 75 and min(accuracies[2:]) > 95
    assert probes.probe().site.layer >= 2


def test_numbers_are_scored_by_explained_variance(vlm, photos):
    rows = table(lambda n: 1000 + (n % 3 == 0) * (30 + n / 2), split=lambda n: "val" if n % 4 == 0 else "train")
    probes, scores = fitted(vlm, labels=pd.DataFrame(rows), images=photos, sites=["projector"])
    predicted = probes.probe().predict(vlm, [photos / row["image"] for row in rows[::4]])
    expected = 100 * r2_score([row["label"] for row in rows[::4]], [row["label"] for row in predicted])
    assert scores["probe/best_r2"] == pytest.approx(expected, abs=0.01)
    assert scores["probe/best_r2"] > 70 > 30 > scores["probe/shuffled_r2"]


def test_little_memory_gives_the_same_probes_and_reads_no_more_than_it_allows(vlm, photos, monkeypatch):
    options = {"labels": table(lambda n: COLOURS[n % 3]), "images": photos, "tokens": ["last"]}
    roomy, expected = fitted(vlm, **options)
    sizes, read = [], states.States.read
    monkeypatch.setattr(states.States, "read", lambda *given: sizes.append((got := read(*given)).shape) or got)
    for home in (states, module):
        monkeypatch.setattr(home, "NUMBERS_AT_ONCE", 640)
    tight, scores = fitted(vlm, **options)
    assert len(roomy.heads) == 1 and len(tight.heads) == 5 and {size[0] for size in sizes} == {1}
    assert [size[1] for size in sizes[-3:]] == [10, 10, 4]
    assert scores == pytest.approx(expected, abs=1)
    torch.testing.assert_close(
        tight.probe().weight, roomy.probe().weight, rtol=0.02, atol=0.01 * roomy.probe().weight.std()
    )


def test_the_command_trains_saves_and_applies_a_probe(tiny, vlm, photos, tmp_path):
    lines = ["Image;Label", *(f"{n}.png; {COLOURS[n % 3]}" for n in range(90))]
    Path("labels.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    model = [f"model.name={tiny('llava')}", "model.dtype=float32", f"cache={vlm.cache}", "trainer.accelerator=cpu"]
    sites = "probe.sites=[vision,residual,head,{layer: 3, part: mlp, tokens: last}]"
    command = [*model, "labels=labels.csv", f"images={photos}", sites, "probe.layers=[1]", "probe.penalties=[1]"]
    results = probe(*command, "out=run")
    assert (
        results.metrics["probe/best_accuracy"]["value"] > 90 > 55 > results.metrics["probe/shuffled_accuracy"]["value"]
    )
    assert "the classes blue, green, red. 67 rows train, and 23 test" in str(results)
    assert "on shuffled labels" in Path("run/report.html").read_text() and Path("run/layers.png").exists()
    assert {"vision of layer 1, image tokens", "mlp of layer 3, last token"} < set(
        pd.read_csv("run/layers.csv")["site"]
    )
    assert str(tmp_path.parent).encode() not in Path("run/probe.safetensors").read_bytes()
    loaded = LayerwiseProbes.load_from_checkpoint("run/last.ckpt")
    assert torch.equal(loaded.probe().weight, LinearProbe.load("run").weight)

    Path("new").mkdir()
    for number in range(90, 96):
        shutil.copy(photos / f"{number}.png", "new")
    probe(*model, "probe.file=run", "images=new", "out=applied")
    with Path("applied/predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows] == [*COLOURS] * 2
    (row,) = LinearProbe.load("run/probe.safetensors").predict(vlm, Image.open("new/90.png"))
    assert row["probability"] == pytest.approx(float(rows[0]["probability"]), abs=1e-4)
    with pytest.raises(UserError, match="another model"):
        probe(*model, f"model.name={tiny('llava', 1)}", "probe.file=run", "images=new")
    with pytest.raises(UserError, match="Cannot read the probe"):
        LinearProbe.load("labels.csv")
    with pytest.raises(UserError, match=r"probe\.classes does not apply"):
        probe(*command, "probe.classes=[dog]")


def test_no_photo_copy_or_group_lies_on_both_sides_or_in_two_folds(photos, tmp_path):
    shutil.copy(photos / "0.png", "copy.png")
    rows = table(lambda n: n % 2, 60, group=lambda n: n // 3 if n < 40 else None)
    rows += [{"image": str(tmp_path / "copy.png"), "label": 1, "group": 5}, rows[50] | {"prompt": "Again?"}]
    for seed in range(4):
        source = LabelTable(rows, photos, "Hm?", tmp_path / "cache", seed=seed)
        (train,), (test,) = source.train(None), source.test(None, [])
        places = [*zip(train.examples, train.folds(3), strict=True), *((each, "test") for each in test.examples)]
        assert len(places) == len(rows) and 8 < len(test.examples) < 24
        for together in ({"copy", "0", "1", "2", "15", "16", "17"}, {"50"}, {"30", "31", "32"}):
            assert len({place for each, place in places if each.prompt.picture.path.stem in together}) == 1
        assert LabelTable(rows[::-1], photos, "Hm?", tmp_path / "cache", seed=seed).content(None) == source.content(
            None
        )


def test_decimal_commas_are_read_and_a_near_copy_across_the_split_is_named(photos, tmp_path):
    Image.open(photos / "0.png").resize((48, 48)).save("again.png")
    rows = table(lambda n: f"{n / 8}".replace(".", ","), 12, split=lambda n: "train" if n < 10 else "test")
    rows.append({"image": str(tmp_path / "again.png"), "label": "7", "split": "test"})
    source = LabelTable(rows, photos, "Hm?", tmp_path / "cache")
    assert sorted(each.label for each in source.test(None, [])[0].examples) == [1.25, 1.375, 7]
    assert "look like test photos" in source.notes[-1] and "0.png" in source.notes[-1]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([*table(lambda n: n % 2, 12), {"image": "gone.png", "label": 1}], {}, r"Cannot find 1 images .*gone\.png"),
        (table(lambda n: "cat", 12), {}, "Every label is 'cat'"),
        (table(lambda n: n % 2, 3), {}, "Too few training photos"),
        (table(lambda n: n % 2 if n else "odd one", 20), {}, "'odd one' has"),
        (table(lambda n: n % 2, 12, group=lambda n: n % 2), {}, "A group counts as one photo"),
        (table(lambda n: n % 2 if n != 4 else None, 12), {}, r"no label in its row\(s\) 5"),
        (table(lambda n: n / 7 if n else "n/a", 12), {}, "these are none: n/a"),
        (table(lambda n: f"{200 * n:,}", 12), {"label_type": "numbers"}, "these are none: 1,000"),
        (table(lambda n: 2.5, 12), {"label_type": "numbers"}, "1 different label"),
        ([{"image": "0.png", "class": 1}], {}, "no column `label`. It has image, class"),
        (table(lambda n: n % 2, 12, split=lambda n: "trian"), {}, "not 'trian'"),
        (table(lambda n: n % 2, 12, split=lambda n: "train"), {}, "Too few test photos"),
        (table(lambda n: n % 2, 70, split=halves, group=lambda n: n // 5), {}, r"also tested: 65\.png"),
        (table(lambda n: n % 2, 12), {"sites": ["neuron"]}, "sites=.*it must be 'residual'"),
        (table(lambda n: n % 2, 12), {"layers": [9]}, "There is no layer 9"),
        (table(lambda n: n % 2, 12), {"sites": [Site(9, "input", "last")]}, "no such site: input of layer 9"),
        (table(lambda n: n % 2, 12), {"sites": [Site(0, "head", head=9)]}, "There is no head 9"),
        (table(lambda n: n % 2, 12), {"tokens": ["generated"]}, "without a reply"),
    ],
)
def test_a_bad_table_or_site_is_named(vlm, photos, rows, options, message):
    with pytest.raises(UserError, match=message):
        fitted(vlm, labels=rows, images=photos, **options)


@pytest.fixture
def scripted_captions(monkeypatch):
    """A random model names no objects, so its captions are replaced. Each names three, in an order of its own."""
    names = ["dog", "bench", "person", "car"]

    def generate(backbone, prompts, *_, **__):
        starts = (int(prompt.picture.key, 16) % 4 for prompt in prompts)
        texts = ("We see a {}, a {} and a {}.".format(*(names * 2)[start:]) for start in starts)
        return [backbone.reply(backbone.chat.answer(text)) for text in texts]

    monkeypatch.setattr(Backbone, "generate", generate)


def test_invented_objects_are_read_just_before_their_word(vlm, coco, scripted_captions):
    data, site = HalluDataModule(vlm, root=coco, benchmarks=[]), Site(2, tokens="generated")
    probes, scores = fitted(vlm, data, labels="invented", sites=[site])
    assert {"probe/word_auroc", "probe/position_auroc", "probe/best_minus_word_and_position"} < scores.keys()
    (task,), photos = probes.source(data.dataset).test(vlm.backbone, []), {p.id: p for p in data.dataset.val_photos}
    chat, own, outputs = vlm.backbone.chat, probes.probe(), []
    for example in task.examples:
        before, text = chat.text(example.reply[: example.token]), chat.text(example.reply)
        assert len(before) <= text.index(example.kind) < len(chat.text(example.reply[: example.token + 1]))
        assert example.label == (example.kind not in photos[example.image_id].truth(data.dataset.val_lexicon))
        read = vlm.activations(example.prompt.picture, example.prompt.text, site, reply=text)[site]
        outputs.append(float(own(read[example.token - 1])))
    labels = [example.label for example in task.examples]
    assert scores["probe/best_auroc"] == pytest.approx(100 * roc_auc_score(labels, outputs), abs=0.01)
    rows = own.predict(vlm, task.examples[0].prompt.picture.path)
    assert [row["word"] for row in rows] == [example.kind for example in task.examples[:3]]
    assert [row["probability"] for row in rows] == pytest.approx(torch.tensor(outputs[:3]).abs().sigmoid(), abs=1e-4)
    with pytest.raises(UserError, match="no single prompt"):
        replace(own, prompt=None).predict(vlm, task.examples[0].prompt.picture.path)


def test_the_command_reports_invented_objects_beside_their_baselines(arguments, scripted_captions):
    results = probe(*arguments(), "labels=invented", "probe.penalties=[10]", "probe.layers=[1,2]")
    assert "The word and its position give" in (results.folder / "report.html").read_text()
    assert "test captions name" in str(results)
