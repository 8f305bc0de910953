"""DPO on pairs of a truthful and a hallucinating answer, as in HA-DPO (Zhao et al., 2023)."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from torch import Tensor
from torch.nn import functional as F

from lit_hallu.backbone import Trainable
from lit_hallu.components import Amount, Count, Positive, Share, Whole
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.messages import Exchange
from lit_hallu.methods.baselines.pairs import AnswerPair, OnPairs, PairSource
from lit_hallu.methods.baselines.tuning import Tuning, log_probs
from lit_hallu.methods.guard import Guard
from lit_hallu.vlm import VLM


def dpo_loss(chosen: Tensor, rejected: Tensor, beta: float) -> Tensor:
    """-ln sigmoid(beta (r+ - r-)), where r is an answer's summed ln p under the policy minus the reference's."""
    return -F.logsigmoid(beta * (chosen - rejected))


class HaDpo(OnPairs, Tuning[AnswerPair]):
    """The reference is the untouched model, so its states come from the cache and it is never loaded twice."""

    title = "HA-DPO"
    main_option = ("lr", (2e-6, 1e-5, 5e-5))

    def __init__(
        self,
        vlm: VLM,
        lr: Amount = 2e-6,
        warmup: Share = 0.0,
        batch_size: Count = 16,
        rank: Count = 128,
        scale: Amount = 2.0,
        beta: Positive = 0.1,
        max_samples: Count | None = None,
        preferences: Sequence[str | Path] = (),
        preference_images: str | Path | None = None,
        forget_samples: Count | None = None,
        max_answer_tokens: Count = 1024,
        guard: Guard | None = None,
        seed: Whole = 0,
    ) -> None:
        super().__init__(vlm, lr, warmup, batch_size, rank, scale, guard, seed)
        self.beta = beta
        self.source = PairSource(preferences, preference_images, forget_samples, max_samples, max_answer_tokens)

    def examples(self, data: Dataset) -> tuple[Sequence[AnswerPair], Iterable[Picture | None]]:
        pairs = self.pairs(data)
        self.backbone.cache_states(
            [each for pair in pairs for each in self.compared(pair)], "Reference", keep_images=True
        )
        return pairs, [pair.chosen.prompt.picture for pair in pairs]

    def compared(self, pair: AnswerPair) -> list[Exchange]:
        return [pair.chosen, pair.rejected]

    def reward(self, model: Trainable, exchange: Exchange, logits: Tensor) -> Tensor:
        return (log_probs(logits, exchange.answer) - log_probs(self.reference(model, exchange), exchange.answer)).sum()

    def loss(self, model: Trainable, example: AnswerPair, batch: Sequence[AnswerPair]) -> Tensor:
        chosen, rejected = (
            self.reward(model, each, model.logits([each])[0]) for each in (example.chosen, example.rejected)
        )
        return dpo_loss(chosen, rejected, self.beta) / len(batch)
