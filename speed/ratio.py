"""A measured ratio, and the clock."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch

T = TypeVar("T")


@dataclass(frozen=True)
class Ratio:
    work: str
    against: str
    size: str
    ours: float  # seconds
    theirs: float

    def __str__(self) -> str:
        factor = self.theirs / self.ours
        verdict = f"{factor:.3g} times faster" if factor >= 1 else f"{1 / factor:.2f} times the cost"
        return f"| {self.work} | {self.against} | {self.size} | {self.ours:.3g} s | {self.theirs:.3g} s | {verdict} |"


@dataclass(frozen=True)
class Timing:
    """A row without another side."""

    work: str
    size: str
    seconds: float

    def __str__(self) -> str:
        return f"| {self.work} | | {self.size} | {self.seconds:.3g} s | | |"


def clock_name() -> str:
    """On one core the process's CPU seconds, its workers' included, since other jobs on the machine leave them be."""
    return "process_time" if torch.get_num_threads() == 1 and not torch.accelerator.is_available() else "perf_counter"


def timed(work: Callable[[], T]) -> tuple[T, float]:
    """The result, and the seconds until a GPU has finished too."""
    clock = getattr(time, clock_name())
    start, result = clock(), work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, clock() - start
