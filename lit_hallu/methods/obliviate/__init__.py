"""Obliviate: unlearning in `lm_head` alone."""

from lit_hallu.methods.obliviate.method import Obliviate

__all__ = ["Obliviate"]
