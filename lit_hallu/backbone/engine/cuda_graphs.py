"""Decoding steps of fixed shapes, which are recorded once as a CUDA graph and then replayed.

A 7B model's step launches over a thousand kernels, and with few rows Python takes longer to launch them than the GPU
does to run them. A graph reads and writes fixed addresses, so it lasts until the key/value cache moves.
"""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from lit_hallu.backbone.engine.kv_cache import KVCache
from lit_hallu.backbone.engine.memory import is_out_of_memory
from lit_hallu.backbone.numerics import agrees

# From the rotary positions and the model's other inputs, to the final states.
Body = Callable[[Tensor, dict[str, Any]], Tensor]
Step = Callable[[], Tensor]

_PATIENCE = 3  # steps of one shape that run as usual first, since short answers would not repay a recording
_CHECKED = 2  # replays that are compared with the usual pass. The second has other inputs than the recording had

log = logging.getLogger(__name__)


def _record_on_cuda(step: Step, device: torch.device) -> Step:
    """As torch's notes on CUDA graphs ask, the step first runs on a side stream."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device):
        side, main = torch.cuda.Stream(), torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            step()
        main.wait_stream(side)
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            output = step()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay


# By the type of device.
RECORDERS: dict[str, Callable[[Step, torch.device], Step]] = {"cuda": _record_on_cuda}


class _WithoutHost(TorchDispatchMode):
    """Refuses what a graph cannot hold, such as the routing of a mixture of experts. A failed capture is not undone."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        devices = {each.device for each in (*args, output) if isinstance(each, Tensor) and each.ndim}
        by_mask = func is torch.ops.aten.index.Tensor and any(i is not None and i.dtype == torch.bool for i in args[1])
        by_value = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
        if len(devices) > 1 or (by_mask if func is torch.ops.aten.index.Tensor else by_value):
            raise RuntimeError(f"{func} waits for the host")
        return output


class _FixedStep:
    """One token for each of the cache's first `size` places. A place without a row reads its own column alone."""

    def __init__(self, cache: KVCache, size: int) -> None:
        positions = cache.positions
        self.ids, self.rotary = positions.new_zeros(size, 1), positions.new_zeros(1, size, 1)
        self.column = positions.new_zeros(1)
        self.mask = positions.new_zeros(size, 1, 1, positions.shape[1], dtype=torch.bool)
        self.inputs = {"input_ids": self.ids, "attention_mask": self.mask, "cache": cache.fixed(size, self.column)}
        self.replay: Step | None = None
        self.steps = 0

    def load(self, cache: KVCache, ids: Tensor, rotary: Tensor) -> None:
        rows = len(ids)
        self.ids[:rows], self.rotary[:, :rows] = ids, rotary
        self.column.fill_(cache.end - 1)
        self.mask.zero_()
        self.mask[:rows, 0, 0] = cache.positions >= 0
        self.mask[..., cache.end - 1] = True


class GraphedSteps:
    """Replays a model's decoding steps. Once one cannot be recorded, or replays wrongly, all run as usual.

    Rows are rounded up to a power of two, so that one graph serves while replies end and begin.
    """

    def __init__(self) -> None:
        self.fault = ""
        self.replays = 0

    def run(self, body: Body, cache: KVCache, rotary: Tensor, inputs: dict[str, Any]) -> Tensor:
        """`body(rotary, inputs)`, for one token in each row of the cache, which has reserved its column."""
        ids = inputs["input_ids"]
        if self.fault or ids.device.type not in RECORDERS:
            return body(rotary, inputs)
        size = min(1 << (len(ids) - 1).bit_length(), cache.places)
        fixed = cache.until_moved[size] = cache.until_moved.get(size) or _FixedStep(cache, size)
        fixed.steps += 1
        if fixed.steps <= _PATIENCE:
            return body(rotary, inputs)
        fixed.load(cache, ids, rotary)
        if not (replay := fixed.replay or self._record(body, fixed)):
            return body(rotary, inputs)
        states = replay()[: len(ids)].clone()
        self.replays += 1
        if self.replays > _CHECKED:
            cache.mark_written()
            return states
        expected = body(rotary, inputs)  # it writes the same column again
        if not agrees(states[:, 0], expected[:, 0]):
            self._give_up("a replay gave other states than the usual pass")
        return expected

    def _record(self, body: Body, fixed: _FixedStep) -> Step | None:
        rotary, inputs = fixed.rotary, fixed.inputs
        try:
            if not self.replays:
                with _WithoutHost():
                    body(rotary, inputs)
            fixed.replay = RECORDERS[rotary.device.type](lambda: body(rotary, inputs), rotary.device)
        except (TypeError, ValueError, IndexError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise
            self._give_up(str(error))
        return fixed.replay

    def _give_up(self, fault: str) -> None:
        self.fault = fault
        log.info("Decoding goes on without CUDA graphs, because %s.", fault)
