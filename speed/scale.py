"""Ten times the data, against ten times the time: reading annotations, and an epoch on synthetic states.

data.max_train sets the larger number of samples. The annotations have train2017's proportions to it.
"""

import json
import random
import tempfile
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from lit_hallu.backbone import Backbone, Head
from lit_hallu.backbone.model import Snapshot
from lit_hallu.callbacks.cost import memory_in_use
from lit_hallu.commands.config import build
from lit_hallu.data.corpus import from_captions
from lit_hallu.data.formats.coco import read_split
from lit_hallu.datamodule import MixSample
from lit_hallu.files import digest
from lit_hallu.methods.obliviate.method import Obliviate
from speed.bench import cold, settings_of
from speed.epoch import obliviate_of, train_cached
from speed.ratio import Ratio, timed

SAMPLES, IMAGES = 480_000, 118_287
_BOXES, _CAPTIONS = 7, 5  # for each image
_DISTINCT, _HIDDEN, _TOKENS = 1000, 64, 16  # small, so that our own overhead is all that is timed


class _Memory(Callback):
    def __init__(self) -> None:
        self.seen: list[int] = []

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        self.seen.append(memory_in_use(module.device))


def _reading(folder: Path, count: int) -> float:
    outline = [[round(random.uniform(0, 480), 2) for _ in range(56)]]
    images = [{"id": n, "file_name": f"{n:012d}.jpg", "width": 640, "height": 480} for n in range(count)]
    boxes = [
        {"image_id": n // _BOXES, "category_id": n % 80, "bbox": [n % 99, 1, 50.5, 60.5], "segmentation": outline}
        for n in range(_BOXES * count)
    ]
    captions = [
        {"image_id": n // _CAPTIONS, "caption": f"A man with {n} dogs on a bench."} for n in range(_CAPTIONS * count)
    ]
    categories = [{"id": n, "name": f"class{n}"} for n in range(80)]
    (folder / "annotations").mkdir(exist_ok=True)
    for kind, annotations in (("instances", boxes), ("captions", captions)):
        content = json.dumps({"images": images, "annotations": annotations, "categories": categories})
        (folder / "annotations" / f"{kind}_train.json").write_text(content)
    del images, boxes, captions, annotations, content
    return timed(lambda: from_captions(read_split(folder, "train").photos.values(), "Describe it."))[1]


def _epoch(method: Obliviate, keys: list[str], count: int) -> tuple[float, int]:
    """The seconds, and the bytes by which memory grew after the first step."""
    memory, forget = _Memory(), (keys[0], (1, 2))
    samples = [MixSample((keys[n % len(keys)],), _TOKENS, *(forget if n % 5 == 0 else ())) for n in range(count)]
    _, seconds = train_cached(method, samples, memory)
    return seconds, max(memory.seen) - memory.seen[0]


def compare(*arguments: str) -> list[Ratio]:
    settings = settings_of("unlearn.batch_size=128", arguments)
    samples = settings.get("data.max_train", int, SAMPLES)
    images = samples * IMAGES // SAMPLES
    with cold(build.vlm(settings).backbone) as loaded, tempfile.TemporaryDirectory() as scratch:
        small_head = Snapshot(loaded.engine, Head(torch.zeros(256, _HIDDEN)), "small head")
        empty = Backbone(loaded.loader, loaded.cache, snapshot=small_head)
        keys = [digest(n) for n in range(min(_DISTINCT, samples))]
        for key in keys:
            empty.store[key] = {"states": torch.randn(_TOKENS, _HIDDEN), "tokens": torch.randint(256, (_TOKENS,))}
        method = obliviate_of(settings, empty)
        (small, _), (large, growth) = (_epoch(method, keys, count) for count in (samples // 10, samples))
        few, many = (_reading(Path(scratch), count) for count in (images // 10, images))
        size = (Path(scratch) / "annotations/instances_train.json").stat().st_size
    against = "ten times a tenth of it"
    return [
        Ratio("an epoch", against, f"{samples:,} samples; memory grew by {growth / 1e6:.0f} MB", large, 10 * small),
        Ratio("reading annotations", against, f"{images:,} images, {size / 1e6:.0f} MB", many, 10 * few),
    ]
