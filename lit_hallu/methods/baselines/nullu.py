"""Nullu (Yang et al., 2025): project the directions of hallucination out of the upper layers' MLPs. Nothing trains."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone import cache_layers
from lit_hallu.components import Count, Share
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.methods.baselines.pairs import OnPairs
from lit_hallu.methods.optimization import SolvedAtOnce
from lit_hallu.methods.workload import Workload
from lit_hallu.vlm import VLM


def projection(differences: Tensor, weight: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Factors whose product turns W into (I - V V^T) W, with V the top right singular vectors of the differences."""
    directions = torch.linalg.svd(differences.float(), full_matrices=False).Vh[:rank]
    return -directions.T, directions @ weight.float().cpu()


class Nullu(SolvedAtOnce, OnPairs):
    """Removes the directions in which hallucinating answers differ most from truthful ones, from the MLPs' outputs.

    Args:
        vlm: the frozen model, which cannot be quantised.
        rank: the directions that are removed from each layer.
        first_layer: the share of the depth from which layers are edited.
        **options: the arguments of `OnPairs`, which say where the pairs come from, and `guard` and `seed`.
    """

    title = "Nullu"
    main_option = ("rank", (2, 4, 8))
    advice = "Lower tune.rank, or raise tune.first_layer"

    def __init__(self, vlm: VLM, rank: Count = 4, first_layer: Share = 0.5, **options: Any) -> None:
        super().__init__(vlm, **options)
        self.rank, self.first_layer = rank, first_layer
        self._changes: dict[str, Tensor] = {}
        self.register_buffer("share", torch.zeros(()))  # of the projection: 1 once solved, unless the guard lowers it

    def check_model(self) -> None:
        super().check_model()
        self.require_unquantised()

    def workload(self, photos: int, answer_tokens: float) -> Workload:
        return replace(super().workload(photos, answer_tokens), trained_examples=0)

    def prepare(self, data: Dataset) -> Iterable[Picture | None]:
        self.backbone.engine.parts("layers.0.mlp.down_proj")  # a model without one is refused before the mining
        self._pairs = self.pairs(data)
        return [pair.chosen.prompt.picture for pair in self._pairs]

    def solve(self) -> None:
        backbone = self.backbone
        depth = len(backbone.engine.parts("layers")[0])
        layers = range(min(round(self.first_layer * depth), depth - 1), depth)
        names = [f"layers.{layer}.mlp.down_proj" for layer in layers]
        answers = (each for pair in self._pairs for each in (pair.rejected, pair.chosen))
        keys = cache_layers(backbone, [replace(each.prompt, reply_prefix=each.answer) for each in answers])
        # Block l writes row l + 1.
        means = torch.stack([backbone.store[key]["sequence"][layers.start + 1 :].clone() for key in keys])
        differences = (means[::2] - means[1::2]).unbind(1)
        for name, module, difference in zip(names, backbone.engine.parts(*names), differences, strict=True):
            up, down = projection(difference, module.weight, self.rank)
            self._changes |= {f"{name}.weight.up": up, f"{name}.weight.down": down}
        self.get_buffer("share").fill_(1)
        self.history.details |= {"layers": list(layers), "examples": len(self._pairs)}

    def changes(self) -> dict[str, Tensor]:
        share = float(self.get_buffer("share"))
        return {name: value * (share if name.endswith(".up") else 1) for name, value in self._changes.items()}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["lit_hallu"]["changes"] = self._changes

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._changes = checkpoint["lit_hallu"]["changes"]
