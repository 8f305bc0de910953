"""The methods that deliver interventions: steering, and zeroed heads."""

import pytest
import torch

from lit_hallu import Site
from lit_hallu.artifacts import open_trained
from lit_hallu.evaluate import evaluate
from lit_hallu.fit import fit
from tests.backbone.plain_hooks import Plain
from tests.methods.building import method_of
from tests.methods.test_baseline_training import povid_file  # noqa: F401
from tests.methods.test_guard import fail_first

QUICK = ["benchmarks=[chair]", "drift.images=1", "data.max_val=3", "trainer.max_epochs=1"]


def test_the_direction_is_the_mean_difference_and_its_control_has_its_length(arguments, povid_file, tiny):  # noqa: F811
    command = [*arguments(), *povid_file, "method=steer", "tune.strength=3", "guard.max_images=1"]
    method, _, train = method_of(*command)
    (steer,) = train().interventions()
    plain, site = Plain(tiny("llava"), method.backbone.chat), Site(2, tokens="generated")

    def mean(exchange):
        return plain.states(exchange.prompt.picture.path, "What is here?", [site], exchange.answer[:-1])[site].mean(0)

    assert (steer.site, steer.strength) == (site, 3) and method.interventions == [steer]
    expected = torch.stack([mean(pair.chosen) - mean(pair.rejected) for pair in method._pairs]).mean(0)
    torch.testing.assert_close(steer.vector, expected, atol=1e-3, rtol=0)
    (control,) = method_of(*command, "tune.control=true")[2]().interventions()
    assert float(control.vector.norm()) == pytest.approx(float(expected.norm()), rel=1e-3)
    assert abs(torch.cosine_similarity(control.vector, expected, 0)) < 0.5


@pytest.mark.parametrize("method", ["steer", "ablate_heads"])
def test_the_guard_weakens_the_edit_and_its_file_gives_the_runs_scores(
    method,
    arguments,
    povid_file,  # noqa: F811
    monkeypatch,
):
    own = [*povid_file, "tune.strength=4"] if method == "steer" else ["tune.heads=4", "data.forget_samples=3"]
    fail_first(monkeypatch, 2)  # the whole edit, and three quarters of it
    for _ in range(2):  # the second time from the checkpoint
        results = fit(*arguments(), *QUICK, *own, f"method={method}", "out=run")
        delivered = open_trained(results.folder).interventions()
        if method == "steer":
            assert [each.strength for each in delivered] == [2]
        else:
            ranked = results.provenance["training"]["zeroed_heads"]
            assert [[each.site.layer, each.site.head] for each in delivered] == ranked[:2] and len(ranked) == 4
    assert results.metrics != results.baseline
    assert evaluate(*arguments()[1:], "benchmarks=[chair]", "data.max_val=3", "head=run").metrics == results.metrics
