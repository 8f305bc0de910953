"""What a `fit` will ask of the model, counted before it starts."""

import math
import random
from dataclasses import dataclass, replace
from statistics import NormalDist

from lit_hallu.benchmarks.base import Benchmark
from lit_hallu.benchmarks.captions.amber import AmberBenchmark
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.datamodule import HalluDataModule
from lit_hallu.methods.base import Method
from lit_hallu.methods.drift import PROMPTS
from lit_hallu.methods.guard import PROMPTS_OF_A_KIND
from lit_hallu.methods.mining import round_size
from lit_hallu.methods.optimization import SolvedAtOnce
from lit_hallu.methods.workload import HALLUCINATING, Workload

# What cannot be known before the run, or without the data.
PROMPT_TOKENS, CAPTION_TOKENS, ANSWER_TOKENS = 32, 256, 16
_LENGTH_SPREAD = 0.4  # the standard deviation of a reply's log length
_TOKENS_PER_WORD, _ASSUMED_IMAGES, _ASSUMED_REFERENCE_TOKENS, _COCO_TRAIN = 1.4, 500, 160, 118_287
_AMBER_IMAGES, _AMBER_QUESTIONS = 1004, {"existence": 4924, "attribute": 7628, "relation": 1664}


def reply_lengths(count: int, mean: float, limit: int) -> list[int]:
    """Log-normal around `mean`, cut at `limit`, in a fixed random order."""
    logs = NormalDist(math.log(mean) - _LENGTH_SPREAD**2 / 2, _LENGTH_SPREAD)
    lengths = [min(math.ceil(math.exp(logs.inv_cdf((at + 0.5) / count))), limit) for at in range(count)]
    random.Random(0).shuffle(lengths)
    return lengths


def mining_rounds(captions: int, forget_samples: int | None, devices: int = 1) -> list[int]:
    """The captions of each call that mining makes. Each call ends with its longest caption."""
    rounds: list[int] = []
    while left := captions - sum(rounds):
        missing = forget_samples and max(forget_samples - round(HALLUCINATING * sum(rounds)), 1)
        rounds.append(min(round_size(missing, devices) or left, left))
    return rounds


@dataclass(frozen=True)
class Call:
    """One call of `Backbone.generate`."""

    replies: int
    images: int  # each has one pass through the language model, which its replies share
    new_images: int  # these also go through the vision tower
    limit: int
    mean_tokens: int = CAPTION_TOKENS

    @property
    def lengths(self) -> list[int]:
        return reply_lengths(self.replies, self.mean_tokens, self.limit)

    @property
    def again(self) -> "Call":
        return replace(self, new_images=0)


def _call(benchmark: Benchmark, data: Dataset, captions: bool, replies: int, images: int, new_images: int) -> Call:
    """For a benchmark's captions, or for its questions."""
    limit = benchmark.max_new_tokens or data.max_new_tokens
    if not captions and isinstance(benchmark, AmberBenchmark):
        limit = benchmark.answer_tokens
    return Call(replies, images, new_images, limit, CAPTION_TOKENS if captions else ANSWER_TOKENS)


def _assumed_calls(benchmark: Benchmark, data: Dataset) -> list[Call]:
    """A caption for each image, or a question about each of two versions of it. AMBER has its published sizes."""
    if not isinstance(benchmark, AmberBenchmark):
        size = (data.max_val or _ASSUMED_IMAGES) * (1 if benchmark.captions else 2)
        return [_call(benchmark, data, benchmark.captions, size, size, size)]
    images = min(data.max_val or _AMBER_IMAGES, _AMBER_IMAGES)
    asked = sum(count for part, count in _AMBER_QUESTIONS.items() if part in benchmark.parts)
    calls = [_call(benchmark, data, True, images, images, images)] if benchmark.captions else []
    if questions := round(asked * images / _AMBER_IMAGES):
        calls.append(_call(benchmark, data, False, questions, images, 0 if calls else images))
    return calls


def _loaded_calls(benchmarks: list[Benchmark], data: Dataset) -> list[Call]:
    """A benchmark of captions may have questions too, which are the items with a label."""
    calls, seen = [], set[Picture | None]()
    for benchmark in benchmarks:
        by_kind: dict[bool, list[Picture | None]] = {}
        for item in benchmark.items:
            by_kind.setdefault(benchmark.captions and "label" not in item.facts, []).append(item.picture)
        for captions, pictures in by_kind.items():
            own = set(pictures) - {None}
            calls.append(_call(benchmark, data, captions, len(pictures), len(own), len(own - seen)))
            seen |= own
    return calls


