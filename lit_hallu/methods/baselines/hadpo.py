"""DPO on pairs of a truthful and a hallucinating answer, as in HA-DPO (Zhao et al., 2023)."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from lit_hallu.backbone import Trainable
from lit_hallu.components import Amount, Count, Positive, Share
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.messages import Exchange
from lit_hallu.methods.baselines.pairs import AnswerPair, OnPairs
from lit_hallu.methods.baselines.tuning import Tuning, log_probs
from lit_hallu.vlm import VLM


def dpo_loss(chosen: Tensor, rejected: Tensor, beta: float) -> Tensor:
    """-ln sigmoid(beta (r+ - r-)), where r is an answer's summed ln p under the policy minus the reference's."""
    return -F.logsigmoid(beta * (chosen - rejected))


class HaDpo(OnPairs, Tuning[AnswerPair]):
    """DPO through LoRA. The reference is the untouched model, whose states come from the cache.

    Args:
        vlm: the frozen model.
        lr: the peak learning rate.
        warmup: the share of the steps that lead up to it.
        rank: LoRA's rank.
        beta: DPO's factor on the rewards.
        **options: the arguments of `OnPairs`, which say where the pairs come from, and the others of `Tuning`.
    """

    title = "HA-DPO"
    main_option = ("lr", (2e-6, 1e-5, 5e-5))

    def __init__(
        self,
        vlm: VLM,
        lr: Amount = 2e-6,
        warmup: Share = 0.0,
        rank: Count = 128,
        beta: Positive = 0.1,
        **options: Any,
    ) -> None:
        super().__init__(vlm, lr=lr, warmup=warmup, rank=rank, **options)
        self.beta = beta

    def examples(self, data: Dataset) -> tuple[Sequence[AnswerPair], Iterable[Picture | None]]:
        pairs = self.pairs(data)
        compared = [each for pair in pairs for each in self.compared(pair)]
        self.backbone.cache_states(compared, "Reference", keep_images=True)
        return pairs, [pair.chosen.prompt.picture for pair in pairs]

    def exchanges(self, example: AnswerPair) -> list[Exchange]:
        return [example.chosen, example.rejected]

    def compared(self, pair: AnswerPair) -> list[Exchange]:
        """The exchanges of which the loss needs the reference's logits."""
        return self.exchanges(pair)

    def reward(self, model: Trainable, exchange: Exchange) -> Tensor:
        (logits,) = model.logits([exchange])
        return (log_probs(logits, exchange.answer) - log_probs(self.reference(model, exchange), exchange.answer)).sum()

    def loss(self, model: Trainable, example: AnswerPair, batch: Sequence[AnswerPair]) -> Tensor:
        chosen, rejected = self.reward(model, example.chosen), self.reward(model, example.rejected)
        return dpo_loss(chosen, rejected, self.beta) / len(batch)
