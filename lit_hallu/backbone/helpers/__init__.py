"""Small models beside the backbone: detectors, and models that match texts to an image."""

from lit_hallu.backbone.helpers.base import Helper
from lit_hallu.backbone.helpers.detector import BoxScorer, Corners, Detector
from lit_hallu.backbone.helpers.matcher import Matcher

__all__ = ["BoxScorer", "Corners", "Detector", "Helper", "Matcher"]
