from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional as F

from lit_hallu import recipes
from lit_hallu.backbone.engine import add_product
from lit_hallu.backbone.head import Head
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.datamodule import MicroBatch, MixSample
from lit_hallu.datamodule.tokens import read_tokens
from lit_hallu.methods.obliviate.loss import weighted_nll
from lit_hallu.methods.obliviate.method import Obliviate
from lit_hallu.vlm import VLM
from speed import epoch
from tests import tiny_data


@pytest.mark.parametrize("chunk", [1, 4, 100])
@pytest.mark.parametrize(("bias", "scale", "cap"), [(False, 1.0, None), (True, 0.5, None), (True, 2.0, 3.0)])
def test_value_and_gradient_equal_plain_cross_entropy(chunk, bias, scale, cap):
    torch.manual_seed(0)
    weight = torch.randn(20, 8, requires_grad=True)
    head = Head(weight, torch.randn(20) if bias else None, scale, cap)
    states, tokens, weights = torch.randn(11, 8).bfloat16(), torch.randint(20, (11,)), torch.randn(11)
    logits = F.linear(states.float(), weight, head.bias) * scale
    expected = F.cross_entropy(cap * torch.tanh(logits / cap) if cap else logits, tokens, reduction="none")
    loss, nll = weighted_nll(head, states, tokens, weights, head.weight.new_empty(chunk, len(head.weight)))
    torch.testing.assert_close((loss, nll), (expected @ weights, expected))
    torch.testing.assert_close(*(torch.autograd.grad(3 * value, weight) for value in (loss, expected @ weights)))


def test_no_tokens_give_a_zero_gradient():
    weight = torch.randn(20, 8, requires_grad=True)
    nothing = torch.empty(0, 8), torch.empty(0, dtype=torch.long), torch.empty(0)
    weighted_nll(Head(weight), *nothing, torch.empty(4, 20))[0].backward()
    assert not weight.grad.any()


@pytest.mark.parametrize("keep", [False, True])
def test_a_product_in_blocks_equals_torchs(keep):
    torch.manual_seed(0)
    for left, right in ((torch.randn(40, 16), torch.randn(5000, 16).T), (torch.randn(9, 5000).T, torch.randn(9, 16))):
        out = torch.ones(len(left), right.shape[1])
        torch.testing.assert_close(add_product(out, left, right, keep), left @ right + keep)


@pytest.mark.parametrize(
    "recipe", [name for name in recipes.names() if name.startswith(("obliviate_q", "obliviate_l"))]
)
def test_the_papers_recipes_give_the_authors_gradient(recipe, backbone_of, monkeypatch):
    """Their trainer takes both means within a micro-batch of one sample, and averages the micro-batches' gradients."""
    torch.manual_seed(0)
    vlm = VLM.of_backbone(backbone_of("llava"))
    method = build.component(Settings([f"recipe={recipe}"]), "method", vlm=vlm)
    method.build()
    weight = method.lm_head["weight"]
    store = {
        str(size): {"states": torch.randn(size, weight.shape[1]), "tokens": torch.randint(len(weight), (size,))}
        for size in (3, 7, 12, 20, 31)
    }
    batch = [MixSample(("7",), 7, "20", (2, 3, 4)), MixSample(("12",), 12, "31", (9,))]
    batch += [MixSample(("3", "7"), 10), MixSample(("31",), 31)] * 4

    def cross_entropy(keys, at=slice(None)):
        states, tokens = (torch.cat([store[key][name] for key in keys])[at] for name in ("states", "tokens"))
        return F.cross_entropy(states @ weight.T, tokens)

    for sample in batch:
        forget = cross_entropy([sample.forget], list(sample.forget_at)) if sample.forget else 0
        ((cross_entropy(sample.retain) - method.alpha * forget) / len(batch)).backward()
    monkeypatch.setattr(Obliviate, "log_losses", lambda *_: None)
    method.trainer = SimpleNamespace(world_size=1)
    for average, equal in ((method.average, True), ("batch", False)):
        loss = method.training_step(read_tokens(MicroBatch(batch, batch), store, average), 0)
        assert torch.allclose(torch.autograd.grad(loss, weight)[0], weight.grad, atol=1e-6) == equal


@pytest.mark.parametrize("family", ["llava", "qwen2_vl"])
def test_cached_training_gives_the_head_of_training_through_the_whole_model(family, arguments, tmp_path, monkeypatch):
    """Some of these batches have nothing to forget, and some conversations have several turns."""
    path = tiny_data.write_instructions(tmp_path / "llava.json", range(1, 7))
    monkeypatch.setattr(epoch, "TOLERANCE", 1e-3)
    monkeypatch.setattr(epoch, "ALPHAS", (0.3,))
    ratio, _ = epoch.compare(
        *arguments(family), f"data.instructions={path}", "unlearn.batch_size=2"
    )  # fails if they differ
    assert ratio.size == "9 samples"
