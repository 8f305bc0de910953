import random
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest
import torch
from peft import PeftModel
from torch.nn import functional as F
from transformers import AutoModelForImageTextToText

from lit_hallu import apply_head
from lit_hallu.benchmarks.questions.yes_no import ONE_WORD
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.claims import find_claims
from lit_hallu.decoding.candidates import Checked
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.files import read_json, read_records, write_json
from lit_hallu.fit import fit
from lit_hallu.messages import Prompt
from lit_hallu.methods.agreement import QUESTIONS
from lit_hallu.methods.baselines.tuning import log_probs
from lit_hallu.methods.distill import Distill, rate
from lit_hallu.methods.drift import PROMPTS
from lit_hallu.methods.guard import OTHER_PROMPTS
from lit_hallu.methods.retention import retained_prompt, yes_no_questions
from lit_hallu.reporting.finished import Run
from speed import whole_model
from tests.methods.building import logits_of, method_of

DISTILL = ["method=distill", "verify.method=tests.methods.test_distill.NoDogs", "unlearn.lr=3e-3", "tune.rank=2"]
DISTILL += ["guard.max_repetition_rise=100", "trainer.max_epochs=1"]


class NoDogs(Verifier):
    def confidences(self, queries):
        return [float(not {"dog", "cat", "bus"} & set(query.mention.word.split())) for query in queries]


def test_a_claim_is_rated_on_its_own_words_and_a_sentence_without_one_costs(backbone_of):
    backbone, text = backbone_of("llava"), "A man is near a brown dog. There is no cat. A man is near a brown dog."
    risks = {"man": 0.0, "near a brown dog": 0.5, "brown": 0.1, "dog": 0.75, "cat": 0.0}
    claims = [replace(each, risk=risks[each.word], weight=0.25 if each.about else 1) for each in find_claims(text)]
    caption = Checked(backbone.reply(backbone.chat.answer(text)), [], {}, claims=claims)
    spans = rate(Prompt(None, ""), caption, backbone.chat, 4).spans
    rewards = {backbone.chat.text([caption.reply.tokens[at] for at in places]): reward for places, reward in spans}
    expected = {"man": 1, "near a brown dog": -0.375, "brown": 0.125, "dog": -2.75}
    assert rewards == pytest.approx(expected | {"There is no cat.": -1, "A man is near a brown dog.": -1})


def test_doubted_claims_become_less_likely_and_other_replies_move_least(arguments, tiny):
    method, _, train = method_of(*arguments(), *DISTILL)
    file, backbone = train(), method.backbone
    edited, changes, retained = backbone.edited(file), [], []
    for example in method.train_set.examples:
        before, after = (
            log_probs(logits_of(each, example.exchange), example.exchange.answer) for each in (backbone, edited)
        )
        changes += [float((after - before)[places].sum()) for places, reward in example.spans if reward < -1]
        retained += [] if example.spans or example.yes is not None else (after - before).abs().tolist()
    assert sum(change < 0 for change in changes) > 0.8 * len(changes)
    assert fmean(retained) < -fmean(changes) / 2
    assert {name.split(".")[1] for name in file.factors()} == {"2", "3"}

    exchange = method.train_set.examples[0].exchange
    expected, inputs = logits_of(edited, exchange), whole_model.teacher_forced(backbone.chat, exchange)
    adapted = PeftModel.from_pretrained(AutoModelForImageTextToText.from_pretrained(tiny("llava")), "distill/adapter")
    torch.testing.assert_close(adapted(**inputs).logits[0, -len(expected) :], expected, atol=2e-3, rtol=0)


