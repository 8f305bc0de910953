"""Models and judges behind OpenAI-compatible endpoints."""

from lit_hallu.servers.assisted import AssistedBackbone
from lit_hallu.servers.completions import image_flags, with_image
from lit_hallu.servers.endpoint import Endpoint
from lit_hallu.servers.served import ServedModel

__all__ = ["AssistedBackbone", "Endpoint", "ServedModel", "image_flags", "with_image"]
