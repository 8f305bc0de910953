"""What a `fit` will need: memory on each device, room on disk, and time."""

import textwrap
from dataclasses import dataclass

import torch

from lit_hallu.backbone.loading import choose_dtype, shard_size, skeleton
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.planning import devices as speeds
from lit_hallu.commands.planning.disk import GB, downloads
from lit_hallu.commands.planning.space import Footprint
from lit_hallu.commands.planning.time import Timing
from lit_hallu.commands.planning.work import CAPTION_TOKENS, Run
from lit_hallu.data.dataset import Dataset
from lit_hallu.datamodule import HalluDataModule
from lit_hallu.methods.base import Method
from lit_hallu.methods.baselines.editing import Editing
from lit_hallu.methods.distill import Distill
from lit_hallu.methods.workload import HALLUCINATING
from lit_hallu.ranks import Ranks

_WIDTH = 44


def planned_ranks(settings: Settings) -> tuple[Ranks, int]:
    """The first of the devices that `trainer.*` asks for, and their number. This machine need not have them."""
    build.show_progress(settings)
    hardware = build.hardware(settings)
    accelerator, devices = hardware["accelerator"], hardware["devices"]
    on_gpu = accelerator in ("gpu", "cuda") or (accelerator != "cpu" and torch.cuda.is_available())
    if isinstance(devices, list):
        devices = len(devices)
    elif not isinstance(devices, int) or devices < 1:
        devices = max(torch.cuda.device_count(), 1)
    nodes = hardware["num_nodes"]
    return Ranks(device=torch.device("cuda" if on_gpu else "cpu"), nodes=nodes), devices * nodes


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 2 * 3600 else f"{seconds / 3600:,.1f} h"


@dataclass(frozen=True)
class Plan:
    """What `fit` returns with `dry_run=true`. Printed, it is a table with its assumptions below.

    Example::

        plan = fit("recipe=obliviate_qwen2vl7b", "dry_run=true")
        sum(plan.memory.values()), sum(plan.seconds["H100 80 GB"].values())
    """

    title: str
    memory: dict[str, float]  # bytes on each device
    downloads: dict[str, float]
    cache: dict[str, float]
    run_folder: float
    seconds: dict[str, dict[str, float]]  # by device and stage
    assumptions: str
    warnings: list[str]

    def __str__(self) -> str:
        lines = [self.title]
        sizes = {"Memory per device": self.memory, "Downloads": self.downloads, "Cache on disk": self.cache}
        for name, parts in sizes.items():
            lines += ["", f"{name:<{_WIDTH}}{sum(parts.values()) / GB:8.1f} GB"]
            lines += [f"  {part:<{_WIDTH - 2}}{size / GB:8.1f}" for part, size in parts.items()]
        lines += ["", f"{'Run folder':<{_WIDTH}}{self.run_folder / GB:8.1f} GB", ""]
        columns = self.seconds.values()
        table = {"": list(self.seconds), "Time": [_duration(sum(stages.values())) for stages in columns]}
        table |= {f"  {name}": [_duration(stages[name]) for stages in columns] for name in next(iter(columns))}
        for label, cells in table.items():
            aligned = (cell.rjust(max(len(device), 9)) for cell, device in zip(cells, self.seconds, strict=True))
            lines.append(f"{label:<{_WIDTH}}{'   '.join(aligned)}")
        paragraphs = [*self.assumptions.splitlines(), *self.warnings]
        return "\n".join([*lines, "", *(textwrap.fill(each, 110, subsequent_indent="  ") for each in paragraphs)])


