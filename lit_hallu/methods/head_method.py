"""The base of the methods that change `lm_head` alone."""

from typing import Any, ClassVar

import torch

from lit_hallu.artifacts import EditFile, HeadFile
from lit_hallu.backbone import Backbone, Head
from lit_hallu.methods.base import Method
from lit_hallu.methods.guard import Guard
from lit_hallu.vlm import VLM


class HeadMethod(Method):
    """A method that changes `lm_head` alone, which it holds in fp32 as `lm_head.weight`.

    Write `prepare`, `train_batches`, `training_step` and `configure_optimizers`.

    Args:
        vlm: the frozen model.
        guard: the floors and ceilings that an epoch must keep.
        seed: of any random choice.
    """

    learns_by_gradient: ClassVar[bool] = True

    def __init__(self, vlm: VLM, guard: Guard | None = None, seed: int = 0) -> None:
        super().__init__(vlm, guard, seed)
        self.lm_head = torch.nn.ParameterDict()

    def build(self) -> None:
        if "weight" not in self.lm_head:
            with torch.inference_mode(False):
                weight = self.backbone.head.weight.to(self.device, torch.float32, copy=True)
                self.lm_head["weight"] = torch.nn.Parameter(weight, self.learns_by_gradient)

    @property
    def head(self) -> Head:
        """A view of the weights as they are now. It changes at the next step."""
        self.build()
        return self.backbone.head.with_weight(self.lm_head["weight"].detach())

    def current(self) -> tuple[Backbone, Head | None]:
        return self.backbone, self.head

    @property
    def file_kind(self) -> type[HeadFile]:
        """On top of an edit, the file holds that edit too."""
        return EditFile if self.backbone.edit else HeadFile

    def write(self, file: Any) -> None:
        weight, before = self.head.weight.cpu(), self.backbone.head.weight
        if edit := self.backbone.edit:
            file.write_changes(edit.with_head(weight, before))
        else:
            file.write(weight, before)
