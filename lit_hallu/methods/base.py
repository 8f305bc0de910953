"""What all methods share: validation under the guard, the benchmarks, and delivering the last model that passed."""

import logging
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from lit_hallu.artifacts import EditFile, HeadFile
from lit_hallu.backbone import Backbone, Head
from lit_hallu.benchmarks.base import Benchmark, Outcome, Outcomes
from lit_hallu.benchmarks.captions.chair import ChairBenchmark
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Photo
from lit_hallu.data.pictures import Picture
from lit_hallu.datamodule import Batches, HalluDataModule
from lit_hallu.errors import UserError, some
from lit_hallu.lightning_base import FrozenModule
from lit_hallu.messages import Prompt, Reply
from lit_hallu.methods import format1
from lit_hallu.methods.guard import OTHER_PROMPTS, PROMPTS_OF_A_KIND, Guard
from lit_hallu.methods.history import History
from lit_hallu.methods.workload import Workload
from lit_hallu.vlm import VLM

log = logging.getLogger(__name__)

# What a collapse can improve. A failed epoch logs them as NaN, which no checkpoint takes for the best.
_GAMED = ("chair_s", "chair_i", "precision", "recall", "f1")
# If nothing has passed the guard yet, these shares of a failing update are tried in turn.
_SHARES = (3 / 4, 1 / 2, 1 / 4, 1 / 8, 1 / 32, 1 / 128, 1 / 1024)


