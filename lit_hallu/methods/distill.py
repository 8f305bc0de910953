"""Distill: teach the language model, through LoRA, what the checker makes of its own captions."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_hallu.backbone import Trainable
from lit_hallu.backbone.loading import Chat
from lit_hallu.checking.extraction import Extractor
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.claims import Claim
from lit_hallu.components import Amount, Count, Share, Whole, make
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.data.subsets import first_photos
from lit_hallu.decoding.candidates import Checked, check
from lit_hallu.errors import UserError
from lit_hallu.files import digest
from lit_hallu.messages import Draw, Exchange, Prompt
from lit_hallu.methods.baselines.tuning import Tuning
from lit_hallu.methods.guard import Guard
from lit_hallu.methods.retention import PROMPTS_PER_PHOTO, retained_prompt, yes_no_questions
from lit_hallu.methods.workload import Workload
from lit_hallu.objects.spans import tokens_in, units
from lit_hallu.vlm import VLM

FLOORS = Guard(share=0.2, max_images=32, max_repetition_rise=3)
_TEMPERATURE, _TOP_K = 0.5, 50
_DOUBTFUL = -1  # a caption is trained on if a claim of it has a lower reward
_IDLE = -1.0  # the reward of a sentence without a new claim
_REWARDED = 0.6  # the weight of all rewarded spans, over that of all penalised ones. With less, the model claims less
_MAX_WEIGHT = 4  # so that one claim does not outweigh all else
_SLOPE = 0.5  # of the loss, for each nat by which a span's probability has moved
_ECHO_WINDOW = 8  # tokens
_ROUNDING = 1e-5  # of a probability. At the first step nothing has changed, and rounding must not decide the gradient
_QUESTION_WEIGHT = 3.0  # of the cross-entropy of a Yes or No
_RETAINED_WEIGHT = 10.0  # of the mean KL(untouched, new) over the tokens of a retained reply


@dataclass(frozen=True)
class RatedReply:
    """A caption with `spans`, a yes/no question with `yes`, or else a reply that is to stay as it is."""

    exchange: Exchange
    spans: tuple[tuple[list[int], float], ...] = ()  # the indices of each one's tokens, and its reward
    yes: float | None = None  # the probability that Yes is right


def rate(prompt: Prompt, caption: Checked, chat: Chat, strength: float) -> RatedReply:
    """A claim earns 1 as far as it is true, and loses `strength` as far as it is false, where it is first made.

    Saying nothing is the easiest way to say nothing false. So a denial earns nothing, and a whole sentence without
    another new claim costs a little.
    """
    text, claims = caption.reply.text, [claim for claim in caption.claims if not claim.denied]
    spans = [(each.start, each.end, each.weight * (1 - each.risk - strength * each.risk)) for each in claims]
    for start, end in units(text, "sentence")[: -1 if caption.reply.truncated else None]:
        if not any(start <= claim.start < end for claim in claims):
            spans.append((start, start + len(text[start:end].rstrip()), _IDLE))
    offsets = chat.offsets(caption.reply.tokens)
    rated = ((tokens_in(start, end, offsets), reward) for start, end, reward in spans)
    return RatedReply(Exchange(prompt, caption.reply.tokens), tuple(each for each in rated if all(each)))


def span_loss(change: Tensor, reward: float, balance: float) -> Tensor:
    """Falls as the span's ln p changes in the direction of its reward, and levels off once it has.

    >>> [round(float(span_loss(torch.tensor(change), -1.0, 1.0)), 2) for change in (0.0, -4.0, -100.0)]
    [0.69, 0.13, 0.0]
    """
    weight = min(abs(reward), _MAX_WEIGHT)
    return weight * (balance * F.softplus(-_SLOPE * change) if reward > 0 else F.softplus(_SLOPE * change))


def echo_loss(after: Tensor, before: Tensor, tokens: Tensor) -> Tensor:
    """The probability that a caption's last few tokens have gained, as its next one. Takes ln p and tokens (n, 1).

    What a lowered word loses would otherwise go to a raised word before it, as in "slightly slightly bent".

    >>> before, after = torch.tensor([[[0.5, 0.5], [0.1, 0.9]], [[0.5, 0.5], [0.4, 0.6]]]).log()
    >>> round(float(echo_loss(after, before, torch.tensor([[0], [1]]))), 2)
    0.3
    """
    recent = F.pad(tokens[:-1, 0], (_ECHO_WINDOW, 0), value=-1).unfold(0, _ECHO_WINDOW, 1)
    recent = recent.where(recent >= 0, tokens)
    gained = after.gather(1, recent).exp() - before.gather(1, recent).exp()
    return ((gained - _ROUNDING).relu() * (recent != tokens)).sum()


def _kl(first: Tensor, second: Tensor) -> Tensor:
    """KL(first, second) over all tokens, from ln p. `F.kl_div` takes twice the passes."""
    return first.exp().flatten() @ (first - second).flatten()


class Distill(Tuning[RatedReply]):
    """Raises the words of the claims that the checker confirms, and lowers those of the claims that it doubts.

    It covers every kind of claim and reads no annotations. On a model without fitted weights, the checker first
    calibrates itself on the training photos.

    Args:
        vlm: the frozen model.
        strength: what a false claim costs, where a true one earns 1.
        anchor: the weight of KL(new, untouched) at each token of a caption.
        samples: sampled captions of each photo, beside the greedy one.
        max_photos: the most photos to train on.
        lr: the peak learning rate.
        batch_size: replies in a step of the optimiser, over all ranks together.
        rank: LoRA's rank.
        layers: the share of the language model's layers that train, counted from the last.
        verifier: gives each claim its confidence; by default the checker.
        guard: the floors and ceilings that an epoch must keep.
        **options: the other arguments of `Tuning`.

    Example::

        module = Distill(vlm)
        Trainer(max_epochs=1).fit(module, datamodule=HalluDataModule(vlm, images="photos"))
        module.save_head("edit.safetensors")
    """

    title = "Distill"
    main_option = ("strength", (3.0, 5.0, 8.0))
    reads_text = False
    advice = "Raise distill.anchor, or lower unlearn.lr"

    def __init__(
        self,
        vlm: VLM,
        strength: Amount = 5.0,
        anchor: Amount = 0.035,
        samples: Whole = 2,
        max_photos: Count = 180,
        lr: Amount = 1.8e-3,
        batch_size: Count = 10,
        rank: Count = 16,
        layers: Share = 0.5,
        verifier: Verifier | str | None = None,
        guard: Guard = FLOORS,
        **options: Any,
    ) -> None:
        super().__init__(vlm, lr, batch_size=batch_size, rank=rank, layers=layers, guard=guard, **options)
        self.strength, self.anchor, self.samples = strength, anchor, samples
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
        return Workload(photos, samples=self.samples, trained_examples=photos * (1 + self.samples + PROMPTS_PER_PHOTO))

    def _checked_captions(self, pictures: Sequence[Picture], data: Dataset) -> list[tuple[Prompt, Checked]]:
        draws = [None, *(Draw(_TEMPERATURE, _TOP_K, self.seed, index) for index in range(self.samples))]
        asked = [Prompt(picture, data.prompt, draw=draw) for picture in pictures for draw in draws]
        replies = self.vlm.writer.generate(asked, data.max_new_tokens, label="Sampling", keep_states=True)
        prompts = [replace(prompt, draw=None) for prompt in asked]
        verifier = self._bound_verifier().calibrated_on(pictures)
        checked = check(prompts, replies, Extractor(mode="open").bind(self.backbone), verifier, details=True)
        self.notes += ["The training captions are model-labelled, by the verifier.", *verifier.notes()]
        self._records = [
            {"image_file": str(prompt.picture and prompt.picture.path), "caption": caption.reply.text}
            | {"objects": caption.confidence, "details": caption.details, "labels": "model-labelled"}
            for prompt, caption in zip(prompts, checked, strict=True)
        ]
        return list(zip(prompts, checked, strict=True))

    def _other_examples(self, captions: Sequence[tuple[Prompt, Checked]], limit: int) -> list[RatedReply]:
        """Training on captions alone would change other replies too, and make the model say Yes more often."""
        claims: dict[Any, list[Claim]] = {}
        for prompt, caption in captions:
            claims.setdefault(prompt.picture, []).extend(caption.claims)
        rng, yes = random.Random(self.seed), tuple(self.backbone.chat.yes_no[:1])
        prompts = [retained_prompt(*each, rng) for each in claims.items()]
        replies = self.vlm.writer.generate(prompts, limit, label="Retained replies")
        questions = [pair for each in claims.items() for pair in yes_no_questions(*each, rng).items()]
        return [
            *(RatedReply(Exchange(prompt, reply.tokens)) for prompt, reply in zip(prompts, replies, strict=True)),
            *(RatedReply(Exchange(prompt, yes), yes=chance) for prompt, chance in questions),
        ]

    def examples(self, data: Dataset) -> tuple[Sequence[RatedReply], Iterable[Picture | None]]:
        pictures = self._pictures(data)
        data.obtain(pictures)
        captions = self._checked_captions(pictures, data)
        rated = [rate(prompt, caption, self.backbone.chat, self.strength) for prompt, caption in captions]
        examples = [each for each in rated if any(reward < _DOUBTFUL for _, reward in each.spans)]
        if not examples:
            raise UserError(
                f"Nothing to forget: the verifier doubts no claim in {len(rated)} captions. Use more images."
            )
        rewards = torch.tensor([reward for each in examples for _, reward in each.spans])
        rewards = rewards.clamp(-_MAX_WEIGHT, _MAX_WEIGHT)
        self._balance = _REWARDED * float(-rewards[rewards < 0].sum() / rewards[rewards > 0].sum().clamp(min=1))
        examples += self._other_examples(captions, data.max_new_tokens)
        self.backbone.cache_states([each.exchange for each in examples if each.yes is None], "Reference")
        return examples, pictures

    def records(self) -> list[dict[str, Any]]:
        return self._records

    def exchanges(self, example: RatedReply) -> list[Exchange]:
        return [example.exchange]

    def kind(self, example: RatedReply) -> bool:
        return bool(example.spans)

    def loss(self, model: Trainable, example: RatedReply, batch: Sequence[RatedReply]) -> Tensor:
        exchange = example.exchange
        after = model.logits([exchange])[0].log_softmax(1)
        if example.yes is not None:
            yes, no = after[0, self.backbone.chat.yes_no]
            return -_QUESTION_WEIGHT * (example.yes * yes + (1 - example.yes) * no) / len(batch)
        before = self.reference(model, exchange).log_softmax(1)
        if not example.spans:
            return _RETAINED_WEIGHT * _kl(before, after) / len(after) / len(batch)
        tokens = torch.tensor(exchange.answer, device=after.device)[:, None]
        change = (after.gather(1, tokens) - before.gather(1, tokens))[:, 0]
        terms = [span_loss(change[places].sum(), reward, self._balance) for places, reward in example.spans]
        return (sum(terms) + self.anchor * _kl(after, before) + echo_loss(after, before, tokens)) / len(batch)
