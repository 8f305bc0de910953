"""How long a decoder takes to caption an image, from an empty cache."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_hallu.backbone import Head
from lit_hallu.data.pictures import Picture
from lit_hallu.decoding.base import Decoder, Greedy
from lit_hallu.files import SCRATCH_PATTERN, read_json, write_json
from lit_hallu.messages import Prompt


def cold_seconds(
    decoder: Decoder, prompts: Sequence[Prompt], max_new_tokens: int, head: Head | None, folder: Path
) -> float:
    """The mean seconds that a bound decoder takes for a prompt, with an empty cache. Loading is not counted."""
    ranks = decoder.backbone.ranks
    prefix, suffix = SCRATCH_PATTERN.split("*")
    with tempfile.TemporaryDirectory(suffix, prefix, folder) as own:
        timed = decoder.bind(decoder.backbone.with_cache(Path(ranks.first(lambda: own))))
        start = time.perf_counter()
        timed.generate(prompts, max_new_tokens, head, "Timing")
        ranks.barrier()
        return (time.perf_counter() - start) / len(prompts)


def relative_cost(
    decoder: Decoder,
    pictures: Sequence[Picture],
    head: Head | None,
    folder: Path,
    images: int,
    prompt: str,
    max_new_tokens: int,
) -> dict[str, Any]:
    """Times the decoder and greedy decoding on the first `images` pictures. A resumed run reads the saved times."""
    ranks, path = decoder.backbone.ranks, folder / "cost.json"
    prompts = [Prompt(picture, prompt) for picture in dict.fromkeys(pictures) if not picture.blackout][:images]
    known: dict[str, Any] = ranks.first(lambda: read_json(path) if path.exists() else {})
    if known.get("images") != len(prompts):
        sides = {"greedy_seconds": Greedy().bind(decoder.backbone), "seconds": decoder}
        known = {name: cold_seconds(side, prompts, max_new_tokens, head, folder) for name, side in sides.items()}
        known["images"] = len(prompts)
        ranks.first(lambda: write_json(path, known))
    return known
