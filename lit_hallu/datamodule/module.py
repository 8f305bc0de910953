"""The LightningDataModule."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader

from lit_hallu.benchmarks.base import Benchmark
from lit_hallu.benchmarks.suite import Suite
from lit_hallu.components import make
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Photo
from lit_hallu.datamodule.batching import Batches, MixSampler, TrainingSet
from lit_hallu.datamodule.mix import UnlearningMix
from lit_hallu.datamodule.tokens import TokenBatch
from lit_hallu.ranks import Ranks
from lit_hallu.vlm import VLM


class HalluDataModule(LightningDataModule):
    """Serves the unlearning and retain mix for training, held-back photos for validation, and benchmarks for testing.

    A training batch is a `TokenBatch`, the validation batch is a list of photos, and each test batch is a loaded
    `Benchmark`, such as POPEv2. A method may have other examples served instead of the mix. No photo that a benchmark
    scores is trained on, or held back.

    Args:
        vlm: the model, whose cache also takes any downloads.
        root: a data set in one of the layouts of docs/data.md.
        benchmarks: names, import paths or `Benchmark` objects. The default is POPEv2 and CHAIR, as far as the data
            allows them.
        mix: the mix for a LightningModule of your own. A method, such as `Obliviate`, takes these options itself.
        **options: those of `lit_hallu.data.dataset.Dataset`, such as the splits `train` and `val`, `max_train`,
            `max_val`, `seed`, `images`, `lexicon`, `prompt` and `max_new_tokens`.

    Example:
        ```python
        data = HalluDataModule(vlm, root="coco", train="train", val="val", max_train=60, benchmarks=["pope"])
        trainer.fit(Obliviate(vlm), datamodule=data)
        ```
    """

    def __init__(
        self,
        vlm: VLM,
        root: str | Path | None = None,
        benchmarks: Sequence[str | Benchmark | type[Benchmark]] | None = None,
        mix: UnlearningMix | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.vlm, self.mix, self._optional = vlm, mix, False
        options.setdefault("cache", vlm.cache)
        self._dataset = Dataset(root, **options)
        names = [benchmarks] if isinstance(benchmarks, str) else benchmarks
        self._benchmarks = None if names is None else [make("benchmark", each, Benchmark) for each in names]
        self._bound: set[VLM] = set()  # the models that ran alone before a Trainer with several ranks took them
        self.serve(None, None)

    @classmethod
    def of_dataset(
        cls, vlm: VLM, dataset: Dataset, benchmarks: Sequence[Benchmark] | None = None, optional: bool = False
    ) -> "HalluDataModule":
        """With `optional`, a benchmark for which the data lacks something is left out, with a note."""
        module = cls(vlm, benchmarks=benchmarks)
        module._dataset, module._optional = dataset, optional
        return module

    @property
    def declared(self) -> tuple[Dataset, list[Benchmark]]:
        """The data set and the benchmarks as they were given, without reading or downloading any."""
        return self._dataset, self._benchmarks or []

    @cached_property
    def suite(self) -> Suite:
        self._dataset.ranks = self.vlm.backbone.ranks
        return Suite(self._dataset, self._benchmarks, optional=self._optional)

    @property
    def dataset(self) -> Dataset:
        """The benchmarks are loaded first, so that what they score is known when training photos are chosen."""
        self.suite  # noqa: B018
        self._dataset.ranks = self.vlm.backbone.ranks
        return self._dataset

    def serve(self, train_set: TrainingSet[Any] | None, held_back: list[Photo] | None) -> None:
        """Serve these, until the next `setup`. None stands for the mix, and for a tenth of the training photos."""
        self._train_set, self._held_back = train_set, held_back

    @property
    def held_back(self) -> list[Photo]:
        return self._held_back or self.dataset.held_back(0.1, 200)

    def bind(self, vlm: VLM) -> None:
        """Have a model share its work with the Trainer's other ranks, until `teardown`."""
        if self.trainer:
            if vlm.backbone.ranks.size != self.trainer.world_size:
                self._bound.add(vlm)
            vlm.bind(self.trainer)

    def setup(self, stage: str) -> None:
        self.serve(None, None)
        self.bind(self.vlm)

    def teardown(self, stage: str) -> None:
        """From here a rank may use the models alone, without waiting for the others. Sharded ones still need all."""
        for vlm in self._bound:
            if not vlm.backbone.ranks.sharded:
                vlm.backbone.bind(Ranks(device=vlm.backbone.ranks.device))
                vars(vlm).pop("writer", None)
        self._bound.clear()

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        """Other batches hold photos or token ids, and a module moves any tensors in them itself."""
        return TokenBatch(*(each.to(device) for each in batch)) if isinstance(batch, TokenBatch) else batch

    def _override(self, hook: str) -> Any:
        """A module with training of another kind may define `train_batches`, `val_batches` or `test_batches`."""
        return getattr(self.trainer and self.trainer.lightning_module, hook, None)

    def train_dataloader(self) -> Any:
        if override := self._override("train_batches"):
            return override(self)
        if self._train_set is None:
            mix = self.mix or UnlearningMix()
            mix.fill(self.vlm.writer, self.dataset, self.held_back)
            self._train_set = mix.cached(self.vlm.backbone)
        sampler = MixSampler(self._train_set, self.vlm.backbone.ranks)
        collate: Any = self._train_set.collate  # without a batch size, it gets one item, where torch's types say a list
        return DataLoader(self._train_set, batch_size=None, sampler=sampler, collate_fn=collate)

    def val_dataloader(self) -> Any:
        """One batch, so that no limit on batches can show the guard a part of its photos."""
        override = self._override("val_batches")
        return override(self) if override else Batches([self.held_back])

    def test_dataloader(self) -> Any:
        override = self._override("test_batches")
        return override(self) if override else Batches(self.suite.benchmarks.values())
