"""What every benchmark gets from the base class and the suite, a user's own included."""

from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch
import torchmetrics

from lit_hallu import metrics
from lit_hallu.benchmarks.base import Benchmark, Item
from lit_hallu.benchmarks.captions.chair import ChairBenchmark
from lit_hallu.benchmarks.questions.popev2 import Popev2Benchmark
from lit_hallu.benchmarks.suite import Suite
from lit_hallu.compare import compare
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.published import pope
from lit_hallu.errors import Unavailable
from lit_hallu.evaluate import evaluate
from lit_hallu.fit import fit
from lit_hallu.messages import Reply
from lit_hallu.reporting.results import draws_of
from lit_hallu.score import score
from tests import tiny_data

OWN = f"{__name__}.Letters"


@dataclass
class Letters(Benchmark):
    factor: int = 1

    def load(self, data):
        self.items = [Item(f"p{p.id}", p.id, "What?", p.picture, {"answer": "a label"}) for p in data.val_photos]
        return self

    def score(self, replies):
        return self.means(replies, [{"count": self.factor * len(reply.text)} for reply in replies])


class Says:
    def __init__(self, *texts):
        self.texts = texts

    def generate(self, prompts, *_):
        return [Reply(self.texts[at % len(self.texts)], False, margin=at % 5 - 2.0) for at in range(len(prompts))]


@pytest.fixture
def data(coco):
    return Dataset(coco, cache="cache")


def test_a_users_benchmark_is_evaluated_and_scored_again(arguments, coco):
    once = evaluate(*arguments(), f"benchmarks={OWN}")
    again = score(
        f"benchmark={OWN}", f"answers={once.folder}", f"references={coco}", "benchmarking.factor=2", "cache=c"
    )
    assert again.metrics["letters/count"]["value"] == pytest.approx(2 * once.metrics["letters/count"]["value"])
    assert once.metrics["letters/count"]["value"] > 0


def test_a_users_benchmark_is_in_fit_and_compare(arguments):
    results = fit(*arguments(), f"benchmarks={OWN}", "trainer.max_epochs=1")
    assert results.change.keys() == {"letters/count"}
    plain = evaluate(*arguments(), f"benchmarks={OWN}")
    table = (compare(f"runs=[{plain.folder},{results.folder}]", "cache=cache").folder / "table.md").read_text()
    assert f"{results.metrics['letters/count']['value']:.1f}" in table


def test_no_benchmark_sees_thinking(data):
    class AsksItself(Letters):
        def ask(self, items, model, head):
            return model.generate(items)

    model = Says("<think>A cat, a bus?</think>Hm")
    _, outcomes = Suite(data, [Letters, AsksItself(), "chair"]).run(Path("run"), model)
    assert outcomes["letters"].values() == outcomes["asks_itself"].values() == {"count": 2}
    assert outcomes["chair"].values()["chair_s"] == 0
    assert outcomes["chair"].answers[0]["raw_answer"] == model.texts[0]


def test_what_the_data_cannot_serve_is_left_out_unless_it_was_asked_for(data, monkeypatch):
    monkeypatch.setattr(Dataset, "has_boxes", lambda *_: False)
    suite = Suite(data)
    assert list(suite.benchmarks) == ["chair"]
    assert "POPEv2 is left out" in suite.notes[0]
    with pytest.raises(Unavailable, match="boxes"):
        Suite(data, ["popev2"])


def test_all_official_pairs_are_kept_out_of_training_whatever_max_val(coco):
    data = Dataset(coco, max_val=1, cache="cache")
    benchmark = Popev2Benchmark(str(tiny_data.write_popev2(Path("test.parquet"), [1, 2, 3]))).load(data)
    assert len(benchmark.pairs) == 1
    assert min(photo.id for photo in data.train_photos) == 4


@pytest.mark.parametrize(
    ("name", "metric", "keys"),
    [
        ("popev2", "YesNo", ["tnr", "pbo"]),
        ("pope", "YesNo", ["tnr", "random/pbo"]),
        ("chair", "Chair", ["chair_s", "chair_i"]),
        ("object_halbench", "Chair", ["response_rate", "mention_rate"]),
    ],
)
def test_scores_and_intervals_come_from_the_torchmetrics_classes(name, metric, keys, data, monkeypatch):
    monkeypatch.setattr(pope, "POSITIVES", 1)  # the tiny photos have few classes
    benchmark, kind = Suite(data, [name]).benchmarks[name], getattr(metrics, metric)
    model = Says("Yes, a dog.", "No", "A cat and a bus, maybe.", "No")

    def draws():
        return draws_of({name: benchmark.run(model)})

    before, formulas = draws(), kind.scores
    doubled = staticmethod(lambda counts: {key: 2 * value for key, value in formulas(counts).items()})
    monkeypatch.setattr(kind, "scores", doubled)
    after = draws()
    assert issubclass(kind, torchmetrics.Metric)
    for key in (f"{name}/{key}" for key in keys):
        assert before[key].values.nan_to_num().any(), key
        torch.testing.assert_close(after[key].values, 2 * before[key].values, equal_nan=True)


def test_chair_ignores_classes_that_nobody_checked(data):
    photo = replace(data.val_photos[0], boxes={"dog": ()}, captions=(), absent=frozenset({"cat"}))
    outcome = ChairBenchmark.of_photos([photo], data.val_lexicon, "?", 9).run(Says("A dog, a cat and a bus."))
    assert "bus" in data.val_lexicon.classes
    assert (outcome.values()["chair_i"], outcome.answers[0]["hallucinated"]) == (50, ["cat"])
