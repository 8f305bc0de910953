"""Wherever a best one is reported, a tie is called a tie."""

from dataclasses import replace

import pytest
import torch

from lit_hallu import VLM, HalluDataModule
from lit_hallu.commands.calibration import best_verifier
from lit_hallu.reporting.finished import Run, Trial
from lit_hallu.reporting.probe_opening import probe_opening
from lit_hallu.reporting.tables.sweep import write_sweep
from tests.probing.test_probing import quiet_trainer, small


def test_sites_that_tie_are_named_and_scored_by_their_mean(backbone_of, coco):
    vlm, trainer = VLM.of_backbone(backbone_of("llava")), quiet_trainer(max_epochs=1)
    probes, data = small(vlm), HalluDataModule(vlm, root=coco, benchmarks=[])
    trainer.fit(probes, datamodule=data)
    sites = len(probes.selection.sites)
    for best, note, tie in (
        ([1], "The best probe reads the projector, image tokens, with 75.0%", False),
        ([1, 3], "2 sites tie for best, with 75.0% by cross-validation on training photos: projector", True),
        (list(range(sites)), f"No site is best: all {sites} tie", True),
    ):
        validation = torch.full((sites,), 50.0).index_fill(0, torch.tensor(best), 75)
        probes.selection = replace(probes.selection, validation=validation)
        trainer.test(probes, datamodule=data, verbose=False)
        findings = probes.findings
        by_site = [row["value"] for row in findings.tables["layers"] if row["measure"] == "accuracy"]
        assert len(set(by_site)) > 1
        assert findings.metrics["probe/best_accuracy"]["value"] == pytest.approx(
            sum(by_site[at] for at in best) / len(best)
        )
        assert findings.notes[0].startswith(note)
        assert ("sites tie" in probe_opening(findings.metrics, {}, len(findings.best_sites)).sentence) == tie


def test_verifiers_that_tie():
    assert best_verifier({"probe": 70, "checker": 80}) == ("checker", "The best verifier is checker.")
    name, sentence = best_verifier({"token": 60, "probe": 80, "checker": 80})
    assert name == "probe" and sentence.startswith("probe and checker tie")


def test_settings_of_a_sweep_that_tie(tmp_path):
    def job(rate, value):
        estimate = {"value": value, "low": None, "high": None, "n": 7}
        return {"lr": rate}, {"metrics": {"chair/chair_i": estimate}, "provenance": {}}

    write_sweep(tmp_path, [job("1", 5.0), job("2", 9.0), job("3", 5.0)])
    assert "is 5.0, with lr=1 and lr=3, which tie." in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("rival", "choice"), [((50, 4), "alpha = 1 (tie)"), ((50, 5), "alpha = 1"), ((20, 4), "alpha = 1")]
)
def test_trials_of_a_comparison_that_tie(rival, choice, tmp_path):
    trials = [Trial("alpha", 1, True, 9, 50, 4), Trial("alpha", 2, False, 9, *rival), Trial("alpha", 3)]
    assert Run("row", tmp_path, {}, {}, {}, trials).choice == choice
