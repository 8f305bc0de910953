"""edit.safetensors: what a baseline changed in the language model, with a head file's metadata.

A tensor NAME replaces that weight, and a pair NAME.up and NAME.down adds its product to it. Names are those within
the language model, apart from `lm_head.weight`, of which `.rows` and `.values` may replace some rows. Names that
start with `intervention.` hold interventions: their list as JSON in UTF-8, and their tensors.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from safetensors import safe_open
from torch import Tensor, nn

from lit_hallu.artifacts.head_file import TENSOR, HeadFile, read_header
from lit_hallu.backbone import Backbone, Head
from lit_hallu.backbone.cache import tensor_digest
from lit_hallu.backbone.interventions import Intervention, checked_interventions, pack, unpack
from lit_hallu.backbone.loading import language_model
from lit_hallu.errors import UserError
from lit_hallu.files import digest, schema_of

_INTERVENTION, _LIST = "intervention.", "intervention.list"


def intervention_tensors(interventions: Sequence[Intervention]) -> dict[str, Tensor]:
    """What `EditFile.write_changes` takes, for an edit that consists of these interventions."""
    listed, tensors = pack(interventions)
    return tensors | {_LIST: torch.tensor(list(json.dumps(listed).encode()), dtype=torch.uint8)}


@dataclass(frozen=True)
class EditFile(HeadFile):
    """An edit on disk: `EditFile.of(backbone, path, epoch, pictures).write_changes(tensors)`."""

    NAME: ClassVar[str] = "edit.safetensors"

    @staticmethod
    def _holds(names: list[str], metadata: dict[str, str]) -> bool:
        return metadata.get("kind") == "edit"

    def write_changes(self, tensors: dict[str, Tensor]) -> None:
        self._write(tensors, "edit", changed_numbers=sum(tensor.numel() for tensor in tensors.values()))

    def _tensor(self, name: str) -> Tensor:
        with safe_open(self.path, "pt") as file:
            return file.get_tensor(name)

    @cached_property
    def _names(self) -> list[str]:
        return read_header(self.path)[0]

    @cached_property
    def key(self) -> str:
        """A digest of the tensors. The file's own would vary, since safetensors orders the metadata at random."""
        return digest({name: tensor_digest(self._tensor(name)) for name in self._names})

    @property
    def replaced(self) -> list[str]:
        """The language model's weights that the edit holds whole."""
        weights = [name for name in self._names if not name.startswith((TENSOR, _INTERVENTION))]
        return [name for name in weights if not name.endswith((".up", ".down"))]

    def interventions(self) -> list[Intervention]:
        """The stored interventions, which act whenever the edited model runs."""
        if _LIST not in self._names:
            return []
        tensors = {name: self._tensor(name) for name in self._names if name.startswith(_INTERVENTION)}
        with schema_of(self.path):
            return list(checked_interventions(unpack(json.loads(bytes(tensors[_LIST].tolist())), tensors)))

    def require_weights_only(self) -> None:
        if _LIST in self._names:
            raise UserError(
                f"{self.path} holds interventions, which weights cannot stand for. Run it in lit_hallu, with head=."
            )

    @property
    def changes_head(self) -> bool:
        return any(name.startswith(TENSOR) for name in self._names)

    def factors(self) -> dict[str, tuple[Tensor, Tensor]]:
        """(up, down) for each linear layer of the language model that has a low-rank update."""
        names = [
            name.removesuffix(".up") for name in self._names if name.endswith(".up") and not name.startswith(TENSOR)
        ]
        return {n.removesuffix(".weight"): (self._tensor(f"{n}.up"), self._tensor(f"{n}.down")) for n in names}

    def load_into(self, backbone: Backbone) -> tuple[Backbone, Head | None]:
        return backbone.edited(self), None

    def weight(self, untouched: Tensor) -> Tensor:
        weight = self._tensor(TENSOR).float() if TENSOR in self._names else untouched.detach().float().cpu()
        if f"{TENSOR}.rows" in self._names:
            return weight.index_copy(0, self._tensor(f"{TENSOR}.rows"), self._tensor(f"{TENSOR}.values"))
        if f"{TENSOR}.up" in self._names:
            return weight + self._tensor(f"{TENSOR}.up") @ self._tensor(f"{TENSOR}.down")
        return weight

    def with_head(self, weight: Tensor, before: Tensor) -> dict[str, Tensor]:
        """This edit's tensors, and a head that was trained on top of it from `before`."""
        tensors = {name: self._tensor(name) for name in self._names if not name.startswith(TENSOR)}
        rows = (weight != before).any(1).nonzero()[:, 0]
        if self.changes_head or 2 * len(rows) > len(weight):
            return tensors | {TENSOR: weight}
        return tensors | {f"{TENSOR}.rows": rows, f"{TENSOR}.values": weight[rows]}

    @torch.no_grad()
    def replace_weights(self, model: Any, as_trained: bool = False) -> None:
        """Copies the replaced weights in. With `as_trained`, all but linear layers become fp32, as in training."""
        language = language_model(model)
        with schema_of(f"The model for {self.path}"):
            for name in self.replaced:
                weight, owner = language.get_parameter(name), language.get_submodule(name.rpartition(".")[0])
                if as_trained and not isinstance(owner, nn.Linear):
                    weight.data = weight.data.float()
                weight.copy_(self._tensor(name))

    @torch.no_grad()
    def merge_factors(self, model: Any) -> None:
        """Adds the low-rank updates to the weights of a model in fp32."""
        with schema_of(f"The model for {self.path}"):
            for name, (up, down) in self.factors().items():
                weight = language_model(model).get_submodule(name).weight
                weight += up.to(weight) @ down.to(weight)
