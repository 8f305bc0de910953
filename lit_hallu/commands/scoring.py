"""The score command from start to finish. No model is loaded."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_hallu.benchmarks.answers.files import join, read_answers
from lit_hallu.benchmarks.base import Benchmark
from lit_hallu.benchmarks.judges.resuming import resumable_judging
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.runs import run_folder
from lit_hallu.data.photos import Unlabelled
from lit_hallu.errors import UserError
from lit_hallu.files import default_cache, digest, schema_of
from lit_hallu.messages import Reply
from lit_hallu.ranks import Ranks
from lit_hallu.reporting.results import Results
from lit_hallu.reporting.tensorboard_log import publish_outcomes

if TYPE_CHECKING:
    from lit_hallu.data.dataset import Dataset


@dataclass
class _Sources:
    """Each key is read when a benchmark asks for it, so that one which it ignores is refused."""

    settings: Settings

    @property
    def references(self) -> Path | None:
        place = self.settings["references"]
        if place and not Path(place).expanduser().exists():
            raise UserError(f"references={place} does not exist.")
        return Path(place).expanduser() if place else None

    @property
    def cache(self) -> Path:
        return default_cache(self.settings["cache"])

    @property
    def lexicon(self) -> str:
        return str(self.settings.get("lexicon", str, "builtin"))

    @property
    def split(self) -> str | None:
        return self.settings.get("data.val", str | None) or None

    @property
    def unlabelled(self) -> Unlabelled:
        choice: Unlabelled = self.settings.get("data.unlabelled", Unlabelled)
        return choice

    @cached_property
    def data(self) -> "Dataset":
        """`references` is its root, if that is given. Nothing is downloaded for a forgotten one."""
        data = build.dataset(self.settings, training=False)
        return data.with_options(root=self.references or data.root, download=None)


def _read(place: str, settings: Settings, sources: _Sources) -> tuple[Benchmark, list[Reply], list[str]]:
    """The benchmark with the items that were answered, the reply to each, and how they were read."""
    benchmark: Benchmark = build.component(settings, "benchmark")
    if "verdicts" in benchmark.options:
        benchmark = benchmark.with_options(verdicts=settings["verdicts"])
    answers = read_answers(place, benchmark.name, settings["answer_field"], benchmark.rescores)
    with schema_of(place):
        return benchmark, join(benchmark, benchmark.match(answers.records, sources), place), answers.notes


@resumable_judging()
def score_answers(settings: Settings) -> Results:
    place, baseline, sources = settings["answers"], settings["baseline"], _Sources(settings)
    settings["cache"]
    benchmark, replies, notes = _read(place, settings, sources)
    name, earlier = benchmark.name, None
    if baseline:
        other, other_replies, other_notes = _read(baseline, settings, sources)
        if other.describe_items()["subset"] != benchmark.describe_items()["subset"]:
            raise UserError(f"{baseline} and {place} answer different items, so they cannot be paired.")
        by_id = dict(zip((item.id for item in other.items), other_replies, strict=True))
        earlier = [by_id[item.id] for item in benchmark.items]
        notes += [f"Baseline: {note}" for note in other_notes]
    elif benchmark.paired:
        raise UserError(f"The benchmark {name} rates replies in pairs: give the other ones with baseline=.")
    inputs: dict[str, Any] = {
        "answers": digest([[reply.text for reply in side] for side in (replies, earlier or [])]),
        "benchmarks": {name: benchmark.describe_items()},
    }
    settings.refuse_unread()  # before a judge is paid
    before, after = benchmark.compare(earlier, replies) if earlier else (None, benchmark.score(replies))
    provenance = inputs | {
        "command": "score",
        "answers_file": place,
        "baseline_file": baseline,
        "benchmarks": {name: benchmark.provenance()},
        "lexicon": settings.peek("lexicon", str, "builtin"),
    }
    with run_folder("score", settings, inputs, Ranks()) as folder:
        results = Results.of(folder, {name: after}, {name: before} if before else None, provenance)
        results.notes[:0] = notes
        publish_outcomes(folder, {}, results.before, results.after)
        results.write()
    return results
