"""The same command goes on with the run folders that version 0.3.0 wrote."""

from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.fit import fit
from tests.stored import FLOORS, SHARED, STEPS, unpack

CEILINGS = ["guard.max_length=100", "guard.max_truncated_rise=100"]
COMMAND = [*SHARED, *FLOORS, *STEPS, *CEILINGS]


@pytest.fixture(autouse=True)
def _stored(tmp_path):
    unpack("format2", tmp_path)


def test_a_stopped_run_is_found_and_resumes_to_the_same_head():
    (folder,) = Path("checkpoints").iterdir()
    assert fit(*COMMAND).folder == folder.resolve()
    torch.testing.assert_close(*(load_file(f"{each}/head.safetensors") for each in (folder, "obliviate")))


@pytest.mark.parametrize("change", ["unlearn.alpha=0.1", "unlearn.average=sample", "data.max_val=2"])
def test_another_setting_is_another_run(change):
    with pytest.raises(UserError, match=f"differs in {change.partition('=')[0]}"):
        fit(*COMMAND, change, "out=obliviate")


def test_other_training_photos_are_another_run():
    Path("coco/train2017/000000000002.jpg").write_bytes(Path("coco/train2017/000000000002.jpg").read_bytes() + b" ")
    with pytest.raises(UserError, match="differs in the training data"):
        fit(*COMMAND, "out=obliviate")


def test_its_config_keeps_its_loss():
    fit("recipe=obliviate/config.yaml", *CEILINGS, "benchmarks=[]", "trainer.max_epochs=1", "out=again")
    assert yaml.safe_load(Path("again/config.yaml").read_text())["unlearn"]["average"] == "batch"


def test_its_results_are_kept_when_it_is_run_again():
    stored = Path("plain/results.json").read_bytes()
    evaluate(*SHARED, "out=plain")
    assert Path("plain/earlier/1/results.json").read_bytes() == stored != Path("plain/results.json").read_bytes()
