"""What the methods that change the language model share."""

import uuid
import weakref
from pathlib import Path

from torch import Tensor

from lit_hallu.artifacts import EditFile
from lit_hallu.backbone import Backbone, Head
from lit_hallu.errors import UserError
from lit_hallu.methods.base import Method


class Editing(Method):
    """A method that changes the language model, and so delivers an `edit.safetensors`."""

    def check_model(self) -> None:
        if self.backbone.ranks.sharded:
            raise UserError(f"method={self.name} needs the whole model on each device. Use strategy=ddp.")

    def require_unquantised(self) -> None:
        if self.backbone.settings.quantize or hasattr(self.backbone.source.config, "quantization_config"):
            raise UserError(
                f"method={self.name} works on the language model's own weights, so they cannot be quantised. "
                "Use unquantised weights, or a method that trains LoRA, such as method=lora."
            )

    def changes(self) -> dict[str, Tensor]:
        """The changed tensors, as an `EditFile` holds them."""
        raise NotImplementedError

    def write(self, file: EditFile) -> None:
        file.write_changes(self.changes())

    def current(self) -> tuple[Backbone, Head | None]:
        """Through a file, like any edit, so that its results are the delivered file's own in the cache."""
        file = EditFile.of(self.backbone, self.vlm.cache / "edits" / f"{uuid.uuid4().hex}.safetensors", 0, [])
        file.write_changes(self.changes())
        weakref.finalize(file, Path.unlink, file.path, missing_ok=True)
        return self.backbone.edited(file), None
