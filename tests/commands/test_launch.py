"""Starting and ending the ranks, with the variables that SLURM and torchrun set."""

import pytest
from lightning.pytorch import Trainer

from lit_hallu.errors import UserError
from lit_hallu.ranks import ONE_DEVICE, Ranks, cluster_plugins
from tests.commands.test_distributed import run

ONE_TASK = {
    "SLURM_NTASKS": "1",
    "SLURM_JOB_NAME": "fit",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
    "SLURM_NODEID": "0",
}
EIGHT_TASKS = ONE_TASK | {"SLURM_NTASKS": "8", "SLURM_NTASKS_PER_NODE": "8", "SLURM_STEP_ID": "0"}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "run", "WORLD_SIZE": "8", "RANK": "0", "LOCAL_RANK": "0"}


@pytest.fixture
def variables(monkeypatch):
    return lambda values: [monkeypatch.setenv(*each) for each in values.items()]


def test_one_slurm_task_starts_the_other_rank_and_both_join_their_threads():
    """A thread of gloo's that outlives Python can abort the process."""
    assert run("tests.commands.ending_worker", **ONE_TASK).splitlines() == ["2 ranks; gloo threads at the end: 0"] * 2


@pytest.mark.parametrize(
    ("started", "devices", "nodes"),
    [
        (ONE_TASK, 8, 2),
        (EIGHT_TASKS, 8, 2),
        (EIGHT_TASKS, 1, 1),
        (ONE_TASK | {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "1"}, 8, 2),
        (ONE_TASK | {"SLURM_NTASKS": "16"}, 8, 2),
        (TORCHRUN, 1, 1),
    ],
)
def test_another_number_of_processes_is_refused_with_the_lines_to_use(started, devices, nodes, variables):
    variables(started)
    with pytest.raises(UserError, match=f"#SBATCH --nodes={nodes}\n#SBATCH --ntasks-per-node={devices}\n"):
        Ranks.launch({"accelerator": "cpu", "devices": devices, "num_nodes": nodes}, "fsdp")


def test_a_batch_script_without_srun_does_not_wait_for_tasks_that_nobody_starts(variables):
    variables(ONE_TASK | {"SLURM_NTASKS": "8", "SLURM_NTASKS_PER_NODE": "8", "ENVIRONMENT": "BATCH"})
    assert [each.creates_processes_externally for each in cluster_plugins()] == [False]
    variables({"SLURM_STEP_ID": "0"})
    assert [each.creates_processes_externally for each in cluster_plugins()] == [True]


def test_a_users_trainer_that_would_run_one_rank_of_eight_is_refused(variables):
    variables(ONE_TASK)
    with pytest.raises(UserError, match=r"started 1 process.*8 device"):
        Ranks.of(Trainer(accelerator="cpu", devices=8, strategy="ddp", logger=False))


@pytest.mark.parametrize("started", [EIGHT_TASKS, TORCHRUN])
def test_the_default_device_is_refused_too_under_a_launcher_of_many(started, variables):
    variables(started)
    with pytest.raises(UserError, match="has started 8 process"):
        Ranks.launch(ONE_DEVICE, "auto")
