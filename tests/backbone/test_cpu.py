"""The CPU kernels give what torch's own give. The tiny models are too small for them, so their floors are lowered."""

import pytest
import torch
from torch.nn import functional as F

from lit_hallu.backbone import cpu_kernels as cpu
from lit_hallu.backbone import loader
from lit_hallu.backbone.head import Head
from lit_hallu.backbone.loading.weights import choose_dtype
from lit_hallu.messages import Exchange, Prompt

pytestmark = pytest.mark.skipif(not cpu._has_onednn(), reason="needs oneDNN on x86")


@pytest.mark.parametrize("family", ["smolvlm", "qwen2_5_vl", "gemma3"])
def test_an_accelerated_model_gives_the_same_states(family, backbone_of, pictures, monkeypatch):
    def states(backbone):
        prompts = [Prompt(picture, "Describe it.") for picture in pictures]
        replies = backbone.generate(prompts, 5)
        return [
            backbone.store[backbone.states_key(Exchange(p, r.tokens))] for p, r in zip(prompts, replies, strict=True)
        ]

    calls, over_image = [], cpu._over_image
    monkeypatch.setattr(cpu, "_SMALL_WEIGHT", 0)
    monkeypatch.setattr(cpu, "_LONG_IMAGE", range(999))
    monkeypatch.setattr(cpu, "_over_image", lambda *arguments: calls.append(1) or over_image(*arguments))
    fast = states(backbone := backbone_of(family, "fast"))
    assert calls
    assert "packed" in vars(backbone.engine.sites.language.layers[0].mlp.up_proj._multiply)
    fused = family != "qwen2_5_vl" and torch.backends.cpu.get_cpu_capability() != "AVX2"
    assert any(type(each) is cpu._GeluLinear for each in backbone.engine.model.modules()) == fused
    monkeypatch.setattr(loader, "accelerate", lambda _: None)
    monkeypatch.setattr(cpu, "_SMALL_WEIGHT", 2**30)
    torch.testing.assert_close(fast, states(backbone_of(family, "usual")), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("new", [1, 7])
def test_attention_from_few_tokens_in_bf16_is_as_close_as_the_fused_kernel(new):
    torch.manual_seed(0)
    query, key, value = (
        3 * torch.randn(4, heads, tokens, 16).bfloat16() for heads, tokens in ((6, new), (2, 50), (2, 50))
    )
    mask = torch.rand(4, 1, new, 50) > 0.3
    exact, fused = (
        F.scaled_dot_product_attention(*(each.to(dtype) for each in (query, key, value)), mask, enable_gqa=True)
        for dtype in (torch.float32, torch.bfloat16)
    )
    ours = cpu._few_tokens(query, key, value, mask, 0.25).transpose(1, 2)
    assert (ours - exact).norm() < 1.5 * (fused - exact).norm()
    assert cpu._few_tokens(query, key, value, torch.zeros_like(mask), 0.25).isfinite().all()


@pytest.mark.parametrize("shift", [0, 25, -25, 40, 60, -60, 200, -200])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_over_an_image_holds_for_scores_of_any_size(shift, dtype):
    if dtype == torch.bfloat16 and not cpu.has_bf16():
        pytest.skip("needs bf16 instructions")
    torch.manual_seed(0)
    query, key, value = (torch.randn(1, 2, 300, 16).to(dtype) for _ in range(3))
    query[..., 0], key[..., 0] = 0, 4
    query[0, 1, 7, 0] = shift  # moves all of one row's scores
    exact = F.scaled_dot_product_attention(query.double(), key.double(), value.double())
    eager = (query @ key.mT / 4).softmax(3) @ value
    ours = cpu._over_image(query, key, value, 0.25).transpose(1, 2)
    assert (ours - exact).norm() < 1.5 * (eager - exact).norm() + 1e-4


def test_a_large_head_gives_the_same_logits_and_keeps_its_gradient():
    weight, bias, states = torch.randn(2048, 64), torch.randn(2048), torch.randn(3, 5, 64)[:, 1:3]
    torch.testing.assert_close(Head(weight, bias)(states), F.linear(states, weight, bias), atol=1e-4, rtol=0)
    Head(weight.requires_grad_(), bias)(states).sum().backward()
    torch.testing.assert_close(weight.grad[0], states.sum((0, 1)))


def test_a_frozen_head_passes_gradients_to_its_states():
    weight, states = torch.randn(2048, 64), torch.randn(5, 64, requires_grad=True)
    Head(weight)(states).square().sum().backward()
    torch.testing.assert_close(states.grad, 2 * states @ weight.T @ weight, atol=0.1, rtol=1e-4)


@pytest.mark.parametrize("trained", [0, 1e-3])
def test_greedy_decoding_in_bf16_picks_what_fp32_logits_would(trained):
    torch.manual_seed(0)
    weight, states = torch.randn(2048, 64).bfloat16(), torch.randn(2000, 64).bfloat16()
    head = Head(weight.float() + trained * torch.randn(2048, 64), scale=0.5, cap=30.0)
    expected = head(states).argmax(1)
    assert not torch.equal(F.linear(states, weight).argmax(1), expected)
    assert torch.equal(head.for_argmax(states).argmax(1), expected)


def test_auto_is_bf16_only_where_the_cpu_has_it(monkeypatch):
    for native, dtype in ((True, torch.bfloat16), (False, torch.float32)):
        monkeypatch.setattr("lit_hallu.backbone.loading.weights.has_bf16", lambda native=native: native)
        assert choose_dtype("auto", torch.device("cpu")) == dtype
