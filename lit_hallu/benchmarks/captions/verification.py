"""How well each verifier tells true from hallucinated objects in the model's own captions."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from lit_hallu.backbone import Backbone, Head
from lit_hallu.benchmarks.base import Item, Matches, Outcome, Record, Sources
from lit_hallu.benchmarks.captions.chair import ChairBenchmark
from lit_hallu.checking.calibration import Examples, require_both
from lit_hallu.checking.fits import OtherModel
from lit_hallu.checking.verifiers import Query, Verifier
from lit_hallu.components import make
from lit_hallu.decoding.base import Decoder
from lit_hallu.errors import UserError
from lit_hallu.messages import Generator, Prompt, Reply
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.metrics.ranking import auroc

COMPARED = ("lpfv", "token", "question", "combined", "probe", "checker")


def aurocs(
    images: Sequence[Hashable], owners: Sequence[Hashable], confidences: Mapping[str, Tensor], present: Tensor
) -> Measurement:
    """Over `images`, so that two models can be paired though they name other objects. `owners` has each object's."""
    place = {image: index for index, image in enumerate(dict.fromkeys(images))}
    places = [place[owner] for owner in owners]
    return Measurement(
        list(place),
        lambda weights: {key: auroc(values, present, weights[:, places]) for key, values in confidences.items()},
    )


def first_mentions(chair: ChairBenchmark, items: Sequence[Item], replies: Sequence[Reply]) -> Examples:
    """Each annotated class that a caption names, where it first does."""
    examples = Examples([], [], [])
    for item, reply in zip(items, replies, strict=True):
        mentions = {mention.name: mention for mention in reversed(chair.mentions(item, reply))}
        for mention in sorted(mentions.values(), key=lambda mention: mention.start):
            examples.queries.append(Query(Prompt(item.picture, item.prompt), reply, mention))
            examples.present.append(mention.name in item.facts["truth"])
            examples.images.append(item.image)
    return examples


def _bound(verifier: Verifier, backbone: Backbone, notes: list[str]) -> Verifier:
    """A run with an edit has two models, and a file of fits is for one of them at most."""
    try:
        bound = verifier.bind(backbone)
        bound.describe()
    except OtherModel:
        notes.append(f"verify.fit has no {verifier.name} for this model, which was verified as without that file.")
        return verifier.with_options(fit=None).bind(backbone)
    return bound


class Verification(ChairBenchmark):
    """The AUROC of verifiers on the first mention of each annotated class in the model's captions.

    The model that writes the captions verifies them, with its edit if it has one.

    Args:
        verifier: The one whose score is `auroc`, as an object or by its name.
        compare: Others, whose scores are `auroc_NAME`.
    """

    title = "Verifiers"
    captions: ClassVar[bool] = False
    free: ClassVar[bool] = False

    def __init__(self, verifier: Verifier | str = "checker", compare: Sequence[Verifier | str] = COMPARED) -> None:
        self._verifiers: dict[str, Verifier] = {}
        for given in (verifier, *compare):
            made = make("verifier", given, Verifier)
            self._verifiers.setdefault(made.name, made)

    def for_answers(self, records: Sequence[Record], sources: Sources) -> Matches:
        raise UserError("The verification benchmark needs the model. Use evaluate, or check for another tool's text.")

    def ask(self, items: Sequence[Item], model: Generator, head: Head | None) -> list[Reply]:
        backbone = model.backbone if isinstance(model, Decoder) else model
        if not isinstance(backbone, Backbone):
            raise UserError("The verification benchmark needs hidden states, which a server (model.url) does not give.")
        replies = super().ask(items, model, head)
        examples = first_mentions(self, items, replies)
        notes: list[str] = []
        bound = {name: _bound(verifier, backbone, notes) for name, verifier in self._verifiers.items()}
        confidences = {name: verifier(examples.queries) for name, verifier in bound.items()}
        notes += next(iter(bound.values())).notes()
        objects: dict[Hashable, list[Record]] = {item.image: [] for item in items}
        for index, query in enumerate(examples.queries):
            confidence = {name: values[index] for name, values in confidences.items()}
            record = {"prompt": query.mention.word, "present": examples.present[index], "confidence": confidence}
            objects[examples.images[index]].append(record)
        return [
            replace(reply, details=reply.details | {"verified": objects[item.image], "notes": notes})
            for item, reply in zip(items, replies, strict=True)
        ]

    def score(self, replies: Sequence[Reply]) -> Outcome:
        records = [
            {"image_id": item.image, "answer": reply.text, **record}
            for item, reply in zip(self.items, replies, strict=True)
            for record in reply.details["verified"]
        ]
        present = [record["present"] for record in records]
        require_both(present)
        names = {"auroc": next(iter(self._verifiers))} | {f"auroc_{name}": name for name in self._verifiers}
        columns = {
            key: torch.tensor([record["confidence"][name] for record in records], dtype=torch.float64)
            for key, name in names.items()
        }
        images, owners = [item.image for item in self.items], [record["image_id"] for record in records]
        notes = tuple(replies[0].details["notes"])
        return Outcome(records, [aurocs(images, owners, columns, torch.tensor(present))], notes, title=self.title)

    def describe_items(self) -> dict[str, Any]:
        return super().describe_items() | {"verifiers": [each.describe() for each in self._verifiers.values()]}
