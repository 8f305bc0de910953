"""What the plan assumes of the host, measured: the time that no accelerator shortens."""

import hashlib
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from lit_hallu.backbone.cache import Store
from lit_hallu.backbone.loading import Chat, image_inputs, load_processor
from lit_hallu.commands.planning import devices as assumed
from lit_hallu.data.similar import picture_signature
from speed.bench import prepare
from speed.qwen2vl7b import write_outline
from speed.ratio import timed
from speed.tiny import narrow_backbone, write_lengths

DEFAULTS = "data.max_val=24"
LAYERS, TOWER_LAYERS, STEPS, ROWS = 28, 32, 64, 256
_FEATURES = (320, 3584)  # of an image, in a 7B model


def _each(work: Callable[[Any], Any], items: list[Any]) -> float:
    return timed(lambda: [work(item) for item in items])[1] / len(items)


def _passes(folder: Path, image: Any) -> tuple[float, float, float]:
    """The seconds for a layer in a decoding step, for a layer of the vision tower, and for a row's token."""
    deep, shallow = narrow_backbone(folder, LAYERS, TOWER_LAYERS), narrow_backbone(folder, 1, rows=ROWS)
    for backbone in (deep, shallow):
        write_lengths(backbone, [2], STEPS, "warm")
    _, steps = timed(partial(write_lengths, deep, [STEPS] * 2, STEPS, "steps"))
    tower = _each(deep.network.encode, [image_inputs(deep.chat, image.resize((32, 32)))] * 8)
    _, tokens = timed(partial(write_lengths, shallow, [STEPS] * ROWS, STEPS, "rows"))
    return steps / STEPS / LAYERS, tower / TOWER_LAYERS, tokens / STEPS / ROWS


def compare(*arguments: str) -> list[str]:
    """The images are prepared as for `qwen2vl7b`, whatever model is named."""
    pictures = [photo.picture for photo in prepare(DEFAULTS, arguments)[2].val_photos]
    with tempfile.TemporaryDirectory() as scratch:
        folder, features = Path(scratch), torch.randn(_FEATURES).bfloat16()
        layer, tower_layer, token = _passes(folder, pictures[0].open())
        processor = load_processor(write_outline(folder / "model"), "the outline", {"max_pixels": 512 * 512})
        chat, store = Chat(processor, processor.image_token_id, []), Store(folder / "store")
        preparing = _each(lambda picture: image_inputs(chat, picture.open()), pictures)
        checking = _each(lambda picture: (picture.open(), picture_signature(picture)), pictures)
        writing = _each(lambda picture: store.__setitem__(picture.key, {"features": features}), pictures)
        hashing = _each(hashlib.sha256, [bytes(features.nbytes)] * 16)
    rows = {
        "a layer in a decoding step": (layer, assumed.LAYER_SECONDS),
        "a layer of the vision tower": (tower_layer, assumed.TOWER_LAYER_SECONDS),
        "a row's token": (token, assumed.TOKEN_SECONDS),
        "preparing an image": (preparing, assumed.PREPARING_SECONDS),
        "checking an image": (checking, assumed.CHECKING_SECONDS),
        "writing an image's features": (writing, features.nbytes / assumed.DISK_BANDWIDTH),
        "hashing as many bytes": (hashing, features.nbytes / assumed.HASH_BANDWIDTH),
    }
    return [
        f"| {work} | the plan's assumption | one | {1e3 * ours:.3g} ms | {1e3 * theirs:.3g} ms | {ours / theirs:.2f} |"
        for work, (ours, theirs) in rows.items()
    ]
