"""What the methods that change the language model share."""

import uuid
import weakref
from pathlib import Path

from torch import Tensor

from lit_hallu.artifacts import EditFile
from lit_hallu.backbone import Backbone, Head
from lit_hallu.data.dataset import Dataset
from lit_hallu.errors import UserError
from lit_hallu.methods.base import Method


class Editing(Method):
    """It delivers an `edit.safetensors`."""

    def check(self, data: Dataset) -> None:
        if self.backbone.settings.quantize:
            raise UserError(f"method={self.name} changes the backbone's weights, so they cannot be quantised.")
        if self.backbone.ranks.size > 1:
            raise UserError(f"method={self.name} runs on one device. Set trainer.devices=1.")
        self.check_data(data)

    def check_data(self, data: Dataset) -> None:
        super().check(data)

    def changes(self) -> dict[str, Tensor]:
        """As an `EditFile` holds them."""
        raise NotImplementedError

    def write(self, file: EditFile) -> None:
        file.write_changes(self.changes())

    def current(self) -> tuple[Backbone, Head | None]:
        """Through a file, like any edit, so that its results are the delivered file's own in the cache."""
        file = EditFile.of(self.backbone, self.vlm.cache / "edits" / f"{uuid.uuid4().hex}.safetensors", 0, [])
        file.write_changes(self.changes())
        weakref.finalize(file, Path.unlink, file.path, missing_ok=True)
        return self.backbone.edited(file), None