def test_yes_no_questions_ask_about_the_most_doubted_object_and_teach_the_checkers_answer(arguments):
    risks = {"red": 0.9, "bus": 0.1, "dog": 0.75, "cat": 1.0}
    claims = [replace(each, risk=risks[each.word]) for each in find_claims("A red bus. A dog. There is no cat.")]
    for seed in range(20):
        asked = yes_no_questions(None, claims, random.Random(seed))
        assert [chance for prompt, chance in asked.items() if "dog" in prompt.text] == [0.25] * 3
        assert not any("cat" in prompt.text for prompt in asked)
    assert not yes_no_questions(None, [], random.Random(0))

    method, _, train = method_of(*arguments(), *DISTILL, "trainer.max_epochs=3")
    backbone, file = method.backbone, train()
    taught, wrong = [each for each in method.train_set.examples if each.yes is not None], []
    for model in (backbone, backbone.edited(file)):
        margins = torch.stack([-logits_of(model, each.exchange)[0, backbone.chat.yes_no].diff()[0] for each in taught])
        wrong.append(F.binary_cross_entropy_with_logits(margins, torch.tensor([each.yes for each in taught])))
    assert wrong[1] < 0.95 * wrong[0]


def test_retained_prompts_ask_about_the_photos_own_objects_and_are_not_the_guards():
    asked = {retained_prompt(None, find_claims("A red bus."), random.Random(seed)).text for seed in range(300)}
    questions = {text.removesuffix(f"\n{ONE_WORD}") for text in asked}
    assert {"What color is the bus?", "What does the photo show?"} <= questions
    for kinds in (OTHER_PROMPTS, PROMPTS, QUESTIONS):
        assert questions.isdisjoint(text for texts in kinds.values() for text in texts)


def test_the_verifier_calibrates_itself_on_the_training_photos_alone(arguments, monkeypatch):
    seen = []
    monkeypatch.setattr(NoDogs, "calibrated_on", lambda self, pictures: seen.extend(pictures) or self)
    method, _, train = method_of(*arguments(), *DISTILL)
    train()
    assert set(seen) == {example.exchange.prompt.picture for example in method.train_set.examples}


def test_tilt_follows_on_top_and_one_file_holds_both(arguments, tiny, passes):
    command = [*arguments(), *DISTILL, "then=tilt", "tilt.strengths=[4]", "drift.images=1", "out=run"]
    results = fit(*command)
    assert results.provenance["training"]["title"] == "Distill, then Tilt"
    plain, reloaded = evaluate(*arguments()), evaluate(*arguments(), "head=run")
    assert results.baseline == plain.metrics
    assert reloaded.metrics == results.metrics != evaluate(*arguments(), "head=run/first").metrics
    assert [Run.open(each.folder).meets_verifier for each in (plain, results, reloaded)] == [False, True, True]
    assert "Distill, then Tilt" in Path("run/README.md").read_text()
    first, both = (
        apply_head(AutoModelForImageTextToText.from_pretrained(tiny("llava")), each) for each in ("run/first", "run")
    )
    differing = [name for name, value in both.state_dict().items() if not torch.equal(value, first.state_dict()[name])]
    assert differing == ["lm_head.weight"]
    passes.update(encode=0, read=0)
    assert (fit(*command).metrics, passes) == (results.metrics, {"encode": 0, "read": 0})
    with pytest.raises(UserError, match="then= must train a head"):
        fit(*arguments(), "then=tilt")


def test_edited_annotations_resume_no_head_that_was_trained_on_them(arguments, coco, tmp_path, monkeypatch):
    root = shutil.copytree(coco, tmp_path / "own")
    command = [*arguments(), f"data.root={root}", *DISTILL, "then=tilt", "out=run"]
    monkeypatch.setattr(Distill, "examples", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit(*command)
    annotations = read_json(path := root / "annotations/instances_train2017.json")
    annotations["annotations"].pop()
    write_json(path, annotations)
    with pytest.raises(UserError, match="differs in the training data of then="):
        fit(*command)


def test_photos_without_labels_are_enough(arguments, coco):
    unlabelled = [each for each in arguments() if not each.startswith("data.root")]
    results = fit(*unlabelled, *DISTILL, f"data.images={coco / 'train2017'}", "drift.images=1", "out=run")
    assert "model-labelled" in str(results)
    assert len(read_records(Path("run/mined.jsonl"))) == 3 * 10
