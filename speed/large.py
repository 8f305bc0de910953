"""A large model on a GPU, with random weights: only its config and processor are downloaded.

For Qwen2-VL-7B:  python -m speed large model=qwen2vl7b data.root=coco
The weights are written to the temporary folder, which needs room for them.
"""

import tempfile
from pathlib import Path

from speed.bench import prepare
from speed.epoch import obliviate_of, train_whole
from speed.ratio import Ratio
from speed.stages import random_backbones, time_stages

DEFAULTS = "data.max_val=256 model.dtype=bfloat16"


def compare(*arguments: str) -> list[Ratio | str]:
    """In bf16 the two sides' heads round apart, so they are not compared."""
    settings, named, data = prepare(DEFAULTS, arguments)
    pictures, lines = [photo.picture for photo in data.val_photos], list[Ratio | str]()
    with tempfile.TemporaryDirectory() as scratch:
        for backbone in random_backbones(named, Path(scratch)):
            timings = time_stages(settings, backbone, pictures, data.prompt, data.max_new_tokens)
            lines += timings.lines()
            if not backbone.settings.quantize:
                _, theirs = train_whole(obliviate_of(settings, backbone), timings.samples, timings.exchanges)
                samples, ours = timings.stages["training"]
                lines.append(
                    Ratio("a training epoch on cached states", "the authors' way", f"{samples} samples", ours, theirs)
                )
    return lines
