"""What training costs: its time, and its peak memory."""

import time
from typing import Any

import psutil
import torch
from lightning.pytorch import Callback, Trainer


def memory_in_use(device: torch.device) -> int:
    """On CUDA the peak since the last reset; elsewhere the process's resident memory now."""
    return torch.cuda.max_memory_allocated(device) if device.type == "cuda" else psutil.Process().memory_info().rss


class TrainingCost(Callback):
    """Counts the steps and the reading of their data, and not the scoring between epochs."""

    def __init__(self) -> None:
        self.seconds, self.peak_bytes = 0.0, 0

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        if module.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(module.device)
        self._since = time.perf_counter()

    def on_before_backward(self, trainer: Trainer, module: Any, loss: Any = None) -> None:
        self.peak_bytes = max(self.peak_bytes, memory_in_use(module.device))

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        self.on_before_backward(trainer, module)
        now = time.perf_counter()
        self.seconds, self._since = self.seconds + now - self._since, now

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "peak_bytes": self.peak_bytes}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds, self.peak_bytes = state_dict["seconds"], state_dict["peak_bytes"]
