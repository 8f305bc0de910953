"""Tuning the language model in micro-batches, on two ranks, and on quantised weights."""

import functools
import subprocess
import sys

import pytest
import torch
from lightning.pytorch import Callback
from safetensors.torch import load_file

from lit_hallu import VLM, HalluDataModule
from lit_hallu.backbone import Trainable
from lit_hallu.backbone.engine.batched_engine import BatchedEngine
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.methods.baselines.finetune import Lora
from lit_hallu.methods.baselines.less_is_more import LessIsMore
from lit_hallu.methods.distill import Distill
from tests import tiny_models
from tests.methods.building import logits_of
from tests.methods.test_distill import NoDogs
from tests.test_library import LAX, trainer_of

METHODS = {
    "lora": lambda vlm, **options: Lora(vlm, forget_samples=3, retain_ratio=2, retain="references", **options),
    "distill": lambda vlm, **options: Distill(vlm, verifier=NoDogs(), samples=1, max_photos=4, **options),
    "less_is_more": functools.partial(LessIsMore, max_samples=5, retain="references"),
}


def train(name, vlm, root, micro_batch_size=None, ckpt_path=None, **settings):
    """LoRA has nine samples in batches of four, so its last batch leaves a second rank without any."""
    module = METHODS[name](vlm, lr=3e-3, rank=2, batch_size=4, guard=LAX, micro_batch_size=micro_batch_size)
    trainer = trainer_of(**{"max_epochs": 1} | settings)
    data = HalluDataModule(vlm, root=root, benchmarks=[], max_new_tokens=20)
    trainer.fit(module, datamodule=data, ckpt_path=ckpt_path)
    return module, trainer


def assert_same(changes, expected):
    """A step moves a weight by 3e-3. Adam magnifies the rounding of a gradient that is nearly 0."""
    assert min(value.abs().max() for value in expected.values()) > 1e-3
    torch.testing.assert_close(changes, expected, atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def vlm(tiny, tmp_path_factory):
    return VLM.from_pretrained(tiny("llava"), cache=tmp_path_factory.mktemp("cache"), dtype="float32")


@pytest.mark.parametrize("family", tiny_models.PARTS)
def test_a_padded_pass_gives_each_exchanges_own_logits_and_gradients(family, backbone_of, pictures):
    model = Trainable(backbone_of(family), 2, 2.0, 0)
    exchanges = [Exchange(Prompt(each, "Say."), tuple(range(30, 50 + at))) for at, each in enumerate(pictures[:3])]
    exchanges.append(Exchange(Prompt(pictures[0], "Say."), (30,)))  # too short to share a pass
    sides = [torch.cat(model.logits(exchanges)), torch.cat([model.logits([each])[0] for each in exchanges])]
    torch.testing.assert_close(*sides, atol=1e-4, rtol=0)
    weights = list(model.weights.values())
    gradients = (torch.autograd.grad(each.logsumexp(1).mean(), weights, allow_unused=True) for each in sides)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_micro_batches_change_the_passes_and_neither_the_weights_nor_the_loss(vlm, coco, monkeypatch):
    backward_passes, runs, rows, forward = [], [], [], BatchedEngine.forward
    monkeypatch.setattr(BatchedEngine, "forward", lambda self, own: rows.append(len(own)) or forward(self, own))
    monkeypatch.setattr(Lora, "on_after_backward", lambda self: backward_passes.append(self.micro_batch_size))
    for size in (1, 3, 4):
        rows.clear()
        runs.append(train("lora", vlm, coco, size, accumulate_grad_batches=2))
    assert [backward_passes.count(size) for size in (1, 3, 4)] == [9, 5, 3]
    assert len(rows) < sum(rows) == 9 + 3  # each answer runs once, and some share a pass
    for module, trainer in runs:
        assert (trainer.global_step, trainer.accumulate_grad_batches) == (2, 2)
        assert trainer.optimizers[0].param_groups[0]["lr"] == 0  # the schedule ends with the last step
        assert_same(module.changes(), runs[0][0].changes())
        losses = (each.callback_metrics["train/loss_epoch"] for each in (trainer, runs[0][1]))
        torch.testing.assert_close(*losses, atol=1e-3, rtol=0)


def test_a_stopped_run_leaves_the_trainer_as_it_was_and_resumes_with_other_micro_batches(vlm, coco):
    class Stop(Callback):
        def on_train_epoch_end(self, trainer, module):
            trainer.save_checkpoint("stopped.ckpt")
            raise RuntimeError(trainer)

    settings = {"max_epochs": 2, "limit_train_batches": 2}
    with pytest.raises(RuntimeError) as stopped:
        train("lora", vlm, coco, 1, callbacks=[Stop()], **settings)
    assert (stopped.value.args[0].accumulate_grad_batches, stopped.value.args[0].limit_train_batches) == (1, 2)
    resumed, trainer = train("lora", vlm, coco, 2, "stopped.ckpt", **settings)
    assert trainer.global_step == 4
    assert_same(resumed.changes(), train("lora", vlm, coco, 4, **settings)[0].changes())


def test_two_ranks_reach_one_ranks_weights(tiny, coco, vlm):
    line = [sys.executable, "-m", "tests.methods.test_tuning", str(tiny("llava")), str(coco)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=400, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    for name in METHODS:
        assert_same(load_file(f"{name}.safetensors"), train(name, vlm, coco)[0].changes())


@pytest.mark.parametrize("name", METHODS)
def test_lora_trains_beside_nf4_weights_and_its_file_runs_on_them(name, tiny, coco):
    vlm = VLM.from_pretrained(tiny("llava"), cache="cache", dtype="float32", quantize="nf4")
    module, _ = train(name, vlm, coco)
    (exchange, *_), backbone = module.exchanges(module.train_set.examples[0]), vlm.backbone
    edited = logits_of(backbone.changed_by(module.save_head("edit.safetensors"))[0], exchange)
    assert (edited - logits_of(backbone, exchange)).abs().max() > 1e-2
    torch.testing.assert_close(edited, module.model.logits([exchange])[0], atol=1e-3, rtol=0)


def test_sharded_weights_are_refused(vlm, monkeypatch):
    monkeypatch.setattr(type(vlm.backbone.ranks), "sharded", property(lambda _: True))
    with pytest.raises(UserError, match="Use strategy=ddp"):
        Lora(vlm).check_model()


if __name__ == "__main__":  # each of the two ranks
    own = VLM.from_pretrained(sys.argv[1], cache="own", dtype="float32")
    for method in METHODS:
        trained, fitted = train(method, own, sys.argv[2], 1, strategy="ddp", devices=2)
        if fitted.is_global_zero:
            trained.save_head(f"{method}.safetensors")
