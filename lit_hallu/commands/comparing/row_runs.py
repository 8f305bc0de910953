"""The runs that a comparison's rows take: the trials of each, and then the one that is scored."""

import logging
import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any

from lit_hallu.commands import format1
from lit_hallu.commands.comparing.rows import Row
from lit_hallu.commands.comparing.tuning import Tuning, choose, read_trial
from lit_hallu.commands.workers import Worker
from lit_hallu.files import digest, file_digest, read_json, write_bytes
from lit_hallu.reporting.finished import Run

log = logging.getLogger(__name__)

_ON_TRAINING_PHOTOS = {
    "benchmarks": ["lit_hallu.benchmarks.captions.tuning.Tuning"],
    "cost_images": 0,
    "drift.images": 1,
}


@dataclass
class _Runner:
    folder: Path
    tuning: Tuning
    worker: Worker
    stopped: Event

    def run(self, row: Row, command: str, place: str, changes: dict[str, Any]) -> Path | None:
        """The run's folder, if it ended well."""
        if self.stopped.is_set():
            return None
        # A recipe that lies in a folder of format 1 has that format's defaults, as the rows already there do.
        recipes = self.folder if format1.record_in(self.folder) else self.folder / "settings"
        recipe, out = recipes / f"{Path(place).name}.yaml", self.folder / place
        write_bytes(recipe, row.recipe(changes).encode())
        arguments = [f"recipe={recipe}", f"out={out}"]
        if "benchmarks" in row.settings.typed and "benchmarks" not in changes:  # so that none is left out
            arguments.append(f"benchmarks={row.settings.typed['benchmarks']}")
        hardware = [row.settings.peek(f"trainer.{name}", Any, 1) or 1 for name in ("devices", "num_nodes")]
        return out if self.worker.run(command, arguments, command == "fit" or hardware != [1, 1]) else None

    def __call__(self, row: Row) -> Run | None:
        if row.name not in self.tuning.rows:
            log.info("%s", row.name)
            folder = self.run(row, row.command, row.slug, {})
            return Run.open(folder, row.name) if folder else None
        trials, folders, plan = [], [], self.tuning.plan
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


def run_rows(rows: Sequence[Row], folder: Path, tuning: Tuning, jobs: int) -> list[Run]:
    """Those that ended well. The first runs by itself, since all others need its replies from the cache."""
    stopped = Event()
    runners = [_Runner(folder, tuning, Worker(jobs), stopped) for _ in range(jobs)]
    idle: queue.LifoQueue[_Runner] = queue.LifoQueue()
    for runner in runners:
        idle.put(runner)

    def run_row(row: Row) -> Run | None:
        runner = idle.get()
        try:
            return runner(row)
        finally:
            idle.put(runner)

    with ThreadPoolExecutor(jobs) as pool:
        try:
            return [run for run in (run_row(rows[0]), *pool.map(run_row, rows[1:])) if run]
        except BaseException:
            stopped.set()
            raise
        finally:
            for runner in runners:
                runner.worker.close(at_once=stopped.is_set())
