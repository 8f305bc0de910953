import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText

from lit_hallu import apply_head
from lit_hallu.artifacts.edit_file import EditFile
from lit_hallu.artifacts.locating import open_trained
from lit_hallu.backbone.trainable import Trainable
from lit_hallu.datamodule import mining
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.export import export
from lit_hallu.fit import fit
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.methods.baselines import hadpo, less_is_more, nullu, povid, tuning
from lit_hallu.methods.baselines import pairs as pairs_module
from lit_hallu.methods.baselines.finetune import Lora
from lit_hallu.objects.lexicon import BUILTIN, Lexicon
from speed import whole_model
from tests import tiny_data, tiny_models
from tests.methods.building import logits_of, method_of

BASELINES = ("full", "lora", "less_is_more", "nullu", "hadpo", "povid")
QUICK = ["tune.rank=2", "drift.images=1", "data.max_val=2", "trainer.max_epochs=1"]
FAST = "unlearn.lr=3e-3"


@pytest.fixture
def exchange(pictures):
    return Exchange(Prompt(pictures[0], "Describe it."), (30, 31, 32))


@pytest.fixture
def povid_file(coco, tmp_path):
    def turns(answer):
        return [{"from": "human", "value": "<image>\nWhat is here?"}, {"from": "gpt", "value": answer}]

    answers = {"conversations": turns("There is a cat."), "rejected_conversations": turns("a bus and a dog")}
    names = [f"train2017/{number:012d}.jpg" for number in (1, 2, 3)] + ["val2017/000000000101.jpg"]
    (tmp_path / "povid.json").write_text(json.dumps([{"id": name, "image": name, **answers} for name in names]))
    return [f"data.preferences={tmp_path / 'povid.json'}", f"data.preference_images={coco}"]


@pytest.mark.parametrize("family", tiny_models.PARTS)
def test_every_method_changes_every_family(family, arguments, povid_file, exchange, tmp_path):
    for name in BASELINES:
        data = povid_file if name in ("nullu", "hadpo", "povid") else ["data.max_train=4", "data.retain_ratio=0"]
        if name == "less_is_more":  # a random model's own captions may have no true sentence
            data = [*data, "data.retain=references"]
        method, _, train = method_of(
            *arguments(family), *QUICK, FAST, *data, f"method={name}", "caption.max_new_tokens=12"
        )
        before = logits_of(method.backbone, exchange)
        after = logits_of(method.backbone.edited(train()), exchange)
        assert after.isfinite().all(), name
        assert (after - before).abs().max() > 1e-3, name
        assert torch.equal(logits_of(method.backbone, exchange), before), name


@pytest.mark.parametrize(("family", "rank"), [("qwen2_vl", None), ("llava", 2)])
@torch.no_grad()
def test_an_edit_file_and_its_export_are_the_trained_model(family, rank, backbone_of, exchange, tmp_path):
    backbone = backbone_of(family)
    untouched, model = logits_of(backbone, exchange), Trainable(backbone, rank, 2.0, 0)
    torch.testing.assert_close(model.logits([exchange])[0], untouched, atol=1e-4, rtol=0)
    for weight in model.weights.values():
        weight += 0.03 * torch.randn_like(weight)
    file = EditFile.of(backbone, tmp_path / "edit.safetensors", 1, [])
    file.write_changes(model.changes())
    edited, expected = backbone.edited(file), model.logits([exchange])[0]
    torch.testing.assert_close(logits_of(edited, exchange), expected, atol=1e-3, rtol=0)
    assert edited.states_key(exchange) != backbone.states_key(exchange)
    assert torch.equal(logits_of(backbone, exchange), untouched)

    plain = AutoModelForImageTextToText.from_pretrained(
        export(f"head={file.path}", "out=model", "cache=cache"), dtype=torch.float32
    )
    found = plain(**whole_model.teacher_forced(backbone.chat, exchange)).logits[0, -3:]
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["lora", "nullu", "hadpo"])
def test_fit_and_evaluate_agree_and_the_cost_is_reported(name, arguments, povid_file):
    results = fit(*arguments(), *QUICK, f"method={name}", *povid_file * (name != "lora"), *[FAST] * (name != "nullu"))
    assert results.metrics != results.baseline
    assert results.provenance["training"]["seconds"] > 0 < results.provenance["training"]["peak_bytes"]
    again = evaluate(*arguments()[1:], "data.max_val=2", f"head={results.folder}")
    assert (again.metrics, again.baseline) == (results.metrics, results.baseline)
    with pytest.raises(UserError, match="trained on images that would be scored"):
        evaluate(*arguments(), f"head={results.folder}", "data.val=train2017")


