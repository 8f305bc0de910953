"""A training epoch on cached states, and a sweep of alpha from a cold cache, against the authors' way."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch import Callback
from torch import Tensor

from lit_hallu.backbone import Backbone
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.trainer import make_trainer
from lit_hallu.datamodule import HalluDataModule, MixSample, TrainingSet
from lit_hallu.messages import Exchange
from lit_hallu.methods.obliviate.method import Obliviate
from lit_hallu.vlm import VLM
from speed import whole_model
from speed.bench import cold, prepare
from speed.ratio import Ratio, timed

DEFAULTS = "data.forget_samples=3 data.retain=references caption.max_new_tokens=128"
ALPHAS = (0.02, 0.0, 0.01, 0.05, 0.1)
TOLERANCE = 0.01  # of the distance between the two heads, over the distance that training moved them


class _StepsAlone(Obliviate):
    """Obliviate's own steps on samples that it is given, without mining and without the guard."""

    def setup(self, stage: str) -> None:
        self.datamodule.serve(self.mix.cached(self.backbone), None)
        self.build()

    def configure_callbacks(self) -> Any:
        return []

    def on_train_start(self) -> None:
        pass

    def on_train_end(self) -> None:
        pass


def obliviate_of(settings: Settings, backbone: Backbone, **fixed: Any) -> Obliviate:
    return build.component(settings, "method", "obliviate", vlm=VLM.of_backbone(backbone), **fixed)


def train_cached(method: Obliviate, samples: Sequence[MixSample], *callbacks: Callback) -> tuple[Tensor, float]:
    """The head after one epoch over states in the method's cache, and the seconds in `Trainer.fit`."""
    module, ranks = _StepsAlone(method.vlm, **method.options), method.backbone.ranks
    module.mix.examples = list(samples)
    options = {"accelerator": ranks.device.type, "limit_val_batches": 0, "enable_progress_bar": False}
    trainer = make_trainer(options, ranks, callbacks, logger=False, enable_checkpointing=False)
    _, seconds = timed(lambda: trainer.fit(module, datamodule=HalluDataModule(method.vlm, benchmarks=[])))
    return module.head.weight.cpu(), seconds


def train_whole(
    method: Obliviate, samples: Sequence[MixSample], exchanges: Mapping[str, Exchange]
) -> tuple[Tensor, float]:
    model, chat = whole_model.load(method.backbone), method.backbone.chat
    order = TrainingSet(samples, [bool(sample.forget) for sample in samples], method.batch_size, method.seed).batches(0)
    batches = [[samples[at] for at in batch] for batch in order]
    return timed(lambda: whole_model.train(model, chat, batches, exchanges, method.alpha, method.lr, method.warmup))


def compare(*arguments: str) -> list[Ratio]:
    """Mining is the same work on both sides, and is left out. The authors' way costs the same at any alpha."""
    settings, backbone, data = prepare(DEFAULTS, [*arguments, "model.dtype=float32"])
    method = obliviate_of(settings, backbone)
    method.mix.fill(backbone, data, method.held_back(data))
    samples, exchanges = method.mix.examples, method.mix.exchanges
    with cold(backbone) as empty:
        _, caching = timed(lambda: empty.cache_states(list(exchanges.values())))
        methods = [obliviate_of(settings, empty, alpha=alpha) for alpha in ALPHAS]
        heads, ours = zip(*(train_cached(each, samples) for each in methods), strict=True)
    expected, theirs = train_whole(methods[0], samples, exchanges)
    if not (apart := float((heads[0] - expected).norm() / (expected - backbone.head.weight).norm())) < TOLERANCE:
        raise AssertionError(f"The two updates differ by {apart:.2%}.")
    size, count = f"{len(samples)} samples", len(ALPHAS)
    return [
        Ratio("a training epoch on cached states", "the authors' way", size, sum(ours) / count, theirs),
        Ratio(f"{count} alphas, cold cache", f"{count} times that run", size, caching + sum(ours), count * theirs),
    ]
