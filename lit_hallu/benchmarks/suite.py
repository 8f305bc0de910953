"""The benchmarks that a run measures."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_hallu.backbone import Head
from lit_hallu.benchmarks.base import Benchmark, Item, Outcomes
from lit_hallu.benchmarks.judges.resuming import resumable_judging
from lit_hallu.components import make
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import Unavailable, UserError, writing
from lit_hallu.files import json_line
from lit_hallu.messages import Generator, Reply
from lit_hallu.progress import progress

if TYPE_CHECKING:
    from lit_hallu.decoding.base import Decoder

DEFAULT_BENCHMARKS = ("popev2", "chair")


class Suite:
    """Loads several benchmarks into `.benchmarks`, and runs them on a model.

    Args:
        data: The data set.
        benchmarks: Objects, classes or names. The default is POPEv2 and CHAIR, as far as the data can serve them.
        chunk: Answers are written after this many items for each rank.
        optional: Leave out a benchmark that the data cannot serve, with a line in `.notes`, and raise no error.
    """

    def __init__(
        self,
        data: Dataset,
        benchmarks: Sequence[Benchmark | type[Benchmark] | str] | None = None,
        chunk: int = 2048,
        optional: bool = False,
    ) -> None:
        self.data, self._chunk = data, chunk
        self.benchmarks: dict[str, Benchmark] = {}
        self.notes: list[str] = []
        if benchmarks is None:
            benchmarks, optional = DEFAULT_BENCHMARKS if data.annotated else (), True
        for given in benchmarks:
            benchmark = make("benchmark", given, Benchmark)
            if benchmark.name in self.benchmarks:
                raise UserError(f"Two benchmarks are named {benchmark.name}, and their scores would share keys.")
            try:
                self.benchmarks[benchmark.name] = benchmark.loaded(data)
            except Unavailable as error:
                if not optional:
                    raise
                self.notes.append(f"{benchmark.title} is left out. {error}")

    @property
    def pictures(self) -> list[Picture]:
        return [picture for benchmark in self.benchmarks.values() for picture in benchmark.pictures]

    def _chunks(self, benchmark: Benchmark) -> list[list[Item]]:
        """The questions about one image stay together, since they share its encoding."""
        chunks: list[list[Item]] = [[]]
        for _, items in itertools.groupby(benchmark.items, lambda item: item.image):
            if len(chunks[-1]) >= self._chunk * self.data.ranks.size:
                chunks.append([])
            chunks[-1] += items
        return chunks

    def _ask(self, benchmark: Benchmark, model: Generator, head: Head | None, path: Path) -> list[Reply]:
        """Answers are appended to `path` as they come. After a stop, the cache gives the first ones again."""
        replies: list[Reply] = []
        writes = self.data.ranks.rank == 0
        with progress(benchmark.title, total=len(benchmark.items)) as bar:
            for chunk in self._chunks(benchmark):
                answers = benchmark.answers(benchmark.ask(chunk, model, head))
                if writes:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with writing(path), path.open("a" if replies else "w", encoding="utf-8") as file:
                        file.writelines(json_line(i.record(reply)) for i, reply in zip(chunk, answers, strict=True))
                replies += answers
                bar.update(len(chunk))
        return replies

    @resumable_judging()
    def run(
        self,
        folder: Path,
        plain: Generator,
        head: Head | None = None,
        changed: Generator | None = None,
        decoder: "Decoder | None" = None,
    ) -> tuple[Outcomes | None, Outcomes]:
        """Returns the outcomes before and after a head, a changed model or a decoder. With none, before is None."""
        changed, answers = changed or plain, folder / "answers"
        compares = bool(head or decoder or changed is not plain)
        for name, benchmark in self.benchmarks.items():
            if benchmark.paired and not compares:
                raise UserError(f"The benchmark {name} rates replies in pairs, so it needs a head or a decoder.")
        baseline = {
            name: self._ask(benchmark, plain, None, answers / f"{name}.baseline.partial")
            for name, benchmark in self.benchmarks.items()
        }
        if not compares:
            return None, {name: self.benchmarks[name].score(replies) for name, replies in baseline.items()}
        before: Outcomes = {}
        after: Outcomes = {}
        for name, benchmark in self.benchmarks.items():
            writer = decoder if decoder and (benchmark.captions or not decoder.captions_only) else changed
            replies = self._ask(benchmark, writer, head, answers / f"{name}.partial")
            before[name], after[name] = benchmark.compare(baseline[name], replies)
        return before, after

    def progress(self, model: Generator, head: Head | None = None) -> Outcomes:
        """The outcomes for the curves during training. Benchmarks that are not `free` are skipped."""
        return {name: benchmark.run(model, head) for name, benchmark in self.benchmarks.items() if benchmark.free}

    def describe(self) -> dict[str, Any]:
        """What each benchmark asks. It is a part of the run's identity."""
        return {name: benchmark.describe_items() for name, benchmark in self.benchmarks.items()}

    def provenance(self) -> dict[str, Any]:
        """For the results: `describe`, and what a judge was sent."""
        return {name: benchmark.provenance() for name, benchmark in self.benchmarks.items()}
