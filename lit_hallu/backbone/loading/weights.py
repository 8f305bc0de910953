"""Loading the frozen weights: whole, quantised, or a shard on each rank."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from typing import Any

import psutil
import torch
from safetensors import SafetensorError
from torch import nn

from lit_hallu.backbone.cpu.products import has_bf16
from lit_hallu.backbone.loading.source import Source
from lit_hallu.errors import UserError, some
from lit_hallu.ranks import Ranks

_SHARD_SHARE = 0.6  # of a device's memory; gathered blocks, the head and the batches need the rest


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cpu":
        return torch.bfloat16 if has_bf16() else torch.float32
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def skeleton(source: Source) -> Any:
    """The model without weights, checked for the parts that we use."""
    from transformers import AutoModelForImageTextToText

    try:
        with torch.device("meta"):
            model = AutoModelForImageTextToText.from_config(source.config, trust_remote_code=False)
    except ImportError as error:
        raise UserError(f"Cannot build {source.settings.name}: {error}") from None
    require_parts(source, model)
    return model


def require_parts(source: Source, model: Any) -> None:
    source.require([] if isinstance(getattr(model, "lm_head", None), nn.Linear) else ["a linear lm_head"])


def block_names(model: Any) -> list[str]:
    """The transformer blocks of the vision tower and of the language model."""
    stacks = [name for name, module in model.named_modules() if isinstance(module, nn.ModuleList)]
    outermost = [name for name in stacks if not any(name.startswith(f"{other}.") for other in stacks)]
    return [f"{name}.{index}" for name in outermost for index in range(len(model.get_submodule(name)))]


def embedding_name(model: Any) -> str:
    return str(next(name for name, module in model.named_modules() if module is model.get_input_embeddings()))


def language_model(model: Any) -> Any:
    return model.get_submodule(embedding_name(model).rpartition(".")[0])


def vision_blocks(model: Any) -> list[nn.Module]:
    """The transformer blocks of the vision tower. A convolutional tower has none."""
    stacks: dict[str, list[nn.Module]] = {}
    for name in block_names(model):
        if "vis" in name:  # vision_tower, vision_model or visual
            stacks.setdefault(name.rpartition(".")[0], []).append(model.get_submodule(name))
    return next(iter(stacks.values()), [])


def _quantization(kind: str, dtype: torch.dtype) -> Any:
    from transformers import BitsAndBytesConfig

    if find_spec("bitsandbytes") is None:
        raise UserError("model.quantize needs bitsandbytes: install lit-hallu's extra `quantize`.")
    # No skip list of our own: it would replace the default one, which is what spares lm_head.
    if kind == "int8":
        return BitsAndBytesConfig(load_in_8bit=True)
    return BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype)


def _forbid_repacking(model: Any) -> None:
    """Keep bitsandbytes' NF4 layers on their general kernel.

    With AVX-512 bf16 it repacks a layer in its first pass. That fails unless both widths are multiples of its block
    sizes, and computes in bf16 whatever the dtype, so that one cache key would stand for other values on another CPU.
    """
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False


@contextmanager
def _as_local_rank(device: torch.device) -> Iterator[None]:
    """transformers puts a shard on the device numbered LOCAL_RANK, which srun does not set and devices=[4,5] belies."""
    former = os.environ.get("LOCAL_RANK")
    os.environ["LOCAL_RANK"] = str(device.index or 0) if device.type != "cpu" else former or "0"
    try:
        yield
    finally:
        del os.environ["LOCAL_RANK"]
        os.environ.update({} if former is None else {"LOCAL_RANK": former})


def shard_size(weight_bytes: float, device_memory: float, ranks: int, nodes: int) -> int:
    """The ranks that share one copy of the weights: one node's, or those of the fewest nodes that hold it.

    Every pass gathers all weights, which is many times slower between nodes than within one.

    >>> shard_size(146e9, 80e9, ranks=16, nodes=2), shard_size(146e9, 40e9, ranks=16, nodes=4)
    (8, 8)
    """
    sizes = (ranks // copies for copies in range(nodes, 0, -1) if nodes % copies == 0)
    return next((size for size in sizes if size > 1 and weight_bytes / size <= _SHARD_SHARE * device_memory), ranks)


def _sharding(outline: Any, dtype: torch.dtype, ranks: Ranks) -> Any:
    """transformers applies `fully_shard` to the empty model, and then each rank reads only its own slices."""
    from transformers.distributed import DistributedConfig

    memory = psutil.virtual_memory().total / (ranks.size // ranks.nodes)
    if ranks.device.type == "cuda":
        memory = torch.cuda.get_device_properties(ranks.device).total_memory
    size = shard_size(outline.num_parameters() * dtype.itemsize, min(ranks.gather(memory)), ranks.size, ranks.nodes)
    units = [*outline.fsdp_plan, *block_names(outline), embedding_name(outline), outline.base_model_prefix, "lm_head"]
    wildcards = {".".join("*" if part.isdigit() else part for part in name.split(".")) for name in units}
    plan = dict.fromkeys(sorted(wildcards), "free_full_weight")
    return DistributedConfig(fsdp_size=size, dp_replicate_size=ranks.size // size, fsdp_plan=plan)


def merges(source: Source, dtype: torch.dtype) -> bool:
    """Whether an adapter is merged. Half precision or quantisation would round much of a small update away."""
    return dtype == torch.float32 and not (source.settings.quantize or hasattr(source.config, "quantization_config"))


def _merge_adapter(model: Any, whole: bool) -> None:
    """Put plain layers in the place of peft's: all, or only the head and the embedding, whose weights we read."""
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils import AuxiliaryTrainingWrapper

    def merge_below(parent: nn.Module) -> None:
        for name, child in list(parent.named_children()):
            if not isinstance(child, BaseTunerLayer | AuxiliaryTrainingWrapper):
                merge_below(child)
            elif whole or child in ends:
                setattr(parent, name, merged(child))

    def merged(layer: Any) -> nn.Module:
        if isinstance(layer, AuxiliaryTrainingWrapper):
            return layer.unload_and_optionally_merge_module(merge=True, safe_merge=False, adapter_names=None)
        plain = layer.get_base_layer()
        if layer in ends:  # of a tied pair, only this one changes
            plain.weight = nn.Parameter(plain.weight.clone())
        layer.merge()
        return plain

    ends = (model.lm_head, model.get_input_embeddings())
    merge_below(model)
    if model.lm_head.weight is not model.get_input_embeddings().weight:
        untie(model)
    if whole:  # or `save_pretrained` would write an adapter, or name the weights as peft does
        model._hf_peft_config_loaded, model._weight_conversions = False, None
        del model.peft_config


