"""Switches of torch that hold during our passes only; and how far two ways to compute one result may differ."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def relative_errors(states: Tensor, expected: Tensor) -> Tensor:
    """For each vector, the distance as a share of the expected one's length."""
    return (states.float() - expected.float()).norm(dim=-1) / expected.float().norm(dim=-1).clamp(min=1e-12)


def agrees(states: Tensor, expected: Tensor) -> bool:
    """Whether rounding explains the difference. In half precision, another batch or kernel rounds much differently."""
    limit = 1e-3 if expected.dtype == torch.float32 else 0.1
    return states.shape == expected.shape and bool(relative_errors(states, expected).mean() < limit)


@contextmanager
def outside_inference_mode() -> Iterator[None]:
    """A tensor that is made during a Trainer's validation could otherwise never enter a training step."""
    grad = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(grad):
        yield


@contextmanager
def own_numerics(device: torch.device) -> Iterator[None]:
    """Undo a Trainer's precision and inference mode, so that a cache key stands for one value.

    cuDNN's attention is off, since it builds a plan for each new shape, and each decoding step has a new one.
    """
    dtype, cudnn = torch.get_default_dtype(), torch.backends.cuda.cudnn_sdp_enabled()
    torch.set_default_dtype(torch.float32)
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        with outside_inference_mode(), torch.autocast(device.type, enabled=False), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_default_dtype(dtype)
        torch.backends.cuda.enable_cudnn_sdp(cudnn)
