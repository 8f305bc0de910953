"""A component that is built from its options alone, and gets its model later."""

import copy
from typing import Any, Self, TypeVar

import torch

from lit_hallu.backbone import Backbone
from lit_hallu.backbone.helpers import Helper
from lit_hallu.components import Component
from lit_hallu.errors import UserError

H = TypeVar("H", bound=Helper)


class Bindable(Component):
    """`bind(backbone)` returns a copy that works with that model. The original can be bound again, to another."""

    _backbone: Backbone | None = None
    _loaded: dict[Any, Any]  # helper models, which all copies share

    @property
    def backbone(self) -> Backbone:
        if self._backbone is None:
            raise UserError(f"{type(self).__name__} has no model yet. Use the copy that .bind(vlm.backbone) returns.")
        return self._backbone

    def bind(self, backbone: Backbone) -> Self:
        if self._backbone is backbone:
            return self
        vars(self).setdefault("_loaded", {})
        bound = self.variant(_backbone=backbone)
        bound.setup()
        return bound

    def variant(self, **attributes: Any) -> Self:
        """A copy with these attributes. It shares the model and the helper models of this one."""
        changed = copy.copy(self)
        for name, value in attributes.items():
            setattr(changed, name, value)
        return changed

    def setup(self) -> None:
        """Called on the bound copy: the place to bind parts and to load helper models."""

    def helper(self, kind: type[H], name: str, dtype: torch.dtype = torch.float32) -> H:
        """A helper model on the backbone's device and cache. Binding again does not load it again."""
        key = (kind, name, self.backbone.ranks.device, dtype)
        if key not in self._loaded:
            self._loaded[key] = kind(name, self.backbone.ranks.device, self.backbone.cache, dtype)
        return self._loaded[key].with_cache(self.backbone.cache)