class Method(FrozenModule):
    """A way to train hallucination out of a model, with a `HalluDataModule` and any Trainer.

    Validation captions held-back training photos, and logs `held_back/*` and `guard/passed`. After `fit`, the module
    holds the last weights that passed the guard, or else the largest share of the first update that does.
    `trainer.test` logs the benchmarks.

    A subclass gives `prepare`, `train_batches`, `training_step`, `current` and `write`. For a loss of your own, start
    from `Tuning`.
    """

    title: ClassVar[str] = ""
    reads_text: ClassVar[bool] = True  # whether it may train on the data set's text, which the plan then counts
    advice: ClassVar[str] = "Lower the learning rate, unlearn.lr"  # if no epoch passes
    former_options: ClassVar[dict[str, Any]] = {}  # how a checkpoint was trained, if it is older than these options

    def __init__(self, vlm: VLM, guard: Guard | None = None, seed: int = 0) -> None:
        self.__dict__.update(guard=guard or Guard(), seed=seed)  # before the hyperparameters are saved
        super().__init__(vlm)
        self.guard: Guard
        self.seed: int
        self.history = History()
        self.notes: list[str] = []
        self.outcomes: Outcomes = {}  # of the last `trainer.test`
        self._passed: dict[str, Tensor] | None = None  # the last weights that passed the guard
        self._initial: dict[str, Tensor] | None = None  # those before training, until some have passed
        self._epoch = 0  # from 1: the epoch of the last step

    @property
    def file_kind(self) -> type[HeadFile]:
        return EditFile

    def check(self, data: Dataset) -> None:
        """Refuse what cannot work, before any long work."""
        self.require_bounded(data)
        if data.images:
            raise UserError(f"method={self.name} needs annotations. With data.images, use method=distill or tilt.")

    def require_bounded(self, data: Dataset) -> None:
        """Sampling is for a small data set of the user's own, so it never starts a download of COCO by itself."""
        data.bounded = bool(self.options.get("forget_samples")) and not self.options.get("samples")
        data.require_bounded()

    def data_digest(self, data: Dataset) -> str:
        """Of all that it trains on. A run resumes only if this is the same."""
        return data.corpus_digest(self.held_back(data))

    def workload(self, photos: int, answer_tokens: float) -> Workload:
        """For the plan, from the number of training photos and the length of their reference answers."""
        return Workload(captions=photos)

    def prepare(self, data: Dataset) -> Iterable[Picture | None]:
        """The long work before the first step, such as mining. Returns the pictures that it trains on."""
        raise NotImplementedError

    def train_batches(self, datamodule: HalluDataModule) -> Any:
        raise NotImplementedError

    def current(self) -> tuple[Backbone, Head | None]:
        """The model as it is now: a backbone, and the head to run it with."""
        raise NotImplementedError

    def write(self, file: Any) -> None:
        """Put the weights into a file of `file_kind`."""
        raise NotImplementedError

    def release(self) -> None:
        """Free what training holds. Call it only once the weights are saved."""

    def publish(self, folder: Path) -> None:
        """Write what else a reader of the run needs, as far as it is known."""

    def uses_verifier(self, data: Dataset) -> bool:
        """Whether a verifier makes its labels, so that a checker's estimate is no fair measure of it."""
        return False

    def example(self, data: Dataset) -> dict[str, Any]:
        """A training caption before and after, as `methods.example` gives it, or nothing."""
        return {}

    def guard_notes(self) -> list[str]:
        """What failed the guard, and which weights are delivered."""
        history, share = self.history, self.history.details.get("delivered_share", 1)
        notes = [
            f"Epoch {epoch} failed the guard: its replies were {' and '.join(faults)}."
            for epoch, faults in enumerate(history.faults, 1)
            if faults
        ]
        if share < 1:
            part = f"{100 * share:.3g}% of the update of epoch {history.delivered_epoch}"
            return [*notes, f"The weights have {part}, the largest share tried that passed. {self.advice}."]
        return [*notes, f"The weights are those of epoch {history.delivered_epoch}, the last that passed the guard."]

    def summary(self, data: Dataset) -> list[str]:
        """What the report says of the training."""
        return [*self.guard_notes(), *self.notes]

    def held_back(self, data: Dataset) -> list[Photo]:
        return data.held_back(self.guard.share, self.guard.max_images)

    def held_back_benchmark(self, data: Dataset) -> ChairBenchmark:
        return ChairBenchmark.of_photos(self.held_back(data), data.train_lexicon, data.prompt, data.max_new_tokens)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self.require_bounded(self.datamodule.declared[0])
            data, trainer = self.datamodule.dataset, self.trainer
            if 0 in (trainer.max_steps, trainer.max_epochs, trainer.limit_train_batches):
                name = next(n for n in ("max_steps", "max_epochs", "limit_train_batches") if getattr(trainer, n) == 0)
                raise UserError(f"trainer.{name}=0 leaves no step to train.")
            self.check(data)
            self.notes = []
            self.history.add_training(self.prepare(data), self.datamodule.suite.pictures)
            self.history.model_labelled |= self.uses_verifier(data)
            self._prepared = dict(self.history.details)
            # Now, while the untouched model is the only one in memory.
            benchmark = self.held_back_benchmark(data)
            self._untouched_replies = benchmark.ask(benchmark.items, self.backbone, None)
            self._untouched_others = self._other_replies(data, self.backbone, None)
        self.build()
        if stage == "fit":
            self._initial = self._weights()

    def _other_replies(self, data: Dataset, model: Backbone, head: Head | None) -> dict[str, list[Reply]]:
        """By the kind of prompt, at the length that users get. The training prompt is one, if it had fewer tokens."""
        pictures = [photo.picture for photo in self.held_back(data)]
        prompts, limit = self.guard.other_prompts(pictures), max(data.max_new_tokens, self.guard.max_new_tokens)
        kinds = {text: kind for kind, texts in OTHER_PROMPTS.items() for text in texts}
        if limit > data.max_new_tokens:
            prompts += [Prompt(picture, data.prompt) for picture in pictures[:PROMPTS_OF_A_KIND]]
        replies: dict[str, list[Reply]] = {}
        for prompt, reply in zip(prompts, model.generate(prompts, limit, head, "Other prompts"), strict=True):
            replies.setdefault(kinds.get(prompt.text, f"a limit of {limit} tokens"), []).append(reply)
        return replies

    def other_faults(self, data: Dataset, model: Backbone, head: Head | None) -> list[str]:
        return [
            fault
            for kind, replies in self._other_replies(data, model, head).items()
            for fault in self.guard.other_faults(self._untouched_others[kind], replies, data.train_lexicon, kind)
        ]

    def scores(self, benchmark: Benchmark, replies: Sequence[Reply]) -> tuple[dict[str, float], Outcome]:
        """Each rank updates the benchmark's torchmetric with its share of the items, and `compute` joins them."""
        outcome, metric = benchmark.score(replies), benchmark.metric()
        if metric is None:
            return outcome.values(), outcome
        share = slice(self.global_rank, None, self.trainer.world_size)
        benchmark.update(metric.to(self.device), benchmark.items[share], replies[share])
        return outcome.values() | {key: float(value) for key, value in metric.compute().items()}, outcome

    def _log_scores(self, scores: dict[str, float]) -> None:
        """They are the same on every rank."""
        self.log_dict(scores, on_step=False, on_epoch=True, batch_size=1, sync_dist=True, reduce_fx="max")

    def _examine(self) -> tuple[dict[str, float], list[str]]:
        """The held-back scores of the weights as they are; and in `fit`, their faults."""
        data = self.datamodule.dataset
        benchmark, (model, head) = self.held_back_benchmark(data), self.current()
        scores, _ = self.scores(benchmark, benchmark.ask(benchmark.items, model, head))
        if self.trainer.state.fn != "fit":
            return scores, []
        faults = self.guard.faults(benchmark.score(self._untouched_replies).values(), scores)
        faults = faults or self.other_faults(data, model, head)
        if not all(value.isfinite().all() for value in self.parameters()):
            faults.append("from weights that are not finite")
        return scores, faults

    def _keep_passed(self, share: float = 1) -> None:
        self.history.delivered_epoch, self._passed, self._initial = self._epoch, self._weights(), None
        self.history.details["delivered_share"] = share

    def _keep_largest_share(self, initial: dict[str, Tensor]) -> None:
        """Move each weight only a part of the way that training moved it. Training then goes on from the whole way."""
        trained = self._weights()
        if not all(value.isfinite().all() for value in trained.values()):
            return  # no share of such an update is finite either
        try:
            for share in _SHARES:
                log.info("Trying %.3g%% of the update.", 100 * share)
                scaled = {name: torch.lerp(initial[name], value, share) for name, value in trained.items()}
                self.load_state_dict(scaled, strict=False)
                if not self._examine()[1]:
                    self._keep_passed(share)
                    return
        finally:
            self.load_state_dict(trained, strict=False)

    def _run_guard(self) -> dict[str, float]:
        """Record the verdict on the weights as they are, and return what to log."""
        scores, faults = self._examine()
        logged = {f"held_back/{key}": value for key, value in scores.items()}
        if self.trainer.state.fn != "fit":
            return logged
        if faults:
            log.warning("Epoch %d fails the guard: its replies are %s.", self._epoch, " and ".join(faults))
            logged |= {f"held_back/{key}": math.nan for key in _GAMED}
            if self._initial and not self.history.delivered_epoch:
                self._keep_largest_share(self._initial)
        else:
            self._keep_passed()
        self.history.faults.append(faults)
        self.history.guarded_step = self.global_step
        return logged | {"guard/passed": float(not faults)}

    def _weights(self) -> dict[str, Tensor]:
        state = self.state_dict()
        return {name: value.to("cpu", copy=True) for name, value in state.items() if name != "_extra_state"}

    def on_train_start(self) -> None:
        if self.global_step == 0:
            values = self.held_back_benchmark(self.datamodule.dataset).score(self._untouched_replies).values()
            for logger in self.loggers:
                logger.log_metrics({f"held_back/{key}": value for key, value in values.items()}, 0)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self._epoch = self.current_epoch + 1

    def val_batches(self, datamodule: HalluDataModule) -> Batches:
        """One batch, so that no limit on batches can show the guard a part of its photos."""
        return Batches([self.held_back(datamodule.dataset)])

    def validation_step(self, photos: list[Photo], index: int) -> None:
        resumed = self.trainer.state.fn == "fit" and self.global_step == self.history.guarded_step
        if not (self.trainer.sanity_checking or resumed):
            with self.full_precision():
                # Lightning would log one step earlier than it does for the same weights in `trainer.test`.
                self._log_scores(self._run_guard() | {"step": float(self.global_step)})

    def on_train_end(self) -> None:
        """The Trainer may have stopped between validations, or have had none."""
        if self.global_step != self.history.guarded_step:
            self._run_guard()

    def on_fit_end(self) -> None:
        self.on_train_end()  # Lightning skips that hook if a resumed run has no step left
        self._deliver()
        self._require_passed()

    def _deliver(self) -> None:
        if self.history.failing and self._passed is not None:
            self.load_state_dict(self._passed, strict=False)

    def _require_passed(self) -> None:
        if self.history.failing and not self.history.delivered_epoch:
            verdicts = "; ".join(f"epoch {n}: {' and '.join(each)}" for n, each in enumerate(self.history.faults, 1))
            raise UserError(
                "No epoch passed the guard, and no share of its update, so there is no head. The replies were, "
                f"after {verdicts}. {self.advice}: the cache makes another try quick."
            )

    def test_batches(self, datamodule: HalluDataModule) -> Batches:
        """A batch is a benchmark, by its name."""
        if seen := sorted({each.path.name for each in self.history.seen(datamodule.suite.pictures)}):
            raise UserError(f"This module was trained on images that would be scored: {some(seen)}.")
        return Batches(list(datamodule.suite.benchmarks))

    def test_step(self, name: str, index: int) -> None:
        benchmark = self.datamodule.suite.benchmarks[name]
        with self.full_precision():
            scores, self.outcomes[name] = self.scores(benchmark, benchmark.ask(benchmark.items, *self.current()))
        self._log_scores({f"{name}/{key}": value for key, value in scores.items()})

    def save_head(self, path: str | Path) -> HeadFile:
        """Write what has changed, with a model card, for `apply_head`, `head=` and `export`."""
        self._require_passed()
        self.build()
        history = self.history
        card: dict[str, Any] = {"method": ", then ".join([*history.earlier, self.title or self.name])}
        card["model_labelled"] = history.model_labelled
        file = self.file_kind.of(
            self.backbone, path, history.delivered_epoch, history.trained_on, history.look_alikes, **card
        )
        self.backbone.ranks.first(lambda: self.write(file))
        return file

    def get_extra_state(self) -> Tensor:
        return self.history.pack()

    def set_extra_state(self, state: Tensor) -> None:
        self.history = History.unpack(state)
        self.history.details = getattr(self, "_prepared", {}) | self.history.details

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if self.history.failing or self.history.guarded_step != self.global_step:
            checkpoint["lit_hallu"]["passed"] = self._passed

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "lit_hallu" not in checkpoint and self._trainer and self._trainer.ckpt_path:
            self.upgrade(checkpoint, Path(self._trainer.ckpt_path))
        if checkpoint.get("lit_hallu", {}).get("module") == format1.ANY_METHOD:
            format1.complete(checkpoint, self.name, self.backbone)
        super().on_load_checkpoint(checkpoint)
        self._epoch = checkpoint["epoch"] + 1  # a run may resume with a validation, before any step
        for name, value in self.former_options.items():
            if name not in checkpoint.get("hyper_parameters", {}):
                setattr(self, name, value)
                self.hparams[name] = value
        weights = {name: value for name, value in checkpoint["state_dict"].items() if name != "_extra_state"}
        self._passed = checkpoint["lit_hallu"].get("passed", weights)
        if self._trainer and self._trainer.state.fn == "test" and self._trainer.state.status == "running":
            failed = History.unpack(checkpoint["state_dict"]["_extra_state"]).failing
            checkpoint["state_dict"] |= (self._passed or {}) if failed else {}

    @classmethod
    def upgrade(cls, checkpoint: dict[str, Any], path: Path) -> None:
        format1.upgrade(checkpoint, path)

    @classmethod
    def restore_option(cls, name: str, value: Any) -> Any:
        if name == "guard" and value:
            return Guard(**{key: each for key, each in value.items() if key not in ("name", "code")})
        return super().restore_option(name, value)

    @classmethod
    def load_from_checkpoint(cls, *arguments: Any, **options: Any) -> Self:
        """As `FrozenModule`'s. After an epoch that failed the guard, it has the last weights that passed."""
        module = super().load_from_checkpoint(*arguments, **options)
        module._deliver()
        return module
