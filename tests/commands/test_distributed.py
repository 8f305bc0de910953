"""Real two-process runs on the CPU, with uneven numbers of items and uneven lengths."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from safetensors.torch import load_file

from lit_hallu.files import read_json, read_records
from lit_hallu.fit import fit
from lit_hallu.methods.obliviate.method import Obliviate
from lit_hallu.probe import probe
from tests.probing.test_probing import SMALL
from tests.tiny_models import FAMILIES

TORCHRUN = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m"]


def run(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, "-m", *map(str, arguments)],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr[-5000:]
    return done.stdout


def assert_same_run(folder, expected):
    heads = (load_file(path / "head.safetensors") for path in (folder, expected.folder))
    # A step moves a weight by 3e-3. Adam magnifies the rounding of a gradient that is nearly 0.
    torch.testing.assert_close(*heads, atol=1e-4, rtol=0)
    results = read_json(folder / "results.json")
    for part in ("metrics", "baseline"):
        assert results[part] == {key: pytest.approx(value) for key, value in getattr(expected, part).items()}
    assert read_records(folder / "mined.jsonl") == read_records(expected.folder / "mined.jsonl")


@pytest.mark.parametrize(
    ("strategy", "family", "launcher"),
    [("fsdp", "qwen2_vl", []), ("ddp", "llava", TORCHRUN)],
)
def test_two_ranks_equal_one(strategy, family, launcher, arguments, tmp_path):
    """Seven images are scored and one is held back. The last batch has one sample for the two ranks."""
    command = [*arguments(family), "data.forget_samples=5"]
    output = run(*launcher, "lit_hallu.fit", *command, f"strategy={strategy}", "trainer.devices=2", "cache=own")
    (folder,) = (tmp_path / "checkpoints").iterdir()
    assert output.count("Run folder") == 1
    assert_same_run(folder, fit(*command, "out=single"))


def test_a_run_resumes_with_another_number_of_ranks(arguments, tmp_path, monkeypatch):
    """It stops in one process, and goes on as two nodes on loopback, with the variables that SLURM would set."""
    command = [*arguments("llava_next"), "data.max_val=1"]
    expected = fit(*command, "out=unbroken", "cache=other")
    monkeypatch.setattr(Obliviate, "on_train_epoch_start", lambda self: 1 / (1 - self.current_epoch))
    with pytest.raises(ZeroDivisionError):
        fit(*command, "out=run")
    assert torch.load(tmp_path / "run/last.ckpt")["epoch"] == 0
    job = {
        "SLURM_NTASKS": "2",
        "SLURM_JOB_NAME": "fit",
        "SLURM_LOCALID": "0",
        "SLURM_NTASKS_PER_NODE": "1",
        "OMP_NUM_THREADS": "1",
    }
    job |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port())}

    def node(rank):
        arguments = [*command, "out=run", "strategy=fsdp", "trainer.num_nodes=2"]
        return run("lit_hallu.fit", *arguments, **job, SLURM_PROCID=rank, SLURM_NODEID=rank)

    with ThreadPoolExecutor(2) as pool:
        assert ["Run folder" in output for output in pool.map(node, "01")] == [True, False]
    assert_same_run(tmp_path / "run", expected)


def test_every_family_runs_sharded_with_half_of_the_backbone_on_each_rank(tiny, pictures, tmp_path):
    run("tests.commands.sharded_worker", pictures[0].path.parent, *map(tiny, FAMILIES))
    reports = [report for rank in (0, 1) for report in read_json(tmp_path / f"rank{rank}.json")]
    assert len(reports) == 2 * len(FAMILIES)
    for report in reports:
        assert report["sharded"] == report["whole"]
        assert 0.45 < report["share_read"] < 0.55, report
        assert 0.45 < report["share_held"] < 0.55, report


def test_probing_sharded_equals_one_rank(arguments, tmp_path):
    command = [*arguments("qwen2_5_vl"), *SMALL]
    run("lit_hallu.probe", *command, "strategy=fsdp", "trainer.devices=2", "cache=own", "out=sharded")
    expected = {key: pytest.approx(value, abs=1e-3) for key, value in probe(*command).metrics.items()}
    assert read_json(tmp_path / "sharded/results.json")["metrics"] == expected
