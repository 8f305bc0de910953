"""Greedy captions from a cold cache, and then with another head, against a batched `generate` loop."""

from functools import partial

import torch

from lit_hallu.messages import Prompt
from speed import whole_model
from speed.bench import cold, dtype_name, prepare
from speed.following import time_generate
from speed.ratio import Ratio, timed

DEFAULTS = "data.max_val=16 caption.max_new_tokens=128 model.dtype=float32"


def compare(*arguments: str) -> list[Ratio]:
    """The loop runs each head at another batch size, and its faster time stands for both."""
    _, backbone, data = prepare(DEFAULTS, arguments)
    prompts = [Prompt(photo.picture, data.prompt) for photo in data.val_photos]
    limit, untouched = data.max_new_tokens, backbone.head
    noise = torch.randn(untouched.weight.shape, generator=torch.Generator().manual_seed(0))
    other = (untouched.weight + 0.05 * untouched.weight.std() * noise).to(backbone.dtype).float()
    heads = [untouched, untouched.with_weight(other)]
    with cold(backbone, prompts[0].picture) as empty:
        ours = [timed(partial(empty.generate, prompts, limit, head)) for head in heads]

    model, theirs = whole_model.load(backbone, prompts[0]), []
    for head, (replies, _), size in zip(heads, ours, (len(prompts), -(-len(prompts) // 2)), strict=True):
        model.lm_head.weight.data.copy_(head.weight)
        theirs.append((*time_generate(model, backbone.chat, prompts, replies, limit, size), size))
    best, _, size = min(theirs)
    works = ("greedy captions, cold cache", "the same with another head, warm cache")
    sizes = [f"{len(prompts)} images in {dtype_name(backbone)}; tokens {agreed}" for _, agreed, _ in theirs]
    return [
        Ratio(work, f"`generate` in batches of {size}", described, seconds, best)
        for work, described, (_, seconds) in zip(works, sizes, ours, strict=True)
    ]
