"""CHAIR by the number of candidates and by the threshold, and the time taken. (Self-Validation, Figures 5-7)"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_hallu.backbone import Head
from lit_hallu.benchmarks.captions.chair import ChairBenchmark
from lit_hallu.benchmarks.captions.cost import cold_seconds
from lit_hallu.components import parameters
from lit_hallu.decoding.base import Decoder, Greedy
from lit_hallu.decoding.best_of_n import BestOfN
from lit_hallu.decoding.filter_aggregate import FilterAggregate
from lit_hallu.decoding.self_validation import SelfValidation
from lit_hallu.messages import Prompt

_MEASURES = ("chair_s", "chair_i", "recall", "f1", "length")


def _variant(decoder: SelfValidation, kind: type[SelfValidation], **changes: Any) -> SelfValidation:
    """A decoder of class `kind` with the options of `decoder`. One of another class keeps its own default `n`."""
    if isinstance(decoder, kind):
        return decoder.with_options(**changes)
    shared = {name: decoder.options[name] for name in parameters(SelfValidation) if name != "n"}
    return kind(**shared | changes)


def sweep(
    decoder: SelfValidation,
    benchmark: ChairBenchmark,
    head: Head | None,
    folder: Path,
    n: Sequence[int] = (),
    thresholds: Sequence[float] = (),
    timed_images: int = 2,
) -> list[dict[str, Any]]:
    """A table of scores for each `n` and threshold, with the other settings of the bound `decoder`."""
    points: list[tuple[str, float, Decoder]] = [("n", 1, Greedy())]
    for kind in (BestOfN, FilterAggregate):
        # The largest first, so that an image's candidates decode as one batch.
        points += [("n", size, _variant(decoder, kind, n=size)) for size in sorted(n, reverse=True)]
    for threshold in thresholds:
        verifier = decoder.verifier.with_threshold(threshold)
        points.append(("threshold", threshold, _variant(decoder, FilterAggregate, verifier=verifier)))

    table, timed = [], [Prompt(item.picture, item.prompt) for item in benchmark.items[:timed_images]]
    for varied, value, variant in points:
        bound = variant.bind(decoder.backbone)
        estimates = benchmark.run(bound, head).measurements[0].estimates()
        point = {"decoder": variant.name, "varied": varied, "setting": value}
        table += [{**point, "measure": measure, **estimates[measure]} for measure in _MEASURES]
        if varied == "n" and n and timed:
            seconds = cold_seconds(bound, timed, benchmark.max_new_tokens, head, folder)
            table.append({**point, "measure": "seconds", "value": seconds, "low": None, "high": None, "n": len(timed)})
    return sorted(table, key=lambda row: row["setting"])
