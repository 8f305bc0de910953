"""POPEv2's scores as one torchmetrics class. `score` never imports this module."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from lit_hallu.metrics.ranking import auroc
from lit_hallu.metrics.yes_no import AnswerCounts, answer_counts, yes_no_scores


class PairScores(Metric):
    """Takes parsed answers, labels, Yes/No margins and which are decoys. Gives `YesNo`'s dict, `auroc` and `decoy_yes`.

    >>> scores = PairScores()([True, True, False], [True, False, True], [2.0, 1.0, 0.0], [False, False, True])
    >>> [float(scores[key]) for key in ("tnr", "auroc", "decoy_yes")]
    [0.0, 100.0, 0.0]
    """

    is_differentiable = False
    full_state_update = False
    counts: Tensor  # (2, counts): of the pairs, and of the decoys
    ranked: list[Tensor]  # margin, label, margin, label ...

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("counts", torch.zeros(2, len(AnswerCounts._fields), dtype=torch.long), dist_reduce_fx="sum")
        self.add_state("ranked", [], dist_reduce_fx="cat")

    def update(
        self,
        answers: Sequence[bool | None],
        labels: Sequence[bool],
        margins: Sequence[float | None],
        decoys: Sequence[bool],
    ) -> None:
        ranked: list[float] = []
        for answer, label, margin, decoy in zip(answers, labels, margins, decoys, strict=True):
            self.counts[int(decoy)] += torch.tensor(answer_counts(answer, label), device=self.counts.device)
            if margin is not None and not decoy:
                ranked += [margin, label]
        self.ranked.append(torch.tensor(ranked, dtype=torch.float32, device=self.counts.device))

    def compute(self) -> dict[str, Tensor]:
        pairs, decoys = self.counts.float()
        scores = yes_no_scores(pairs)
        if len(self.ranked) and len(ranked := dim_zero_cat(self.ranked).cpu()):
            scores["auroc"] = auroc(ranked[::2], ranked[1::2].bool()).to(pairs)
        return scores | ({"decoy_yes": yes_no_scores(decoys)["recall"]} if decoys.any() else {})
