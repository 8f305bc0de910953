"""Captions with every default, against those of release 0.2 (commit bf02113) in a checkout of its own."""

import sys
import tempfile
from pathlib import Path

from lit_hallu.errors import UserError
from lit_hallu.messages import Prompt
from speed.agreement import first_gap, require_ties
from speed.bench import cold, dtype_name, prepare, run_script
from speed.ratio import Ratio, timed

DEFAULTS = "data.max_val=16"


def compare(*arguments: str) -> list[Ratio]:
    """Each side takes its own default dtype. So after a near tie their captions part, and both lengths are given."""
    settings, backbone, data = prepare(DEFAULTS, arguments)
    checkout = Path(settings["baseline"] or "").expanduser().resolve()
    if not (checkout / "lit_hallu/backbone").is_dir():
        raise UserError("The part `release` needs baseline=FOLDER, from: git worktree add FOLDER bf02113")
    prompts, limit = [Prompt(photo.picture, data.prompt) for photo in data.val_photos], data.max_new_tokens
    job = {
        "checkout": str(checkout),
        "model": {"name": str(backbone.source.weight_files[0].parent), "processor": backbone.settings.processor},
        "device": str(backbone.ranks.device),
        "files": [str(photo.picture.path) for photo in data.val_photos],
        "prompt": data.prompt,
        "limit": limit,
    }
    with cold(backbone, prompts[0].picture) as empty, tempfile.TemporaryDirectory() as scratch:
        replies, ours = timed(lambda: empty.generate(prompts, limit))
        theirs = run_script(sys.executable, "release_side.py", Path(scratch), job)
        pairs = zip(prompts, replies, theirs["tokens"], strict=True)
        gaps = [first_gap(empty, prompt, reply.tokens, tokens) for prompt, reply, tokens in pairs]
    size = (
        f"{len(prompts)} images, {sum(len(reply.tokens) for reply in replies)} and {sum(map(len, theirs['tokens']))} "
        f"tokens; captions {require_ties(gaps, backbone.dtype, 'captions')}"
    )
    against = f"bf02113's default ({theirs['dtype']})"
    return [Ratio(f"default captions ({dtype_name(backbone)}), cold cache", against, size, ours, theirs["seconds"])]
