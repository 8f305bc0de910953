"""What a probe learns from: examples, the tasks that they make up, and how their labels become numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_hallu.errors import UserError, some
from lit_hallu.messages import Prompt


@dataclass(frozen=True)
class Example:
    """One input of the model, with its label.

    Args:
        image_id: Its photo, or its group of photos. Folds and the bootstrap keep examples with one id together.
        prompt: The photo, and what is asked about it.
        label: A class or a number.
        kind: What sort of example it is, such as "counterfactual", or the class of object that a caption names.
        reply: The tokens of the model's reply, if the label is about one of them.
        token: That token's index. A site's `generated` tokens stand for the one before it, whose state predicts it.
    """

    image_id: Any
    prompt: Prompt
    label: Any
    kind: str = ""
    reply: tuple[int, ...] = ()
    token: int = 0


@dataclass(frozen=True)
class Task:
    """The examples of one question, such as whether there is a dog. Each task has a probe of its own at each site."""

    name: str
    examples: list[Example]

    def folds(self, count: int) -> list[int]:
        """Each example's fold. Photos are dealt out in turn, label by label, so each fold has its share of each."""
        by_label = sorted(self.examples, key=lambda example: example.label, reverse=True)
        photos = {photo: place for place, photo in enumerate(dict.fromkeys(each.image_id for each in by_label))}
        return [photos[example.image_id] % count for example in self.examples]


@dataclass(frozen=True)
class Target:
    """What is predicted: one of `classes`, or a number if there are none.

    A probe has one output for a number, one for the second of two classes, and otherwise one for each class.

    >>> target = Target(("cat", "dog"))
    >>> target.weights(torch.tensor([0, 1, 1, 1, 1])).tolist(), target.choose(torch.tensor([[-2.0], [3.0]])).tolist()
    ([2.5, 0.625, 0.625, 0.625, 0.625], [0, 1])
    """

    classes: tuple[Any, ...] = ()

    @property
    def outputs(self) -> int:
        return len(self.classes) if len(self.classes) > 2 else 1

    @property
    def score(self) -> str:
        """The name of the score by which probes are chosen."""
        return "accuracy" if self.classes else "r2"

    def encode(self, examples: Sequence[Example]) -> Tensor:
        """(examples,): each label as its class's index, or as the number that it is."""
        labels = [example.label for example in examples]
        if not self.classes:
            return torch.tensor(labels, dtype=torch.float64)
        if unknown := set(labels) - set(self.classes):
            raise UserError(f"The probes know the classes {some(self.classes)}, and not {some(sorted(unknown))}.")
        return torch.tensor([self.classes.index(label) for label in labels])

    def columns(self, labels: Tensor) -> Tensor:
        """(examples, outputs): what each output should say."""
        return (F.one_hot(labels, self.outputs) if self.outputs > 1 else labels[:, None]).double()

    def weights(self, labels: Tensor) -> Tensor:
        """(examples,), with a mean of 1. Each class weighs the same, so that guessing the commonest gains nothing."""
        if not self.classes:
            return torch.ones_like(labels)
        return len(labels) / (len(self.classes) * labels.bincount().double()[labels])

    def choose(self, outputs: Tensor) -> Tensor:
        """From a probe's outputs (..., outputs) to its prediction, in the form that `encode` gives."""
        if self.outputs > 1:
            return outputs.argmax(-1)
        return (outputs[..., 0] > 0).long() if self.classes else outputs[..., 0]
