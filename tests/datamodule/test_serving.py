"""What the DataModule serves, and how it divides it."""

import re
from pathlib import Path

import pytest
import torch
from lightning.pytorch.loggers import CSVLogger

from lit_hallu import VLM, HalluDataModule
from lit_hallu.callbacks import EpochEvaluation
from lit_hallu.datamodule import TrainingSet, UnlearningMix
from lit_hallu.datamodule.batching import MixSampler
from lit_hallu.errors import UserError
from lit_hallu.files import read_rows
from lit_hallu.ranks import Ranks
from tests.conftest import REPOSITORY
from tests.test_library import obliviate, trainer_of


@pytest.fixture(scope="module")
def vlm(tiny, tmp_path_factory):
    return VLM.from_pretrained(tiny("llava"), cache=tmp_path_factory.mktemp("cache"), dtype="float32")


def test_every_batch_has_the_set_ratio_and_epochs_differ():
    train_set = TrainingSet(range(50), [True] * 10 + [False] * 40, 10, seed=0)
    first = train_set.batches(0)
    assert [sum(index < 10 for index in batch) for batch in first] == [2] * 5
    assert sorted(index for batch in first for index in batch) == list(range(50))
    assert train_set.batches(1) != first


@pytest.mark.parametrize(("ranks", "micro_batch_size"), [(1, None), (2, None), (1, 3), (2, 2), (3, 1), (2, 9)])
def test_ranks_get_equally_many_micro_batches_and_each_example_once(ranks, micro_batch_size):
    train_set = TrainingSet(range(15), [False] * 15, 7, 0, micro_batch_size, lengths=range(15))
    samplers = [MixSampler(train_set, Ranks(rank, ranks)) for rank in range(ranks)]
    passes = list(zip(*samplers, strict=True))
    assert {len(sampler) for sampler in samplers} == {len(passes)}
    count = train_set.micro_batches(ranks)
    for number, batch in enumerate(train_set.batches(0)):
        step = passes[number * count : (number + 1) * count]
        by_pass = [sorted(index for part in parts for index in part.examples) for parts in step]
        assert [index for indices in by_pass for index in indices] == sorted(batch)  # similar lengths go together
        assert all(sorted(part.batch) == sorted(batch) for parts in step for part in parts)


def test_the_docs_own_module_trains_on_the_mix_and_is_tested_on_popev2(vlm, coco):
    page = (REPOSITORY / "docs/unlearning.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    code = code.replace('root="coco"', "root=coco, max_new_tokens=20, max_val=2")
    names = {"vlm": vlm, "coco": coco}
    exec(code.replace("max_epochs=1", "max_epochs=1, accelerator='cpu'"), names)
    assert not torch.equal(names["module"].weight, vlm.backbone.head.weight)
    assert {"popev2/tnr", "popev2/pbo"} <= names["trainer"].callback_metrics.keys()


def test_the_mix_needs_no_trainer_and_a_method_refuses_a_second_one(vlm, coco):
    mix = UnlearningMix(forget_samples=2, retain_ratio=2, retain="references", batch_size=3)
    data = HalluDataModule(vlm, root=coco, benchmarks=[], mix=mix, max_new_tokens=20)
    batches = list(data.train_dataloader())
    assert [float(batch.weights[batch.forget].sum()) for batch in batches] == pytest.approx([1 / 3] * 2)
    assert sum(int((~batch.forget).sum()) for batch in batches) == mix.sizes()["retain_tokens"]
    (held_back,) = data.val_dataloader()
    assert not {photo.picture for photo in held_back} & set(mix.pictures())
    with pytest.raises(UserError, match="Drop mix="):
        trainer_of().fit(obliviate(vlm), datamodule=data)


def test_any_logger_gets_tnr_pbo_and_chair_once_for_each_epoch(vlm, coco):
    data, module = HalluDataModule(vlm, root=coco, max_new_tokens=20, max_val=2), obliviate(vlm, forget_samples=2)
    trainer = trainer_of(logger=CSVLogger("logs"), callbacks=[EpochEvaluation()], enable_checkpointing=False)
    trainer.fit(module, datamodule=data)
    assert "popev2/tnr" not in trainer.callback_metrics
    trainer.test(module, datamodule=data, verbose=False)
    rows = read_rows(next(Path().glob("logs/**/metrics.csv")))
    for key in ("popev2/tnr", "popev2/pbo", "chair/chair_s"):
        assert [int(row["step"]) for row in rows if row.get(key) not in ("", None)] == [0, 1, 2]
