"""Every command and every method of `VLM`, on a small input and a large one. Each size begins with an empty cache.

The commands' small input is a fifth of the large one. The methods' is one photo.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from lit_hallu import VLM, Site
from lit_hallu.errors import UserError
from speed.bench import cold, prepare
from speed.ratio import Timing, timed

DEFAULTS = "data.max_val=40 data.max_train=150 caption.max_new_tokens=128"
_QUESTION = "Is there a dog?"
# In the order in which they run, with the groups of keys that each takes. A command's `out` is its name's last word.
_COMMANDS = {
    "caption": "caption images=photos MODEL LENGTH",
    "caption again": "caption images=photos MODEL LENGTH",
    "check": "check images=photos answers=caption repair=true MODEL",
    "evaluate": "evaluate MODEL DATA LENGTH",
    "fit with Obliviate": "fit MODEL DATA TRAIN LENGTH",
    "fit with tilt": "fit method=tilt MODEL DATA TRAIN LENGTH",
    "probe": "probe probe.min_train=1 probe.min_test=1 MODEL DATA TRAIN LENGTH",
    "calibrate": "calibrate MODEL DATA TRAIN LENGTH",
    "score": "score benchmark=chair answers=evaluate REFERENCES",
    "compare": "compare runs=[evaluate,Obliviate,tilt]",
    "audit": "audit runs=[Obliviate] cache=cache",
    "export": "export head=Obliviate",
}
_WITHOUT_OUT = {"download": "download MODEL DATA", "runs": "runs folder=.", "recipes": "recipes"}


def time_commands(groups: dict[str, list[str]], photos: Sequence[Path], size: str) -> Iterator[Timing]:
    """The wall time of each in a process of its own."""
    lines = {name: f"{line} out={name.split()[-1]}" for name, line in _COMMANDS.items()} | _WITHOUT_OUT
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "photos").mkdir()
        for photo in photos:
            shutil.copy(photo, Path(folder, "photos"))
        for name, line in lines.items():
            words, start = [each for word in line.split() for each in groups.get(word, [word])], time.perf_counter()
            if subprocess.run([sys.executable, "-m", "lit_hallu", *words], cwd=folder, stdout=sys.stderr).returncode:
                raise UserError(f"lit-hallu {' '.join(words)} failed. Its message is above.")
            yield Timing(f"lit-hallu {name}", size, time.perf_counter() - start)


def time_methods(vlm: VLM, photos: tuple[Path, ...], limit: int) -> Iterator[Timing]:
    """Without the imports and the loading of the weights. One photo is patched at one layer, and more at all."""
    captions, seconds = timed(lambda: vlm.caption(photos, limit))
    size = f"{len(photos)} photo(s)"
    yield Timing("VLM.caption", size, seconds)
    layers = range(len(vlm.backbone.engine.sites.blocks) if len(photos) > 1 else 1)
    sites = [Site(layer, tokens=tokens) for layer in layers for tokens in ("image", "text", "last")]
    twin = ImageOps.mirror(Image.open(photos[0]))
    calls: dict[str, Callable[[], Any]] = {
        "caption again": lambda: vlm.caption(photos, limit),
        "caption anew": lambda: vlm.caption(photos, limit + 1),
        "check": lambda: vlm.check(photos, captions),
        "repair": lambda: vlm.repair(photos, captions),
        "ask": lambda: vlm.ask(photos, _QUESTION),
        "logits": lambda: vlm.logits(photos, _QUESTION),
        "activations": lambda: vlm.activations(photos, _QUESTION, sites[0]),
        "patch": lambda: vlm.patch(photos[0], twin, _QUESTION, sites),
    }
    for name, call in calls.items():
        yield Timing(f"VLM.{name}", f"{len(sites)} sites" if name == "patch" else size, timed(call)[1])


def compare(*arguments: str) -> list[Timing]:
    settings, backbone, data = prepare(DEFAULTS, arguments)
    photos, limit = tuple(photo.picture.path for photo in data.val_photos), data.max_new_tokens
    root, training = Path(settings.get("data.root", str)).expanduser().resolve(), settings.get("data.max_train", int)
    splits = {split: [each for each in arguments if each.startswith(f"data.{split}=")] for split in ("train", "val")}
    model, rows = [each for each in arguments if each.startswith(("model", "recipe="))], list[Timing]()
    for divisor in (5, 1):
        count, train = -(-len(photos) // divisor), -(-training // divisor)
        groups = {
            "MODEL": [*model, "cache=cache"],
            "DATA": [f"data.root={root}", *splits["train"], *splits["val"], f"data.max_val={count}"],
            "TRAIN": [f"data.max_train={train}"],
            "LENGTH": [f"caption.max_new_tokens={limit}"],
            "REFERENCES": [f"references={root}", *splits["val"]],
        }
        rows += time_commands(groups, photos[:count], f"{count} photos, {train} to train on")
        with cold(backbone, data.val_photos[0].picture) as empty:
            rows += time_methods(VLM.of_backbone(empty), photos[: 1 if divisor > 1 else None], limit)
    return rows
