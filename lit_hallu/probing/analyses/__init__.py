"""Causal analyses of a model. Each gives scores, a table and a figure with its control."""

from lit_hallu.probing.analyses.attribution import attribution
from lit_hallu.probing.analyses.base import Analysis
from lit_hallu.probing.analyses.heads import head_influences, heads, random_heads, ranked_heads
from lit_hallu.probing.analyses.knock_out import knock_out
from lit_hallu.probing.analyses.patch_lens import patch_lens
from lit_hallu.probing.analyses.patching import context, patching
from lit_hallu.probing.analyses.selection import Analyses

__all__ = [
    "Analyses",
    "Analysis",
    "attribution",
    "context",
    "head_influences",
    "heads",
    "knock_out",
    "patch_lens",
    "patching",
    "random_heads",
    "ranked_heads",
]