def untie(model: Any) -> None:
    """Keep `tie_weights` and `from_pretrained` from tying the head to the embedding again."""
    model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
    model.all_tied_weights_keys.pop("lm_head.weight", None)


def load_model(source: Source, dtype: torch.dtype, ranks: Ranks) -> Any:
    from transformers import AutoModelForImageTextToText

    outline, name = skeleton(source), source.settings.name
    if source.adapter and ranks.sharded:
        raise UserError(f"{name} holds an adapter, which cannot be sharded. Name a copy merged by merge_and_unload.")
    options: dict[str, Any] = {"device_map": {"": ranks.device}}
    if ranks.sharded:
        options = {"distributed_config": _sharding(outline, dtype, ranks)}
    elif source.settings.quantize:
        options["quantization_config"] = _quantization(source.settings.quantize, dtype)
    try:
        with _as_local_rank(ranks.device) if ranks.sharded else nullcontext():
            loaded: Any = AutoModelForImageTextToText.from_pretrained(
                source.weight_files[0].parent,
                dtype=dtype,
                trust_remote_code=False,
                use_kernels=False,
                output_loading_info=True,
                **options,
            )
        model, report = loaded
        missing = set(report["missing_keys"])
        if source.adapter and source.base is not source:  # from_pretrained loads one that is beside the weights
            missing |= model.load_adapter(str(source.adapter.parent)).missing_keys
    except (OSError, SafetensorError, ImportError, ValueError) as error:
        raise UserError(f"Cannot load the weights of {name}: {error}") from None
    if missing:  # transformers would fill them with random numbers
        raise UserError(f"{name} lacks the weights {some(sorted(missing))}.")
    if source.adapter:
        _merge_adapter(model, merges(source, dtype))
    if ranks.sharded:
        from torch.distributed.fsdp import register_fsdp_forward_method

        register_fsdp_forward_method(model.base_model, "get_image_features")
    _forbid_repacking(model)
    return model.eval().requires_grad_(False)
