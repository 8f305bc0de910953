"""transformers' learning-rate schedule, which the Obliviate authors use."""

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler


def cosine_with_warmup(optimizer: Optimizer, warmup_steps: int, steps: int) -> LRScheduler:
    """Its step 0 has a rate of 0, which a short run cannot spare. So it is made one step longer, and entered at 1."""
    from transformers.optimization import get_cosine_schedule_with_warmup

    for group in optimizer.param_groups:
        group["initial_lr"] = group["lr"]
    return get_cosine_schedule_with_warmup(optimizer, warmup_steps + 1, steps + 1, last_epoch=0)
