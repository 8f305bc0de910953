"""Which keys there are. docs/settings.md explains them. Nothing here imports torch, so a typo is named at once."""

import ast
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, Literal

from lit_hallu import recipes
from lit_hallu.components import Count, Whole
from lit_hallu.files import read_text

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
    "probe": "classes train_on min_train max_train min_test max_share penalties folds shuffles captions",
}

# These hold a mapping, and take any keys below them.
OPEN = ("trainer", "model.processor", "verify.weights", "rows")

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
    listings = (recipes.listing(group, name) for group in recipes.GROUPS for name in recipes.names(group))
    listed = (key for listing in listings for key in listed_keys(listing))
    return list(dict.fromkeys([*GENERAL, *(key for section in PARTS for key in part_keys(section)), *listed, *OPEN]))


@cache
def trainer_arguments() -> set[str]:
    """Read from Lightning's source, since importing it takes seconds."""
    source = read_text(Path(str(distribution("lightning").locate_file("lightning/pytorch/trainer/trainer.py"))))
    functions = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
    return {argument.arg for node in functions if node.name == "__init__" for argument in node.args.kwonlyargs}
