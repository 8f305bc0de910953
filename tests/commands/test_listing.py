"""`lit-hallu runs`."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lit_hallu.errors import UserError
from lit_hallu.files import read_json, write_json
from lit_hallu.runs import runs
from tests.stored import unpack


@pytest.fixture(autouse=True)
def _stored(tmp_path):
    unpack("format2", tmp_path)


def by_folder(*arguments):
    return {run.folder.as_posix(): run for run in runs(*arguments)}


def test_each_run_has_its_state_and_main_figures():
    listed = by_folder()
    assert listed.keys() == {"plain", "obliviate", "tilt", "lora", "audit", "calibration", "checkpoints/fit-d66a1f70"}
    assert [name for name, run in listed.items() if run.state != "finished"] == ["checkpoints/fit-d66a1f70"]
    run, metrics = listed["tilt"], read_json(Path("tilt/results.json"))["metrics"]
    assert (run.command, run.model, run.treatment) == ("fit", "model", "tilt")
    assert {"chair/chair_i", "chair/recall", "popev2/tnr"} <= run.figures.keys()
    assert run.figures == {key: metrics[key]["value"] for key in run.figures}
    assert f"chair: chair_i {metrics['chair/chair_i']['value']:.1f}, chair_s" in str(runs())


def test_a_damaged_folder_hides_no_other():
    Path("tilt/results.json").write_text("{")
    write_json(Path("other\x1b[2J/run.json"), [1])
    assert {name for name, run in by_folder().items() if run.state == "unreadable"} == {"tilt", "other\x1b[2J"}
    assert "\x1b" not in str(runs())


def test_the_jobs_of_a_sweep_are_listed_when_it_is_named():
    write_json(Path("sweep/run.json"), {"command": "fit-sweep"})
    shutil.move("tilt", "sweep/job")
    assert "sweep/job" not in by_folder()
    assert by_folder("folder=sweep").keys() == {"sweep", "sweep/job"}
    assert str(runs("folder=coco")) == "There is no run folder here."
    with pytest.raises(UserError, match="folder=absent is not a folder"):
        runs("folder=absent")


def test_it_does_not_import_torch():
    line = [sys.executable, "-X", "importtime", "-m", "lit_hallu", "runs"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "obliviate" in done.stdout
    assert " torch" not in done.stderr
