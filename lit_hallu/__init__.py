"""Measure, explain and remove hallucination in vision-language models."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

__version__ = "0.5.0"

# In a checkout, `callbacks` and `recipes` lie beside this package; an installation puts them inside it.
if not (Path(__file__).parent / "recipes").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

if TYPE_CHECKING:
    from lit_hallu.artifacts import apply_head
    from lit_hallu.backbone.interventions import Ablate, Box, Erase, KnockOut, Patch, Site, StateChange, Steer
    from lit_hallu.datamodule import HalluDataModule
    from lit_hallu.methods.distill import Distill
    from lit_hallu.methods.guard import Guard
    from lit_hallu.methods.obliviate.method import Obliviate
    from lit_hallu.methods.tilt.method import Tilt
    from lit_hallu.probing.linear_probe import LinearProbe
    from lit_hallu.probing.module import LayerwiseProbes
    from lit_hallu.rewards.reward import Reward
    from lit_hallu.vlm import VLM

__all__ = [
    "VLM",
    "Ablate",
    "Box",
    "Distill",
    "Erase",
    "Guard",
    "HalluDataModule",
    "KnockOut",
    "LayerwiseProbes",
    "LinearProbe",
    "Obliviate",
    "Patch",
    "Reward",
    "Site",
    "StateChange",
    "Steer",
    "Tilt",
    "apply_head",
]

_HOMES = dict.fromkeys(
    ["Ablate", "Box", "Erase", "KnockOut", "Patch", "Site", "StateChange", "Steer"], "backbone.interventions"
) | {
    "VLM": "vlm",
    "Distill": "methods.distill",
    "Guard": "methods.guard",
    "HalluDataModule": "datamodule",
    "LayerwiseProbes": "probing.module",
    "LinearProbe": "probing.linear_probe",
    "Obliviate": "methods.obliviate.method",
    "Reward": "rewards.reward",
    "Tilt": "methods.tilt.method",
    "apply_head": "artifacts",
}


def __getattr__(name: str) -> Any:
    """torch takes seconds to import, which `--help` and a mistyped key need not wait for."""
    if name not in _HOMES:
        raise AttributeError(f"module 'lit_hallu' has no attribute {name!r}")
    return getattr(importlib.import_module(f"lit_hallu.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
