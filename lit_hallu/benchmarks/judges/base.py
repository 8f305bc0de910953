"""What the benchmarks with a judge share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from lit_hallu.benchmarks.answers.fields import first_of, id_of
from lit_hallu.benchmarks.answers.files import from_api
from lit_hallu.benchmarks.base import Benchmark, Item, Matches, Outcome, Record, Sources
from lit_hallu.benchmarks.judges.judge import Judge, Request
from lit_hallu.data.dataset import Dataset
from lit_hallu.errors import UserError, some
from lit_hallu.files import default_cache, digest, read_rows, schema_of
from lit_hallu.messages import Reply
from lit_hallu.metrics.intervals import Measurement, Values
from lit_hallu.objects.replies import without_thinking

_VERDICT_FIELDS = ("content", "verdict", "review", "response")


@dataclass(eq=False, kw_only=True)
class JudgedBenchmark(Benchmark):
    """A benchmark whose replies a language model rates. Without a judge it fails in `load`, before any generation.

    A subclass gives `request`, `parse` and `values`. Or it has a `score` of its own, which calls `judge_replies`.

    Args:
        judge: The model that rates.
        verdicts: A file of recorded verdicts, which takes the judge's place.
    """

    judge: Judge | None = None
    verdicts: str | None = None

    free = False
    rates_refusals = True  # declining is an answer that the judges' scales provide for
    needs_judge = True
    rating_field = "rating"  # where an answer's record holds what `parse` made of its verdict

    def __post_init__(self) -> None:
        self._cache = default_cache()
        self._data: Dataset | None = None
        self._references: Path | None = None
        self._answer_ids: dict[str, str] = {}  # by item, the question_id in the file of answers

    @property
    def _asked_judge(self) -> Judge | None:
        """The judge, unless there is none, it is left for later, or recorded verdicts take its place."""
        judge = self.judge
        return judge if self.needs_judge and judge and judge.name and not (judge.later or self.verdicts) else None

    def require_judge(self) -> None:
        if self.needs_judge and not (self.verdicts or (self.judge and (self.judge.name or self.judge.later))):
            raise UserError(
                f"{self.title} needs a judge. Name one with judge.name (and judge.url, unless it is OpenAI's), "
                "or save the answers with judge.later=true and judge them with `lit-hallu score`."
            )

    def with_items(self, items: Sequence[Item], data: Dataset | None = None, origin: str | None = None) -> Self:
        self.require_judge()
        super().with_items(items, data, origin)
        if data is not None:
            self._cache, self._data = data.cache, data
        if judge := self._asked_judge:
            judge.require_key()
            self.instructions  # noqa: B018 (a failed download must not wait for the answers)
        return self

    def match(self, records: Sequence[Record], sources: Sources) -> Matches:
        self._cache, self._references = sources.cache, sources.references
        matches = super().match(records, sources)
        self._answer_ids = {name: str(id_of(each, "question_id")) for name, each in matches if "question_id" in each}
        return matches

    @cached_property
    def instructions(self) -> Any:
        """The benchmark's own prompt for its judge."""
        return None

    def request(self, item: Item, reply: Reply) -> Request:
        """What the judge is asked about one reply."""
        raise NotImplementedError

    def parse(self, verdict: str) -> Any:
        """The rating in a judge's verdict, or None if it has none."""
        raise NotImplementedError

    def values(self, item: Item, verdict: str, rating: Any) -> Values:
        """What one answer adds to the mean of each score. `rating` is None for an unjudged answer."""
        raise NotImplementedError

    def score(self, replies: Sequence[Reply]) -> Outcome:
        verdicts = self.judge_replies(lambda: list(map(self.request, self.items, replies)), self.parse)
        if verdicts is None:
            return self.postponed(replies)
        ratings, records, values = [], [], []
        for item, verdict in zip(self.items, verdicts, strict=True):
            ratings.append(rating := self.parse(verdict or ""))
            records.append({"verdict": verdict, self.rating_field: rating})
            values.append(self.values(item, verdict or "", rating))
        return self.outcome(replies, records, [Measurement.of_means(self.image_ids, values)], *self.unjudged(ratings))

    def judge_replies(
        self, requests: Callable[[], list[Request]], parse: Callable[[str], object | None]
    ) -> list[str | None] | None:
        """The verdict on each request, without its thinking. None if judging is left for later."""
        if self.verdicts:
            return self._recorded(Path(self.verdicts).expanduser())
        if not (judge := self._asked_judge):
            return None
        ask = partial(judge.verdicts, requests(), parse)
        return self._data.ranks.first(ask) if self._data else ask()  # every rank scores, but only one asks

    def _recorded(self, path: Path) -> list[str | None]:
        """Each item's verdict in a file: joined by id if the records have ids, and else taken in their order."""
        with schema_of(path):
            records = [from_api(record) for record in read_rows(path)]
            if not any(field in record for record in records for field in _VERDICT_FIELDS):
                raise KeyError("content")
            texts = [without_thinking(str(first_of(record, _VERDICT_FIELDS) or "")) or None for record in records]
            ids = [str(id_of(record, "question_id")) for record in records] if "question_id" in records[0] else None
        if len(records) != len(self.items):
            raise UserError(f"{path} has {len(records)} verdicts for {len(self.items)} answers.")
        if ids is None:
            return texts
        by_id = dict(zip(ids, texts, strict=True))
        if len(by_id) < len(ids):  # HallusionBench numbers the questions of each figure afresh
            if ids != [self._answer_ids.get(item.id) for item in self.items]:
                raise UserError(f"{path} repeats a question_id, so its verdicts must be in the questions' order.")
            return texts
        wanted = [item.id if item.id in by_id else self._answer_ids.get(item.id, item.id) for item in self.items]
        if missing := [name for name in wanted if name not in by_id]:
            raise UserError(f"{path} has no verdict for {some(missing)}.")
        return [by_id[name] for name in wanted]

    def unjudged(self, ratings: Sequence[object]) -> list[str]:
        """The note on the answers whose rating is None, if there are any."""
        ids = [item.id for item, rating in zip(self.items, ratings, strict=True) if rating is None]
        note = f"{self.title}: no verdict could be parsed for {len(ids)} answers ({some(ids)}). They are in no mean."
        return [note] if ids else []

    def postponed(self, replies: Sequence[Reply]) -> Outcome:
        """The outcome while judging is left for later: the answers, without scores."""
        note = f"{self.title}'s answers are saved but not judged. `lit-hallu score` can judge them."
        return self.outcome(replies, [{}] * len(replies), [], note)

    def describe_items(self) -> dict[str, Any]:
        judge = self._asked_judge
        return super().describe_items() | {"judge": judge and judge.describe() | {"prompt": digest(self.instructions)}}

    def provenance(self) -> dict[str, Any]:
        described = self.describe_items()
        return described | ({"judge": described["judge"] | judge.provenance()} if (judge := self._asked_judge) else {})
