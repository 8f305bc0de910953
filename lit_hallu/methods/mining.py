"""What a method of your own needs to find hallucinated spans in the model's captions."""

from lit_hallu.datamodule.mining import Mined, mine

__all__ = ["Mined", "mine"]
