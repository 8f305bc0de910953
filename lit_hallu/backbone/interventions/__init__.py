"""Reading and changing what happens inside a pass."""

from lit_hallu.backbone.interventions.hooks import EarlyExits, LastAttention, depths
from lit_hallu.backbone.interventions.image_attention import ImageAttention
from lit_hallu.backbone.interventions.steering import Steering, feed_forwards, last_residuals

__all__ = ["EarlyExits", "ImageAttention", "LastAttention", "Steering", "depths", "feed_forwards", "last_residuals"]
