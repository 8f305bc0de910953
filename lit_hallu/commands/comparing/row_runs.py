"""The runs that a comparison's rows take: the trials of each, and then the one that is scored."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_hallu.commands.comparing.rows import ComparisonRow
from lit_hallu.commands.comparing.tuning import TuningPlan, choose, read_trial
from lit_hallu.commands.jobs import JobRunner
from lit_hallu.files import digest, file_digest, read_json, write_bytes
from lit_hallu.reporting.finished import Run

log = logging.getLogger(__name__)

_ON_TRAINING_PHOTOS = {
    "benchmarks": ["lit_hallu.benchmarks.captions.tuning.TrainingChair"],
    "cost_images": 0,
    "drift.images": 1,
}


@dataclass
class _RowRunner:
    folder: Path
    tuning: TuningPlan
    jobs: JobRunner

    def run(self, row: ComparisonRow, command: str, place: str, changes: dict[str, Any]) -> Path | None:
        """The run's folder, if it ended well."""
        recipe, out = self.folder / "settings" / f"{Path(place).name}.yaml", self.folder / place
        write_bytes(recipe, row.settings.dump(**changes).encode())  # in a recipe, keys that do not apply are accepted
        arguments = [f"recipe={recipe}", f"out={out}"]
        if "benchmarks" in row.settings.typed and "benchmarks" not in changes:  # so that none is left out
            arguments.append(f"benchmarks={row.settings.typed['benchmarks']}")
        return out if self.jobs.run(command, arguments) else None

    def __call__(self, row: ComparisonRow) -> Run | None:
        if row.name not in self.tuning.rows:
            log.info("%s", row.name)
            folder = self.run(row, row.command, row.slug, {})
            return Run.open(folder, row.name) if folder else None
        trials, folders, plan = [], [], self.tuning.file
        for value in row.values:
            log.info("%s: trying %s=%s on training photos", row.name, row.key, value)
            changes = _ON_TRAINING_PHOTOS | {row.key: value, "benchmarking.plan": str(plan)}
            changes |= {"sweep.n": [], "sweep.thresholds": []}
            place = f"trials/{row.slug}-{digest(row.key, value, file_digest(plan))[:8]}"
            folders.append(self.run(row, row.command, place, changes))
            trials.append(read_trial(row.key, value, folders[-1]))
        if (best := choose(trials, self.tuning.min_recall)) is None:
            return None
        trials[best], chosen = trials[best]._replace(chosen=True), folders[best]
        assert chosen is not None
        log.info("%s: scoring %s=%s", row.name, row.key, row.values[best])
        trained = row.command == "fit"  # its trial's weights are scored, and not trained again
        changes = {row.key: row.values[best]} | ({"head": str(chosen), "decoder": "greedy"} if trained else {})
        if not (folder := self.run(row, "evaluate", chosen.name, changes)):
            return None
        run = Run.open(folder, row.name)
        run.trials = trials
        if trained:
            run.provenance["training"] = read_json(chosen / "results.json")["provenance"]["training"]
        return run


def run_rows(rows: Sequence[ComparisonRow], folder: Path, tuning: TuningPlan, jobs: int) -> list[Run]:
    """The runs that ended well. The first row runs by itself, since all others need its replies from the cache."""
    run_row = _RowRunner(folder, tuning, JobRunner(jobs, quiet=True))
    with ThreadPoolExecutor(jobs) as pool:
        try:
            return [run for run in (run_row(rows[0]), *pool.map(run_row, rows[1:])) if run]
        finally:
            run_row.jobs.stop()
