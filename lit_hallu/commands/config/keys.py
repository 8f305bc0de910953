"""Which keys there are. Nothing here imports torch, so a typo is named at once.

To add a key, give it a line in `GENERAL`, or name a constructor's argument in `PARTS` or in its listing under recipes/.
Then explain it in docs/settings.md.
"""

from functools import cache
from typing import Any, Literal

from lit_hallu import recipes
from lit_hallu.components import Amount, Count, Share, Whole

# The keys that the commands read themselves, each with its type and default.
GENERAL: dict[str, tuple[Any, Any]] = {
    "recipe": (str | None, None),
    "out": (str | None, None),
    "cache": (str | None, None),
    "seed": (Whole, 0),
    "head": (str | None, None),
    "strategy": (Literal["auto", "ddp", "fsdp"], "auto"),
    "dry_run": (bool, False),
    "method": (str, "obliviate"),
    "then": (str | None, None),
    "decoder": (str, "greedy"),
    "verify.method": (str, "checker"),
    "benchmarks": (list[str] | None, None),
    "images": (str | None, None),
    "drift.images": (Count, 16),
    "cost_images": (Whole, 0),
    "sweep.n": (list[Count], []),
    "sweep.thresholds": (list[float], []),
    "sweep.timed_images": (Whole, 2),
    "benchmark": (str | None, None),
    "answers": (str | None, None),
    "answer_field": (str | None, None),
    "baseline": (str | None, None),
    "references": (str | None, None),
    "verdicts": (str | None, None),
    "runs": (list[str], []),
    "names": (list[str], []),
    "jobs": (Count, 1),
    "checker": (str | None, "checker"),
    "tuning.images": (Whole, 100),
    "tuning.min_recall": (float, 0.97),
    "tuning.key": (str | None, None),
    "tuning.values": (list[Any], []),
    "labels": (list[str], []),
    "labeller": (str | None, None),
    "untouched": (bool, True),
    "details": (bool, True),
    "kinds": (list[str] | None, None),
    "repair": (bool, False),
    "min_confidence": (Share | None, None),
    "pairs": (bool, False),
    "max_cache_gb": (Amount, 1.0),
    "folder": (str, "."),
}

# The keys that reach a class's arguments of the same names. Their types and defaults are that class's.
PARTS: dict[str, str] = {
    "": "lexicon",
    "model": "name revision dtype quantize processor batch_size batch_tokens "
    "url served_name concurrency timeout retries",
    "data": "root download demo train val seed max_train max_val images instructions released exclude unlabelled",
    "caption": "prompt max_new_tokens",
    "guard": "share max_images min_length max_length min_recall max_empty_rise max_repetition_rise "
    "max_truncated_rise max_new_tokens",
    "judge": "name url concurrency timeout retries attempts later",
    "extract": "mode lexicon captions words",
    "verify": "keep_true compare",
    "trainer": "accelerator devices num_nodes max_epochs min_epochs max_steps min_steps max_time fast_dev_run "
    "limit_train_batches limit_val_batches limit_test_batches limit_predict_batches overfit_batches val_check_interval "
    "check_val_every_n_epoch num_sanity_val_steps log_every_n_steps enable_progress_bar enable_model_summary "
    "accumulate_grad_batches gradient_clip_val gradient_clip_algorithm deterministic benchmark inference_mode profiler "
    "detect_anomaly barebones sync_batchnorm reload_dataloaders_every_n_epochs enable_autolog_hparams model_registry",
    "probe": "classes train_on min_train max_train min_test max_share penalties folds shuffles captions "
    "sites layers tokens prompt label_type test_share file analyses pairs depths",
}

# Arguments of Lightning's Trainer that cannot be set, each with the reason.
REFUSED = {
    "trainer.strategy": "use strategy=fsdp or strategy=ddp",
    "trainer.precision": "the head always trains in fp32, and model.dtype sets the backbone's precision",
}

# These hold a mapping, and take any keys below them.
MAPPINGS = ("model.processor", "verify.weights", "rows")

# No annotation gives the types of the keys in these sections, so their text is read as YAML.
UNTYPED = ("trainer", "model.processor", "verify.weights")

# Where a class that is named by its import path takes its options.
OWN_SECTIONS = {"method": "unlearn", "decoder": "decoding", "verifier": "verify", "benchmark": "benchmarking"}

# A comma may be part of a path, so it separates these only inside brackets.
PATH_LISTS = ("data.instructions", "data.preferences", "data.exclude", "runs", "labels")


def listed_keys(listing: dict[str, Any]) -> list[str]:
    return [f"{section}.{name}" for section, names in listing.get("_arguments_", {}).items() for name in names]


def part_keys(section: str) -> list[str]:
    return [f"{section}.{name}".lstrip(".") for name in PARTS[section].split()]


@cache
def known_keys() -> list[str]:
    known = [*GENERAL, *MAPPINGS]
    for section in PARTS:
        known += part_keys(section)
    for group in recipes.GROUPS:
        for name in recipes.names(group):
            known += listed_keys(recipes.listing(group, name))
    return known
