"""The processes of a run, and the few things that they say to each other."""

import atexit
import gc
import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from lit_hallu.errors import UserError
from lit_hallu.processes import PARENT, end_with_parent

T = TypeVar("T")

# One rank may download a model, or finish a long share of the captions, while the others wait.
_PATIENCE = timedelta(hours=12)
_LAUNCHERS = {"SLURM_NTASKS", "TORCHELASTIC_RUN_ID"}  # the variables by which Lightning knows SLURM and torchrun
ONE_DEVICE = {"accelerator": "auto", "devices": 1, "num_nodes": 1}


@lru_cache(maxsize=1)
def _waiting_group(world: object) -> Any:
    """Long waits go through gloo, which fails as soon as a peer's process ends.

    The strategy's own collectives do not serve: NCCL waits out its time-out, and a Trainer's is only half an hour.
    """
    atexit.register(_close_groups)
    return dist.new_group(backend="gloo", timeout=_PATIENCE)


def _close_groups() -> None:
    """Ends gloo's threads while Python is still whole.

    A thread frees a collective's tensors after the caller has gone on, and needs the GIL for that. If Python has begun
    to shut down by then, the process aborts. The threads are joined when the last reference to their group goes.
    """
    _waiting_group.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()
    gc.collect()


def _slurm_tasks() -> int:
    """How many copies of this command SLURM has started. Without srun, a batch script starts one."""
    without_srun = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    return 1 if without_srun else int(os.environ["SLURM_NTASKS"])


def _how_to_launch(devices: int, nodes: int) -> str:
    sizes = f"trainer.devices={devices} trainer.num_nodes={nodes}"
    return (
        f"Start one process for each device. With SLURM:\n#SBATCH --nodes={nodes}\n"
        f"#SBATCH --ntasks-per-node={devices}\n#SBATCH --gpus-per-node={devices}\n"
        f"srun --kill-on-bad-exit lit-hallu ... {sizes}\n"
        f"With torchrun: --nnodes={nodes} --nproc-per-node={devices}."
    )


def _require_processes(started: int, devices: int, nodes: int) -> None:
    if started != devices * nodes:
        raise UserError(
            f"The launcher has started {started} process(es), but the run is set to {devices} device(s) on each of "
            f"{nodes} node(s). {_how_to_launch(devices, nodes)}"
        )


def cluster_plugins() -> list[Any]:
    """For a Fabric or a Trainer. Where SLURM has started one task, that task starts the other ranks of its node.

    Lightning would take it for the whole run. Its requeueing is off, since that adds a checkpoint from the middle of
    an epoch, from which a resume is not exact.
    """
    from lightning.fabric.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment

    if TorchElasticEnvironment.detect():
        return [TorchElasticEnvironment()]
    if not SLURMEnvironment.detect():
        return []
    return [SLURMEnvironment(auto_requeue=False) if _slurm_tasks() > 1 else LightningEnvironment()]


@dataclass(frozen=True)
class Ranks:
    """This process's place in a run. `sharded` says that the ranks each hold a part of the backbone's weights.

    >>> Ranks().gather("only me")
    ['only me']
    """

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    sharded: bool = False
    nodes: int = 1

    @classmethod
    def of(cls, trainer: Any, sharded: bool = False) -> "Ranks":
        """From a Trainer in or after `setup`, or from a launched Fabric."""
        size, strategy = trainer.world_size, trainer.strategy
        nodes = getattr(strategy, "num_nodes", 1)
        _require_processes(size, getattr(strategy, "num_processes", size), nodes)
        return cls(trainer.global_rank, size, strategy.root_device, sharded and size > 1, nodes)

    @classmethod
    def launch(cls, trainer: dict[str, Any], strategy: str) -> "Ranks":
        """Start the other processes, or join those that torchrun or SLURM started."""
        end_with_parent()  # Lightning's launcher ends the run when a child fails, but not the children with rank 0
        hardware = {key: trainer[key] for key in ONE_DEVICE if key in trainer}
        if hardware == ONE_DEVICE and not (torch.accelerator.is_available() or _LAUNCHERS & os.environ.keys()):
            return cls()  # importing Lightning would take a quarter of a short command's time

        from lightning.fabric import Fabric
        from lightning.fabric.plugins.environments import LightningEnvironment
        from lightning.fabric.strategies import DDPStrategy

        try:
            asked = Fabric(**hardware, plugins=[LightningEnvironment()]).strategy
        except Exception as error:  # Lightning reports absent hardware with several exception types
            raise UserError(f"Cannot run on {hardware}: {error}") from None
        devices, nodes = getattr(asked, "num_processes", 1), getattr(asked, "num_nodes", 1)
        try:
            for launcher in (plugins := cluster_plugins()):
                if launcher.world_size() > 1 or nodes > 1:  # one task can start the ranks of its own node only
                    _require_processes(launcher.world_size(), devices, nodes)
            parallel = DDPStrategy(timeout=_PATIENCE) if isinstance(asked, DDPStrategy) else "auto"
            fabric = Fabric(**hardware, strategy=parallel, plugins=plugins)
            os.environ[PARENT] = str(os.getpid())
            fabric.launch()
        except (RuntimeError, ValueError, OSError) as error:
            raise UserError(f"Cannot run on {hardware}: {error}\n{_how_to_launch(devices, nodes)}") from None
        finally:
            os.environ.pop(PARENT, None)
        return cls.of(fabric, strategy == "fsdp")

    def barrier(self) -> None:
        self.gather(None)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in the order of the ranks."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        with torch.inference_mode(False):  # gloo writes into the tensors from a thread of its own
            dist.all_gather_object(values, value, _waiting_group(dist.group.WORLD))
        return values

    def first(self, work: Callable[[], T]) -> T:
        """Do `work` on rank 0 alone. Every rank gets its result, or its error."""
        if self.size == 1:
            return work()
        try:
            outcome: Any = work() if self.rank == 0 else None
        except Exception as error:
            picklable = isinstance(error, UserError | OSError)
            self._broadcast(error if picklable else RuntimeError(f"Rank 0 failed with {error!r}"))
            raise
        outcome = self._broadcast(outcome)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _broadcast(self, value: T) -> T:
        values = [value]
        with torch.inference_mode(False):
            dist.broadcast_object_list(values, 0, _waiting_group(dist.group.WORLD))
        return values[0]

    def require_shared(self, folder: Path) -> None:
        """Ranks hand their work to each other through files, so all must see the same folder."""
        if self.size == 1:
            return
        folder.mkdir(parents=True, exist_ok=True)
        mark = folder / self.first(lambda: f".{uuid.uuid4().hex}")
        self.first(mark.touch)
        seen = self.gather(mark in folder.iterdir())
        self.first(mark.unlink)
        if not all(seen):
            raise UserError(f"{folder} must be on a file system that all nodes share.")
