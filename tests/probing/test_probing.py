import csv
import json
import math
import shutil
import subprocess
import sys

import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from scipy.spatial.distance import jensenshannon
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lit_hallu import VLM, HalluDataModule, LayerwiseProbes
from lit_hallu.data.dataset import Dataset
from lit_hallu.errors import UserError
from lit_hallu.fit import fit
from lit_hallu.metrics.regression import Problem, solve
from lit_hallu.probe import probe
from lit_hallu.probing import cooccurrence
from lit_hallu.probing.labels.presence import Presence, accuracies
from lit_hallu.probing.priors import jensen_shannon
from lit_hallu.probing.tasks import Example
from tests import tiny_data

SMALL = ["probe.min_train=1", "probe.min_test=1", "probe.penalties=[10,100]", "probe.folds=2", "probe.shuffles=1"]


@pytest.mark.parametrize(("width", "numeric"), [(30, False), (120, False), (30, True)])
def test_heads_agree_with_scikit_learn(width, numeric):
    torch.manual_seed(0)
    features = torch.randn(2, 80, width) @ torch.randn(width, width) * torch.logspace(-2, 2, width) + 5
    features[..., 0] = 0
    noisy = 3 * features[0, :, 20] / features[0, :, 20].std() + torch.randn(80)
    labels = (noisy if numeric else noisy > noisy.median())[:, None].repeat(1, 2)
    used = torch.stack([torch.ones(80, dtype=torch.bool), torch.arange(80) % 4 > 0], 1)
    penalties = [1.0, 100.0]
    weight, bias = solve(Problem(features, labels, used, numeric), torch.tensor(penalties).double())
    scores = (features.double() @ weight + bias).unflatten(2, (2, -1))
    for site, at, head in ((0, 0, 0), (0, 1, 1), (1, 0, 1), (1, 1, 0)):
        inputs = StandardScaler().fit_transform(features[site].double().numpy())
        model = Ridge(penalties[at]) if numeric else LogisticRegression(C=1 / penalties[at], tol=1e-9, max_iter=5000)
        model.fit(inputs, labels[:, head].numpy(), sample_weight=used[:, head].double().numpy())
        expected = model.predict(inputs) if numeric else model.decision_function(inputs)
        assert scores[site, :, at, head].numpy() == pytest.approx(expected, abs=1e-2)


def test_always_no_is_perfect_on_counterfactuals_and_at_chance_on_the_headline():
    items = [
        Example(0, None, kind != "counterfactual", kind) for kind in ("original", *["counterfactual"] * 2, "decoy")
    ]
    expected = {"accuracy": 50, "original_accuracy": 0, "counterfactual_accuracy": 100, "decoy_accuracy": 0}
    assert accuracies(items, torch.zeros(1, 4)).values() == expected


def test_tasks_are_balanced_and_keep_a_photos_variants_together(coco, tmp_path):
    for protocol, negative in (("untouched", "absent"), ("pairs", "counterfactual")):
        tasks = Presence(Dataset(coco, cache=tmp_path), protocol, min_train=1, min_test=1)
        for task in tasks.chosen[0]:
            kinds = [each.kind for each in task.examples]
            assert kinds.count("original") == kinds.count(negative) == len(kinds) / 2
            photos = {each.image_id for each in task.examples}
            placed = {(each.image_id, fold) for each, fold in zip(task.examples, task.folds(2), strict=True)}
            assert len(placed) == len(photos)
            assert not photos & {each.image_id for each in tasks.pairs(task.name).examples}


def rewritten(coco, place, change):
    """A copy of the data set, with `change` applied to each image and annotation."""
    shutil.copytree(coco, place)
    for path in place.glob("annotations/*.json"):
        content = json.loads(path.read_text())
        for kind in ("images", "annotations"):
            for entry in content.get(kind, ()):
                change(kind, entry)
        path.write_text(json.dumps(content))
    return place


def small(vlm):
    return LayerwiseProbes(vlm, min_train=1, min_test=1, penalties=[10, 100], folds=2, shuffles=1)


def quiet_trainer(**options):
    return Trainer(**{"accelerator": "cpu", "enable_progress_bar": False, "logger": False} | options)


