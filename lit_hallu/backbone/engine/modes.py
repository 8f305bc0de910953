"""Switches that hold during our passes only. Each leaves torch, and the model, as it found them."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# For a linear layer, the factors (up, down) whose product is added to its weight.
Updates = Mapping[nn.Module, tuple[Tensor, Tensor]]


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


def _add_update(up: Tensor, down: Tensor, _: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return output + F.linear(F.linear(arguments[0], down), up)


@contextmanager
def updated(updates: Updates) -> Iterator[None]:
    """Low-rank updates act beside their weights, as in training. Merged into half precision, most would round away."""
    with ExitStack() as hooks:
        for module, factors in updates.items():
            hooks.enter_context(module.register_forward_hook(partial(_add_update, *factors)))
        yield
