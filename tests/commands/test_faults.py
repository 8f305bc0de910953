"""Real commands that are killed, interrupted, short of disk, or side by side.

$KILLS sets how many kills to try, spread over the stages. The default is one for each.
"""

import multiprocessing
import os
import random
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

from lit_hallu.caption import caption
from lit_hallu.commands import cli
from lit_hallu.commands.jobs import JobRunner
from lit_hallu.commands.runs import locked
from lit_hallu.commands.trainer import tensorboard_logger
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.files import read_json, write_bytes
from lit_hallu.fit import fit
from lit_hallu.messages import Exchange, Prompt
from tests.conftest import tiny_arguments
from tests.full_disk import file_limit

resource = pytest.importorskip("resource", reason="needs POSIX signals and limits")

# Each stage starts when its file appears.
STAGES = {"mining": "config.yaml", "caching": "mined.jsonl", "training": "tensorboard", "evaluation": "answers"}
KILLS = int(os.environ.get("KILLS", len(STAGES)))
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["tests.commands.test_faults", "lit_hallu.commands.training", "transformers.models.llava.modeling_llava"]
)


def command_line(arguments, place, limit):
    """What `python -m lit_hallu.fit` does, without the seconds that its imports take."""
    os.chdir(place)
    log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for stream in (1, 2):
        os.dup2(log, stream)
    if limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv[1:] = arguments
    cli.main(fit, None)


def start(arguments, place, limit=None):
    place.mkdir(exist_ok=True)
    process = PROCESSES.Process(target=command_line, args=(arguments, place, limit), daemon=True)
    process.start()
    return process


def finish(process):
    process.join(200)
    assert process.exitcode is not None, "the command hangs"
    return process.exitcode


def wait_for(path, process):
    while not path.exists():
        assert process.is_alive() or path.exists(), (path.parent.parent / "log").read_text()
        time.sleep(0.002)
    return time.monotonic()


def steps_taken(folder):
    events = (event for path in folder.glob("tensorboard/events*") for event in EventFileLoader(str(path)).Load())
    return sum(value.tag == "train/loss" for event in events for value in event.summary.value)


@pytest.fixture(scope="module")
def command(tiny, coco):
    return [*tiny_arguments(tiny("llava"), coco, "cache"), "model.batch_size=4", "trainer.max_epochs=3", "out=run"]


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    """The run's folder, and how long each stage took."""
    place = tmp_path_factory.mktemp("unbroken")
    process = start(command, place)
    times = [wait_for(place / "run" / name, process) for name in (*STAGES.values(), "results.json")]
    assert finish(process) == 0
    return place / "run", {stage: times[at + 1] - times[at] for at, stage in enumerate(STAGES)}


def assert_same_end(folder, expected):
    """To rounding, since a batch that was half stored is finished in other company."""
    torch.testing.assert_close(
        *(load_file(each / "head.safetensors") for each in (folder, expected)), atol=2e-5, rtol=0
    )
    assert read_json(folder / "results.json")["metrics"] == read_json(expected / "results.json")["metrics"]


def assert_continues(command, place, expected):
    """No stored entry is computed again, and at most one epoch is repeated."""
    shards = {path: path.stat().st_ino for path in place.glob("cache/**/*.safetensors")}
    assert finish(start(command, place)) == 0, (place / "log").read_text()
    assert_same_end(place / "run", expected)
    assert [path for path, inode in shards.items() if path.stat().st_ino != inode] == []
    assert 0 < steps_taken(place / "run") <= steps_taken(expected) * 4 / 3
    assert not list(place.rglob("*.part*"))


def stop(command, place, unbroken, stage, number, share):
    process = start(command, place)
    wait_for(place / "run" / STAGES[stage], process)
    time.sleep(share * unbroken[1][stage])
    if process.is_alive():
        os.kill(process.pid, number)
    return finish(process)


@pytest.mark.parametrize("trial", range(KILLS))
def test_a_kill_loses_at_most_a_batch_or_an_epoch(trial, command, unbroken, tmp_path):
    stage = list(STAGES)[trial % len(STAGES)]
    code = stop(command, tmp_path, unbroken, stage, signal.SIGKILL, random.Random(trial).random())
    assert code == -signal.SIGKILL or stage == "evaluation"  # which may have ended sooner this time
    assert_continues(command, tmp_path, unbroken[0])


@pytest.mark.parametrize("stage", STAGES if len(STAGES) < KILLS else ["training"])
def test_ctrl_c_stops_without_a_traceback(stage, command, unbroken, tmp_path):
    assert stop(command, tmp_path, unbroken, stage, signal.SIGINT, 0.4) == 1
    assert "Traceback" not in (tmp_path / "log").read_text()
    assert_continues(command, tmp_path, unbroken[0])


