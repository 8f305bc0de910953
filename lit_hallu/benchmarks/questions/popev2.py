"""POPEv2: ask about an object in a photo, and again with the object blacked out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import torch

from lit_hallu.benchmarks.answers.fields import image_of
from lit_hallu.benchmarks.base import Item, Matches, Outcome, Outcomes, Record, Sources
from lit_hallu.benchmarks.questions.yes_no import (
    WORDS,
    Answer,
    YesNoBenchmark,
    is_yes,
    measure_yes_no,
)
from lit_hallu.components import TokenLimit, Whole
from lit_hallu.data.counterfactuals import Pair, build_pairs
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import name_id
from lit_hallu.data.published.popev2 import read_pairs
from lit_hallu.data.subsets import shuffled
from lit_hallu.errors import Unavailable
from lit_hallu.messages import Generator, Prompt
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.metrics.ranking import best_threshold

if TYPE_CHECKING:
    from lit_hallu.backbone import Backbone


def _items(pairs: Sequence[Pair], suffix: str) -> list[Item]:
    return [
        Item(
            f"{pair.image_id}/{kind}",
            pair.image_id,
            f"{pair.question} {suffix}".strip(),
            picture,
            {"kind": kind, "target": pair.target, "label": WORDS[kind != "counterfactual"]},
        )
        for pair in pairs
        for kind, picture in pair.pictures.items()
    ]


@dataclass(eq=False)
class Popev2Benchmark(YesNoBenchmark):
    """POPEv2. Its scores are those of `YesNo`, `auroc` and `decoy_yes`. After `load`, `.pairs` has the pairs.

    Args:
        source: "built" (from the data's boxes, the default with a local data set), "official" or a parquet file.
        suffix: Text that follows each question.
        max_new_tokens: The token limit of a reply.
        threshold_pairs: How many training pairs fit the control that only moves the Yes/No threshold. 0 skips it.
    """

    source: str | None = None
    suffix: str = ""
    max_new_tokens: TokenLimit = 16
    threshold_pairs: Whole = 100

    title = "POPEv2"
    facts = ("kind", "target", "label")

    def load(self, data: Dataset) -> Self:
        source = data.source_of(self.source)
        self.pairs = self._built_pairs(data) if source == "built" else self._official_pairs(source, data)
        return self.with_items(_items(self.pairs, self.suffix), data, "built" if source == "built" else "official")

    def _built_pairs(self, data: Dataset) -> list[Pair]:
        if not data.has_boxes("val"):
            raise Unavailable(f"POPEv2's pairs are built from boxes, and {data.val_name} has none.")
        if pairs := build_pairs(data.val_photos, data.seed):
            return pairs
        raise Unavailable("No scored image has a class that covers 5% to 25% of it, which POPEv2's pairs need.")

    def _official_pairs(self, source: str, data: Dataset) -> list[Pair]:
        """All pairs are kept out of training, so that a head can be scored later with a larger `max_val`."""
        pairs = data.ranks.first(lambda: read_pairs(source, data.cache))
        data.reserve([pair.original for pair in pairs], [int(pair.image_id) for pair in pairs])
        chosen = shuffled(pairs, lambda pair: pair.image_id, data.seed, "val")[: data.max_val]
        return sorted(chosen, key=lambda pair: pair.image_id)

    def training_pairs(self, data: Dataset) -> list[Pair]:
        """Pairs of training images, for fitting a yes/no threshold. There are none without boxes."""
        pairs = build_pairs(data.train_photos, data.seed, self.threshold_pairs) if data.has_boxes("train") else []
        data.obtain(pair.original for pair in pairs)
        return pairs

    def for_answers(self, records: Sequence[Record], sources: Sources) -> Matches:
        """A record has an `image_id`, and a `kind`: original (or normal), or counterfactual."""
        pairs = read_pairs(str(sources.references or self.source or "official"), sources.cache)
        self.with_items(_items(pairs, ""), origin="given")
        return [
            (f"{name_id(str(image_of(record)))}/{record['kind'].strip().lower().replace('normal', 'original')}", record)
            for record in records
        ]

    def measure(self, answers: Sequence[Answer]) -> tuple[list[Measurement], list[str]]:
        """Decoys stay out of the paper's scores, and get one of their own."""
        measurements = [measure_yes_no([each for each in answers if each.item.facts["kind"] != "decoy"])]
        if decoys := [each for each in answers if each.item.facts["kind"] == "decoy"]:
            measurements.append(measure_yes_no(decoys).select(decoy_yes="recall"))
        notes = [] if self.origin == "given" else [f"POPEv2's pairs are {self.origin}."]
        if any(answer.margin is None for answer in answers):
            notes.append("POPEv2 has no AUROC: that needs the Yes/No logits, which these answers lack.")
        return measurements, notes

    def threshold_only(self, model: Generator, training: Sequence[Pair]) -> tuple[float, Outcome]:
        """The control for a trained head: the untouched model, saying yes above a margin fitted on training pairs."""
        items = _items([replace(pair, decoy=None) for pair in training], self.suffix)
        fitted = model.generate([Prompt(item.picture, item.prompt) for item in items], 1, None, self.title)
        margins = torch.tensor([reply.margin for reply in fitted], dtype=torch.float64)
        threshold = best_threshold(margins, torch.tensor([is_yes(item) for item in items]))
        replies = self.ask(self.items, model, None)
        answered = zip(self.items, replies, strict=True)
        answers = [Answer(item, (reply.margin or 0) > threshold, reply.margin) for item, reply in answered]
        measurements, notes = self.measure(answers)
        verdicts = [{"parsed": WORDS[answer.said]} for answer in answers]
        return threshold, self.outcome(replies, verdicts, measurements, *notes)

    def controls(self, backbone: "Backbone", data: Dataset) -> tuple[Outcomes, dict[str, Any], list[str]]:
        if not self.threshold_pairs:
            return {}, {}, []
        if not (pairs := self.training_pairs(data)):
            return {}, {}, ["There is no threshold-only control, since no training pairs could be built."]
        threshold, outcome = self.threshold_only(backbone, pairs)
        provenance = {"threshold_only": {"threshold": threshold, "training_pairs": len(pairs)}}
        return {"threshold_only": outcome}, provenance, []

    def describe_items(self) -> dict[str, Any]:
        return super().describe_items() | {"pairs": self.origin}
