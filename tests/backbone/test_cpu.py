"""The CPU kernels give what torch's own give. The tiny models are too small for them, so their floors are lowered."""

import pytest
import torch
from torch.nn import functional as F

from lit_hallu.backbone import loader
from lit_hallu.backbone.cpu import acceleration, attention, products
from lit_hallu.backbone.cpu.llama_block import LlamaBlock
from lit_hallu.backbone.head import Head
from lit_hallu.backbone.interventions.hooks import Tap, tapped
from lit_hallu.backbone.interventions.low_rank import LowRank
from lit_hallu.backbone.loading.weights import choose_dtype
from lit_hallu.backbone.numerics import agrees
from lit_hallu.messages import Exchange, Prompt

pytestmark = pytest.mark.skipif(not products._has_onednn(), reason="needs oneDNN on x86")


@pytest.mark.parametrize("family", ["smolvlm", "llava_onevision", "qwen2_5_vl", "gemma3"])
def test_an_accelerated_model_gives_the_same_states(family, backbone_of, pictures, monkeypatch):
    def states(backbone):
        prompts = [Prompt(picture, "Describe it.") for picture in pictures]
        replies = backbone.generate(prompts, 5)
        return [
            backbone.store[backbone.states_key(Exchange(p, r.tokens))] for p, r in zip(prompts, replies, strict=True)
        ]

    calls, over_image = [], attention._over_image
    monkeypatch.setattr(products, "SMALL_WEIGHT", 0)
    monkeypatch.setattr(attention, "_LONG_IMAGE", range(999))
    monkeypatch.setattr(attention, "_over_image", lambda *arguments: calls.append(1) or over_image(*arguments))
    fast = states(backbone := backbone_of(family, "fast"))
    assert calls
    block = backbone.engine.sites.blocks[0]
    if family in ("smolvlm", "llava_onevision"):
        assert "_joined" in vars(block.forward.gate_up)
    else:
        assert "packed" in vars(block.mlp.up_proj._multiply)
    fused = family != "qwen2_5_vl" and torch.backends.cpu.get_cpu_capability() != "AVX2"
    assert any(type(each) is acceleration._GeluLinear for each in backbone.engine.model.modules()) == fused
    monkeypatch.setattr(loader, "accelerate", lambda _: None)
    monkeypatch.setattr(products, "SMALL_WEIGHT", 2**30)
    torch.testing.assert_close(fast, states(backbone_of(family, "usual")), atol=2e-4, rtol=1e-3)


@pytest.fixture(params=["smolvlm", "llava_onevision"])
def llama_engine(request, backbone_of, monkeypatch):
    """In bf16, where another order of operations would round otherwise. Norms and biases start as constants."""
    if not products.has_bf16():
        pytest.skip("needs bf16 instructions")
    monkeypatch.setattr(products, "SMALL_WEIGHT", 0)
    engine = backbone_of(request.param, dtype="bfloat16").engine
    torch.manual_seed(0)
    for weight in engine.sites.language.parameters():
        if weight.ndim == 1:
            weight.data += torch.randn_like(weight) / 4
    return engine


@torch.no_grad()
def test_our_llama_block_rounds_as_transformers_does(llama_engine):
    language, ids = llama_engine.sites.language, torch.randint(50, (3, 9))
    ours = language(input_ids=ids).last_hidden_state
    for block in language.layers:
        assert type(vars(block).pop("forward")) is LlamaBlock
    assert torch.equal(ours, language(input_ids=ids).last_hidden_state)


@torch.no_grad()
@pytest.mark.parametrize("side", ["input", "output", "forward"])
def test_a_tap_on_any_module_of_a_llama_block_runs(llama_engine, side):
    language, ids = llama_engine.sites.language, torch.randint(50, (3, 9))
    expected, seen = language(input_ids=ids).last_hidden_state, []

    def around(forward, *arguments, **options):
        seen.append(1)
        return forward(*arguments, **options)

    for count, module in enumerate(language.layers[0].modules(), 1):
        with tapped([Tap(module, side, around if side == "forward" else seen.append)]):
            assert torch.equal(language(input_ids=ids).last_hidden_state, expected)
        assert len(seen) == count


