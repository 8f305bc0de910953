"""The base of all methods: what a subclass writes, and the Lightning hooks that validate, test and deliver it."""

import logging
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from lit_hallu.artifacts import EditFile, HeadFile
from lit_hallu.backbone import Backbone, Head
from lit_hallu.benchmarks.base import Benchmark, Outcomes
from lit_hallu.benchmarks.captions.chair import ChairBenchmark
from lit_hallu.components import Whole
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Photo
from lit_hallu.data.pictures import Picture
from lit_hallu.datamodule import TrainingSet
from lit_hallu.errors import UserError, some
from lit_hallu.files import write_records
from lit_hallu.lightning_base import FrozenModule
from lit_hallu.methods import migrations
from lit_hallu.methods.delivery import Weights, largest_share, weights_of
from lit_hallu.methods.guard import Guard
from lit_hallu.methods.guard_check import GuardCheck
from lit_hallu.methods.history import History
from lit_hallu.methods.workload import Workload
from lit_hallu.vlm import VLM

log = logging.getLogger(__name__)

# What a collapse can improve. A failed epoch logs them as NaN, which no checkpoint takes for the best.
_GAMED = ("chair_s", "chair_i", "precision", "recall", "f1")


class Method(FrozenModule):
    """A way to train hallucination out of a model, with a `HalluDataModule` and any Trainer.

    Validation captions held-back training photos, and logs `held_back/*` and `guard/passed`. After `fit`, the module
    holds the last weights that passed the guard, or else the largest share of the first update that does.
    `trainer.test` logs the benchmarks. For a method of your own, start from `Tuning` or `HeadMethod`.

    Args:
        vlm: the frozen model.
        guard: the floors and ceilings that an epoch must keep.
        seed: of any random choice.
    """

    title: ClassVar[str] = ""
    reads_text: ClassVar[bool] = True  # whether it may train on the data set's text, which the plan then counts
    advice: ClassVar[str] = "Lower the learning rate, unlearn.lr"  # if no epoch passes
    upgrade = staticmethod(migrations.migrate)

    def __init__(self, vlm: VLM, guard: Guard | None = None, seed: Whole = 0) -> None:
        super().__init__(vlm)
        self.guard, self.seed = guard or Guard(), seed
        if "guard" in self.hparams:
            self.hparams["guard"] = self.guard.describe()
        self.history = History()
        self.notes: list[str] = []
        self.outcomes: Outcomes = {}  # of the last `trainer.test`
        self.train_set: TrainingSet[Any] | None = None  # `prepare` sets it, for the DataModule to serve
        self._passed: Weights | None = None  # the last weights that passed the guard
        self._initial: Weights | None = None  # those before training, until some have passed
        self._prepared: dict[str, Any] = {}  # the history's details that `prepare` gave
        self._epoch = 0  # from 1: the epoch of the last step

    @property
    def file_kind(self) -> type[HeadFile]:
        return EditFile

    def check(self, data: Dataset) -> None:
        """Refuse what cannot work, before any long work."""
        self.check_model()
        self.require_bounded(data)
        self.check_data(data)

    def check_model(self) -> None:
        """Refuse a way of loading the model that the method cannot train."""

    def check_data(self, data: Dataset) -> None:
        if data.images:
            raise UserError(f"method={self.name} needs annotations. With data.images, use method=distill or tilt.")

    def require_bounded(self, data: Dataset) -> None:
        """Sampling is for a small data set of the user's own, so it never starts a download of COCO by itself."""
        data.bounded = bool(self.options.get("forget_samples")) and not self.options.get("samples")
        data.require_bounded()

    def data_digest(self, data: Dataset) -> str:
        """A digest of all that the method trains on. A run resumes only if this is the same."""
        return data.corpus_digest(self.held_back(data))

    def workload(self, photos: int, answer_tokens: float) -> Workload:
        """For the plan, from the number of training photos and the length of their reference answers."""
        return Workload(captions=photos)

    def prepare(self, data: Dataset) -> Iterable[Picture | None]:
        """The long work before the first step, such as mining. Returns the pictures that the method trains on.

        Args:
            data: The data set. `self.held_back(data)` are the photos to leave out.
        """
        raise NotImplementedError

    def current(self) -> tuple[Backbone, Head | None]:
        """The model as it is now: a backbone, and the head to run it with."""
        raise NotImplementedError

    def write(self, file: Any) -> None:
        """Put the weights into a file of `file_kind`."""
        raise NotImplementedError

    def release(self) -> None:
        """Free what training holds. Call it only once the weights are saved."""

    def records(self) -> list[dict[str, Any]]:
        """The lines of `mined.jsonl`, as far as they are known."""
        return []

    def publish(self, folder: Path) -> None:
        """Write what a reader of the run needs besides the weights. It is also called if training fails."""
        if records := self.records():
            write_records(folder / "mined.jsonl", records)

    def uses_verifier(self, data: Dataset) -> bool:
        """Whether a verifier makes the labels, so that a checker's estimate is no fair measure of the method."""
        return False

    def example(self, data: Dataset) -> dict[str, Any]:
        """A training caption before and after training, or nothing."""
        return {}

    def summary(self, data: Dataset) -> list[str]:
        """What the report says of the training."""
        return [*self.history.guard_notes(self.advice), *self.notes]

    def held_back(self, data: Dataset) -> list[Photo]:
        return data.held_back(self.guard.share, self.guard.max_images)

    def held_back_benchmark(self, data: Dataset) -> ChairBenchmark:
        return ChairBenchmark.of_photos(self.held_back(data), data.train_lexicon, data.prompt, data.max_new_tokens)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self._prepare_fit()
        if stage != "test":
            self.datamodule.serve(self.train_set, self.held_back(self.datamodule.dataset))
        self.build()
        self._initial = weights_of(self) if stage == "fit" else None

    def _prepare_fit(self) -> None:
        for name in ("max_steps", "max_epochs", "limit_train_batches"):
            if getattr(self.trainer, name) == 0:
                raise UserError(f"trainer.{name}=0 leaves no step to train.")
        if self.datamodule.mix:
            raise UserError(f"{type(self).__name__} takes its data's options itself. Drop mix= from HalluDataModule.")
        self.require_bounded(self.datamodule.declared[0])  # before the benchmarks are downloaded
        data = self.datamodule.dataset
        self.check(data)
        self.notes = []
        self.history.add_training(self.prepare(data), self.datamodule.suite.pictures)
        self.history.model_labelled |= self.uses_verifier(data)
        self._prepared = dict(self.history.details)
        # Now, while the untouched model is the only one in memory.
        self.guard_check = GuardCheck(self.guard, data, self.held_back_benchmark(data), self.backbone)

    def _untouched_scores(self) -> dict[str, float]:
        return self.held_back_benchmark(self.datamodule.dataset).score(self.guard_check.untouched_captions).values()

    def _examine(self) -> tuple[dict[str, float], list[str]]:
        """The held-back scores of the weights as they are, and the guard's faults with them."""
        model, head = self.current()
        scores = self.held_back_benchmark(self.datamodule.dataset).run(model, head).values()
        faults = self.guard.faults(self._untouched_scores(), scores) or self.guard_check.other_faults(model, head)
        if not all(value.isfinite().all() for value in self.parameters()):
            faults.append("from weights that are not finite")
        return scores, faults

    def _keep(self, share: float, weights: Weights) -> None:
        self._passed, self._initial = weights, None
        self.history.delivered_epoch, self.history.details["delivered_share"] = self._epoch, share

    def _run_guard(self) -> dict[str, float]:
        """Record the verdict on the weights as they are, and return their held-back scores."""
        scores, faults = self._examine()
        if faults:
            log.warning("Epoch %d fails the guard: its replies are %s.", self._epoch, " and ".join(faults))
            scores |= dict.fromkeys(_GAMED, math.nan)
            initial = None if self.history.delivered_epoch else self._initial
            if initial and (found := largest_share(self, initial, lambda: not self._examine()[1])):
                self._keep(*found)
        else:
            self._keep(1, weights_of(self))
        self.history.faults.append(faults)
        self.history.guarded_step = self.global_step
        return scores

    def on_train_start(self) -> None:
        if self.global_step == 0:
            self.write_scores(self._untouched_scores(), "held_back/")

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self._epoch = self.current_epoch + 1

    def validation_step(self, photos: list[Photo], index: int) -> None:
        fitting = self.trainer.state.fn == "fit"
        if self.trainer.sanity_checking or (fitting and self.global_step == self.history.guarded_step):
            return  # a resumed run may repeat the validation that it was saved after
        with self.full_precision():
            if fitting:
                self.log_scores(self._run_guard(), "held_back/")
                self.log_scores({"guard/passed": float(not self.history.failing)})
            else:
                benchmark = self.held_back_benchmark(self.datamodule.dataset)
                self.log_scores(benchmark.run(*self.current()).values(), "held_back/")
        # Lightning would log one step earlier than it does for the same weights in `trainer.test`.
        self.log_scores({"step": float(self.global_step)})

    def on_train_end(self) -> None:
        """The Trainer may have stopped between validations, or have had none."""
        if self.global_step != self.history.guarded_step:
            self._run_guard()

    def on_fit_end(self) -> None:
        self.on_train_end()  # Lightning skips that hook if a resumed run has no step left
        self._deliver()
        self.history.require_passed(self.advice)

    def _deliver(self) -> None:
        if self.history.failing and self._passed is not None:
            self.load_state_dict(self._passed, strict=False)

    def on_test_start(self) -> None:
        if seen := sorted({each.path.name for each in self.history.seen(self.datamodule.suite.pictures)}):
            raise UserError(f"This module was trained on images that would be scored: {some(seen)}.")

    def test_step(self, benchmark: Benchmark, index: int) -> None:
        with self.full_precision():
            self.outcomes[benchmark.name] = benchmark.run(*self.current())
        self.log_scores(self.outcomes[benchmark.name].values(), f"{benchmark.name}/")

    def save_head(self, path: str | Path) -> HeadFile:
        """Write what has changed, with a model card, for `apply_head`, `head=` and `export`.

        Args:
            path: the file, such as "head.safetensors".
        """
        history = self.history
        history.require_passed(self.advice)
        self.build()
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
        self.history.details = self._prepared | self.history.details

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if self.history.failing or self.history.guarded_step != self.global_step:
            checkpoint["lit_hallu"]["passed"] = self._passed

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stage = self._trainer and self._trainer.state.fn  # None in `load_from_checkpoint`
        if stage and self.trainer.ckpt_path:
            migrations.migrate(checkpoint, Path(self.trainer.ckpt_path))
        migrations.migrate_for(self, checkpoint, resuming=stage == "fit")
        super().on_load_checkpoint(checkpoint)
        self._epoch = checkpoint["epoch"] + 1  # a run may resume with a validation, before any step
        state = checkpoint["state_dict"]
        self._passed = checkpoint["lit_hallu"].get("passed", {k: v for k, v in state.items() if k != "_extra_state"})
        if stage in (None, "test") and History.unpack(state["_extra_state"]).failing:
            state |= self._passed or {}  # only training goes on from weights that failed the guard

    @classmethod
    def restore_option(cls, name: str, value: Any) -> Any:
        if name == "guard" and value:
            return Guard(**{key: each for key, each in value.items() if key not in ("name", "code")})
        return super().restore_option(name, value)
