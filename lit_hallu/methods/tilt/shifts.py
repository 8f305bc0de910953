"""From fitted shifts to a head."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone import Backbone, Head
from lit_hallu.backbone.cache import tensor_digest
from lit_hallu.callbacks.cost import memory_in_use
from lit_hallu.methods.tilt.objects import ObjectPositions
from lit_hallu.methods.tilt.questions import QuestionPositions


class Shifts:
    """Makes the head for a strength. Solutions are cached, so all ranks and any resumed run get the same head."""

    def __init__(
        self,
        backbone: Backbone,
        objects: ObjectPositions,
        questions: QuestionPositions | None,
        reward: float,
        code: str,
    ) -> None:
        self.backbone, self.objects, self.questions, self.reward = backbone, objects, questions, reward
        self.code = code  # a digest of the method's code, for the solutions' cache keys
        self._costs: dict[str, list[float]] = {}

    def _solved(self, inputs: list[Tensor], settings: Any, solve: Callable[[], Tensor]) -> Tensor:
        store, ranks = self.backbone.store, self.backbone.ranks
        key = ranks.first(lambda: self.backbone.key("shifts", self.code, [*map(tensor_digest, inputs)], settings))

        def fill() -> None:
            if key not in store:
                start, shifts = time.perf_counter(), solve()
                cost = [time.perf_counter() - start, memory_in_use(ranks.device)]
                store[key] = {"shifts": shifts, "cost": torch.tensor(cost, dtype=torch.float64)}

        ranks.first(fill)
        self._costs[key] = store[key]["cost"].tolist()
        return store[key]["shifts"] / self.backbone.head.scale

    def head(self, strength: float) -> Head:
        objects, questions, device = self.objects, self.questions, self.backbone.ranks.device
        weight = self.backbone.head.weight.clone()
        settings = (sorted(objects.groups.group_of.items()), strength, self.reward)
        shifts = self._solved(
            [objects.states, objects.kinds], settings, lambda: objects.shifts(strength, self.reward, device)
        )
        objects.groups.add(weight, shifts)
        if questions:
            shifts = self._solved([questions.states, questions.answers], (), lambda: questions.shifts(device))
            questions.groups.add(weight, shifts)
        return self.backbone.head.with_weight(weight)

    @property
    def cost(self) -> dict[str, float]:
        """The seconds and the peak memory of all solutions so far, as measured when each was first solved."""
        seconds, memory = zip(*self._costs.values(), strict=True)
        return {"seconds": sum(seconds), "peak_bytes": max(memory)}
