"""Replies of unequal length from a cold cache, against a batched `generate` loop at its best batch size."""

import itertools
import math

from lit_hallu.messages import Prompt
from speed import whole_model
from speed.bench import cold, dtype_name, prepare
from speed.following import time_generate
from speed.ratio import Ratio, timed

DEFAULTS = "data.max_val=12"
SHORTER = ("Describe this image in one sentence.", "What is happening in this picture?")


def compare(*arguments: str) -> list[Ratio]:
    """The images take turns among `caption.prompt` and two other prompts."""
    _, backbone, data = prepare(DEFAULTS, arguments)
    texts, limit = itertools.cycle((data.prompt, *SHORTER)), data.max_new_tokens
    prompts = [Prompt(photo.picture, next(texts)) for photo in data.val_photos]
    with cold(backbone, prompts[0].picture) as empty:
        replies, ours = timed(lambda: empty.generate(prompts, limit))

    model, runs = whole_model.load(backbone, prompts[0]), dict[int, tuple[float, str]]()
    for batch_size in sorted({1, -(-len(prompts) // 3), len(prompts)}, reverse=True):
        fastest = min((seconds for seconds, _ in runs.values()), default=math.inf)
        runs[batch_size] = time_generate(model, backbone.chat, prompts, replies, limit, batch_size, fastest)
    best, lengths = min(runs, key=runs.__getitem__), [len(reply.tokens) for reply in replies]
    size = f"{len(prompts)} images in {dtype_name(backbone)}, {min(lengths)} to {max(lengths)} tokens; {runs[best][1]}"
    against = f"`generate` in batches of {best} (the best of {sorted(runs)})"
    return [Ratio("captions of unequal length, cold cache", against, size, ours, runs[best][0])]
