"""The forward diffusion process that VCD and POVID apply to an image's pixel tensor."""

import torch
from torch import Tensor


def signal_share(step: int) -> float:
    """A_t, the product of 1 - B_i for i up to t, where B rises along a sigmoid from 1e-5 to 5e-3 over 1,000 steps."""
    rates = 1e-5 + (5e-3 - 1e-5) * torch.linspace(-6, 6, 1000, dtype=torch.float64).sigmoid()
    return float((1 - rates[: step + 1]).prod())


def noised(pixels: Tensor, step: int, seed: int) -> Tensor:
    """sqrt(A_t) x + sqrt(1 - A_t) e, with e standard normal."""
    share, noise = signal_share(step), torch.randn(pixels.shape, generator=torch.Generator().manual_seed(seed))
    return share**0.5 * pixels + (1 - share) ** 0.5 * noise
