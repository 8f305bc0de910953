"""What a `fit` will ask of the model, counted before it starts."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple, Self

from lit_hallu.benchmarks.base import Benchmark
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.datamodule import HalluDataModule
from lit_hallu.methods.agreement import QUESTIONS
from lit_hallu.methods.base import Method
from lit_hallu.methods.drift import PROMPTS
from lit_hallu.methods.guard import PROMPTS_OF_A_KIND
from lit_hallu.methods.optimization import SolvedAtOnce
from lit_hallu.methods.workload import Workload

# Assumed, since they cannot be known before the run, or without the data.
PROMPT_TOKENS, CAPTION_TOKENS, ANSWER_TOKENS, REFERENCE_TOKENS = 32, 256, 16, 160
_TOKENS_PER_WORD, _ASSUMED_IMAGES, _COCO_TRAIN = 1.4, 500, 118_287


class Generation(NamedTuple):
    """Replies that are generated together, each of at most `limit` tokens."""

    replies: int
    new_images: int  # those that no earlier stage has put through the vision tower
    limit: int
    repeats: int = 0  # how often a trained model writes the replies again
    mean_tokens: int = CAPTION_TOKENS


def _scoring(benchmarks: list[Benchmark], data: Dataset, loaded: bool, epochs: int) -> list[Generation]:
    """A benchmark that is not loaded is taken to need a caption of each photo, or a question on two versions of it."""
    stages, seen = [], set[Picture | None]([None])
    for benchmark in benchmarks:
        limit = benchmark.max_new_tokens or data.max_new_tokens
        if not loaded:
            size = (data.max_val or _ASSUMED_IMAGES) * (1 if benchmark.captions else 2)
            new = 0 if benchmark.name == "vqa" else size  # it asks about the photos that are scored anyway
            stages.append(Generation(size, new, limit, epochs, CAPTION_TOKENS if benchmark.captions else ANSWER_TOKENS))
            continue
        by_length = defaultdict(list)
        for item in benchmark.items:  # AMBER has both captions and questions, which are the items with a label
            is_caption = benchmark.captions and "label" not in item.facts
            by_length[CAPTION_TOKENS if is_caption else ANSWER_TOKENS].append(item.picture)
        for length, pictures in by_length.items():
            stages.append(Generation(len(pictures), len(set(pictures) - seen), limit, epochs, length))
            seen.update(pictures)
    return stages


def _training_sizes(method: Method, data: Dataset, loaded: bool) -> tuple[int, int, float]:
    """The photos to mine, the photos held back, and the mean tokens of a reference answer (0 if none is trained on)."""
    retain = method.options.get("retain")
    has_references = method.reads_text and retain != "own" and (data.instructions or data.released)
    if not loaded:
        photos = data.max_train or (_COCO_TRAIN if data.bounded else _ASSUMED_IMAGES)
        held_back = min(max(round(method.guard.share * photos), 1), method.guard.max_images)
        return photos - held_back, held_back, REFERENCE_TOKENS if has_references else 0
    held = method.held_back(data)
    if not (has_references or retain == "references"):
        return len(data.train_photos) - len(held), len(held), 0
    corpus = data.corpus(held)
    texts = corpus.retain or [item.reference for item in corpus.candidates]
    words = sum(len(answer.split()) for item in texts for answer in item.turns[1::2])
    return len(corpus.candidates), len(held), _TOKENS_PER_WORD * words / max(len(texts), 1)


@dataclass(frozen=True)
class FitCounts:
    """The method's own work, and all generation: mining, the guard, the benchmarks, drift and controls."""

    work: Workload
    answer_tokens: float  # of an answer that is trained on
    epochs: int
    stages: list[Generation]

    @classmethod
    def of(
        cls, method: Method, datamodule: HalluDataModule, read: bool, epochs: int = 1, drift_images: int = 0
    ) -> Self:
        """Unless it may `read` the data, the sizes are assumed."""
        data, benchmarks = datamodule.declared
        if read:
            data, benchmarks = datamodule.dataset, list(datamodule.suite.benchmarks.values())
        photos, held_back, reference_tokens = _training_sizes(method, data, read)
        if read:
            drift_images = min(drift_images, len(data.val_photos) if data.annotated else held_back)
        work, limit = method.workload(photos, reference_tokens), data.max_new_tokens
        epochs = 1 if isinstance(method, SolvedAtOnce) else max(epochs, 1)
        guard_limit = max(limit, method.guard.max_new_tokens)
        other_prompts = len(method.guard.other_prompts([None] * held_back))  # type: ignore[list-item]
        if guard_limit > limit:  # the guard then also asks the training prompt at its own limit
            other_prompts += min(held_back, PROMPTS_OF_A_KIND)
        pairs = min(sum(each.options.get("threshold_pairs", 0) for each in benchmarks), photos)
        unmined_originals = round(pairs * (1 - work.captions / max(photos, 1)))
        stages = [
            Generation(work.captions * (1 + work.samples), work.captions, limit),
            Generation(held_back, held_back, limit, epochs),
            Generation(other_prompts, 0, guard_limit, epochs),
            *_scoring(benchmarks, data, read, epochs),
            Generation(len(PROMPTS) * drift_images, 0, limit, repeats=1),
            Generation(len(QUESTIONS) * drift_images, 0, limit, 1, ANSWER_TOKENS),
            Generation(2 * pairs, pairs + unmined_originals, limit=1),
        ]
        return cls(work, reference_tokens or min(CAPTION_TOKENS, limit), epochs, stages)

    @property
    def images(self) -> int:
        """All that go through the vision tower."""
        return sum(stage.new_images for stage in self.stages) + self.work.reference_images
