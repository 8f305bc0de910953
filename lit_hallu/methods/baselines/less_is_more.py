"""Less-is-More (Yue et al., 2024): cross-entropy that never penalises a wish to end the reply."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone import Trainable
from lit_hallu.components import Amount, Count
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.datamodule.mining import mine
from lit_hallu.datamodule.mix import Retain, own_exchanges, reference_exchanges, retains_own
from lit_hallu.messages import Exchange
from lit_hallu.methods.baselines.tuning import Tuning, log_probs
from lit_hallu.methods.workload import Workload, mined_captions
from lit_hallu.vlm import VLM


def selective_nll(logits: Tensor, tokens: Sequence[int], end: int) -> Tensor:
    """-ln p of each token. Where it is not the end token, the end token is left out of the softmax."""
    hidden = torch.zeros_like(logits, dtype=torch.bool)
    hidden[:, end] = torch.tensor(tokens, device=logits.device) != end
    return -log_probs(logits.masked_fill(hidden, -torch.inf), tokens)


class LessIsMore(Tuning[Exchange]):
    """Trains on LLaVA-Instruct's detailed descriptions, as in the paper, or else on what `retain` chooses.

    Args:
        vlm: the frozen model.
        lr: the peak learning rate.
        rank: LoRA's rank.
        max_samples: the most answers to train on.
        forget_samples: without `max_samples`, there are as many answers as mining this many would caption.
        retain: the text to train on, as for `UnlearningMix`.
        max_answer_tokens: where a reference answer is cut.
        **options: the other arguments of `Tuning`.
    """

    title = "Less-is-More"
    main_option = ("lr", (2e-5, 6e-5, 2e-4))

    def __init__(
        self,
        vlm: VLM,
        lr: Amount = 2e-4,
        rank: Count = 128,
        max_samples: Count | None = None,
        forget_samples: Count | None = None,
        retain: Retain = "auto",
        max_answer_tokens: Count = 1024,
        **options: Any,
    ) -> None:
        super().__init__(vlm, lr, rank=rank, **options)
        self.max_samples, self.forget_samples = max_samples, forget_samples
        self.retain, self.max_answer_tokens = retain, max_answer_tokens

    def _size(self, photos: int) -> int:
        return min(self.max_samples or mined_captions(photos, self.forget_samples), photos)

    def workload(self, photos: int, answer_tokens: float) -> Workload:
        size = self._size(photos)
        captions = 0 if answer_tokens else size
        return Workload(captions, reference_images=size - captions, trained_examples=size)

    def examples(self, data: Dataset) -> tuple[Sequence[Exchange], Iterable[Picture | None]]:
        corpus, backbone = data.corpus(self.held_back(data)), self.backbone
        candidates = corpus.candidates[: self._size(len(corpus.candidates))]
        data.obtain(item.reference.photo.picture for item in candidates)
        if retains_own(self.retain, data, corpus):
            answers = [own_exchanges(item, backbone, data) for item in mine(self.vlm.writer, data, candidates, None)]
        else:
            answers = [reference_exchanges(item.reference, backbone, self.max_answer_tokens) for item in candidates]
        examples = [each[0] for each in answers if each]
        return examples, [each.prompt.picture for each in examples]

    def exchanges(self, example: Exchange) -> list[Exchange]:
        return [example]

    def loss(self, model: Trainable, example: Exchange, batch: Sequence[Exchange]) -> Tensor:
        nll = selective_nll(model.logits([example])[0], example.answer, self.backbone.chat.end_token)
        return nll.sum() / sum(len(each.answer) for each in batch)
