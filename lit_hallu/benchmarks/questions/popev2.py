"""POPEv2: ask about an object in a photo, and again with the object blacked out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import torch

from lit_hallu.benchmarks.answers.fields import image_of
from lit_hallu.benchmarks.base import Benchmark, Item, Matches, Outcome, Outcomes, Record, Sources
from lit_hallu.benchmarks.questions.yes_no import WORDS, is_yes, measure_yes_no
from lit_hallu.components import TokenLimit, Whole
from lit_hallu.data.counterfactuals import Pair, build_pairs
from lit_hallu.data.photos import name_id
from lit_hallu.data.published.popev2 import read_pairs
from lit_hallu.data.subsets import shuffled
from lit_hallu.errors import Unavailable
from lit_hallu.messages import Generator, Prompt, Reply
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.metrics.ranking import best_threshold
from lit_hallu.objects.answers import parse_yes_no

if TYPE_CHECKING:
    from torchmetrics import Metric

    from lit_hallu.backbone import Backbone
    from lit_hallu.data.dataset import Dataset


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


def _parsed(items: Sequence[Item], replies: Sequence[Reply]) -> list[bool | None]:
    return [parse_yes_no(reply.text, prompt=item.prompt) for item, reply in zip(items, replies, strict=True)]


def _is_decoy(item: Item) -> bool:
    return bool(item.facts["kind"] == "decoy")


@dataclass(eq=False)
class Popev2Benchmark(Benchmark):
    """`source` is "built" (from the data's boxes), "official" or a parquet file. After `load`, `.pairs` has the pairs.

    Its scores are those of `YesNo`, `auroc` and `decoy_yes`. `threshold_pairs` training pairs fit the control.

        Popev2Benchmark(source="official").load(data).run(vlm.backbone).values()["tnr"]
    """

    source: str | None = None
    suffix: str = ""
    max_new_tokens: TokenLimit = 16
    threshold_pairs: Whole = 100

    title = "POPEv2"
    facts = ("kind", "target", "label")

    def load(self, data: "Dataset") -> Self:
        source = data.source_of(self.source)
        self.pairs = self._built_pairs(data) if source == "built" else self._official_pairs(source, data)
        return self.with_items(_items(self.pairs, self.suffix), data, "built" if source == "built" else "official")

    def _built_pairs(self, data: "Dataset") -> list[Pair]:
        if not data.has_boxes("val"):
            raise Unavailable(f"POPEv2's pairs are built from boxes, and {data.val_name} has none.")
        if pairs := build_pairs(data.val_photos, data.seed):
            return pairs
        raise Unavailable("No scored image has a class that covers 5% to 25% of it, which POPEv2's pairs need.")

    def _official_pairs(self, source: str, data: "Dataset") -> list[Pair]:
        """All are reserved, so that a head can be scored later with a larger `max_val`."""
        pairs = data.ranks.first(lambda: read_pairs(source, data.cache))
        data.reserve([pair.original for pair in pairs], [int(pair.image_id) for pair in pairs])
        chosen = shuffled(pairs, lambda pair: pair.image_id, data.seed, "val")[: data.max_val]
        return sorted(chosen, key=lambda pair: pair.image_id)

    def training_pairs(self, data: "Dataset") -> list[Pair]:
        """Built from training images, for fitting a yes/no threshold. There are none without boxes."""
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

    def _outcome(self, replies: Sequence[Reply], parsed: Sequence[bool | None]) -> Outcome:
        """Decoys stay out of the paper's scores, and get one of their own."""
        answered = list(zip(self.items, replies, parsed, strict=True))
        measurements = [measure_yes_no([each for each in answered if not _is_decoy(each[0])])]
        if decoys := [each for each in answered if _is_decoy(each[0])]:
            inner = measure_yes_no(decoys)
            measurements.append(
                Measurement(inner.images, lambda weights: {"decoy_yes": inner.statistic(weights)["recall"]})
            )
        notes = [f"POPEv2's pairs are {self.origin}."] * (self.origin != "given")
        if any(reply.margin is None for reply in replies):
            notes.append("POPEv2 has no AUROC: that needs the Yes/No logits, which these answers lack.")
        return self.outcome(replies, [{"parsed": WORDS[yes]} for yes in parsed], measurements, *notes)

    def score(self, replies: Sequence[Reply]) -> Outcome:
        return self._outcome(replies, _parsed(self.items, replies))

    def metric(self) -> "Metric":
        from lit_hallu.benchmarks.questions.pair_metric import PairScores

        return PairScores()

    def update(self, metric: "Metric", items: Sequence[Item], replies: Sequence[Reply]) -> None:
        parsed = _parsed(items, self.answers(replies))
        metric.update(parsed, list(map(is_yes, items)), [r.margin for r in replies], list(map(_is_decoy, items)))

    def threshold_only(self, model: Generator, training: Sequence[Pair]) -> tuple[float, Outcome]:
        """The control for a trained head: the untouched model, saying yes above a margin fitted on training pairs."""
        items = _items([replace(pair, decoy=None) for pair in training], self.suffix)
        fitted = model.generate([Prompt(item.picture, item.prompt) for item in items], 1, None, self.title)
        margins = torch.tensor([reply.margin for reply in fitted], dtype=torch.float64)
        threshold = best_threshold(margins, torch.tensor([is_yes(item) for item in items]))
        replies = self.ask(self.items, model, None)
        return threshold, self._outcome(replies, [(reply.margin or 0) > threshold for reply in replies])

    def controls(self, backbone: "Backbone", data: "Dataset") -> tuple[Outcomes, dict[str, Any], list[str]]:
        if not self.threshold_pairs:
            return {}, {}, []
        if not (pairs := self.training_pairs(data)):
            return {}, {}, ["There is no threshold-only control, since no training pairs could be built."]
        threshold, outcome = self.threshold_only(backbone, pairs)
        provenance = {"threshold_only": {"threshold": threshold, "training_pairs": len(pairs)}}
        return {"threshold_only": outcome}, provenance, []

    def describe_items(self) -> dict[str, Any]:
        return super().describe_items() | {"pairs": self.origin}