def _timings(method: Method, run: Run, data: Dataset, devices: int, sharded: bool) -> list[Timing]:
    """On this machine's accelerator, or else an H100; and on its CPU."""
    setting, cpu = method.backbone.settings.dtype, torch.device("cpu")
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        dtype = choose_dtype(setting, accelerator)
        fast = speeds.measured(accelerator, dtype)
    else:
        dtype = torch.bfloat16 if setting == "auto" else choose_dtype(setting, cpu)
        fast = speeds.h100(dtype)
    kinds = [(fast, dtype), (speeds.measured(cpu, choose_dtype(setting, cpu)), choose_dtype(setting, cpu))]
    nodes, timings = method.backbone.ranks.nodes, []
    weights = skeleton(method.backbone.source).num_parameters() if sharded else 0
    for device, kind in kinds:
        memory = device.memory / (devices // nodes if device.on_cpu else 1)
        shards = shard_size(weights * kind.itemsize, memory, devices, nodes) if sharded else 1
        footprint = Footprint(method, run, kind, devices, nodes, shards)
        timings.append(Timing(footprint, device, bool(data.root or data.images)))
    return timings


def _needed(timing: Timing) -> float:
    return sum(timing.footprint.memory(timing.device.memory, timing.device.on_cpu).values())


def _assumptions(timings: list[Timing]) -> str:
    footprint = timings[0].footprint
    run, work = footprint.run, footprint.run.work
    rows = " and ".join(str(each.limits.rows_of(footprint.prompt_tokens + run.limit)) for each in timings)
    mined = f"{sum(call.replies for call in run.mining)} mined captions"
    if isinstance(footprint.method, Distill):
        texts = f"and {mined}. Training is counted for all of them, though it takes only those with a doubtful sentence"
    else:
        given = f"{work.given_answers} given answers of {run.given_tokens:.0f} tokens"
        texts = f"{mined} of which {HALLUCINATING:.0%} hallucinate, and {given}"
    lines = [
        f"These are estimates, with an empty cache, for {run.images} images of {footprint.image_tokens} tokens, "
        f"{texts}. A caption has {CAPTION_TOKENS} tokens on average, cut at {run.limit}. Up to {rows} rows run "
        "together.",
        *(f"{each.device} The run takes {_needed(each) / GB:.0f} GB of that." for each in timings),
        f"Python takes {1e3 * speeds.LAYER_SECONDS:.2g} ms to issue a layer ({1e3 * speeds.TOWER_LAYER_SECONDS:.2g} in "
        f"the vision tower), {timings[0].device.issuing:.0f} times that on a GPU, and {1e3 * speeds.TOKEN_SECONDS:.2g} "
        f"ms for each token. An image takes one core {1e3 * speeds.PREPARING_SECONDS:.0f} ms to prepare. The disk "
        f"moves {speeds.DISK_BANDWIDTH / GB:g} GB/s, and hashing {speeds.HASH_BANDWIDTH / GB:g} GB/s. No time has been "
        "checked against a run on a GPU.",
        "The time of the downloads is not counted.",
    ]
    return "\n".join(lines)


def _warnings(timings: list[Timing], data: Dataset) -> list[str]:
    method = timings[0].footprint.method
    backbone = method.backbone
    limits = {
        f"the model runs on transformers' own generate, because {backbone.source.fallback}. Batches are then small, "
        "and the vision tower runs for every prompt": backbone.source.fallback,
        "quantised products are slower than it assumes": backbone.settings.quantize,
        "mining runs on the server, at that server's speed": method.vlm.server,
        "it leaves out the verifier that labels the captions": method.uses_verifier(data),
    }
    warnings = [f"The estimate of the time does not hold: {why}." for why, applies in limits.items() if applies]
    if isinstance(method, Editing) and (timings[0].footprint.devices > 1 or backbone.settings.quantize):
        warnings.append(f"This run would be refused: method={method.name} needs one device, and no quantisation.")
    too_small = (each.device.name for each in timings if _needed(each) > each.device.memory)
    return [*warnings, *(f"It does not fit {name}." for name in too_small)]


def dry_run(
    method: Method, datamodule: HalluDataModule, devices: int, sharded: bool, epochs: int = 1, drift_images: int = 0
) -> Plan:
    """Reads data only if it is on this machine. The memory is that of the kind of device that the run would take."""
    data, _ = datamodule.declared
    method.require_bounded(data)
    run = Run.of(method, datamodule, data.is_local, epochs, drift_images, devices)
    timings, settings = _timings(method, run, data, devices, sharded and devices > 1), method.backbone.settings
    chosen = timings[method.backbone.ranks.device.type == "cpu"]
    footprint, device = chosen.footprint, chosen.device
    kind = settings.quantize or str(footprint.dtype).removeprefix("torch.")
    place = f"on {devices} x {device.name}" + f", each copy sharded over {footprint.shards}" * footprint.sharded
    return Plan(
        f"{settings.name}: {footprint.sizes.parameters / 1e9:.1f}B parameters in {kind}, {place}",
        footprint.memory(device.memory, device.on_cpu),
        {need.name: need.size for need in downloads(method.backbone, data, run.images)},
        footprint.cache,
        footprint.run_folder,
        {each.device.name: each.stages() for each in timings},
        _assumptions(timings),
        _warnings(timings, data),
    )