@pytest.mark.parametrize("average", ["sample", "batch"])
def test_a_step_follows_the_gradient_of_obliviates_loss(average, arguments, monkeypatch):
    method, _, train = method_of(
        *arguments(),
        "method=full",
        "data.retain=references",
        "data.max_train=5",
        "unlearn.batch_size=99",
        f"unlearn.average={average}",
        "trainer.max_epochs=1",
    )
    seen = {}
    monkeypatch.setattr(
        tuning.Tuning,
        "on_before_optimizer_step",
        lambda self, _: seen.update({name: weight.grad.clone() for name, weight in self.model.weights.items()}),
    )
    train()
    samples, model = method.mix.examples, whole_model.load(method.backbone)

    def of_answer(key):
        exchange = method.mix.exchanges[key]
        logits = model(**whole_model.teacher_forced(method.backbone.chat, exchange)).logits[0, -len(exchange.answer) :]
        return logits.log_softmax(1)[range(len(logits)), exchange.answer]

    retained = [torch.cat([of_answer(key) for key in sample.retain]) for sample in samples]
    forgotten = [of_answer(sample.forget)[list(sample.forget_at)] for sample in samples if sample.forget]

    def mean(parts):
        return torch.cat(parts).mean() if average == "batch" else sum(part.mean() for part in parts) / len(samples)

    (0.3 * mean(forgotten) - mean(retained)).backward()
    for name, weight in (*model.model.language_model.named_parameters(), ("lm_head.weight", model.lm_head.weight)):
        torch.testing.assert_close(seen[name], weight.grad, atol=1e-4, rtol=1e-3)


def test_tuning_resumes_to_the_same_weights(arguments, monkeypatch):
    given = [*arguments(), "method=lora", "data.max_train=5", "benchmarks=[]", "drift.images=1"]
    expected, step = open_trained(fit(*given, "out=whole").folder), tuning.Tuning.training_step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            tuning.Tuning, "training_step", lambda self, *rest: 1 / (1 - self.current_epoch) * step(self, *rest)
        )
        fit(*given, "out=broken")
    assert open_trained(fit(*given, "out=broken").folder).key == expected.key
    checkpoint = torch.load("whole/last.ckpt", weights_only=True)
    assert len(checkpoint["state_dict"].keys() - {"_extra_state"}) == len(load_file(expected.path))
    assert Lora.load_from_checkpoint("whole/last.ckpt").save_head("again.safetensors").key == expected.key
    assert Path("whole/adapter/adapter_config.json").exists()


@pytest.mark.parametrize("name", ["lora", "nullu"])
def test_an_edit_has_the_guard_too(name, arguments, povid_file):
    with pytest.raises(UserError, match="No epoch passed the guard"):
        fit(*arguments(), *QUICK, f"method={name}", *(povid_file * (name == "nullu")), "guard.min_length=99", "out=run")
    assert not Path("run/edit.safetensors").exists()


def test_without_instructions_the_text_to_learn_is_the_models_own(arguments):
    own, data, _ = method_of(*arguments(), "method=less_is_more")
    one_liners = own.with_options(retain="references")
    captions = {text for photo in data.train_photos for text in photo.captions}
    texts = [{own.backbone.chat.text(each.answer) for each in side.examples(data)[0]} for side in (own, one_liners)]
    assert texts[0] and not texts[0] & captions
    assert texts[1] and texts[1] <= captions


def test_less_is_more_hides_the_end_token_until_the_end():
    logits = torch.tensor([[1.0, 3.0, 4.0]] * 2).log()
    assert less_is_more.selective_nll(logits, (0, 2), end=2).tolist() == pytest.approx([math.log(4), math.log(2)])


def test_the_dpo_loss_and_povids_noisy_answer():
    assert float(hadpo.dpo_loss(torch.tensor(3.0), torch.tensor(-7.0), 0.1)) == pytest.approx(math.log(1 + 1 / math.e))
    clean = torch.tensor([[0.7, 0.2, 0.1], [0.5, 0.1, 0.4]]).log()
    assert float(povid.noisy_log_prob(clean, torch.tensor([[0.0, 1, 0], [0, 0, 1]]))) == pytest.approx(math.log(0.08))


@pytest.mark.parametrize("name", ["hadpo", "povid"])
def test_dpo_starts_at_ln_2_and_then_prefers_the_chosen_answer(name, arguments, povid_file, tmp_path):
    method, data, train = method_of(*arguments(), *QUICK, FAST, *povid_file, f"method={name}")
    pairs, backbone = method.examples(data)[0], method.backbone
    assert len(pairs) == 3  # the scored image is left out
    assert method.loss(Trainable(backbone, 2, 2.0, 0), pairs[0], pairs).item() == pytest.approx(
        math.log(2) / 3, abs=1e-4
    )

    def lead(model):
        chosen, rejected = (
            tuning.log_probs(logits_of(model, each), each.answer).sum() for each in (pairs[0].chosen, pairs[0].rejected)
        )
        return chosen - rejected

    assert lead(backbone.edited(train())) > lead(backbone)


