"""Every family must give, through our cache and batches, what plain transformers gives."""

import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from lit_hallu.artifacts.locating import open_trained
from lit_hallu.backbone.pooled_states import cache_layers
from lit_hallu.export import export
from lit_hallu.fit import fit
from lit_hallu.messages import Exchange, Prompt
from tests.tiny_models import FALLBACK, FAMILIES, LAYERS, RECENT

pytestmark = pytest.mark.parametrize("family", [*FAMILIES, "gemma3", *RECENT])

QUESTIONS = ["Is there a dog?", "Please describe this image in detail, with the cat and the bus.", "Is it?"]
CLOSE = {"atol": 2e-4, "rtol": 1e-3}


def plain_inputs(folder, prompt):
    messages = [
        {"role": ("user", "assistant")[at % 2], "content": [{"type": "text", "text": text}]}
        for at, text in enumerate(prompt.turns)
    ]
    if prompt.picture:
        messages[0]["content"].insert(0, {"type": "image", "image": prompt.picture.open()})
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
    processor = AutoProcessor.from_pretrained(folder)
    options |= {"enable_thinking": False} if "enable_thinking" in processor.chat_template else {}
    return processor.apply_chat_template(messages, **options)


@torch.no_grad()
def plain_logits(folder, exchange):
    """One whole forward pass: the logits that predict each token of the answer."""
    inputs = plain_inputs(folder, exchange.prompt)
    answer = torch.tensor([exchange.answer[:-1]], dtype=torch.long)
    shape = inputs["input_ids"].shape
    for name, value in inputs.items():
        if value.shape == shape:
            tail = answer if name == "input_ids" else torch.full_like(answer, name == "attention_mask")
            inputs[name] = torch.cat([value, tail], 1)
    return AutoModelForImageTextToText.from_pretrained(folder)(**inputs).logits[0, -len(exchange.answer) :]


def test_cached_states_times_the_head_are_the_models_logits(family, tiny, backbone_of, pictures):
    """One batch mixes image sizes, prompts that share a prefix, a history, and a prompt without an image."""
    backbone = backbone_of(family)
    prompts = [Prompt(pictures[0], question) for question in QUESTIONS]
    prompts += [Prompt(pictures[3], "And a cat?", ("Is there a dog?", "No")), Prompt(None, "Name a pet.")]
    exchanges = [Exchange(prompt, backbone.chat.answer("a dog " * (at + 1))) for at, prompt in enumerate(prompts)]
    for exchange, key in zip(exchanges, backbone.cache_states(exchanges), strict=True):
        logits = backbone.head(backbone.store[key]["states"])
        torch.testing.assert_close(logits, plain_logits(tiny(family), exchange), **CLOSE)
    assert bool(backbone.loader.fallback) == (family in FALLBACK), backbone.loader.fallback


def test_batched_decoding_equals_plain_generate_row_by_row(family, tiny, backbone_of, pictures):
    backbone, model = backbone_of(family), AutoModelForImageTextToText.from_pretrained(tiny(family))
    prompts = [Prompt(picture, question) for picture in pictures[:3] for question in QUESTIONS]
    replies = backbone.generate(prompts, 24)
    assert len({reply.tokens for reply in replies}) > 3
    for prompt, reply in zip(prompts, replies, strict=True):
        inputs = plain_inputs(tiny(family), prompt)
        plain = model.generate(**inputs, max_new_tokens=24, output_logits=True, return_dict_in_generate=True)
        assert list(reply.tokens) == plain.sequences[0, inputs["input_ids"].shape[1] :].tolist()
        states = backbone.store[backbone.states_key(Exchange(prompt, reply.tokens))]["states"]
        torch.testing.assert_close(backbone.head(states), torch.cat(plain.logits), **CLOSE)
        yes, no = plain.logits[0][0, backbone.chat.yes_no]
        assert reply.margin == pytest.approx(float(yes - no), abs=1e-3)


def test_batch_size_and_earlier_calls_change_nothing(family, backbone_of, pictures):
    prompts = [Prompt(picture, question) for picture, question in zip(pictures[1:], QUESTIONS, strict=True)] * 2
    together = backbone_of(family, "together").generate(prompts, 12)
    single = backbone_of(family, "single", batch_size=1)
    single.chat.tokenizer.padding_side = "left"
    single.generate([Prompt(pictures[0], QUESTIONS[1] * 3)], 5)
    for alone, batched in zip(single.generate(prompts[::-1], 12)[::-1], together, strict=True):
        assert (alone.tokens, alone.margin) == (batched.tokens, pytest.approx(batched.margin, abs=1e-3))


def test_an_answer_is_tokenised_as_the_model_would_say_it(family, backbone_of):
    chat = backbone_of(family).chat
    tokens = chat.answer(" There is a dog. ")
    assert chat.text(tokens) == "There is a dog."
    assert [token in chat.stop_tokens for token in tokens] == [False] * (len(tokens) - 1) + [True]
    assert [chat.text([token]) for token in chat.yes_no] == ["Yes", "No"]


def test_fit_runs_through_and_its_export_has_the_same_logits(family, tiny, arguments, backbone_of, pictures, tmp_path):
    results = fit(*arguments(family), "data.max_train=8", "data.max_val=2", "trainer.max_epochs=1")
    backbone = backbone_of(family)
    weight = backbone.trained(open_trained(results.folder)).weight
    assert (weight - backbone.head.weight).abs().max() > 1e-3

    folder = export(f"head={results.folder}", "out=exported", f"cache={tmp_path / 'cache'}")
    exchange = Exchange(Prompt(pictures[1], QUESTIONS[0]), backbone.chat.answer("a cat and a dog"))
    states = backbone.store[backbone.cache_states([exchange])[0]]["states"]
    torch.testing.assert_close(plain_logits(folder, exchange), backbone.head.with_weight(weight)(states), **CLOSE)
    before, after = (AutoModelForImageTextToText.from_pretrained(f).state_dict() for f in (tiny(family), folder))
    assert [name for name in before if not torch.equal(before[name], after[name])] == ["lm_head.weight"]


@torch.no_grad()
def test_hooks_pool_every_layers_hidden_states(family, tiny, backbone_of, pictures):
    backbone, model = backbone_of(family), AutoModelForImageTextToText.from_pretrained(tiny(family))
    prompts = [Prompt(pictures[0], question) for question in QUESTIONS] + [Prompt(pictures[3], QUESTIONS[0])]
    for prompt, key in zip(prompts, cache_layers(backbone, prompts), strict=True):
        pooled, inputs = backbone.store[key], plain_inputs(tiny(family), prompt)
        assert {pooled[name].shape for name in ("image", "text", "last", "lens")} == {(LAYERS + 1, 64)}
        assert pooled["encoder"].shape == (32,)
        output = model(**inputs, output_hidden_states=True)
        states = torch.cat(output.hidden_states[:-1])  # the last entry has been through the final norm
        image = (inputs["input_ids"][0] == backbone.chat.image_token).nonzero()[:, 0]
        expected = {
            "image": states[:, image].mean(1),
            "text": states[:, image[-1] + 1 :].mean(1),
            "last": states[:, -1],
        }
        if family == "qwen3_vl":  # its hidden_states lack the image features that it adds after layers 1 and 2
            expected["image"][1:3] = pooled["image"][1:3]
        torch.testing.assert_close({name: pooled[name][:-1] for name in expected}, expected, **CLOSE)
        torch.testing.assert_close(backbone.head(pooled["lens"][-1]), output.logits[0, -1], **CLOSE)
