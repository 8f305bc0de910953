"""The scores, as torchmetrics classes over pure functions. Rates are in percent, and 0/0 is NaN."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lit_hallu.metrics.modules import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """Imports the classes when one is first used, since torchmetrics takes seconds to import."""
    if not name[0].isupper():
        raise AttributeError(name)
    return getattr(import_module("lit_hallu.metrics.modules"), name)
