"""Whether the disks have room for all that a run will write."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lit_hallu.backbone import Backbone
from lit_hallu.backbone.loading import skeleton
from lit_hallu.commands.planning.space import Footprint
from lit_hallu.commands.planning.work import FitCounts
from lit_hallu.data.dataset import Dataset
from lit_hallu.datamodule import HalluDataModule
from lit_hallu.errors import UserError
from lit_hallu.methods.base import Method

GB = 1e9
_PHOTO_BYTES = 163e3  # COCO's mean
_ANNOTATION_BYTES = 1e9  # COCO's archive and what is unpacked of it, with a margin for instructions and questions


class Need(NamedTuple):
    """`size` bytes that will lie in `folder`, counting those that are there. `setting` moves them elsewhere."""

    name: str
    size: float
    folder: Path
    setting: str


def downloads(backbone: Backbone, data: Dataset | None = None, photos: int = 0) -> list[Need]:
    """Weights are taken to be stored in half precision."""
    source, needs = backbone.source.base, []
    if source.revision:
        needs.append(Need("weights", 2.0 * skeleton(source).num_parameters(), source.folder, "$HF_HOME"))
    if data and not data.is_local:
        size = _ANNOTATION_BYTES + photos * _PHOTO_BYTES
        needs.append(Need("photos and annotations", size, data.cache / "coco", "cache="))
    return needs


def _missing(need: Need) -> float:
    size = need.size
    for parent, _, files in os.walk(need.folder):
        for name in files:
            with suppress(FileNotFoundError):  # another run's scratch file
                size -= Path(parent, name).stat().st_size
    return max(size, 0)


def require_room(needs: Sequence[Need]) -> None:
    """Needs on one file system are added up."""
    by_disk: dict[int, tuple[Path, list[Need]]] = {}
    for need in needs:
        folder = need.folder.absolute()
        existing = next(each for each in (folder, *folder.parents) if each.exists())
        by_disk.setdefault(existing.stat().st_dev, (existing, []))[1].append(need)
    for place, own in by_disk.values():
        free = shutil.disk_usage(place).free
        if sum(need.size for need in own) <= free:  # then what is there already need not be counted
            continue
        missing = {need: size for need in own if (size := _missing(need))}
        if sum(missing.values()) > free:
            parts = (
                f"{size / GB:.1f} GB for {n.name} in {n.folder} (set by {n.setting})" for n, size in missing.items()
            )
            raise UserError(
                f"The run needs about {sum(missing.values()) / GB:.1f} GB more on a disk that has {free / GB:.1f} GB "
                f"free: {'; '.join(parts)}. Move one of these to another disk, or use fewer images."
            )


def require_disk(
    methods: Sequence[Method], datamodule: HalluDataModule, folder: Path, epochs: int, read: bool = True
) -> None:
    """For a `fit` of these methods in turn, into `folder`.

    Unless it may `read` the data, it downloads only the model's settings, and takes the sizes that the plan assumes.
    The cache of a user's own photos is then left out, since their number is not known.
    """
    backbone, (data, _) = methods[0].backbone, datamodule.declared
    footprints = [Footprint(each, FitCounts.of(each, datamodule, read, epochs), backbone.dtype) for each in methods]
    needs = downloads(backbone, data, max(each.counts.images for each in footprints))
    if read or not data.is_local:
        tensors = backbone.store.root if read else backbone.cache / "tensors"
        needs.append(Need("the cache", sum(sum(each.cache.values()) for each in footprints), tensors, "cache="))
    # A checkpoint is written whole before it replaces that of the last epoch.
    size = sum(max(each.run_folder, 2 * each.checkpoint * (each.counts.epochs > 1)) for each in footprints)
    backbone.ranks.first(lambda: require_room([*needs, Need("the run folder", size, folder, "out=")]))
