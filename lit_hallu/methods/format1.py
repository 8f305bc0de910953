"""Checkpoints of format 1. They kept the guard's verdicts in a callback, and the rest in their run folder."""

from pathlib import Path
from typing import Any

import yaml

from lit_hallu.artifacts import TENSOR, HeadFile, open_trained
from lit_hallu.backbone import Backbone
from lit_hallu.files import read_text, schema_of
from lit_hallu.methods.history import History

ANY_METHOD = "*"  # that format does not name its method


def upgrade(checkpoint: dict[str, Any], path: Path) -> None:
    """In place. The weights and the optimiser need no change."""
    callbacks = checkpoint.get("callbacks", {})
    if "lit_hallu" in checkpoint or "HeadCheckpoint" not in callbacks:
        return
    for schedule in checkpoint["lr_schedulers"]:
        schedule["last_epoch"] += 1  # see `cosine_with_warmup`
    faults = callbacks.pop("CollapseGuard", {"faults": [[]] * (checkpoint["epoch"] + 1)})["faults"]
    passed = [number for number, each in enumerate(faults, 1) if not each]
    history = History(faults, checkpoint["global_step"], max(passed, default=0))
    about = {"format": 1, "module": ANY_METHOD, "model_weights": callbacks.pop("HeadCheckpoint")["model_weights"]}
    if any((path.parent / name).exists() for name in ("head.safetensors", "edit.safetensors")):
        about["file"] = open_trained(path.parent)
        history.trained_on = about["file"].trained_on
    if (config := path.with_name("config.yaml")).exists():
        with schema_of(config):
            settings = yaml.safe_load(read_text(config))
            model = {name: settings["model"][name] for name in ("name", "revision", "dtype", "quantize", "processor")}
            about["model"] = model | ({"name": about["file"].model_name} if "file" in about else {})
            options = settings["unlearn"] | settings["tune"] | settings["data"] | {"seed": settings["seed"]}
            checkpoint["hyper_parameters"] = options | {"guard": settings["guard"], "retain": "references"}
    checkpoint["lit_hallu"], checkpoint["history"] = about, history


def complete(checkpoint: dict[str, Any], method: str, backbone: Backbone) -> None:
    """What needs the model: after a failed epoch, the last head that passed is in the folder's head file."""
    about, history = checkpoint["lit_hallu"], checkpoint.pop("history")
    file: HeadFile | None = about.pop("file", None)
    if history.failing:
        about["passed"] = {TENSOR: backbone.trained(file).weight} if file else None
        history.delivered_epoch = history.delivered_epoch if file else 0
    about["module"], checkpoint["state_dict"]["_extra_state"] = method, history.pack()
