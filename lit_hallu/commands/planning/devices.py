"""The speeds on which the plan's times rest."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from lit_hallu.backbone.engine import free_bytes, linear

# The host's share, which no accelerator shortens. `python -m speed host` measures these.
LAYER_SECONDS, TOWER_LAYER_SECONDS = 0.42e-3, 0.35e-3  # for Python to issue a layer's operations
TOKEN_SECONDS = 0.033e-3  # its work on one row in a decoding step
PREPARING_SECONDS, CHECKING_SECONDS = 12e-3, 3.5e-3  # for an image, on one core
DISK_BANDWIDTH, HASH_BANDWIDTH = 0.8e9, 1.5e9

LINK_BANDWIDTH, NETWORK_BANDWIDTH = 200e9, 25e9  # between the devices of a node, and between nodes
_LAUNCHING = 2.0  # on an accelerator, launching an operation is taken to cost as much as issuing it
_MOST_WORKERS = 4
_SHARE_OF_DATA_SHEET, _SHARE_OF_MEASURED = 0.5, 0.7


@dataclass(frozen=True)
class Device:
    """A whole model reaches `share` of these peaks, in operations and bytes a second."""

    name: str
    on_cpu: bool
    memory: float
    flops: float  # in the backbone's dtype
    fp32_flops: float  # the head's
    bandwidth: float
    share: float
    workers: int = _MOST_WORKERS  # cores that prepare images

    @property
    def issuing(self) -> float:
        return 1.0 if self.on_cpu else _LAUNCHING

    def seconds(self, flops: float = 0, fp32_flops: float = 0, moved_bytes: float = 0) -> float:
        """Computing and moving bytes are added, though they can overlap."""
        return (flops / self.flops + fp32_flops / self.fp32_flops + moved_bytes / self.bandwidth) / self.share

    def __str__(self) -> str:
        source = "its data sheet's" if self.share == _SHARE_OF_DATA_SHEET else "the just measured"
        return (
            f"{self.name}: {self.share:.0%} of {source} {self.flops / 1e12:.3g} TFLOP/s ({self.fp32_flops / 1e12:.3g} "
            f"in fp32, for the head) and {self.bandwidth / 1e9:,.0f} GB/s, with {self.memory / 1e9:.0f} GB free."
        )


def h100(dtype: torch.dtype) -> Device:
    """The SXM card, without sparsity and without TF32."""
    flops = 67e12 if dtype == torch.float32 else 989e12
    return Device("H100 80 GB", False, 80e9, flops, 67e12, 3.35e12, _SHARE_OF_DATA_SHEET)


def _fastest(work: Callable[[], torch.Tensor]) -> float:
    def once() -> float:
        start = time.perf_counter()
        float(work().flatten()[0])  # waits for an accelerator
        return time.perf_counter() - start

    return min(once() for _ in range(4))


def measured(device: torch.device, dtype: torch.dtype) -> Device:
    """From a large product and a large copy, which take under a second."""
    on_cpu = device.type == "cpu"
    side, memory = 768 if on_cpu else 8192, free_bytes(device)

    def flops(kind: torch.dtype) -> float:
        square = torch.randn(side, side, device=device).to(kind)
        return 2 * side**3 / _fastest(lambda: linear(square, square))

    source, target = torch.zeros(2, 2**24 if on_cpu else 2**26, device=device)
    bandwidth = 2 * source.nbytes / _fastest(lambda: target.copy_(source))
    threads = torch.get_num_threads()
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    return Device(
        "this CPU" if on_cpu else name,
        on_cpu,
        memory,
        flops(dtype),
        flops(torch.float32),
        bandwidth,
        _SHARE_OF_MEASURED,
        min(threads, _MOST_WORKERS),
    )
