"""Tables with a row for each run. The first run is the one that the others are measured against."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from lit_hallu.metrics.intervals import estimate
from lit_hallu.reporting.finished import Run
from lit_hallu.reporting.glossary import Glossary, by_group
from lit_hallu.reporting.numbers import FEWEST_TESTED, LEVEL, direction, has_interval, holm, p_value
from lit_hallu.reporting.results import Draws
from lit_hallu.reporting.tables.equal_recall import Answers, at_equal_recall
from lit_hallu.reporting.tables.table import Cell, Column, Table

SIGNIFICANT, FLATTERED, OTHER_PHOTOS = "*", "†", "‡"
EQUAL_RECALL = "equal_recall/chair_i"


def _change_column(score: Column, changes: Sequence[Draws | None]) -> Column:
    tested = [c if c and c.n >= FEWEST_TESTED and has_interval(estimate(c.values, c.n)) else None for c in changes]
    cells = []
    for change, p in zip(changes, holm([p_value(c.values[1:]) if c else None for c in tested]), strict=True):
        cell = Cell.of(estimate(change.values, change.n) if change else None, p=p)
        if change and p is not None and p <= LEVEL:
            cell = replace(cell, marks=SIGNIFICANT, verdict=direction(float(change.values[0]), score.better))
        cells.append(cell)
    return Column("Δ", cells, f"+{score.form}", "", score.group, True, score.label, f"{score.name} change")


class RunTables:
    """The tables of a comparison. Each run is a row, and changes are from the first."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs, self.first = runs, runs[0]
        self.glossary = Glossary(*(run.content for run in runs))
        groups = by_group(key for run in runs for key in run.metrics)
        self.groups = {name: groups[name] for name in ("chair", "checker") if name in groups} | groups

    def _alike(self, key: str) -> list[int]:
        """The rows on the photos of the first row that has this score."""
        first = next(run for run in self.runs if key in run.metrics)
        return [row for row, run in enumerate(self.runs) if run.has_photos_of(first, key)]

    def _change(self, run: Run, key: str) -> Draws | None:
        before = self.first.draws[key] if run.has_photos_of(self.first, key) else run.baseline_draws.get(key)
        if run is self.first or key not in run.draws or before is None:
            return None
        return replace(before, values=run.draws[key].values - before.values)

    def _photos(self, key: str, group: str) -> Column:
        alike = self._alike(key)
        cells = [
            Cell(run.metrics[key]["n"], marks=OTHER_PHOTOS * (row not in alike)) if key in run.metrics else Cell()
            for row, run in enumerate(self.runs)
        ]
        return Column("Photos", cells, "d", group=group, name=f"{key.partition('/')[0]} photos")

    def _score(self, key: str, group: str, with_change: bool = True) -> list[Column]:
        label, _, better = self.glossary.define(key)
        form, changes = f"z.{self.glossary.digits(key)}f", [self._change(run, key) for run in self.runs]
        flattered = [key.startswith("checker/") and bool(better) and run.meets_verifier for run in self.runs]
        cells = [
            Cell.of(run.metrics.get(key), False, marks=FLATTERED * marked)
            for run, marked in zip(self.runs, flattered, strict=True)
        ]
        fair = [row for row in self._alike(key) if not flattered[row]]
        score = Column(label, cells, form, better, group, name=key).with_best(fair)
        return [score, _change_column(score, changes)] if with_change and any(changes) else [score]

    def _group(self, name: str, changed: list[str], plain: list[str]) -> list[Column]:
        title = self.glossary.title(name)
        columns = [column for key in (*changed, *plain) for column in self._score(key, title, key in changed)]
        return [self._photos(changed[0], title), replace(columns[0], attached=True), *columns[1:]]

    def reference_captions(self, run: Run) -> Answers:
        same_photos = run.has_photos_of(self.first, "chair/chair_i")
        return self.first.chair_answers() if same_photos else run.chair_answers(baseline=True)

    @cached_property
    def equal_recall(self) -> list[Column]:
        cells, changes = [], []
        for run in self.runs:
            captions, reference = run.chair_answers(), self.reference_captions(run)
            draws = at_equal_recall(captions, reference).draws() if captions and reference else {}
            cells.append(Cell.of(estimate(draws["chair_i"], len(captions)) if draws else None, False))
            changes.append(Draws(draws["change"], "", len(captions)) if draws and run is not self.first else None)
        if not any(changes):
            return []
        group = "At equal recall"
        score = Column("CHAIR_I", cells, better="lower", group=group, name=EQUAL_RECALL)
        return [
            score.with_best(self._alike("chair/chair_i")),
            _change_column(score, changes),
        ]

    def _costs(self) -> list[Column]:
        costs, training = ([run.provenance.get(name) or {} for run in self.runs] for name in ("cost", "training"))
        slowdown = [Cell(cost["seconds"] / cost["greedy_seconds"] if cost else None) for cost in costs]
        memory = [Cell(each["peak_bytes"] / 1e9 if each.get("peak_bytes") else None) for each in training]
        columns = [
            Column("Time / greedy", slowdown, ".1f", "lower", "Cost"),
            Column("Training (s)", [Cell(each.get("seconds")) for each in training], ".0f", "lower", "Cost"),
            Column("Memory (GB)", memory, ".1f", "lower", "Cost"),
        ]
        return [column for column in columns if any(cell.value is not None for cell in column.cells)]

    @cached_property
    def main(self) -> Table:
        """Each benchmark's main scores, with the scores that must stand beside them."""
        columns: list[Column] = []
        for name, keys in self.groups.items():
            columns += self._group(name, self.glossary.main(keys), self.glossary.beside(keys))
            columns += self.equal_recall if name == "chair" else []
        chosen = [Cell(run.choice) for run in self.runs]
        tuned = [Column("Chosen", chosen, group="Tuning")] if any(cell.value for cell in chosen) else []
        return Table([run.name for run in self.runs], [*columns, *self._costs(), *tuned])

    def whole(self, *names: str) -> Table:
        """Every score of these benchmarks."""
        columns = [c for name in names for c in self._group(name, self.glossary.ordered(self.groups[name]), [])]
        return Table([run.name for run in self.runs], columns)

    @cached_property
    def trials(self) -> Table | None:
        named = [(run.name, trial) for run in self.runs for trial in run.trials]
        trials = [trial for _, trial in named]
        columns = [
            Column("Setting", [Cell(trial.setting, best=trial.chosen) for trial in trials]),
            Column("Chosen", [Cell(int(trial.chosen)) for trial in trials], "d"),
            Column("Photos", [Cell(trial.photos) for trial in trials], "d"),
            Column("Recall", [Cell(trial.recall) for trial in trials], better="higher"),
            Column("CHAIR_I", [Cell(trial.chair_i) for trial in trials], better="lower"),
            Column("Greedy's recall", [Cell(trial.greedy_recall) for trial in trials]),
            Column("Greedy's CHAIR_I", [Cell(trial.greedy_chair_i) for trial in trials]),
        ]
        return Table([name for name, _ in named], columns) if named else None

    def legend(self) -> list[str]:
        """What the main table's marks and columns mean."""
        marks, first = {cell.marks for column in self.main.columns for cell in column.cells}, self.first.name
        notes = [
            f"↑ higher is better, ↓ lower is better, and bold is best. Δ is the paired change from {first}, and any "
            f"brackets hold its 95% interval. {SIGNIFICANT} p < {LEVEL} after Holm's correction for the rows of that "
            f"column; changes on fewer than {FEWEST_TESTED} photos are not tested."
        ]
        if OTHER_PHOTOS in marks:
            notes.append(
                f"{OTHER_PHOTOS} Not scored on the same photos as the first row, and never marked best. Its Δ is from "
                "the untouched model with greedy decoding on its own photos."
            )
        if any(key not in self.first.draws for run in self.runs[1:] for key in run.baseline_draws):
            notes.append(f"Where {first} lacks a score, Δ is from the row's own baseline.")
        if self.equal_recall:
            notes.append(
                f"At equal recall: CHAIR_I with the captions cut short to the recall of {first}, and blank if they do "
                f"not reach it. Then Δ compares with {first} cut short to the row's recall."
            )
        if FLATTERED in marks:
            notes.append(
                f"{FLATTERED} Trained on a checker's labels or decodes with one, which flatters this estimate."
            )
        return notes
