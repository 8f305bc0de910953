"""An epoch at 2,048 labelled tokens a step, against its bare matrix products: the hardware's limit."""

import torch

from lit_hallu.backbone.engine import add_product
from lit_hallu.commands.config import build
from lit_hallu.datamodule import MixSample
from speed.bench import cold, settings_of
from speed.epoch import obliviate_of, train_cached
from speed.ratio import Ratio, timed

STEPS, SAMPLES, TOKENS = 10, 16, 128


def compare(*arguments: str) -> list[Ratio]:
    """The states are random, and are read from the cache on disk."""
    settings = settings_of("", arguments)
    backbone = build.vlm(settings).backbone
    vocabulary, hidden = backbone.head.weight.shape
    with cold(backbone) as empty:
        keys = [empty.key(number) for number in range(STEPS * SAMPLES)]
        for key in keys:
            empty.store[key] = {"states": torch.randn(TOKENS, hidden), "tokens": torch.randint(vocabulary, (TOKENS,))}
        method, samples = obliviate_of(settings, empty, batch_size=SAMPLES), [MixSample((k,), TOKENS) for k in keys]
        train_cached(method, samples[:1])  # Lightning's first start is no part of an epoch
        _, ours = train_cached(method, samples)

    weight = backbone.head.weight.to(backbone.ranks.device)
    states = torch.randn(SAMPLES * TOKENS, hidden, device=weight.device)
    logits, gradient = weight.new_zeros(len(states), vocabulary), torch.zeros_like(weight)

    def products() -> None:
        for _ in range(STEPS):
            add_product(logits, states, weight.T, keep=False)
            add_product(gradient, logits.T, states, keep=False)

    return [
        Ratio("an epoch at 2,048 tokens a step", "its bare matrix products", f"{STEPS} steps", ours, timed(products)[1])
    ]
