"""Every setting, with its type and default. docs/settings.md explains them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

COCO_URL = "https://s3.amazonaws.com/images.cocodataset.org"


@dataclass
class ModelConfig:
    name: str = ""
    revision: str | None = None
    dtype: str = "auto"
    quantize: str | None = None
    processor: dict[str, Any] = field(default_factory=dict)
    batch_size: int = 64
    batch_tokens: int = 16384
    url: str | None = None
    concurrency: int = 8
    timeout: float = 600.0
    retries: int = 5


@dataclass
class DataConfig:
    root: str | None = None
    download: str | None = COCO_URL
    demo: bool = False
    train: str = "train2017"
    val: str = "val2017"
    max_train: int | None = None
    max_val: int | None = None
    images: str | None = None
    instructions: list[str] = field(default_factory=list)
    released: str | None = None
    preferences: list[str] = field(default_factory=list)
    preference_images: str | None = None
    exclude: list[str] = field(default_factory=list)
    forget_samples: int | None = None
    retain_ratio: float = 4.0
    max_answer_tokens: int = 1024


@dataclass
class CaptionConfig:
    prompt: str = "Please describe this image in detail."
    max_new_tokens: int = 512


@dataclass
class Popev2Config:
    source: str | None = None
    suffix: str = ""
    max_new_tokens: int = 16
    threshold_pairs: int = 100


@dataclass
class PopeConfig:
    source: str | None = None
    images: str | None = None
    samplers: list[str] = field(default_factory=lambda: ["random", "popular", "adversarial"])
    suffix: str = "Answer the question using a single word or phrase."
    parser: str = "ours"
    max_new_tokens: int = 16


@dataclass
class HalbenchConfig:
    source: str | None = None
    lexicon: str | None = None


@dataclass
class MmeConfig:
    source: str = "lmms-lab-encoder/MME"
    max_new_tokens: int = 16


@dataclass
class RopeConfig:
    source: str | None = None
    code: str | None = None
    splits: list[str] = field(default_factory=lambda: ["train", "validation"])
    modes: list[str] = field(default_factory=lambda: ["default", "single", "student", "teacher"])
    max_new_tokens: int = 64


@dataclass
class MmhalConfig:
    source: str = "hf://datasets/Shengcao1006/MMHal-Bench/test_data.zip"
    prompt: str | None = None


@dataclass
class LlavaBenchConfig:
    source: str = "lmms-lab-encoder/llava-bench-in-the-wild"
    rules: str | None = None


@dataclass
class JudgeConfig:
    name: str = ""
    url: str | None = None
    concurrency: int = 8
    timeout: float = 120.0
    retries: int = 5
    attempts: int = 3
    later: bool = False


@dataclass
class UnlearnConfig:
    alpha: float = 0.02
    lr: float = 1e-5
    warmup: float = 0.05
    batch_size: int = 16
    chunk_tokens: int = 512


@dataclass
class TiltConfig:
    strengths: list[float] = field(default_factory=lambda: [4.0, 8.0, 16.0])
    reward: float = 2.2
    pairs: int = 1000
    absent_below: float = 0.7


@dataclass
class TuneConfig:
    """Of the baselines that change the backbone."""

    rank: int = 8
    scale: float = 2.0
    beta: float = 0.1
    noise_step: int = 500
    first_layer: float = 0.5
    max_samples: int | None = None


@dataclass
class DriftConfig:
    images: int = 16


@dataclass
class GuardConfig:
    share: float = 0.1
    max_images: int = 200
    min_length: float = 0.8
    min_recall: float = 0.0
    max_empty_rise: float = 2.0
    max_repetition_rise: float = 10.0


@dataclass
class ProbeConfig:
    classes: list[str] = field(default_factory=list)
    train_on: str = "untouched"
    min_train: int = 30
    max_train: int = 3500
    min_test: int = 5
    max_share: float = 0.25
    penalties: list[float] = field(default_factory=lambda: [1.0, 10.0, 100.0, 1000.0, 10000.0])
    folds: int = 5
    shuffles: int = 5
    captions: int = 100


@dataclass
class SampleConfig:
    n: int | None = None
    temperature: float = 0.5
    top_k: int = 50


@dataclass
class ExtractConfig:
    mode: str = "predefined"
    lexicon: str = "builtin"
    captions: int = 2000
    words: int = 1000


@dataclass
class WeightsConfig:
    """Of the combined verifier's logistic regression."""

    bias: float = 2.41
    question: float = 0.08
    bare_question: float = 0.52
    naming: float = 0.27


