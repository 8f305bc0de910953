"""Distill: teach the language model, through LoRA, what the checker makes of its own captions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_hallu.backbone import Backbone, Head, Trainable
from lit_hallu.backbone.loading import Chat
from lit_hallu.checking.extraction import Extractor
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.components import Amount, Count, Whole, make
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.data.subsets import first_photos
from lit_hallu.decoding.candidates import Checked, check
from lit_hallu.errors import UserError
from lit_hallu.files import digest, read_json, write_json
from lit_hallu.messages import Draw, Exchange, Prompt
from lit_hallu.methods.baselines.editing import Editing
from lit_hallu.methods.baselines.tuning import Tuning
from lit_hallu.methods.guard import Guard
from lit_hallu.methods.workload import Workload
from lit_hallu.objects.spans import tokens_in, units
from lit_hallu.vlm import VLM

FLOORS = Guard(share=0.2, max_repetition_rise=3)
_TEMPERATURE, _TOP_K = 0.5, 50
_DOUBTFUL = -1  # a caption is trained on if a sentence of it has a lower reward
_MAX_WEIGHT = 4  # so that a list of invented objects does not outweigh all else
_SLOPE = 0.2  # of the loss, for each nat by which a sentence's probability has moved


@dataclass(frozen=True)
class RatedCaption:
    exchange: Exchange
    sentences: tuple[tuple[list[int], float], ...]  # the indices of each one's tokens, and its reward


def rate(prompt: Prompt, caption: Checked, chat: Chat, strength: float) -> RatedCaption:
    """A sentence earns 1 for each new object that is present, and loses `strength` for each invented one."""
    text, offsets = caption.reply.text, chat.offsets(caption.reply.tokens)
    firsts = {mention.name: mention for mention in reversed(caption.mentions)}.values()
    sentences = []
    for start, end in units(text, "sentence"):
        confidences = [caption.confidence[each.word] for each in firsts if start <= each.start < end]
        places = tokens_in(start, start + len(text[start:end].rstrip()), offsets)
        sentences.append((places, sum(each - strength * (1 - each) for each in confidences)))
    return RatedCaption(Exchange(prompt, caption.reply.tokens), tuple(sentences))


def sentence_loss(change: Tensor, reward: float, balance: float) -> Tensor:
    """Falls as the sentence's ln p changes in the direction of its reward, and levels off once it has.

    >>> [round(float(sentence_loss(torch.tensor(change), -1.0, 1.0)), 2) for change in (0.0, -10.0, -100.0)]
    [0.69, 0.13, 0.0]
    """
    weight = min(abs(reward), _MAX_WEIGHT)
    return weight * (balance * F.softplus(-_SLOPE * change) if reward > 0 else F.softplus(_SLOPE * change))


class Distill(Tuning[RatedCaption]):
    """Raises the sentences whose objects the checker confirms, and lowers those whose objects it doubts.

    It covers objects of any name, and reads no annotations.

    Args:
        vlm: the frozen model.
        strength: what an invented object costs, where a present one earns 1.
        gain: the delivered update is this multiple of the trained one, which spares further rounds of sampling.
        anchor: the weight of KL(untouched, new) at each token.
        samples: sampled captions of each photo, beside the greedy one.
        max_photos: the most photos to train on.
        lr: the peak learning rate.
        batch_size: captions in a step of the optimiser, over all ranks together.
        rank: LoRA's rank.
        verifier: gives each object its confidence; by default the checker.
        guard: the floors and ceilings that an epoch must keep.
        **options: the other arguments of `Tuning`.

    Example::

        module = Distill(vlm)
        Trainer(max_epochs=1).fit(module, datamodule=HalluDataModule(vlm, images="photos"))
        module.save_head("edit.safetensors")
    """

    title = "Distill"
    main_option = ("gain", (1.0, 1.6, 2.2))
    reads_text = False
    advice = "Lower distill.gain or unlearn.lr"

    def __init__(
        self,
        vlm: VLM,
        strength: Amount = 6.0,
        gain: Amount = 1.6,
        anchor: Amount = 0.1,
        samples: Whole = 2,
        max_photos: Count = 2000,
        lr: Amount = 2e-4,
        batch_size: Count = 8,
        rank: Count = 16,
        verifier: Verifier | str | None = None,
        guard: Guard = FLOORS,
        **options: Any,
    ) -> None:
        super().__init__(vlm, lr, batch_size=batch_size, rank=rank, guard=guard, **options)
        self.strength, self.gain, self.anchor, self.samples = strength, gain, anchor, samples
        self.max_photos, self.verifier = max_photos, verifier
        self._records: list[dict[str, Any]] = []

    def require_bounded(self, data: Dataset) -> None:
        data.bounded = bool(data.instructions)  # a recipe that brings its own text has chosen to download COCO
        data.require_bounded()

    def check_data(self, data: Dataset) -> None:
        data.obtain(picture for picture in self._pictures(data) if not picture.url)

    def _pictures(self, data: Dataset) -> list[Picture]:
        held_back = {photo.id for photo in self.held_back(data)}
        photos = (photo for photo in data.train_photos if photo.id not in held_back)
        return [photo.picture for photo in first_photos(photos, self.max_photos, data.seed, "candidates")]

    def _bound_verifier(self) -> Verifier:
        return make("verifier", self.verifier or "checker", Verifier).bind(self.backbone)

    def data_digest(self, data: Dataset) -> str:
        verifier = self._bound_verifier()
        return digest([picture.url or picture.key for picture in self._pictures(data)], verifier.describe())

    def uses_verifier(self, data: Dataset) -> bool:
        return True

    def workload(self, photos: int, answer_tokens: float) -> Workload:
        photos = min(photos, self.max_photos)
        return Workload(photos, samples=self.samples, trained_examples=photos * (1 + self.samples))

    def examples(self, data: Dataset) -> tuple[Sequence[RatedCaption], Iterable[Picture | None]]:
        backbone, pictures = self.backbone, self._pictures(data)
        data.obtain(pictures)
        draws = [None, *(Draw(_TEMPERATURE, _TOP_K, self.seed, index) for index in range(self.samples))]
        asked = [Prompt(picture, data.prompt, draw=draw) for picture in pictures for draw in draws]
        replies = self.vlm.writer.generate(asked, data.max_new_tokens, label="Sampling", keep_states=True)
        prompts = [replace(prompt, draw=None) for prompt in asked]
        verifier = self._bound_verifier()
        checked = check(prompts, replies, Extractor(mode="open").bind(backbone), verifier)
        self.notes += ["The training captions are model-labelled, by the verifier.", *verifier.notes()]
        self._records = [
            {"image_file": str(prompt.picture and prompt.picture.path), "caption": caption.reply.text}
            | {"objects": caption.confidence, "labels": "model-labelled"}
            for prompt, caption in zip(prompts, checked, strict=True)
        ]
        rated = (rate(*each, backbone.chat, self.strength) for each in zip(prompts, checked, strict=True))
        examples = [each for each in rated if any(reward < _DOUBTFUL for _, reward in each.sentences)]
        if not examples:
            raise UserError(
                f"Nothing to forget: the verifier doubts no object in {len(replies)} captions. Use more images."
            )
        backbone.cache_states([each.exchange for each in examples], "Reference")
        rewards = torch.tensor([reward for each in examples for _, reward in each.sentences])
        rewards = rewards.clamp(-_MAX_WEIGHT, _MAX_WEIGHT)
        # The two signs weigh the same in all, or the model would learn to name fewer objects, or more.
        self._balance = float(-rewards[rewards < 0].sum() / rewards[rewards > 0].sum().clamp(min=1))
        return examples, pictures

    def records(self) -> list[dict[str, Any]]:
        return self._records

    def exchanges(self, example: RatedCaption) -> list[Exchange]:
        return [example.exchange]

    def loss(self, model: Trainable, example: RatedCaption, batch: Sequence[RatedCaption]) -> Tensor:
        exchange = example.exchange
        before = self.reference(model, exchange).log_softmax(1)
        after = model.logits([exchange])[0].log_softmax(1)
        tokens = torch.tensor(exchange.answer, device=after.device)[:, None]
        change = (after.gather(1, tokens) - before.gather(1, tokens))[:, 0]
        terms = [
            sentence_loss(change[places].sum(), reward, self._balance) for places, reward in example.sentences if reward
        ]
        drift = F.kl_div(after, before, reduction="sum", log_target=True)
        return (torch.stack(terms).sum() + self.anchor * drift) / len(batch)

    def changes(self) -> dict[str, Tensor]:
        return {name: value * (self.gain if name.endswith(".up") else 1) for name, value in super().changes().items()}

    def current(self) -> tuple[Backbone, Head | None]:
        """With the gain, so that the guard sees what would be delivered."""
        return Editing.current(self)

    def save_adapter(self, folder: Path) -> None:
        super().save_adapter(folder)
        config = read_json(path := folder / "adapter_config.json")
        write_json(path, config | {"lora_alpha": self.gain * config["lora_alpha"]})