def _reference_tokens(method: Method, data: Dataset) -> tuple[int, float]:
    """The number of photos that can be mined, and the mean length of the text to retain (0 for the model's own)."""
    held_back = method.held_back(data)
    given = data.instructions or data.released or method.options.get("retain") == "references"
    if not (given and method.reads_text):
        return len(data.train_photos) - len(held_back), 0.0
    corpus = data.corpus(held_back)
    texts = corpus.retain or [item.reference for item in corpus.candidates]
    words = sum(len(answer.split()) for item in texts for answer in item.turns[1::2])
    return len(corpus.candidates), _TOKENS_PER_WORD * words / max(len(texts), 1)


@dataclass(frozen=True)
class Run:
    """The method's own work, and what `fit` measures around it."""

    work: Workload
    photos: int  # in the training split, or as many as are taken from it
    limit: int
    given_tokens: float  # of an answer that is trained on
    epochs: int
    mining: list[Call]
    guard: list[Call]  # for the untouched model; and these three once more for each trained one
    benchmarks: list[Call]
    drift: list[Call]
    controls: list[Call]

    @classmethod
    def of(
        cls, method: Method, datamodule: HalluDataModule, read: bool, epochs: int = 1, drift: int = 0, devices: int = 1
    ) -> "Run":
        """Unless it may `read` the data, the sizes are assumed. `drift` is a number of images."""
        guard = method.guard
        if read:
            data, benchmarks = datamodule.dataset, list(datamodule.suite.benchmarks.values())
            photos, held_back = len(data.train_photos), len(method.held_back(data))
            candidates, reference_tokens = _reference_tokens(method, data)
            scored = _loaded_calls(benchmarks, data)
            drift = min(drift, len(data.val_photos) if data.annotated else held_back)
        else:
            data, benchmarks = datamodule.declared
            photos = data.max_train or (_COCO_TRAIN if data.bounded else _ASSUMED_IMAGES)
            held_back = min(max(round(guard.share * photos), 1), guard.max_images)
            candidates = photos - held_back
            reference_tokens = _ASSUMED_REFERENCE_TOKENS * bool(
                method.reads_text and (data.instructions or data.released)
            )
            scored = [call for each in benchmarks for call in _assumed_calls(each, data)]
        reference_tokens *= method.options.get("retain") != "own"
        work, limit = method.workload(candidates, reference_tokens), data.max_new_tokens
        rounds = mining_rounds(work.captions, method.options.get("forget_samples"), devices)
        mining = [Call(n * (1 + work.samples), n, n, limit) for n in rounds]
        others = len(guard.other_prompts([None] * held_back))  # type: ignore[list-item]
        guards_limit = max(limit, guard.max_new_tokens)
        others += min(held_back, PROMPTS_OF_A_KIND) * (guards_limit > limit)  # the training prompt, at that length
        pairs = min(sum(each.options.get("threshold_pairs", 0) for each in benchmarks), photos)
        unmined = round(pairs * (1 - work.captions / photos))  # originals that mining has not encoded
        return cls(
            work,
            photos,
            limit,
            reference_tokens or sum(reply_lengths(100, CAPTION_TOKENS, limit)) / 100,
            1 if isinstance(method, SolvedAtOnce) else epochs,
            mining,
            [Call(held_back, held_back, held_back, limit), Call(others, min(others, held_back), 0, guards_limit)],
            scored,
            [Call(len(PROMPTS) * drift, drift, 0, limit)],
            [Call(2 * pairs, 2 * pairs, pairs + unmined, 1)],
        )

    @property
    def untouched(self) -> list[Call]:
        return [*self.mining, *self.guard, *self.benchmarks, *self.drift, *self.controls]

    @property
    def stages(self) -> dict[str, list[Call]]:
        """All generation, by the stage that a plan shows."""

        def again(calls: list[Call], times: int) -> list[Call]:
            return [*calls, *(call.again for call in calls * times)]

        return {
            "mining": self.mining,
            "the guard": again(self.guard, self.epochs * self.work.trials),
            "benchmarks and drift": [*again(self.benchmarks, self.epochs), *again(self.drift, 1), *self.controls],
        }

    @property
    def images(self) -> int:
        """All that go through the vision tower."""
        return sum(call.new_images for call in self.untouched) + self.work.question_images + self.work.reference_images
