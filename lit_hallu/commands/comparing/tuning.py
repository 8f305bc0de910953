"""Each row's main option, chosen on training photos with the same number of trials for all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lit_hallu.benchmarks.captions.tuning import write_plan
from lit_hallu.benchmarks.suite import Suite
from lit_hallu.commands.comparing.rows import ComparisonRow
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import split_arguments
from lit_hallu.data.pictures import Picture
from lit_hallu.data.subsets import first_photos
from lit_hallu.errors import UserError, some
from lit_hallu.files import read_json
from lit_hallu.reporting.finished import Trial
from lit_hallu.reporting.numbers import counted

# A row that sets one of these has other training photos, or may have learnt from the shared ones.
_OTHER_DATA = {
    "data.root",
    "data.demo",
    "data.train",
    "data.val",
    "data.seed",
    "data.images",
    "data.unlabelled",
    "head",
}
_LARGEST_SHARE = 0.25  # of a small training split


@dataclass
class TuningPlan:
    """Which rows are tuned. `file` names the photos on which they are."""

    file: Path
    min_recall: float
    rows: set[str] = field(default_factory=set)
    pictures: list[Picture] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def require_one_budget(rows: Sequence[ComparisonRow]) -> None:
    if len({len(row.values) for row in rows if row.key}) > 1:
        counts = some((f"{row.name} has {len(row.values)}" for row in rows if row.key), 30)
        raise UserError(f"Each tuned row must have the same number of tuning.values, but {counts}.")


def prepare(rows: Sequence[ComparisonRow], folder: Path, images: int, min_recall: float) -> TuningPlan:
    """Chooses the photos from the first row's training split, without any that a row is scored on."""
    tuning = TuningPlan(folder / "tuning_photos.json", min_recall)
    own_keys = {row.name: split_arguments(row.arguments).keys() - split_arguments(rows[0].arguments) for row in rows}
    alike = [row for row in rows if not own_keys[row.name] & _OTHER_DATA]
    tuned = [row for row in alike if row.key and row.has_chair]
    if not (images and tuned):
        tuning.notes.append("No row was tuned.")
        return tuning
    data = build.dataset(rows[0].settings)
    data = data.with_options(max_train=min(images, data.max_train or images))
    benchmarks = {benchmark.key: benchmark for row in alike for benchmark in row.benchmarks}
    scored = [picture for each in benchmarks.values() for picture in Suite(data, [each], optional=True).pictures]
    try:
        if data.images:
            raise UserError("The training photos of data.images have no labels.")
        if not (count := min(images, int(_LARGEST_SHARE * len(data.allowed)))):
            raise UserError("The training split has too few photos.")
        photos = first_photos(data.training_subset(data.allowed.values()), count, data.seed, "tuning")
    except UserError as error:
        raise UserError(f"The rows cannot be tuned: {error} With tuning.images=0 they run as they are.") from None
    write_plan(tuning.file, photos, scored, data.scored_ids)
    tuning.pictures = [photo.picture for photo in photos]
    tuning.rows = {row.name for row in tuned}
    tuning.notes.append(
        f"Each tuned row tried {counted(len(tuned[0].values), 'value')} on {counted(len(photos), 'training photo')} "
        f"that it did not train on, and has the one with the lowest CHAIR_I at {min_recall:.0%} of greedy's recall or "
        "more, or else the one with the highest recall."
    )
    if others := [row.name for row in rows if row.name not in tuning.rows and not row.is_plain]:
        tuning.notes.append(f"Not tuned: {some(others, 30)}.")
    return tuning


def read_trial(key: str, value: Any, folder: Path | None) -> Trial:
    """The scores of the trial in `folder`, which is None if its run failed."""
    trial = Trial(key.rpartition(".")[2], value)
    if folder is None:
        return trial
    content = read_json(folder / "results.json")
    sides = (content["metrics"], content["baseline"] or content["metrics"])
    scores = [side[f"tuning/{name}"]["value"] for side in sides for name in ("recall", "chair_i")]
    return Trial(trial.option, value, False, content["metrics"]["tuning/recall"]["n"], *scores)


def choose(trials: Sequence[Trial], min_recall: float) -> int | None:
    """The place of the best trial, or None if all failed. Of equals, the first wins.

    >>> points = [(51, 7), (49, 5), (40, 1)]
    >>> choose([Trial("alpha", 1, False, 20, recall, false, greedy_recall=50) for recall, false in points], 0.97)
    1
    """

    def rank(at: int) -> tuple[bool, float]:
        recall, false = trials[at].recall or 0, trials[at].chair_i
        if recall < min_recall * (trials[at].greedy_recall or 0):
            return True, -recall
        return False, math.inf if false is None else false

    return min((at for at, trial in enumerate(trials) if trial.photos), key=rank, default=None)
