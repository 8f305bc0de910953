"""Text as a list of claims: finding them, and taking the false ones out. Nothing here runs a model."""

from lit_hallu.claims.claim import DETAILS, KINDS, Claim, checked_kinds, false_rate, text_confidence
from lit_hallu.claims.finding import find_claims
from lit_hallu.claims.fluency import english_faults
from lit_hallu.claims.repairing import repair, repaired_sentences
from lit_hallu.claims.wording import is_there

__all__ = [
    "DETAILS",
    "KINDS",
    "Claim",
    "checked_kinds",
    "english_faults",
    "false_rate",
    "find_claims",
    "is_there",
    "repair",
    "repaired_sentences",
    "text_confidence",
]
