"""The LightningModule that fits and tests a linear probe at every layer."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from lit_hallu.artifacts import open_trained
from lit_hallu.backbone import Backbone, Head
from lit_hallu.components import Count, Positive, Whole
from lit_hallu.data.counterfactuals import MIN_SHARE
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.datamodule import Batches, HalluDataModule
from lit_hallu.errors import UserError, some
from lit_hallu.lightning_base import FrozenModule
from lit_hallu.probing.findings import Findings
from lit_hallu.probing.layerwise import layerwise
from lit_hallu.probing.probes import FittedProbes, fit_probes
from lit_hallu.probing.tasks import Task, Tasks
from lit_hallu.vlm import VLM


def _files(tasks: Sequence[Task]) -> dict[str, str]:
    """The name of each photo's file, by the digest of its bytes."""
    paths = {example.prompt.picture.path for task in tasks for example in task.examples if example.prompt.picture}
    return {Picture(path).key: path.name for path in sorted(paths)}


class LayerwiseProbes(FrozenModule):
    """Logistic regressions that read whether an object is there from the states of each layer.

    All the fitting is the first step of `Trainer.fit`, so `max_epochs` does not matter. Validation logs the accuracy
    by cross-validation on the training photos as `held_back/*`. `Trainer.test` logs `probe/*`, on the scored photos
    with and without the object's boxes, and leaves the intervals and each layer's scores in `findings`.

    Args:
        vlm: the frozen model.
        classes: by default, all that have `min_train` training photos of each label and `min_test` test pairs.
        train_on: "untouched" photos with and without the object, or "pairs" of a photo and its counterfactual.
        max_train: the most photos of each label for a class.
        max_share: the largest share of a test photo that the object may cover.
        penalties, folds: the L2 penalties, among which cross-validation with so many folds chooses.
        shuffles: the number of control probes, which learn shuffled labels.
        suffix: follows "Is there a dog in the image?".
        head: a file from `fit`. A head is scored beside the untouched one; an edited model is the one probed.

    Example::

        probes = LayerwiseProbes(vlm, classes=["dog"])
        data = HalluDataModule(vlm, root="coco", benchmarks=[])
        trainer.fit(probes, datamodule=data)
        trainer.test(probes, datamodule=data)
        probes.findings.metrics["probe/best_accuracy"]
    """

    def __init__(
        self,
        vlm: VLM,
        classes: Sequence[str] = (),
        train_on: Literal["untouched", "pairs"] = "untouched",
        min_train: Count = 30,
        max_train: Count = 3500,
        min_test: Count = 5,
        max_share: Annotated[float, Field(gt=MIN_SHARE, le=1)] = 0.25,
        penalties: Annotated[Sequence[Positive], Field(min_length=1)] = (1.0, 10.0, 100.0, 1000.0, 10000.0),
        folds: Annotated[int, Field(ge=2)] = 5,
        shuffles: Count = 5,
        suffix: str = "",
        head: str | Path | None = None,
        seed: Whole = 0,
    ) -> None:
        super().__init__(vlm)
        self.classes, self.train_on, self.suffix, self.head, self.seed = classes, train_on, suffix, head, seed
        self.min_train, self.max_train, self.min_test, self.max_share = min_train, max_train, min_test, max_share
        self.penalties, self.folds, self.shuffles = penalties, folds, shuffles
        # Without an optimiser's step, ModelCheckpoint would save nothing.
        self.anchor = torch.nn.Parameter(torch.zeros(()))
        self.fitted: FittedProbes | None = None
        self.findings = Findings()
        self._trained_on: list[str] = []
        self._tasks: Tasks | None = None

    def tasks(self, data: Dataset) -> Tasks:
        if self._tasks is None or self._tasks.data is not data:
            self._tasks = Tasks(data, self.train_on, self.max_train, self.max_share, self.suffix)
        return self._tasks

    def training_tasks(self, data: Dataset) -> tuple[list[Task], dict[str, str]]:
        """And why each other class is skipped."""
        return self.tasks(data).choose(self.classes, self.min_train, self.min_test)

    def probed(self, data: Dataset) -> tuple[Backbone, dict[str, Head]]:
        """The model whose states are read, and its heads by name."""
        file = open_trained(self.head, self.vlm.cache) if self.head else None
        if file:
            file.require_unseen(photo.picture for photo in data.val_photos)
        backbone, head = self.backbone.changed_by(file)
        return backbone, {"untouched": backbone.head} | ({"trained": head} if head else {})

    def _require_fitted(self) -> FittedProbes:
        if self.fitted is None:
            raise UserError("These probes are not fitted. Call trainer.fit first, or use load_from_checkpoint.")
        return self.fitted

    def _log(self, scores: dict[str, float]) -> None:
        """They are the same on every rank."""
        self.log_dict(scores, on_step=False, on_epoch=True, batch_size=1, sync_dist=True, reduce_fx="max")

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD([self.anchor], lr=0)

    def train_batches(self, datamodule: HalluDataModule) -> Batches:
        return Batches([self.training_tasks(datamodule.dataset)[0]])

    def training_step(self, tasks: list[Task], index: int) -> Tensor:
        with self.full_precision():
            backbone, _ = self.probed(self.datamodule.dataset)
            self.fitted = fit_probes(backbone, tasks, self.penalties, self.folds, self.shuffles, self.seed)
        self._trained_on, self.trainer.should_stop = sorted(_files(tasks)), True
        return 0 * self.anchor

    def val_batches(self, datamodule: HalluDataModule) -> Batches:
        return Batches(["folds"])

    def validation_step(self, batch: str, index: int) -> None:
        if not self.trainer.sanity_checking:
            accuracy = self._require_fitted().validation
            self._log(
                {"held_back/best_accuracy": float(accuracy.max()), "held_back/last_state_accuracy": float(accuracy[-1])}
            )

    def test_batches(self, datamodule: HalluDataModule) -> Batches:
        names = self._require_fitted().weights
        if not (tasks := [task for task in map(self.tasks(datamodule.dataset).test, names) if task.examples]):
            raise UserError(f"No scored photo can be made a counterfactual of {some(names)}.")
        files = _files(tasks)
        if seen := sorted(files[key] for key in files.keys() & self._trained_on):
            raise UserError(f"The probes were trained on {some(seen)}, and so cannot be tested on them.")
        return Batches([tasks])

    def test_step(self, tasks: list[Task], index: int) -> None:
        with self.full_precision():
            self.findings = layerwise(*self.probed(self.datamodule.dataset), self._require_fitted(), tasks)
        self._log(
            {key: math.nan if each["value"] is None else each["value"] for key, each in self.findings.metrics.items()}
        )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """The weights are no parameters, since they are in float64 and must stay off the device."""
        super().on_save_checkpoint(checkpoint)
        checkpoint["probes"] = {"fitted": self.fitted and vars(self.fitted), "trained_on": self._trained_on}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        fitted, self._trained_on = checkpoint["probes"]["fitted"], checkpoint["probes"]["trained_on"]
        self.fitted = FittedProbes(**fitted) if fitted else None