def test_a_users_trainer_fits_tests_saves_and_loads_them(tiny, coco, arguments, tmp_path):
    vlm = VLM.from_pretrained(str(tiny("llava")), cache=tmp_path / "own", dtype="float32")
    data, probes = HalluDataModule(vlm, root=coco, benchmarks=[]), small(vlm)
    with pytest.raises(UserError, match="not fitted"):
        quiet_trainer().test(probes, datamodule=data)
    saver = ModelCheckpoint("saved", monitor="held_back/best_accuracy", mode="max")
    trainer = quiet_trainer(max_epochs=5, precision="bf16-mixed", logger=CSVLogger("logs"), callbacks=[saver])
    trainer.fit(probes, datamodule=data)
    assert trainer.global_step == len(probes.heads) > 1
    assert float(saver.best_model_score) == pytest.approx(float(probes.selection.validation.max()))
    (scores,) = trainer.test(probes, datamodule=data, verbose=False)
    expected = probe(*arguments(), *SMALL, "probe.captions=0").metrics
    assert scores == pytest.approx({key: each["value"] for key, each in expected.items()}, abs=1e-4)
    assert "probe/best_accuracy" in next(tmp_path.glob("logs/**/metrics.csv")).read_text()

    loaded = LayerwiseProbes.load_from_checkpoint(saver.best_model_path)
    assert loaded.folds == 2
    assert quiet_trainer().test(loaded, datamodule=data, verbose=False) == [scores]
    swapped = HalluDataModule(vlm, root=coco, train="val2017", val="train2017", benchmarks=[])
    with pytest.raises(UserError, match="The probes were trained on"):
        quiet_trainer().test(loaded, datamodule=swapped)


def test_a_checkpoint_of_release_0_4_0_gives_the_same_scores(tiny, coco, tmp_path):
    vlm = VLM.from_pretrained(str(tiny("llava")), cache=tmp_path / "own", dtype="float32")
    data, probes, trainer = HalluDataModule(vlm, root=coco, benchmarks=[]), small(vlm), quiet_trainer(max_epochs=1)
    trainer.fit(probes, datamodule=data)
    trainer.save_checkpoint("old.ckpt")
    checkpoint, selection, weights = torch.load("old.ckpt"), probes.selection, {}
    for heads in probes.heads:  # for the raw features, padded to one width, with the bias last
        weight = heads.weight.detach().double()
        padded = torch.nn.functional.pad(weight, (0, 0, 0, 64 - weight.shape[1]))
        bias = heads.bias.detach() - heads.mean.double() @ weight
        weights.setdefault(heads.task, []).append(torch.cat([padded, bias], 1))
    fitted = {
        "places": [(site.tokens if site.layer else site.part, site.layer) for site in selection.sites],
        "penalties": selection.penalties,
        "validation": selection.validation,
        "weights": {name: torch.cat(parts) for name, parts in weights.items()},
        "thresholds": checkpoint["probes"]["baselines"],
    }
    old = {"probes": {"fitted": fitted, "trained_on": []}, "state_dict": {"anchor": torch.zeros(())}}
    torch.save(checkpoint | old, "old.ckpt")
    loaded = LayerwiseProbes.load_from_checkpoint("old.ckpt", vlm=vlm)
    assert loaded.selection.sites == selection.sites
    expected = trainer.test(probes, datamodule=data, verbose=False)
    assert quiet_trainer().test(loaded, datamodule=data, verbose=False) == expected


def test_ids_may_be_strings_and_data_without_boxes_is_refused(coco, arguments, tmp_path):
    def rename(kind, entry):
        key = "id" if kind == "images" else "image_id"
        entry[key] = f"photo-{entry[key]}"

    results = probe(*arguments(), *SMALL, f"data.root={rewritten(coco, tmp_path / 'named', rename)}")
    assert results.metrics["probe/best_accuracy"]["n"] > 1
    assert "photo-" in (results.folder / "words.csv").read_text()

    for split, seed in (("train", 1), ("val", 2)):
        (tmp_path / "tags" / split).mkdir(parents=True)
        tiny_data.noise(seed, (32, 32)).save(tmp_path / "tags" / split / "a.png")
        tiny_data.write_lines(
            tmp_path / "tags" / split / "metadata.jsonl", [{"file_name": "a.png", "objects": ["dog"]}]
        )
    with pytest.raises(UserError, match="the split val has no boxes"):
        probe(*arguments(), "data.root=tags", "data.train=train", "data.val=val")