@dataclass
class VerifyConfig:
    method: str = "combined"
    threshold: float | None = None
    weights: WeightsConfig = field(default_factory=WeightsConfig)
    clip_model: str = "openai/clip-vit-base-patch32"
    compare: list[str] = field(default_factory=lambda: ["lpfv", "token", "question", "combined"])
    keep_true: float = 0.8


@dataclass
class AggregateConfig:
    method: str = "merge"
    unit: str = "sentence"
    recheck: bool = True


@dataclass
class SweepConfig:
    n: list[int] = field(default_factory=list)
    thresholds: list[float] = field(default_factory=list)
    timed_images: int = 2


@dataclass
class Config:
    recipe: str | None = None
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    caption: CaptionConfig = field(default_factory=CaptionConfig)
    popev2: Popev2Config = field(default_factory=Popev2Config)
    pope: PopeConfig = field(default_factory=PopeConfig)
    object_halbench: HalbenchConfig = field(default_factory=HalbenchConfig)
    mme: MmeConfig = field(default_factory=MmeConfig)
    rope: RopeConfig = field(default_factory=RopeConfig)
    mmhal: MmhalConfig = field(default_factory=MmhalConfig)
    llava_bench: LlavaBenchConfig = field(default_factory=LlavaBenchConfig)
    judge: JudgeConfig = field(default_factory=JudgeConfig)
    method: str = "obliviate"
    unlearn: UnlearnConfig = field(default_factory=UnlearnConfig)
    tilt: TiltConfig = field(default_factory=TiltConfig)
    tune: TuneConfig = field(default_factory=TuneConfig)
    drift: DriftConfig = field(default_factory=DriftConfig)
    guard: GuardConfig = field(default_factory=GuardConfig)
    probe: ProbeConfig = field(default_factory=ProbeConfig)
    decoder: str = "greedy"
    decoding: dict[str, Any] = field(default_factory=dict)  # the keys in the decoder's YAML
    cost_images: int = 0
    sample: SampleConfig = field(default_factory=SampleConfig)
    extract: ExtractConfig = field(default_factory=ExtractConfig)
    verify: VerifyConfig = field(default_factory=VerifyConfig)
    aggregate: AggregateConfig = field(default_factory=AggregateConfig)
    sweep: SweepConfig = field(default_factory=SweepConfig)
    images: str | None = None
    benchmarks: list[str] = field(default_factory=lambda: ["popev2", "chair"])
    benchmark: str | None = None
    answers: str | None = None
    baseline: str | None = None
    references: str | None = None
    verdicts: str | None = None
    runs: list[str] = field(default_factory=list)
    rows: dict[str, Any] = field(default_factory=dict)
    lexicon: str = "builtin"
    head: str | None = None
    strategy: str = "auto"
    trainer: dict[str, Any] = field(default_factory=lambda: {"max_epochs": 1, "devices": 1})
    seed: int = 0
    out: str | None = None
    cache: str | None = None
    dry_run: bool = False

    def source_of(self, given: str | None) -> str:
        """Unless told otherwise, a benchmark is built from the user's own folder, or else is the official one."""
        return given or ("built" if self.data.root or self.data.demo else "official")

    @property
    def annotated(self) -> bool:
        """False if all that the user brought is a folder of images."""
        return bool(self.data.root or self.data.demo or not self.data.images)

    @property
    def cache_folder(self) -> Path:
        return Path(self.cache).expanduser() if self.cache else user_cache_path("lit_hallu")


# These take any keys below them, and pass them on.
OPEN = ("trainer", "model.processor", "decoding", "rows")


def flatten(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict) and value and f"{prefix[:-1]}" not in OPEN:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
