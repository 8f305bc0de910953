"""The decoding steps to mine for `obliviate_qwen2vl7b` in 80 GB, against those of static batches.

The batch limits are those of the 7B model's sizes. A narrow model then runs the real scheduler under them, with the
caption lengths and the share of hallucinating captions that the plan assumes.
"""

import itertools
import math
import random
import tempfile
from pathlib import Path
from statistics import NormalDist

import torch
from torch import nn

from lit_hallu.backbone.engine import limits_for
from lit_hallu.backbone.loading import measure
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.planning.work import CAPTION_TOKENS, PROMPT_TOKENS
from lit_hallu.datamodule.mining import round_size
from lit_hallu.methods.workload import HALLUCINATING
from speed.qwen2vl7b import write_outline
from speed.tiny import narrow_backbone, write_lengths

DEVICE_BYTES = 80e9
_STATIC_BATCH_TOKENS, _STATIC_ROUND = 8192, 512
_LENGTH_SPREAD = 0.4  # the standard deviation of a reply's log length


def reply_lengths(count: int, mean: float, limit: int) -> list[int]:
    """Log-normal around `mean`, cut at `limit`, in a fixed random order."""
    logs = NormalDist(math.log(mean) - _LENGTH_SPREAD**2 / 2, _LENGTH_SPREAD)
    lengths = [min(math.ceil(math.exp(logs.inv_cdf((at + 0.5) / count))), limit) for at in range(count)]
    random.Random(0).shuffle(lengths)
    return lengths


def mining_rounds(captions: int, forget_samples: int | None) -> list[int]:
    """The number of captions in each call that mining makes."""
    rounds: list[int] = []
    while left := captions - sum(rounds):
        missing = forget_samples and max(forget_samples - round(HALLUCINATING * sum(rounds)), 1)
        rounds.append(min(round_size(missing, 1) or left, left))
    return rounds


def static_steps(lengths: list[int], rows: int) -> int:
    """Each batch runs until its longest caption ends, and no batch spans two rounds of mining."""
    rounds = (lengths[at : at + _STATIC_ROUND] for at in range(0, len(lengths), _STATIC_ROUND))
    return sum(max(each[at : at + rows]) for each in rounds for at in range(0, len(each), rows))


def compare(*arguments: str) -> list[str]:
    """Of the user's keys, those of the model and the data set do not apply."""
    own = [each for each in arguments if each.startswith(("data.forget_samples=", "caption.", "trainer.enable_"))]
    with tempfile.TemporaryDirectory() as scratch:
        outline = write_outline(Path(scratch) / "model")
        settings = Settings(["recipe=obliviate_qwen2vl7b", f"model.name={outline}", f"cache={scratch}", *own])
        large, limit = build.vlm(settings).backbone, build.dataset(settings).max_new_tokens
        sizes, wanted = measure(large.source, torch.bfloat16), settings.get("data.forget_samples", int)
        row_tokens = (sizes.image_tokens or 0) + PROMPT_TOKENS + limit
        rows = limits_for(sizes, large.settings, DEVICE_BYTES - sizes.weight_bytes).rows_of(row_tokens)

        backbone, single_token = narrow_backbone(Path(scratch), layers=1, rows=rows), list[bool]()
        backbone.head  # noqa: B018 (the first load runs passes of its own)

        def count(_: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
            single_token.append(inputs[0].shape[1] == 1)

        backbone.engine.model.get_input_embeddings().register_forward_pre_hook(count)
        lengths = reply_lengths(round(wanted / HALLUCINATING), CAPTION_TOKENS, limit)
        queue = iter(lengths)
        for number, size in enumerate(mining_rounds(len(lengths), wanted)):
            asked = list(itertools.islice(queue, size))
            if [len(reply.tokens) for reply in write_lengths(backbone, asked, limit, number)] != asked:
                raise AssertionError("The captions differ in length.")
    static_rows = max(_STATIC_BATCH_TOKENS // row_tokens, 1)
    ours, theirs = sum(single_token), static_steps(lengths, static_rows)
    return [
        f"| decoding steps to mine the 7B recipe in 80 GB ({rows} rows) | static batches ({static_rows} rows) | "
        f"{len(lengths):,} captions, {sum(lengths):,} tokens | {ours:,} steps | {theirs:,} steps | "
        f"{theirs / ours:.3g} times fewer |"
    ]