def test_one_scored_photo_gives_figures_and_no_interval(arguments):
    results = probe(*arguments(), *SMALL, "probe.classes=[bench]", "probe.captions=1")
    assert {(each["n"], each["low"]) for each in results.metrics.values()} == {(1, None)}
    assert (results.folder / "layers.pdf").exists()


def test_two_ranks_give_one_ranks_scores(arguments, tmp_path):
    command = [*arguments(), *SMALL, "probe.captions=3"]
    alone = probe(*command, "cache=alone").metrics
    subprocess.run([sys.executable, "-m", "lit_hallu.probe", *command, "trainer.devices=2", "out=two"], check=True)
    together = json.loads((tmp_path / "two" / "results.json").read_text())["metrics"]
    assert {k: v["value"] for k, v in together.items()} == pytest.approx(
        {k: v["value"] for k, v in alone.items()}, abs=1e-3
    )


def test_classes_without_data_are_named(arguments):
    with pytest.raises(UserError, match="no class unicorn"):
        probe(*arguments(), "probe.classes=dog,unicorn")
    with pytest.raises(UserError, match=r"dog has \d+ training photos"):
        probe(*arguments(), "probe.classes=[Dog]")


def test_jensen_shannon_agrees_with_scipy():
    one, other = torch.randn(2, 5, 40, generator=torch.Generator().manual_seed(0)) * 4
    expected = jensenshannon(one.softmax(1), other.softmax(1), axis=1) ** 2
    assert jensen_shannon(one, other).numpy() == pytest.approx(expected, abs=1e-5)
    assert jensen_shannon(torch.tensor([0, -200.0]), torch.tensor([-200.0, 0])) == pytest.approx(math.log(2))


def test_cooccurrence_rates_and_the_control_for_common_words():
    training = torch.tensor([[1.0, 1, 0], [1, 0, 0], [1, 1, 0], [1, 0, 1]])
    rates = cooccurrence.cooccurrence_rates(training, torch.tensor([[1.0, 0, 0], [1, 0, 1]]))
    assert rates[:, 1].tolist() == [0.5, 0.25]

    torch.manual_seed(0)
    common, used = torch.rand(30), torch.rand(200, 30) > 0.1
    rates, logits = (common + 0.1 * torch.randn(200, 30) for _ in range(2))
    centred = (cooccurrence._centred(values, used) for values in (rates, logits))
    assert cooccurrence.correlation(range(200), rates, logits, used).values()["r"] > 80
    assert abs(cooccurrence.correlation(range(200), *centred, used).values()["r"]) < 5


def test_the_command_writes_everything_and_a_second_run_needs_no_backbone(arguments, monkeypatch):
    trained = fit(*arguments(), "trainer.max_epochs=1")
    command = [*arguments(), *SMALL, f"head={trained.folder}"]
    results = probe(*command)
    for name in ("layers", "logit_lens", "cooccurrence", "position", "words"):
        assert (results.folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (results.folder / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    with (results.folder / "logit_lens.csv").open() as file:
        lens = {(row["head"], row["layer"], row["kind"]): row["value"] for row in csv.DictReader(file)}
    assert lens["untouched", "4", "original"] != lens["trained", "4", "original"]
    events = EventAccumulator(str(results.folder / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("layers/last/accuracy")] == [1, 2, 3, 4]
    assert events.Scalars("probe/best_accuracy")[0].value == pytest.approx(
        results.metrics["probe/best_accuracy"]["value"]
    )
    skipped = results.provenance["probe"]["skipped"]
    assert skipped and next(iter(skipped)) in str(results)
    assert str(results).endswith(f"Run folder: {results.folder}\nReport: {results.folder / 'report.html'}")
    page = (results.folder / "report.html").read_text()
    places = [
        page.index(part) for part in ("Probes of", "50 is chance", "The best probe", "Probes by layer", "Skipped")
    ]
    assert places == sorted(places)

    monkeypatch.setattr("lit_hallu.backbone.loader.load_model", None)
    assert probe(*command).metrics == results.metrics
