"""The guard's ceilings, and what a run delivers when an epoch fails."""

import pytest
import torch
from lightning.pytorch import Callback

from lit_hallu import VLM, Guard, HalluDataModule
from lit_hallu.artifacts.locating import open_trained
from lit_hallu.backbone.model import Backbone
from lit_hallu.fit import fit
from lit_hallu.messages import Reply
from lit_hallu.objects.lexicon import BUILTIN, Lexicon
from tests.methods.test_baseline_training import povid_file  # noqa: F401
from tests.test_library import obliviate, trainer_of


def replies(sizes, cut_off=0):
    return [Reply(" ".join(map(str, range(size))), at < cut_off) for at, size in enumerate(sizes)]


@pytest.mark.parametrize(
    ("before", "after", "faults"),
    [
        (replies([108]), replies([25]), ["short under other prompts (25 words, from 108)"]),
        (replies([100, 10, 54, 52] * 4), replies([15] * 16), ["short under other prompts (15 words, from 54)"]),
        (replies([8] * 3), replies([8, 8, 300]), []),
        (replies([21] * 3), replies([25, 55, 55]), ["long under other prompts (45 words, from 21)"]),
        (replies([50] * 16), replies([70, 80] * 8), ["long under other prompts (75 words, from 50)"]),
        (replies([300] * 50, 16), replies([300] * 50, 33), ["cut off under other prompts (66%, from 32%)"]),
        (replies([300] * 10, 3), replies([300] * 10, 5), []),
        (replies([100, 10, 100, 10]), replies([10, 10, 100, 10]), []),
        (replies([1] * 16), replies([3] * 16), []),
    ],
)
def test_other_prompts_fail_beyond_noise_or_grossly(before, after, faults):
    assert Guard().other_faults(before, after, Lexicon.read(BUILTIN)) == faults


@pytest.mark.parametrize(
    ("after", "faults"),
    [
        ({"length": 126}, ["long (126 words, from 100)"]),
        ({"truncated": 66}, ["cut off (66%, from 32%)"]),
        ({"length": 124, "truncated": 41}, []),
    ],
)
def test_the_captions_have_ceilings(after, faults):
    before = {"length": 100, "empty": 0, "repetition": 5, "recall": 40, "truncated": 32}
    assert Guard().faults(before, before | after) == faults


@pytest.fixture(scope="module")
def vlm(tiny, tmp_path_factory):
    return VLM.from_pretrained(tiny("llava"), cache=tmp_path_factory.mktemp("cache"), dtype="float32")


@pytest.fixture
def data(vlm, coco):
    return HalluDataModule(vlm, root=coco, max_new_tokens=20, benchmarks=[])


@pytest.mark.parametrize(
    ("prompt", "fault"), [("describe this image", "a limit of 512 tokens"), ("colour", "questions on colours")]
)
def test_a_collapse_is_seen_at_the_default_length_and_in_short_answers(prompt, fault, vlm, data, monkeypatch):
    generate = Backbone.generate

    def rambling(self, prompts, limit, head=None, label="", **options):
        if limit < 512:
            return generate(self, prompts, limit, head, label, **options)
        moved = head is not None and (head.weight - self.head.weight).abs().max() > 4e-3
        return replies(45 if moved and prompt in each.text else 21 for each in prompts)

    monkeypatch.setattr(Backbone, "generate", rambling)
    monkeypatch.setattr(Guard, "faults", lambda *_: [])
    module = obliviate(vlm, guard=Guard())
    trainer_of(max_epochs=2).fit(module, datamodule=data)
    assert module.history.faults[-1] == [f"long under {fault} (45 words, from 21)"]
    assert 0 < (module.head.weight - vlm.backbone.head.weight).abs().max() <= 4e-3


def fail_first(monkeypatch, count):
    verdicts = iter([["short"]] * count)
    monkeypatch.setattr(Guard, "faults", lambda *_: next(verdicts, []))


@pytest.mark.parametrize("method", ["obliviate", "full", "nullu"])
def test_a_failed_only_epoch_delivers_the_largest_share_that_passes(
    method,
    arguments,
    monkeypatch,
    backbone_of,
    povid_file,  # noqa: F811
):
    command = [*arguments(), f"method={method}", "trainer.max_epochs=1", "benchmarks=[chair]", "drift.images=1"]
    command += ["data.max_val=2", *(povid_file if method == "nullu" else ["unlearn.lr=3e-3", "data.max_train=5"])]
    untouched = backbone_of("llava").head.weight

    def update(results):
        file = open_trained(results.folder)
        factors = list(file.factors().values()) if method == "nullu" else []
        return factors[0][0] @ factors[0][1] if factors else file.weight(untouched) - untouched

    whole = update(fit(*command, "out=whole"))
    fail_first(monkeypatch, 2)  # the whole update, and three quarters of it
    for _ in range(2):  # the second time from the checkpoint
        results = fit(*command, "out=half")
        torch.testing.assert_close(update(results), whole / 2)
        assert results.provenance["training"]["delivered_share"] == 0.5
        assert "Epoch 1 failed the guard: its replies were short." in results.notes
        assert "50% of the update of epoch 1" in str(results)
    assert whole.abs().max() > 1e-4 and "chair/chair_i" in results.metrics


def test_the_search_for_a_share_leaves_training_as_it_was(vlm, data, monkeypatch):
    trainer_of().fit(unbroken := obliviate(vlm), datamodule=data)
    fail_first(monkeypatch, 1)
    trainer_of().fit(module := obliviate(vlm), datamodule=data)
    assert module.history.faults == [["short"], []]
    assert module.history.details["delivered_share"] == 1
    assert torch.equal(module.head.weight, unbroken.head.weight)


@pytest.mark.parametrize("epochs", [1, 2])
def test_a_run_resumes_in_the_middle_of_validation(epochs, vlm, data):
    class Stop(Callback):
        def on_validation_batch_start(self, trainer, *_):
            if not trainer.sanity_checking:
                trainer.save_checkpoint("stopped.ckpt")
                raise RuntimeError("killed")

    trainer_of(max_epochs=epochs).fit(unbroken := obliviate(vlm), datamodule=data)
    with pytest.raises(RuntimeError, match="killed"):
        trainer_of(max_epochs=epochs, callbacks=[Stop()]).fit(obliviate(vlm), datamodule=data)
    trainer_of(max_epochs=epochs).fit(module := obliviate(vlm), datamodule=data, ckpt_path="stopped.ckpt")
    assert (module.history.faults[-1], module.history.delivered_epoch) == ([], epochs)
    assert torch.equal(module.head.weight, unbroken.head.weight)
