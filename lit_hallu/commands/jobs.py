"""Runs commands in processes of their own, for sweeps and comparisons."""

import os
import subprocess
import sys
from collections.abc import Sequence

import torch

from lit_hallu.processes import PARENT


class JobRunner:
    """Each job gets a new process, so its peak memory is its own, and its failure spares the others.

    Args:
        parallel: how many threads call `run` at once. Their jobs share the cores.
        quiet: whether to hide the results that the jobs print.
    """

    def __init__(self, parallel: int = 1, quiet: bool = False) -> None:
        self._environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), PARENT: str(os.getpid())}
        if parallel > 1:
            self._environment["OMP_NUM_THREADS"] = str(max(torch.get_num_threads() // parallel, 1))
        self._output = subprocess.DEVNULL if quiet else None
        self._processes: list[subprocess.Popen[bytes]] = []
        self._stopped = False

    def run(self, command: str, arguments: Sequence[str]) -> bool:
        """Waits for the job, and returns whether it ended well."""
        if self._stopped:
            return False
        line = [sys.executable, "-m", f"lit_hallu.{command}", *arguments]
        process = subprocess.Popen(line, stdout=self._output, env=self._environment)
        self._processes.append(process)
        return process.wait() == 0

    def stop(self) -> None:
        """Ends the running jobs, and starts no more."""
        self._stopped = True
        for process in self._processes:
            process.terminate()
