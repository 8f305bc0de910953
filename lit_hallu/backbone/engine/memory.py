"""How much memory a device has free, and the batches that fit into it."""

import psutil
import torch

from lit_hallu.backbone.engine.scheduler import Limits
from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.loading.sizes import Sizes


def free_bytes(device: torch.device) -> int:
    """With what torch has reserved and does not use."""
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return int(psutil.virtual_memory().available)


def limits_for(sizes: Sizes, settings: ModelSettings, free: float, on_cpu: bool = False) -> Limits:
    """`free` is the bytes beside the backbone's weights. A limit that the settings give replaces ours."""
    free -= 6 * sizes.head_numbers  # in fp32, and in bf16 for decoding
    own = Limits.within(free, sizes.kv_bytes + sizes.state_bytes, sizes.activation_bytes, sizes.vocabulary, on_cpu)
    tokens = settings.batch_tokens or own.tokens
    return Limits(settings.batch_size or own.rows, tokens, min(own.pass_tokens, tokens))


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has an exception of its own."""
    words = ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(each in str(error) for each in words)
