import math

import pytest
import torch
from sklearn.metrics import roc_auc_score

from lit_hallu import metrics
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.metrics.ranking import auroc, best_threshold

# The Obliviate paper's Table 1: right yeses and right noes of 500 each; accuracy, precision, recall, PBO, F1, TNR.
TABLE_1 = {
    "LLaVA-1.5-7B": (477, 245, 72.20, 65.16, 95.40, 23.20, 77.44, 49.00),
    "LLaVA-1.5-13B": (472, 255, 72.70, 65.83, 94.40, 21.70, 77.57, 51.00),
    "LLaVA-1.5-MoF-13B": (449, 264, 71.30, 65.55, 89.80, 18.50, 75.78, 52.80),
    "LLaVA-NeXT-7B": (464, 331, 79.50, 73.30, 92.80, 13.30, 81.91, 66.20),
    "LLaVA-NeXT-13B": (472, 329, 80.10, 73.41, 94.40, 14.30, 82.59, 65.80),
    "InternVL2-4B": (447, 322, 76.90, 71.52, 89.40, 12.50, 79.47, 64.40),
    "InternVL2-8B": (424, 321, 74.50, 70.32, 84.80, 10.30, 76.88, 64.20),
    "InternVL2-26B": (435, 326, 76.10, 71.43, 87.00, 10.90, 78.45, 65.20),
    "Qwen2-VL-2B": (442, 471, 91.30, 93.84, 88.40, -2.90, 91.04, 94.20),
    "Qwen2-VL-7B": (481, 389, 87.00, 81.25, 96.20, 9.20, 88.10, 77.80),
    "Qwen2-VL-72B": (473, 321, 79.40, 72.55, 94.60, 15.20, 82.12, 64.20),
}


@pytest.mark.parametrize("model", TABLE_1)
def test_table_1_follows_from_its_counts(model):
    right_yes, right_no, *expected = TABLE_1[model]
    kinds = (metrics.Accuracy, metrics.Precision, metrics.Recall, metrics.PBO, metrics.F1, metrics.TNR)
    for kind, value in zip(kinds, expected, strict=True):
        metric = kind()
        metric.update(["Yes."] * right_yes + ["No."] * (500 - right_yes), ["yes"] * 500)
        metric.update(torch.arange(500) >= right_no, torch.zeros(500))
        assert metric.compute() == pytest.approx(value, abs=0.006), kind


def test_always_yes_and_unparsed_answers():
    assert metrics.PBO()(["Yes"] * 4, [1, 0, 1, 0]) == 50
    scores = metrics.YesNo()(["maybe", ""], ["yes", "no"])
    assert [scores[key] for key in ("accuracy", "recall", "tnr", "f1", "unparsed")] == [0, 0, 0, 0, 100]


@pytest.mark.parametrize(("answers", "labels"), [(["Yes"], ["dog"]), (["Yes"], [1, 0]), (torch.tensor([0.7]), [1])])
def test_bad_labels_and_probabilities_are_refused(answers, labels):
    with pytest.raises(ValueError):
        metrics.TNR().update(answers, labels)


def test_caption_scores_by_hand():
    captions, truths = (
        ["A dog and a dog and a cat.", "a man sits here a man sits here", ""],
        [{"dog", "bus"}, {"person"}, {"cup"}],
    )
    expected = {
        metrics.ChairS: 100 / 3,
        metrics.ChairI: 100 / 5,
        metrics.ObjectPrecision: 200 / 3,
        metrics.ObjectRecall: 50,
        metrics.ObjectF1: 400 / 7,
        metrics.CaptionLength: 16 / 3,
        metrics.Repetition: 100 * 2 / 10,
    }
    assert {kind: float(kind()(captions, truths)) for kind in expected} == pytest.approx(expected)
    scores = metrics.Chair()(captions, truths, [True, True, False])
    assert (scores["truncated"], scores["empty"]) == pytest.approx((200 / 3, 100 / 3))
    assert math.isnan(metrics.ChairI()([""], [{"dog"}]))


def test_auroc_agrees_with_scikit_learn_on_ties_weights_and_large_margins():
    generator = torch.Generator().manual_seed(0)
    labels = torch.rand(200, generator=generator) > 0.4
    margins = (torch.randn(200, generator=generator) + labels).round() + 30
    weights = torch.randint(3, (200,), generator=generator).float()
    assert metrics.AUROC()(margins, labels) == pytest.approx(100 * roc_auc_score(labels, margins), abs=1e-3)
    assert auroc(margins, labels, weights) == pytest.approx(100 * roc_auc_score(labels, margins, sample_weight=weights))


def test_the_best_threshold_lies_between_the_classes():
    assert best_threshold(torch.tensor([1.0, 2, 3, 5, 6, 0]), torch.tensor([0, 0, 0, 1, 1, 1]).bool()) == 4


def rate(images, hits):
    return Measurement.of_counts(images, [(hit, 1) for hit in hits], lambda total: {"rate": total[:, 0] / total[:, 1]})


def test_intervals_resample_images_and_not_questions():
    hits = [1, 0] * 200
    alone = rate(range(400), hits).estimates()["rate"]
    assert (alone["low"], alone["high"]) == pytest.approx((0.5 - 1.96 * 0.025, 0.5 + 1.96 * 0.025), abs=0.005)
    assert rate([*range(400)] * 5, hits * 5).estimates()["rate"] == pytest.approx(alone)


def test_a_paired_change_sees_what_two_separate_intervals_would_hide():
    before, after = rate(range(400), [1] * 200 + [0] * 200), rate(range(400), [1] * 190 + [0] * 210)
    assert after.estimates()["rate"]["high"] > before.estimates()["rate"]["value"]
    assert after.minus(before).estimates()["rate"]["high"] < 0
    with pytest.raises(ValueError, match="same items"):
        after.minus(rate(range(1, 401), [0] * 400))


def test_one_image_gives_no_interval():
    assert rate([7, 7], [1, 0]).estimates()["rate"] == {"value": 0.5, "low": None, "high": None, "n": 1}


def test_a_mention_of_an_unchecked_class_is_neither_true_nor_false():
    scores = metrics.Chair()(["A dog, a cat and a sofa."], [{"dog"}], unknown=[{"Sofa"}])
    assert (scores["chair_i"], scores["precision"]) == (50, 50)
    assert math.isnan(metrics.ChairI()(["A cat."], [{"dog"}], unknown=[{"cat"}]))


def test_metrics_say_which_way_is_better():
    kinds = (metrics.TNR, metrics.AUROC, metrics.ObjectRecall, metrics.ChairI, metrics.PBO)
    assert [kind.higher_is_better for kind in kinds] == [True, True, True, False, None]


def test_a_metrics_measurement_starts_from_what_it_computes():
    metric = metrics.YesNo()
    metric.update(["Yes", "No"], ["no", "no"])
    metric.update(["Yes", "maybe", "Yes"], ["yes", "yes", "no"])
    computed = {key: float(value) for key, value in metric.compute().items()}
    assert metric.measurement(["a", "a", "b", "c", "c"]).values() == pytest.approx(computed)


def test_joined_measurements_share_one_bootstrap_over_all_their_images():
    joined = Measurement.join(rate([1, 2], [1, 0]).prefixed("a/"), rate([2, 3, 4], [1, 1, 0]).prefixed("b/"))
    means = Measurement.of_means(
        [1, 2, 3, 4], [{"a/rate": 1}, {"a/rate": 0, "b/rate": 1}, {"b/rate": 1}, {"b/rate": 0}]
    )
    torch.testing.assert_close(joined.draws(), means.draws(), equal_nan=True)
