"""A tiny model learns to name what it sees. A false object is then planted in its head, for the methods to remove."""

import json

import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText

from lit_hallu import VLM, Guard, HalluDataModule, Obliviate, Tilt
from lit_hallu.methods.obliviate import method as obliviate
from lit_hallu.methods.tilt import objects
from tests import tiny_data
from tests.test_library import trainer_of

COLOURS = {"dog": "red", "cat": "blue"}
PROMPT = "Describe."


@pytest.fixture(scope="module")
def planted(tiny, tmp_path_factory):
    """A model and photos. Each shows a dog or a cat, a bench and a clock; the model calls the bench a pizza."""
    root = tmp_path_factory.mktemp("planted")
    for split, ids in (("train", range(24)), ("val", range(100, 108))):
        (root / split).mkdir()
        rows = [{"file_name": f"{n}.png", "objects": [list(COLOURS)[n % 2], "bench", "clock"]} for n in ids]
        rows[0]["objects"] += ["pizza"] * (split == "train")  # so that the class is annotated
        for number, row in zip(ids, rows, strict=True):
            colour = Image.new("RGB", (32, 32), COLOURS[row["objects"][0]])
            Image.blend(tiny_data.noise(number, (32, 32)), colour, 0.6).save(root / split / row["file_name"])
        (root / split / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))

    chat = VLM.from_pretrained(tiny("llava"), cache=root / "cache").backbone.chat
    model = AutoModelForImageTextToText.from_pretrained(tiny("llava"))
    prompts = [chat.inputs(Image.open(root / f"train/{n}.png"), [PROMPT]) for n in range(8)]
    answers = torch.tensor([chat.answer(f"a {list(COLOURS)[n % 2]}. bench. clock.") for n in range(8)])
    ids = torch.cat([torch.cat([each["input_ids"] for each in prompts]), answers], 1)
    (bench,), (pizza,) = chat.within_sentence("bench"), chat.within_sentence("pizza")
    ids[:4][ids[:4] == bench] = pizza  # so that it can go on after either word
    pixels, optimizer = (
        torch.cat([each["pixel_values"] for each in prompts]),
        torch.optim.Adam(model.parameters(), 3e-3),
    )
    for _ in range(60):
        logits = model(input_ids=ids, pixel_values=pixels).logits[:, -answers.shape[1] - 1 : -1]
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), answers.flatten(), label_smoothing=0.02).backward()
        optimizer.step()
    with torch.no_grad():
        model.lm_head.weight[pizza] = 1.05 * model.lm_head.weight[bench]
    return VLM(model, chat.processor, cache=root / "cache"), root


def captions_after(module, planted):
    vlm, root = planted
    data = HalluDataModule(vlm, root=root, benchmarks=[], prompt=PROMPT, max_new_tokens=12)
    photos = sorted((root / "val").glob("*.png"))
    assert vlm.caption(photos, 12, PROMPT) == ["a dog. pizza. clock.", "a cat. pizza. clock."] * 4
    trainer_of().fit(module, datamodule=data)
    return vlm.caption(photos, 12, PROMPT, head=module)


METHODS = {
    "obliviate": (lambda vlm: Obliviate(vlm, alpha=2.5, lr=1e-3, guard=Guard(share=0.2)), obliviate, "weighted_nll"),
    "tilt": (lambda vlm: Tilt(vlm, strengths=[4]), objects, "tilt_loss"),
}


@pytest.mark.parametrize("name", METHODS)
def test_the_false_object_goes_and_the_true_ones_stay(name, planted):
    assert captions_after(METHODS[name][0](planted[0]), planted) == ["a dog. bench. clock.", "a cat. bench. clock."] * 4


@pytest.mark.parametrize("name", METHODS)
def test_with_the_sign_flipped_it_stays(name, planted, monkeypatch):
    """So the test above would fail."""
    make, home, loss = METHODS[name]
    usual = getattr(home, loss)
    flipped = {
        "obliviate": lambda head, states, tokens, weights, scratch: usual(head, states, tokens, weights.abs(), scratch),
        "tilt": lambda shifted, untouched, rewards: usual(shifted, untouched, -rewards),
    }
    monkeypatch.setattr(home, loss, flipped[name])
    monkeypatch.setattr(Guard, "faults", lambda *_: [])
    monkeypatch.setattr(Guard, "other_faults", lambda *_: [])
    vlm = VLM(planted[0].backbone.source.model, planted[0].backbone.chat.processor, cache="own")  # no cached solution
    assert all("pizza" in caption for caption in captions_after(make(vlm), (vlm, planted[1])))
