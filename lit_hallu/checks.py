"""Which values a setting may have, and which go together. Nothing here imports torch, so a mistake is named at once."""

import ast
import math
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit

from lit_hallu import recipes
from lit_hallu.config import Config, flatten
from lit_hallu.errors import UserError
from lit_hallu.files import read_text

_SCORABLE = ("popev2", "pope", "chair", "object_halbench", "mme", "rope", "mmhal", "llava_bench", "judged")
CHOICES: dict[str, Sequence[str | None]] = {
    "benchmark": (None, *_SCORABLE),
    "benchmarks": (*_SCORABLE, "verification"),
    "pope.samplers": ("random", "popular", "adversarial"),
    "pope.parser": ("ours", "official"),
    "rope.splits": ("train", "validation"),
    "rope.modes": ("default", "single", "student", "teacher"),
    "model.dtype": ("auto", "float32", "bfloat16", "float16"),
    "model.quantize": (None, "nf4", "int8"),
    "probe.train_on": ("untouched", "pairs"),
    "decoder": recipes.names("decoder"),
    "method": recipes.names("method"),
    "decoding.blank": ("none", "unk", "both"),
    "extract.mode": ("predefined", "offline", "online"),
    **dict.fromkeys(("verify.method", "verify.compare"), ("combined", "question", "lpfv", "token", "clip")),
    "aggregate.method": ("merge", "text", "image"),
    "aggregate.unit": ("sentence", "clause"),
    "strategy": ("auto", "ddp", "fsdp"),
}

_COUNTS = """model.batch_size model.batch_tokens model.concurrency data.max_train data.max_val data.forget_samples
    data.max_answer_tokens popev2.max_new_tokens unlearn.batch_size unlearn.chunk_tokens
    guard.max_images trainer.max_epochs probe.min_train probe.max_train probe.min_test probe.shuffles
    sample.n sample.top_k extract.captions extract.words sweep.n pope.max_new_tokens mme.max_new_tokens
    rope.max_new_tokens judge.concurrency judge.attempts tune.rank tune.max_samples drift.images
    decoding.beams decoding.candidates decoding.top_k decoding.patience decoding.pairs"""
_AMOUNTS = """model.timeout model.retries data.retain_ratio popev2.threshold_pairs unlearn.alpha unlearn.lr seed
    guard.min_length guard.max_empty_rise guard.max_repetition_rise probe.captions sweep.timed_images
    judge.timeout judge.retries guard.min_recall tilt.strengths tilt.reward tilt.pairs tune.scale cost_images
    decoding.alpha decoding.temperature decoding.scale decoding.weight decoding.similarity_weight
    decoding.likelihood_weight decoding.rollbacks"""
_SHARES = """unlearn.warmup guard.share probe.max_share verify.keep_true tilt.absent_below tune.first_layer
    decoding.beta decoding.top_p decoding.first_layer decoding.last_layer decoding.box_threshold"""
RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(_COUNTS.split(), (1, math.inf)),
    **dict.fromkeys(_AMOUNTS.split(), (0, math.inf)),
    **dict.fromkeys(_SHARES.split(), (0, 1)),
    **dict.fromkeys(("tune.noise_step", "decoding.noise_step"), (0, 999)),
    "decoding.expansion": (0, 0.99),
    "caption.max_new_tokens": (1, 32768),
    "probe.folds": (2, math.inf),
    **dict.fromkeys(("probe.penalties", "sample.temperature", "tune.beta"), (1e-6, math.inf)),
    **dict.fromkeys(("verify.threshold", "sweep.thresholds"), (-1, 2.5)),
}


def _check_decoding(config: Config) -> None:
    defaults = recipes.defaults("decoder", config.decoder).get("decoding", {})
    for key, value in config.decoding.items():
        if key not in defaults:
            known = f"decoder={config.decoder} has {', '.join(defaults) or 'none'}"
            raise UserError(f"Unknown setting decoding.{key}: {known}.")
        kind = type(defaults[key])
        try:
            config.decoding[key] = kind(str(value))
        except ValueError:
            raise UserError(f"decoding.{key}={value}: it must be of type {kind.__name__}.") from None


def _check_trainer(config: Config) -> None:
    """Read from Lightning's source, since importing it takes seconds."""
    if unusual := config.trainer.keys() - {"max_epochs", "devices", "accelerator"}:
        source = distribution("lightning").locate_file("lightning/pytorch/trainer/trainer.py")
        functions = (
            node for node in ast.walk(ast.parse(read_text(Path(str(source))))) if isinstance(node, ast.FunctionDef)
        )
        known = {argument.arg for node in functions if node.name == "__init__" for argument in node.args.kwonlyargs}
        if unknown := sorted(unusual - known):
            raise UserError(f"Unknown setting trainer.{unknown[0]}: Lightning's Trainer has no such argument.")


def _check_values(config: Config) -> None:
    for key, value in flatten(asdict(config)):
        if value == [] and key in ("tilt.strengths", "probe.penalties", "pope.samplers", "rope.splits", "rope.modes"):
            raise UserError(f"{key} needs at least one value.")
        for item in value if isinstance(value, list) else [value]:
            if key in CHOICES and item not in CHOICES[key]:
                raise UserError(f"{key}={item}: choose from {', '.join(str(c or 'null') for c in CHOICES[key])}.")
            if key in RANGES and item is not None:
                low, high = RANGES[key]
                if not (isinstance(item, int | float) and math.isfinite(item) and low <= item <= high):
                    limits = f"at least {low}" if high == math.inf else f"between {low} and {high}"
                    raise UserError(f"{key}={item}: it must be {limits}.")
    if config.data.images and config.method != "tilt":
        raise UserError(f"method={config.method} needs annotations. With data.images, use method=tilt.")
    if config.data.preferences and config.method not in ("hadpo", "povid", "nullu"):
        raise UserError(f"method={config.method} does not read data.preferences: hadpo, povid and nullu do.")
    if config.strategy == "fsdp" and config.model.quantize:
        raise UserError(
            "strategy=fsdp cannot shard quantised weights. Drop one: strategy=ddp works with model.quantize."
        )
    for section, address, variable in (("model", config.model.url, "API"), ("judge", config.judge.url, "JUDGE")):
        url = urlsplit(address or "http://")
        if url.scheme not in ("http", "https") or url.username or url.password or url.query:
            raise UserError(
                f"{section}.url must look like http://HOST:PORT/v1. A key goes in $LIT_HALLU_{variable}_KEY."
            )


def check(config: Config) -> None:
    """It also gives the decoder's options their types."""
    _check_decoding(config)
    _check_values(config)
    _check_trainer(config)
