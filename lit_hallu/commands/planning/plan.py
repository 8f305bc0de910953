"""`fit dry_run=true`: the memory that a run will need on each device, and its room on disk."""

import textwrap
from dataclasses import dataclass

import torch

from lit_hallu.backbone.engine import free_bytes
from lit_hallu.backbone.loading import choose_dtype, shard_size, skeleton
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.planning.disk import GB, downloads
from lit_hallu.commands.planning.space import Footprint
from lit_hallu.commands.planning.work import CAPTION_TOKENS, FitCounts
from lit_hallu.datamodule import HalluDataModule
from lit_hallu.methods.base import Method
from lit_hallu.methods.workload import HALLUCINATING
from lit_hallu.ranks import Ranks

_ASSUMED_GPU_BYTES = 80e9  # of a GPU that this machine does not have


def planned_ranks(settings: Settings) -> Ranks:
    """The first of the ranks that `trainer.*` asks for. This machine need not have their devices."""
    build.show_progress(settings)
    hardware = build.hardware(settings)
    accelerator, devices, nodes = hardware["accelerator"], hardware["devices"], hardware["num_nodes"]
    on_gpu = accelerator in ("gpu", "cuda") or (accelerator != "cpu" and torch.cuda.is_available())
    if isinstance(devices, list):
        devices = len(devices)
    elif not isinstance(devices, int) or devices < 1:
        devices = max(torch.cuda.device_count(), 1)
    return Ranks(0, devices * nodes, torch.device("cuda" if on_gpu else "cpu"), settings["strategy"] == "fsdp", nodes)


@dataclass(frozen=True)
class Plan:
    """What `fit` returns with `dry_run=true`. Sizes are in bytes. Printed, it is a table with its assumptions."""

    title: str
    memory: dict[str, float]  # on each device
    downloads: dict[str, float]
    cache: dict[str, float]
    run_folder: float
    assumptions: str
    warnings: list[str]

    def __str__(self) -> str:
        lines = [self.title]
        sizes = {"Memory per device": self.memory, "Downloads": self.downloads, "Cache on disk": self.cache}
        for name, parts in sizes.items():
            lines += ["", f"{name:<44}{sum(parts.values()) / GB:8.1f} GB"]
            lines += [f"  {part:<42}{size / GB:8.1f}" for part, size in parts.items()]
        lines += ["", f"{'Run folder':<44}{self.run_folder / GB:8.1f} GB", ""]
        return "\n".join([*lines, textwrap.fill(self.assumptions, 110), *self.warnings])


def dry_run(method: Method, datamodule: HalluDataModule, ranks: Ranks, epochs: int, drift_images: int) -> Plan:
    """Plans for `ranks`, as `planned_ranks` gives them. Reads the data only if it is on this machine."""
    backbone, (data, _) = method.backbone, datamodule.declared
    method.require_bounded(data)
    counts = FitCounts.of(method, datamodule, data.is_local, epochs, drift_images)
    model, on_cpu = backbone.settings, ranks.device.type == "cpu"
    if on_cpu or torch.cuda.is_available():
        dtype, free = choose_dtype(model.dtype, ranks.device), float(free_bytes(ranks.device))
    else:
        dtype, free = getattr(torch, model.dtype.replace("auto", "bfloat16")), _ASSUMED_GPU_BYTES
    if on_cpu:
        free /= ranks.size // ranks.nodes  # the ranks of a node share its memory
    shards = 1
    if ranks.sharded and ranks.size > 1:
        shards = shard_size(skeleton(backbone.source).num_parameters() * dtype.itemsize, free, ranks.size, ranks.nodes)
    footprint = Footprint(method, counts, dtype, ranks.size, shards)
    memory = footprint.memory(free, on_cpu)
    title = (
        f"{model.name}: {footprint.sizes.parameters / 1e9:.1f}B parameters in "
        f"{model.quantize or str(dtype).removeprefix('torch.')}, on {ranks.size} x {'CPU' if on_cpu else 'GPU'}"
    )
    return Plan(
        f"{title}, each copy sharded over {shards}" if shards > 1 else title,
        memory,
        {need.name: need.size for need in downloads(backbone, data, counts.images)},
        footprint.cache,
        footprint.run_folder,
        f"These are estimates, with an empty cache and {free / GB:.0f} GB free on each device, for {counts.images} "
        f"images of {footprint.image_tokens} tokens, {counts.stages[0].replies} mined captions of which "
        f"{HALLUCINATING:.0%} hallucinate, and {counts.work.given_answers} given answers. A caption has "
        f"{CAPTION_TOKENS} tokens on average, cut at {data.max_new_tokens}.",
        [f"It does not fit in {free / GB:.0f} GB."] if sum(memory.values()) > free else [],
    )
