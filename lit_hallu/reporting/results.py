"""results.json and all that a run writes beside it, and the table that a command prints."""

import platform
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from lit_hallu import __version__
from lit_hallu.benchmarks.base import Outcomes
from lit_hallu.errors import UserError
from lit_hallu.files import digest, write_bytes, write_json, write_records
from lit_hallu.metrics.intervals import Estimate, estimate
from lit_hallu.reporting import report
from lit_hallu.reporting.numbers import interval, number
from lit_hallu.reporting.terminal import aligned, terminal_safe

FORMAT = 1
DRAWS_FILE = "draws.safetensors"
BASELINE = "baseline:"  # before a key in that file

Scores = dict[str, Estimate]


@dataclass(frozen=True)
class Draws:
    """A score's bootstrap draws. They are saved, so that `compare` can pair runs without scoring them again."""

    values: Tensor
    images: str  # a digest of the set of images
    n: int


def draws_of(outcomes: Outcomes) -> dict[str, Draws]:
    draws: dict[str, Draws] = {}
    for name, outcome in outcomes.items():
        for measurement in outcome.measurements:
            images = sorted(set(map(str, measurement.images)))
            draws |= {
                f"{name}/{key}": Draws(values, digest(images), len(images))
                for key, values in measurement.draws().items()
            }
    return draws


def read_draws(folder: Path, estimates: Scores, prefix: str = "") -> dict[str, Draws]:
    """The saved draws of these scores, as far as the run folder has them."""
    if not estimates:
        return {}
    try:
        with safe_open(folder / DRAWS_FILE, "pt") as file:
            images = file.metadata()
            return {
                key: Draws(file.get_tensor(prefix + key), images[prefix + key], score["n"])
                for key, score in estimates.items()
                if prefix + key in images
            }
    except SafetensorError as error:
        raise UserError(f"{folder / DRAWS_FILE} is damaged ({error}). That run's command writes it again.") from None


def scores(draws: Mapping[str, Draws], baseline: Mapping[str, Draws] | None = None) -> Scores:
    """The estimate of each score or, given a baseline, of its paired change."""
    if baseline is None:
        return {key: estimate(each.values, each.n) for key, each in draws.items()}
    paired = {key: each for key, each in draws.items() if key in baseline and baseline[key].images == each.images}
    return {key: estimate(each.values - baseline[key].values, each.n) for key, each in paired.items()}


def _example_lines(example: Mapping[str, Any]) -> list[str]:
    def quoted(text: str) -> list[str]:
        return textwrap.wrap(" ".join(text.split()), 100, initial_indent="  ", subsequent_indent="  ")

    rows = [["Probability of each unlearnt span", "before", "after"]]
    for span in example["spans"]:
        rows.append([" ".join(quoted(span["text"])[:1]), f"{span['before']:.2g}", f"{span['after']:.2g}"])
    return [
        f"The caption of {example['image']}, a training photo, with invented objects in [[brackets]]:",
        *quoted(example["before"]),
        *aligned(rows),
        "Its caption after training:",
        *quoted(example["after"]),
    ]


@dataclass
class Results:
    """What a command measured. Each of `metrics`, `baseline` and `change` maps a key to an `Estimate`.

    Printing it gives the table of the terminal, and `results.metrics["chair/chair_i"]["value"]` is one score.
    """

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
    baseline_draws: dict[str, Draws] = field(default_factory=dict, repr=False)
    opening: report.Opening | None = field(default=None, repr=False)  # if the main scores are not the way to open
    example: dict[str, Any] = field(default_factory=dict, repr=False)  # a training caption, before and after

    @classmethod
    def of(cls, folder: Path, after: Outcomes, before: Outcomes | None, provenance: dict[str, Any]) -> "Results":
        draws, earlier = draws_of(after), draws_of(before or {})
        notes = [note for outcome in after.values() for note in outcome.notes]
        notes += [
            f"Baseline: {note}" for outcome in (before or {}).values() for note in outcome.notes if note not in notes
        ]
        results = cls(folder, scores(draws), provenance, scores(earlier), scores(draws, earlier), notes=notes)
        results.before, results.after, results.draws, results.baseline_draws = before or {}, after, draws, earlier
        return results

    def write(self) -> None:
        """results.json comes last, and so marks a finished run."""
        for suffix, outcomes in ((".baseline", self.before), ("", self.after)):
            for name, outcome in outcomes.items():
                write_records(self.folder / "answers" / f"{name}{suffix}.jsonl", outcome.answers)
        for partial in self.folder.glob("answers/*.partial"):
            partial.unlink()
        if draws := self.draws | {BASELINE + key: each for key, each in self.baseline_draws.items()}:
            tensors = {key: each.values.clone() for key, each in draws.items()}
            write_bytes(self.folder / DRAWS_FILE, save(tensors, {key: each.images for key, each in draws.items()}))
        packages = {name: version(name) for name in ("torch", "transformers", "lightning")}
        versions = {"lit_hallu": __version__, "python": platform.python_version(), **packages}
        sections = {
            name: getattr(self, name) for name in ("metrics", "baseline", "change", "controls", "drift", "notes")
        }
        definitions = {
            name: {"title": outcome.title, "scores": dict(outcome.definitions)} for name, outcome in self.after.items()
        }
        content = {"format": FORMAT, **sections, "definitions": definitions}
        content |= {"example": self.example} if self.example else {}
        content["provenance"] = {"versions": versions, **self.provenance}
        report.write(self.folder, content, self.before, self.after, self.opening)
        write_json(self.folder / "results.json", content)

    def _score_rows(self) -> list[list[str]]:
        values = ["before", "after", "change [95% interval]"] if self.baseline else ["value [95% interval]"]
        rows = [["", *values, *(name.replace("_", " ") for name in self.controls), "images"]]
        for key, score in self.metrics.items():
            values = [interval(key, score)]
            if self.baseline:
                change = interval(key, self.change.get(key), "+")
                values = [number(key, self.baseline.get(key)), number(key, score), change]
            controls = [number(key, control.get(key)) for control in self.controls.values()]
            rows.append([key, *values, *controls, str(score["n"])])
        return rows

    def __str__(self) -> str:
        lines = aligned(self._score_rows()) if self.metrics else []
        if self.drift:
            measures = next(iter(self.drift.values()))
            rows = [[kind, *(f"{own[name]:.3g}" for name in measures)] for kind, own in self.drift.items()]
            lines += ["", *aligned([["drift on other prompts", *measures], *rows])]
        if self.example:
            lines += ["", *_example_lines(self.example)]
        return terminal_safe("\n".join(["", *lines, "", *self.notes, report.where_to_look(self.folder)]))
