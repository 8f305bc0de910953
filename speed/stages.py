"""The stages of Obliviate's `fit`, each timed apart, on a model with random weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForImageTextToText

from lit_hallu.backbone import Backbone, Head
from lit_hallu.backbone.engine import BatchedEngine
from lit_hallu.backbone.loading import measure
from lit_hallu.callbacks import Offloading
from lit_hallu.callbacks.cost import memory_in_use
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.planning.work import ANSWER_TOKENS, CAPTION_TOKENS, REFERENCE_TOKENS
from lit_hallu.data.pictures import Picture
from lit_hallu.datamodule import MixSample
from lit_hallu.messages import Exchange, Prompt
from speed.epoch import obliviate_of, train_cached
from speed.ratio import timed

STAGES = ("loading", "images", "captions", "short answers", "given answers", "training")
_UNITS = ("loads", "images", "tokens", "answers", "answers", "samples")
_MOST_ANSWERS = 512


@dataclass(frozen=True, eq=False)
class _EndingHead(Head):
    """Random weights would never end a reply. With this head, replies have unequal lengths, as real ones do."""

    end_token: int = 0

    def largest_exact(self, states: Tensor, count: int = 1) -> Tensor:
        logits = super().largest_exact(states, count)
        ends = torch.rand_like(logits[..., :1]) < 1 / CAPTION_TOKENS
        return logits.masked_fill(ends & (torch.arange(logits.shape[-1], device=ends.device) == self.end_token), 1e9)


@dataclass
class Timings:
    """By stage, the units of work and their seconds. `samples` and `exchanges` are what the head was trained on."""

    kind: str
    stages: dict[str, tuple[int, float]]
    facts: dict[str, Any]
    samples: list[MixSample]
    exchanges: dict[str, Exchange]

    def lines(self) -> list[str]:
        """Rows of the benchmark's table."""
        shares = {"given answers": f"{self.facts['share_of_peak_flops']:.0%} of peak FLOPs"}
        return [
            *(
                f"| {stage} in {self.kind} | | {units:,} {unit} | {seconds:.3g} s | | {shares.get(stage, '')} |"
                for (stage, (units, seconds)), unit in zip(self.stages.items(), _UNITS, strict=True)
            ),
            f"| peak memory in {self.kind} | | | {self.facts['peak_bytes'] / 1e9:.1f} GB | | |",
        ]


def random_backbones(outline: Backbone, folder: Path) -> Iterator[Backbone]:
    """Writes random weights for `outline`'s config and processor, and gives them in bf16 and then in NF4."""
    with outline.ranks.device:
        model = AutoModelForImageTextToText.from_config(outline.source.config, dtype=torch.bfloat16)
    model.save_pretrained(folder / "model")
    del model
    outline.source.chat.processor.save_pretrained(folder / "model")
    for kind in (None, "nf4"):
        settings = replace(outline.settings, name=str(folder / "model"), quantize=kind)
        yield Backbone(settings, folder / "cache", outline.ranks)


def _peak_flops(backbone: Backbone) -> float:
    """Of a large product, measured: data sheets give more than a card sustains."""
    device = backbone.ranks.device
    side = 8192 if device.type == "cuda" else 256
    square = torch.ones(side, side, dtype=backbone.dtype, device=device)
    return 10 * 2 * side**3 / min(timed(lambda: [(square @ square)[0, 0] for _ in range(10)])[1] for _ in range(2))


def _fast_paths(backbone: Backbone) -> dict[str, Any]:
    """How often each ran, and why it was given up, if it was."""
    if not isinstance(engine := backbone.engine, BatchedEngine):
        return {}
    graphs, vision = engine.graphs, engine.vision_batches
    return {
        "replays": graphs.replays,
        "vision_batches": vision.batches,
        "faults": [*filter(None, (graphs.fault, vision.fault))],
    }


def time_stages(
    settings: Settings, backbone: Backbone, pictures: Sequence[Picture], prompt: str, limit: int
) -> Timings:
    """From an empty cache. After the stage `images`, the others find the images' features there."""
    device, chat = backbone.ranks.device, backbone.chat
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    torch.manual_seed(0)
    _, loading = timed(lambda: (backbone.head, backbone.engine))
    prompts = [Prompt(picture, prompt) for picture in pictures]
    openings = {f"{at}": Exchange(each, ()) for at, each in enumerate(prompts)}
    _, images = timed(
        lambda: backbone.run(openings, lambda _, admit: (key for rows in iter(admit, {}) for key in rows), "Images")
    )
    head = backbone.head
    ending = _EndingHead(head.weight, head.bias, head.scale, head.cap, chat.end_token)
    replies, captions = timed(lambda: backbone.generate(prompts, limit, ending))
    prompts = prompts[:_MOST_ANSWERS]
    _, short = timed(
        lambda: backbone.generate([Prompt(each.picture, "Is there a dog?") for each in prompts], ANSWER_TOKENS)
    )
    length = min(REFERENCE_TOKENS, limit)
    answer = (chat.answer("A man with a dog on a bench.")[:-1] * length)[:length]
    exchanges = {backbone.states_key(exchange := Exchange(each, answer)): exchange for each in prompts}
    _, caching = timed(lambda: backbone.cache_states(list(exchanges.values())))
    tokens = sum(len(row.image.ids) + len(row.text) for row in map(backbone.row, exchanges.values()))
    flops = 2 * measure(backbone.source, backbone.dtype).language_parameters * tokens / caching
    facts = _fast_paths(backbone) | {"share_of_peak_flops": flops / _peak_flops(backbone)}
    samples = [MixSample((key,), length, *((key, (0, 1)) if at % 5 == 0 else ())) for at, key in enumerate(exchanges)]
    _, training = train_cached(obliviate_of(settings, backbone), samples, Offloading(backbone))
    facts["peak_bytes"] = memory_in_use(device)
    backbone.unload()
    units = (1, len(pictures), sum(len(reply.tokens) for reply in replies), len(prompts), len(prompts), len(samples))
    seconds = (loading, images, captions, short, caching, training)
    stages = dict(zip(STAGES, zip(units, seconds, strict=True), strict=True))
    return Timings(backbone.settings.quantize or backbone.settings.dtype, stages, facts, samples, exchanges)