@pytest.mark.parametrize(("limit", "file"), [(20_000, "safetensors"), (100_000, "last.ckpt")])
def test_a_full_disk_is_named_and_nothing_is_lost(limit, file, command, unbroken, tmp_path):
    """A limit on the size of files makes a write fail halfway, as a full disk does."""
    assert finish(start(command, tmp_path, limit)) == 1
    log = (tmp_path / "log").read_text()
    assert "Traceback" not in log
    assert log.splitlines()[-1].startswith("Error: Cannot write")
    assert file in log.splitlines()[-1]
    assert_continues(command, tmp_path, unbroken[0])


def test_a_full_disk_under_tensorboard_names_the_event_file(tmp_path):
    logger = tensorboard_logger(tmp_path)
    with file_limit(1000), pytest.raises(UserError, match=r"Cannot write .*tensorboard/events\.out.*too large"):
        for step in range(100):
            logger.log_metrics({"train/loss": 1.0}, step)
    assert 10 < steps_taken(tmp_path) == step


@pytest.mark.parametrize(("run", "file"), [(evaluate, "chair.baseline.partial"), (caption, "captions.partial")])
def test_a_full_disk_names_the_file_of_answers(run, file, arguments, pictures, monkeypatch):
    """The second time the replies are in the cache, so that only the run folder is written to."""
    model, data, *others = arguments()
    own = [data, "benchmarks=[chair]"] if run is evaluate else [f"images={pictures[0].path.parent}"]
    run(model, *others, *own)
    monkeypatch.setattr("lit_hallu.commands.runs.write_bytes", lambda *_: None)
    with file_limit(100), pytest.raises(UserError, match=f"Cannot write .*{file}"):
        run(model, *others, *own)


def comparisons_row(arguments, place):
    os.chdir(place)
    JobRunner().run("fit", arguments)


def test_a_rows_fit_ends_when_its_comparison_is_killed(command, unbroken, tmp_path):
    comparison = PROCESSES.Process(target=comparisons_row, args=(command, tmp_path), daemon=True)
    comparison.start()
    wait_for(tmp_path / "run/config.yaml", comparison)
    (row,) = psutil.Process(comparison.pid).children()
    comparison.kill()
    with suppress(psutil.NoSuchProcess):
        while row.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
    assert not (tmp_path / "run/results.json").exists()
    assert_continues(command, tmp_path, unbroken[0])


def test_what_a_kill_left_is_removed_and_what_others_write_is_not(tmp_path):
    left = ["run/sheet/images/.lit_hallu-1.part", "run/.lit_hallu-2.part/a", "run/cache/tensors/.lit_hallu-3.part"]
    others = ["run/inner/run.json", "run/inner/.lit_hallu-4.part", "run/cache/.lit_hallu-5.part"]
    for name in left + others:
        write_bytes(tmp_path / name, b"")
    with locked(Path("run"), Path("run/cache")):
        os.utime(others[-1], (1, 1))
    assert [name for name in left + others if Path(name).exists()] == others


def test_two_runs_share_a_cache_and_then_survive_truncated_shards(command, unbroken, tmp_path):
    shared = [*command, f"cache={tmp_path / 'cache'}"]
    runs = [start(shared, tmp_path / name) for name in "ab"]
    wait_for(tmp_path / "a/run/config.yaml", runs[0])
    with pytest.raises(UserError, match="Another process is running"):
        fit(*shared, "out=a/run")
    assert list(map(finish, runs)) == [0, 0]
    for path in sorted(Path("cache").rglob("*.safetensors"))[::3]:
        os.truncate(path, path.stat().st_size // 2)
    fit(*shared, "out=c/run")
    for name in "abc":
        assert_same_end(tmp_path / name / "run", unbroken[0])


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_a_checkpoint_that_holds_code_is_refused(command, unbroken, tmp_path):
    shutil.copytree(unbroken[0].parent, tmp_path, dirs_exist_ok=True)
    torch.save(torch.load("run/last.ckpt", weights_only=True) | {"extra": Payload()}, "run/last.ckpt")
    with pytest.raises(UserError, match=r"Cannot read .*last\.ckpt"):
        fit(*command)
    assert not Path("unpickled").exists()


def test_states_whose_reply_a_kill_has_lost_stay_as_they_are(backbone_of, pictures):
    backbone, prompt = backbone_of("llava"), Prompt(pictures[0], "Describe.")
    (reply,) = backbone.generate([prompt], 4)
    states = backbone.store.path(backbone.states_key(Exchange(prompt, reply.tokens)))
    inode = states.stat().st_ino
    (lost,) = (path for path in backbone.store.root.rglob("*.safetensors") if "margin" in backbone.store[path.stem])
    lost.unlink()
    assert backbone.generate([prompt], 4) == [reply]
    assert states.stat().st_ino == inode
