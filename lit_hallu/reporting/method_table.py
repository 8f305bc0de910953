"""Methods in one table: what each does to the scores, and what it costs."""

from collections.abc import Mapping
from typing import Any

from lit_hallu.reporting.numbers import interval, number

_SCORES = {
    "CHAIR_S": "chair/chair_s",
    "CHAIR_I": "chair/chair_i",
    "recall": "chair/recall",
    "F1": "chair/f1",
    "words": "chair/length",
    "TNR": "popev2/tnr",
    "AUROC": "popev2/auroc",
}
CAPTION = (
    "Brackets hold the paired 95% interval of the change from the untouched model on the row's own photos, and for "
    "that model the interval of the score. Cost is the time for a caption over greedy decoding's, from an empty cache."
)


def _score(results: dict[str, Any], key: str) -> str:
    found, change = results["metrics"].get(key), results["change"].get(key)
    if not change:
        return interval(key, found)
    return number(key, found) + "".join(interval(key, change, "+").partition(" ")[1:])


def _costs(provenance: dict[str, Any]) -> list[str]:
    cost, training = provenance.get("cost"), provenance.get("training")
    greedy = "1" if provenance["decoding"]["decoder"] == "greedy" else ""
    return [
        f"{cost['seconds'] / cost['greedy_seconds']:.1f}" if cost else greedy,
        f"{training['seconds']:.0f} s, {training['peak_bytes'] / 1e9:.1f} GB" if training else "",
    ]


def method_table(results: Mapping[str, dict[str, Any]]) -> list[list[str]]:
    """From each row's results.json. The header comes first."""
    rows = [["", "photos", *_SCORES, "cost", "training"]]
    for name, found in results.items():
        photos = max((estimate["n"] for estimate in found["metrics"].values()), default="")
        rows.append(
            [name, str(photos), *(_score(found, key) for key in _SCORES.values()), *_costs(found["provenance"])]
        )
    return rows
