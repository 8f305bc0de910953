"""A large model on a GPU, with random weights: only its config and processor are downloaded.

For Qwen2-VL-7B:  python -m speed large model=qwen2vl7b data.root=coco
The weights are written to the temporary folder, which needs room for them.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from transformers import AutoModelForImageTextToText

from lit_hallu.backbone import Backbone
from lit_hallu.backbone.loading import Source, measure
from lit_hallu.callbacks import Offloading
from lit_hallu.callbacks.cost import memory_in_use
from lit_hallu.commands.config.settings import Settings
from lit_hallu.data.dataset import Dataset
from lit_hallu.datamodule import MixSample
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.ranks import Ranks
from speed.bench import prepare
from speed.epoch import obliviate_of, train_cached, train_whole
from speed.ratio import Ratio, timed

DEFAULTS = "data.max_val=512 model.dtype=bfloat16 caption.max_new_tokens=256"
_WHOLE_SAMPLES = 128


def _write_random(source: Source, folder: Path, ranks: Ranks) -> None:
    with ranks.device:
        AutoModelForImageTextToText.from_config(source.config, dtype=torch.bfloat16).save_pretrained(folder)
    source.chat.processor.save_pretrained(folder)


def _peak_flops(backbone: Backbone) -> float:
    """Of a large product, measured: data sheets give more than a card sustains."""
    device = backbone.ranks.device
    side = 8192 if device.type == "cuda" else 256
    square = torch.ones(side, side, dtype=backbone.dtype, device=device)
    return 10 * 2 * side**3 / min(timed(lambda: [(square @ square)[0, 0] for _ in range(10)])[1] for _ in range(2))


def _measure(settings: Settings, backbone: Backbone, data: Dataset) -> list[Ratio | str]:
    """Mines, caches states, trains an epoch, and captions with the new head, as `fit` does."""
    limit, kind, device = (
        data.max_new_tokens,
        backbone.settings.quantize or backbone.settings.dtype,
        backbone.ranks.device,
    )
    answer = (backbone.chat.answer("A man with a dog on a bench.")[:-1] * limit)[:limit]
    prompts = [Prompt(photo.picture, data.prompt) for photo in data.val_photos]
    exchanges = {backbone.states_key(exchange := Exchange(prompt, answer)): exchange for prompt in prompts}
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    backbone.head, backbone.engine  # noqa: B018 (loading is not timed)
    replies, mining = timed(lambda: backbone.generate(prompts, limit))
    written = sum(len(reply.tokens) for reply in replies)
    rows = (backbone.row(each) for each in exchanges.values())
    tokens = sum(len(row.image.ids) + len(row.prompt) + len(row.answer) - 1 for row in rows)
    _, caching = timed(lambda: backbone.cache_states(list(exchanges.values())))
    samples = [MixSample((key,), limit, *((key, (0, 1)) if at % 5 == 0 else ())) for at, key in enumerate(exchanges)]
    method, samples = obliviate_of(settings, backbone), samples[:_WHOLE_SAMPLES]
    head, ours = train_cached(method, samples, Offloading(backbone))
    backbone.generate(prompts[:_WHOLE_SAMPLES], limit, backbone.head.with_weight(head))
    peak, weights = memory_in_use(device), measure(backbone.source, backbone.dtype).language_parameters
    share = 2 * weights * tokens / caching / _peak_flops(backbone)
    lines: list[Ratio | str] = [
        f"| mining in {kind} | | {len(prompts)} images, {written:,} tokens | {written / mining:,.0f} a second | | |",
        f"| caching in {kind} | | {tokens:,} tokens | {tokens / caching:,.0f} a second | | {share:.0%} of peak FLOPs |",
        f"| peak memory in {kind} | | | {peak / 1e9:.1f} GB | | |",
    ]
    backbone.unload()
    if not backbone.settings.quantize:
        _, theirs = train_whole(method, samples, exchanges)
        lines.append(
            Ratio("a training epoch on cached states", "the authors' way", f"{len(samples)} samples", ours, theirs)
        )
    return lines


def compare(*arguments: str) -> list[Ratio | str]:
    """Caching is timed with image features at hand. In bf16 the two heads round apart, so they are not compared."""
    settings, named, data = prepare(DEFAULTS, arguments)
    with tempfile.TemporaryDirectory() as scratch:
        _write_random(named.source, Path(scratch) / "model", named.ranks)
        models = (replace(named.settings, name=f"{scratch}/model", quantize=kind) for kind in (None, "nf4"))
        backbones = (Backbone(model, Path(scratch) / "cache", named.ranks) for model in models)
        return [line for backbone in backbones for line in _measure(settings, backbone, data)]
