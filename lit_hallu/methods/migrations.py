"""Brings the checkpoints of earlier releases to today's format, in place. Weights and optimisers need no change."""

from pathlib import Path
from typing import Any

import yaml

from lit_hallu.artifacts import TENSOR, open_trained
from lit_hallu.errors import UserError
from lit_hallu.files import read_text, schema_of
from lit_hallu.lightning_base import FrozenModule
from lit_hallu.methods.history import History


def migrate(checkpoint: dict[str, Any], path: Path) -> None:
    """The part that comes before there is a module: its model and its options."""
    if "lit_hallu" not in checkpoint and "HeadCheckpoint" in checkpoint.get("callbacks", {}):
        _from_format_1(checkpoint, path)
    options = checkpoint.setdefault("hyper_parameters", {})
    options.setdefault("average", "batch")  # the only way, up to 0.3.0
    if checkpoint.get("lit_hallu", {}).get("module") == "distill" and "gain" in options:
        # Up to 0.4.0, Distill trained all layers, and delivered a multiple of its update.
        options |= {"layers": 1.0, "scale": options["scale"] * options.pop("gain")}


def _from_format_1(checkpoint: dict[str, Any], path: Path) -> None:
    """Version 0.2.0 kept the guard's verdicts in a callback, and the rest in the run folder."""
    callbacks = checkpoint["callbacks"]
    for schedule in checkpoint["lr_schedulers"]:
        schedule["last_epoch"] += 1  # see `cosine_with_warmup`
    faults = callbacks.pop("CollapseGuard", {"faults": [[]] * (checkpoint["epoch"] + 1)})["faults"]
    passed = [number for number, each in enumerate(faults, 1) if not each]
    history = History(faults, checkpoint["global_step"], max(passed, default=0))
    about = {"format": 1, "model_weights": callbacks.pop("HeadCheckpoint")["model_weights"], "file": None}
    if any((path.parent / name).exists() for name in ("head.safetensors", "edit.safetensors")):
        about["file"] = open_trained(path.parent)
        history.trained_on = about["file"].trained_on
    elif history.failing:
        history.delivered_epoch = 0  # only that file held the weights that passed
    if (config := path.with_name("config.yaml")).exists():
        with schema_of(config):
            settings = yaml.safe_load(read_text(config))
            model = {name: settings["model"][name] for name in ("name", "revision", "dtype", "quantize", "processor")}
            about["model"] = model | ({"name": about["file"].model_name} if about["file"] else {})
            options = settings["unlearn"] | settings["tune"] | settings["data"] | {"seed": settings["seed"]}
            checkpoint["hyper_parameters"] = options | {"guard": settings["guard"], "retain": "references"}
    checkpoint["lit_hallu"], checkpoint["state_dict"]["_extra_state"] = about, history.pack()


def migrate_for(module: FrozenModule, checkpoint: dict[str, Any], resuming: bool) -> None:
    """The part that needs the module into which the checkpoint is loaded."""
    about, weights = checkpoint.get("lit_hallu", {}), checkpoint["state_dict"]
    if about.get("format") == 1:
        about["module"] = module.name  # that format does not name its method
        if History.unpack(weights["_extra_state"]).failing:
            about["passed"] = about["file"] and {TENSOR: module.backbone.trained(about["file"]).weight}
    if about.get("module") == "nullu":
        weights.setdefault("share", weights["anchor"].new_ones(()))  # up to 0.3.0, always the whole projection
    average = checkpoint.get("hyper_parameters", {}).get("average")
    if resuming and average and module.options.get("average", average) != average:
        raise UserError(f"The checkpoint was trained with unlearn.average={average}. Set that, to go on with it.")
