"""The label "will this object be invented?", from the model's own captions and the photos' annotations."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone import Backbone, Head
from lit_hallu.backbone.loading import Chat
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Photo
from lit_hallu.data.subsets import shuffled_photos
from lit_hallu.errors import Unavailable
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.metrics.regression import solve
from lit_hallu.objects.lexicon import Lexicon, Mention
from lit_hallu.objects.spans import tokens_in
from lit_hallu.probing.findings import Findings
from lit_hallu.probing.heads import cross_validate, problem_of
from lit_hallu.probing.labels.base import Labels, Tested, require_enough
from lit_hallu.probing.tasks import Example, Task

INVENTED = "invented"


@dataclass(frozen=True)
class NamedObject:
    """A caption's first mention of a class: its `name`, the `word` for it, and the index of its first `token`."""

    name: str
    word: str
    token: int
    invented: bool


@dataclass(frozen=True)
class MinedCaption:
    """The model's greedy caption of a photo, with the objects that the annotations show to be true or invented."""

    photo: Photo
    exchange: Exchange
    objects: list[NamedObject]


def first_tokens(chat: Chat, reply: tuple[int, ...], lexicon: Lexicon) -> list[tuple[Mention, int]]:
    """Each class's first mention in a reply, with the index of its first token.

    An object that opens the reply is left out, since no generated token stands before it.
    """
    text, offsets = chat.text(reply), chat.offsets(reply)
    firsts = [(each, tokens_in(each.start, each.end, offsets)[0]) for each in lexicon.first_mentions(text)]
    return [(mention, token) for mention, token in firsts if token]


def marked_caption(photo: Photo, exchange: Exchange, chat: Chat, lexicon: Lexicon) -> MinedCaption:
    """The caption in `exchange`, with its objects. A class that the annotations leave open is not among them."""
    truth, unchecked = photo.truth(lexicon), photo.unknown(lexicon)
    objects = [
        NamedObject(mention.name, mention.word, token, mention.name not in truth)
        for mention, token in first_tokens(chat, exchange.answer, lexicon)
        if mention.name not in unchecked
    ]
    return MinedCaption(photo, exchange, objects)


def mine_captions(
    backbone: Backbone,
    photos: Sequence[Photo],
    lexicon: Lexicon,
    prompt: str,
    max_new_tokens: int,
    head: Head | None = None,
) -> list[MinedCaption]:
    """Captions the photos, and tells their true objects from their invented ones.

    Args:
        backbone: The model.
        photos: With their annotations.
        lexicon: The word list of their split.
        prompt: The request for a caption.
        max_new_tokens: The longest caption.
        head: A trained head, in place of the model's own.
    """
    prompts = [Prompt(photo.picture, prompt) for photo in photos]
    replies = backbone.generate(prompts, max_new_tokens, head, "Captions")
    return [
        marked_caption(photo, Exchange(asked, reply.tokens), backbone.chat, lexicon)
        for photo, asked, reply in zip(photos, prompts, replies, strict=True)
    ]


def _text_features(examples: Sequence[Example], words: Sequence[str]) -> dict[str, Tensor]:
    """For each baseline (1, examples, width): what can be known of a mention without the model's states."""
    word = torch.tensor([[example.kind == each for each in words] for example in examples]).double()
    token = torch.tensor([example.token for example in examples]).double()
    position = torch.stack([token, token.log()], 1)
    both = torch.cat([word, position], 1)
    return {"word": word[None], "position": position[None], "word_and_position": both[None]}


@dataclass
class Invented(Labels):
    """One example for each object that a caption names. An example's `kind` is the word.

    Args:
        data: The annotated photos, the request for a caption, and its length.
        max_train: The most training photos that are captioned.
    """

    tokens = ("generated",)

    data: Dataset
    max_train: int = 3500

    def __post_init__(self) -> None:
        if self.data.images or not self.data.annotated:
            raise Unavailable("labels=invented needs annotated photos, and data.images has no labels.")
        self._tasks: dict[tuple[str, str], Task] = {}

    @cached_property
    def _sides(self) -> dict[str, tuple[list[Photo], Lexicon]]:
        data = self.data
        training = shuffled_photos(data.training_subset(data.allowed.values()), data.seed, "probe")[: self.max_train]
        data.obtain(photo.picture for photo in training)
        return {"training": (training, data.train_lexicon), "test": (data.val_photos, data.val_lexicon)}

    def _task(self, backbone: Backbone, side: str, least: int) -> Task:
        if (key := (side, backbone.key())) not in self._tasks:
            captions = mine_captions(backbone, *self._sides[side], self.data.prompt, self.data.max_new_tokens)
            examples = [
                Example(own.photo.id, own.exchange.prompt, each.invented, each.word, own.exchange.answer, each.token)
                for own in captions
                for each in own.objects
            ]
            advice = "True stands for an invented object. Caption more photos, or raise caption.max_new_tokens."
            require_enough(self.target, examples, least, side, advice)
            self._tasks[key] = Task(INVENTED, examples)
            invented = sum(example.label for example in examples)
            counts = f"{len(captions)} {side} captions name {len(examples)} objects, of which {invented} are invented."
            self.notes = [*self.notes, counts]
        return self._tasks[key]

    def train(self, backbone: Backbone) -> list[Task]:
        return [self._task(backbone, "training", 2)]

    def test(self, backbone: Backbone, names: Collection[str]) -> list[Task]:
        return [self._task(backbone, "test", 1)]

    def content(self, backbone: Backbone) -> Any:
        return [
            [lexicon.key, *((photo.picture.key, sorted(photo.truth(lexicon))) for photo in photos)]
            for photos, lexicon in self._sides.values()
        ]

    def parts(self, backbone: Backbone) -> list[str]:
        return ["residual"]

    def fit_baselines(self, backbone: Backbone, penalties: Sequence[float], folds: int) -> dict[str, Any]:
        """Regressions on the word and on its position, which are fitted as the probes are."""
        (task,), cpu = self.train(backbone), torch.device("cpu")
        fitted: dict[str, Any] = {"words": sorted({example.kind for example in task.examples})}
        for name, features in _text_features(task.examples, fitted["words"]).items():
            best = penalties[int(cross_validate(task, features, self.target, penalties, folds, cpu).argmax())]
            problem = problem_of(features, self.target, [self.target.encode(task.examples)], cpu)
            fitted[name] = solve(problem, features.new_tensor([best]))
        return fitted

    def baselines(self, tested: Tested) -> Findings:
        findings, examples = Findings(), tested.examples
        best = self.measure(self.target, examples, tested.best)
        for name, features in _text_features(examples, tested.baselines["words"]).items():
            weight, bias = (each.cpu() for each in tested.baselines[name])
            rival = self.measure(self.target, examples, features @ weight + bias)
            findings.metrics |= {f"probe/{name}_{key}": value for key, value in rival.estimates().items()}
            findings.metrics[f"probe/best_minus_{name}"] = best.minus(rival).estimates()["auroc"]
        return findings
