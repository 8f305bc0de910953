"""results.json and all that a run writes beside it, and the table that a command prints."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from safetensors.torch import save
from torch import Tensor

from lit_hallu import __version__
from lit_hallu.benchmarks.base import Outcomes
from lit_hallu.files import digest, write_bytes, write_json, write_records
from lit_hallu.metrics.intervals import Estimate, estimate
from lit_hallu.reporting import report
from lit_hallu.reporting.numbers import aligned, interval, number

FORMAT = 1
DRAWS_FILE = "draws.safetensors"

Scores = dict[str, Estimate]


@dataclass(frozen=True)
class Draws:
    """A score's bootstrap draws. They are saved, so that `compare` can pair runs without scoring them again."""

    values: Tensor
    images: str  # a digest of the set of images
    n: int


def draws_of(outcomes: Outcomes) -> dict[str, Draws]:
    found: dict[str, Draws] = {}
    for name, outcome in outcomes.items():
        for measurement in outcome.measurements:
            images = sorted(set(map(str, measurement.images)))
            found |= {
                f"{name}/{key}": Draws(values, digest(images), len(images))
                for key, values in measurement.draws().items()
            }
    return found


def scores(draws: Mapping[str, Draws], baseline: Mapping[str, Draws] | None = None) -> Scores:
    """With a baseline, the paired change from it."""
    if baseline is None:
        return {key: estimate(found.values, found.n) for key, found in draws.items()}
    paired = {key: found for key, found in draws.items() if key in baseline and baseline[key].images == found.images}
    return {key: estimate(found.values - baseline[key].values, found.n) for key, found in paired.items()}


@dataclass
class Results:
    folder: Path
    metrics: Scores
    provenance: dict[str, Any]
    baseline: Scores = field(default_factory=dict)
    change: Scores = field(default_factory=dict)
    controls: dict[str, Scores] = field(default_factory=dict)
    drift: dict[str, dict[str, float]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    before: Outcomes = field(default_factory=dict, repr=False)
    after: Outcomes = field(default_factory=dict, repr=False)
    draws: dict[str, Draws] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, folder: Path, after: Outcomes, before: Outcomes | None, provenance: dict[str, Any]) -> "Results":
        draws, earlier = draws_of(after), draws_of(before or {})
        notes = [note for outcome in after.values() for note in outcome.notes]
        notes += [
            f"Baseline: {note}" for outcome in (before or {}).values() for note in outcome.notes if note not in notes
        ]
        changes = scores(earlier), scores(draws, earlier)
        return cls(
            folder, scores(draws), provenance, *changes, notes=notes, before=before or {}, after=after, draws=draws
        )

    def write(self) -> None:
        """results.json comes last, and so marks a finished run."""
        for suffix, outcomes in ((".baseline", self.before), ("", self.after)):
            for name, outcome in outcomes.items():
                write_records(self.folder / "answers" / f"{name}{suffix}.jsonl", outcome.answers)
        for partial in self.folder.glob("answers/*.partial"):
            partial.unlink()
        if self.draws:
            tensors = {key: found.values.clone() for key, found in self.draws.items()}
            write_bytes(
                self.folder / DRAWS_FILE, save(tensors, {key: found.images for key, found in self.draws.items()})
            )
        packages = {name: version(name) for name in ("torch", "transformers", "lightning")}
        versions = {"lit_hallu": __version__, "python": platform.python_version(), **packages}
        sections = {
            name: getattr(self, name) for name in ("metrics", "baseline", "change", "controls", "drift", "notes")
        }
        content = {"format": FORMAT, **sections, "provenance": {"versions": versions, **self.provenance}}
        report.write(self.folder, content, self.before, self.after)
        write_json(self.folder / "results.json", content)

    def __str__(self) -> str:
        columns = {"value [95% interval]": [interval(key, found) for key, found in self.metrics.items()]}
        if self.baseline:
            columns = {
                name: [number(key, found.get(key)) for key in self.metrics]
                for name, found in (("before", self.baseline), ("after", self.metrics))
            }
            columns["change [95% interval]"] = [interval(key, self.change.get(key), "+") for key in self.metrics]
        columns |= {
            name.replace("_", " "): [number(key, found.get(key)) for key in self.metrics]
            for name, found in self.controls.items()
        }
        columns = {"": list(self.metrics), **columns, "images": [str(found["n"]) for found in self.metrics.values()]}
        lines = aligned(columns) if self.metrics else []
        if self.drift:
            measures = next(iter(self.drift.values()))
            cells = {name: [f"{found[name]:.3g}" for found in self.drift.values()] for name in measures}
            lines += ["", *aligned({"drift on other prompts": list(self.drift), **cells})]
        return "\n".join(["", *lines, "", *self.notes, f"Run folder: {self.folder}"])
