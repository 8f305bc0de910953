"""Reading and changing what happens inside a pass."""

from lit_hallu.backbone.interventions.attention import attention_scores, visible_keys
from lit_hallu.backbone.interventions.capture import Capture
from lit_hallu.backbone.interventions.geometry import token_boxes
from lit_hallu.backbone.interventions.hooks import Hooks, PassLayout, Tap
from lit_hallu.backbone.interventions.site import Box, Site
from lit_hallu.backbone.interventions.site_map import SiteMap

__all__ = [
    "Box",
    "Capture",
    "Hooks",
    "PassLayout",
    "Site",
    "SiteMap",
    "Tap",
    "attention_scores",
    "token_boxes",
    "visible_keys",
]