def test_nullu_equals_its_formula_on_transformers_hidden_states(arguments, povid_file, tmp_path):
    method, data, train = method_of(*arguments(), *povid_file, "method=nullu", "tune.rank=2")
    file, backbone = train(), method.backbone
    assert method.history.details["layers"] == [2, 3]
    model, edited = (whole_model.load(backbone).requires_grad_(False) for _ in range(2))
    apply_head(edited, file.path)

    def mean(exchange):
        inputs = whole_model.teacher_forced(backbone.chat, replace(exchange, answer=(*exchange.answer, 0)))
        return model(**inputs, output_hidden_states=True).hidden_states[3][0].mean(0).numpy()

    directions = np.linalg.svd([mean(pair.rejected) - mean(pair.chosen) for pair in method.pairs(data)])[2][:2].T
    before, after = model.model.language_model.layers, edited.model.language_model.layers
    expected = (np.eye(64) - directions @ directions.T) @ before[2].mlp.down_proj.weight.numpy()
    np.testing.assert_allclose(after[2].mlp.down_proj.weight, expected, atol=1e-3)
    assert torch.equal(after[1].mlp.down_proj.weight, before[1].mlp.down_proj.weight)
    assert nullu.projection(torch.ones(1, 4), torch.ones(4, 3), 8)[0].shape == (4, 1)


def test_built_pairs_drop_the_false_sentences(arguments, tmp_path, monkeypatch):
    method, data, _ = method_of(*arguments(), "method=hadpo")
    chat, candidate = method.backbone.chat, data.corpus([]).candidates[0]
    monkeypatch.setattr(data, "train_lexicon", Lexicon.read(BUILTIN))
    true = f"There is a {min(candidate.reference.photo.boxes)}."
    texts = [f"{true} a horse. Yes", true, "a horse."]
    mined = [mining.mark(candidate, chat.answer(text)[:-1], chat, data.train_lexicon) for text in texts]
    monkeypatch.setattr(pairs_module, "mine", lambda *_: mined)
    (pair,) = method.pairs(data)
    assert (chat.text(pair.chosen.answer), chat.text(pair.rejected.answer)) == (f"{true} Yes", texts[0])
    assert chat.end_token not in pair.chosen.answer


def test_hadpos_files_are_read_as_its_authors_do(arguments, coco, tmp_path):
    (tmp_path / "vg/VG_100K").mkdir(parents=True)
    for number in (7, 8, 9):
        tiny_data.noise(5000 + number, (64, 48)).save(tmp_path / f"vg/VG_100K/{number}.jpg")
    listed = [
        {"image_id": n, "url": f"http://host/VG_100K/{n}.jpg", "coco_id": 101 if n == 9 else None} for n in (7, 8, 9)
    ]
    asked = {"image_id": 8, "question": "A dog?", "chosen": "No", "reject": "Yes", "answer": "no"}
    files = {
        "vg/image_data.json": listed,
        "desc.json": {str(n): {"chosen": ["a cat"], "rejected": ["a bus"]} for n in (7, 9)},
        "pope.json": [asked | {"correct": False}, asked | {"correct": True}],
        "odd.json": [asked | {"correct": False, "image_id": 5}],
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    command = [*arguments(), "method=hadpo", "data.preference_images=vg", "caption.prompt=Say."]
    found = method_of(*command, "data.preferences=[desc.json,pope.json]")[0].given
    expected = [("7.jpg", ("Say.",), "a cat", "a bus")] * 2 + [("8.jpg", ("A dog?",), "No", "Yes")]
    assert sorted((each.picture.path.name, each.turns, each.chosen, each.rejected) for each in found) == expected
    with pytest.raises(UserError, match=r"odd\.json, record 1,.*lacks its image 5"):
        method_of(*command, "data.preferences=odd.json")
    shutil.rmtree(tmp_path / "vg/VG_100K")
    with pytest.raises(UserError, match=r"7\.jpg is missing"):
        method_of(*command, "data.preferences=desc.json")


def test_what_cannot_work_is_refused_before_any_weights_load(arguments, passes):
    for name in ("full", "nullu"):
        with pytest.raises(UserError, match="cannot be quantised"):
            fit(*arguments(), f"method={name}", "model.quantize=nf4")
    with pytest.raises(UserError, match=r"data\.preferences does not apply"):
        fit(*arguments(), "data.preferences=any.json")
    assert passes == {"encode": 0, "read": 0}