@torch.no_grad()
@pytest.mark.parametrize(("step", "edits"), [(1, 1), (2, 1), (1, 2)])
def test_a_llama_block_runs_edits_of_all_or_some_layers_and_edits_on_edits(llama_engine, step, edits):
    language, ids = llama_engine.sites.language, torch.randint(50, (3, 9))
    layers = [each for each in language.modules() if isinstance(each, torch.nn.Linear)][::step]

    def factors(layer):
        return (torch.randn(size).bfloat16() / 8 for size in ((layer.out_features, 2), (2, layer.in_features)))

    def states(taps):
        with tapped(taps):
            return language(input_ids=ids).last_hidden_state

    both = [[Tap(layer, "forward", LowRank(*factors(layer))) for layer in layers * edits] for _ in range(2)]
    ours = list(map(states, [*both, []]))
    for block in language.layers:
        del block.forward
    torch.testing.assert_close(ours, list(map(states, [*both, []])))
    assert not agrees(ours[0], ours[2])


@pytest.mark.parametrize("new", [1, 9])
def test_attention_without_a_mask_is_causal(new):
    torch.manual_seed(0)
    query, key, value = (torch.randn(2, 2, tokens, 16).bfloat16() for tokens in (new, 9, 9))
    ours, _ = attention.attend(torch.nn.Identity(), query, key, value, None)
    expected = F.scaled_dot_product_attention(query, key, value, is_causal=new > 1)
    torch.testing.assert_close(ours.transpose(1, 2), expected, atol=0.03, rtol=0.02)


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
    ours = attention._few_tokens(query, key, value, mask, 0.25).transpose(1, 2)
    assert (ours - exact).norm() < 1.5 * (fused - exact).norm()
    assert attention._few_tokens(query, key, value, torch.zeros_like(mask), 0.25).isfinite().all()


@pytest.mark.parametrize("shift", [0, 25, -25, 40, 60, -60, 200, -200])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_over_an_image_holds_for_scores_of_any_size(shift, dtype):
    if dtype == torch.bfloat16 and not products.has_bf16():
        pytest.skip("needs bf16 instructions")
    torch.manual_seed(0)
    query, key, value = (torch.randn(1, 2, 300, 16).to(dtype) for _ in range(3))
    query[..., 0], key[..., 0] = 0, 4
    query[0, 1, 7, 0] = shift  # moves all of one row's scores
    exact = F.scaled_dot_product_attention(query.double(), key.double(), value.double())
    eager = (query @ key.mT / 4).softmax(3) @ value
    ours = attention._over_image(query, key, value, 0.25).transpose(1, 2)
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


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("trained", [0, 1e-3, 0.1])
def test_decoding_in_bf16_picks_from_what_fp32_logits_would(trained, count):
    torch.manual_seed(0)
    weight, states = torch.randn(2048, 64).bfloat16(), torch.randn(2000, 64).bfloat16()
    head = Head(weight.float() + trained * torch.randn(2048, 64), scale=0.5, cap=30.0)
    expected = head(states).topk(count)
    assert not torch.equal(F.linear(states, head.weight.bfloat16()).topk(count).indices, expected.indices)
    ours = torch.cat([head.largest_exact(rows, count) for rows in states.split(2)])
    assert not torch.allclose(ours, head(states), atol=1e-3)
    torch.testing.assert_close(ours.topk(count), expected)


def test_a_change_that_bf16_rounds_away_still_decides_between_logits_near_zero():
    weight = torch.tensor([[256.9, 256.0], [0.5, 0.0], [-9.0, 0.0]])  # logits 0.9, 0.5 and -9
    assert Head(weight).largest_exact(torch.tensor([[1.0, -1.0]]).bfloat16()).argmax() == 0


def test_auto_is_bf16_only_where_the_cpu_has_it(monkeypatch):
    for native, dtype in ((True, torch.bfloat16), (False, torch.float32)):
        monkeypatch.setattr("lit_hallu.backbone.loading.weights.has_bf16", lambda native=native: native)
        assert choose_dtype("auto", torch.device("cpu")) == dtype
