"""Reading and changing what happens inside a pass."""

from lit_hallu.backbone.interventions.attention import attention_scores, visible_keys
from lit_hallu.backbone.interventions.capture import Capture
from lit_hallu.backbone.interventions.changes import (
    Ablate,
    Erase,
    Intervention,
    KnockOut,
    Patch,
    StateChange,
    Steer,
    checked_interventions,
    pack,
    unpack,
)
from lit_hallu.backbone.interventions.geometry import token_boxes
from lit_hallu.backbone.interventions.hooks import Hooks, PassLayout, Tap
from lit_hallu.backbone.interventions.site import Box, Site
from lit_hallu.backbone.interventions.site_map import SiteMap

__all__ = [
    "Ablate",
    "Box",
    "Capture",
    "Erase",
    "Hooks",
    "Intervention",
    "KnockOut",
    "PassLayout",
    "Patch",
    "Site",
    "SiteMap",
    "StateChange",
    "Steer",
    "Tap",
    "attention_scores",
    "checked_interventions",
    "pack",
    "token_boxes",
    "unpack",
    "visible_keys",
]
