import shutil
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForImageTextToText

from lit_hallu import apply_head
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.decoding.candidates import Checked
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.files import read_json, read_records, write_json
from lit_hallu.fit import fit
from lit_hallu.messages import Prompt
from lit_hallu.methods.baselines.tuning import log_probs
from lit_hallu.methods.distill import Distill, rate
from lit_hallu.objects.open_vocabulary import find_objects
from lit_hallu.reporting.finished import Run
from speed import whole_model
from tests.methods.building import logits_of, method_of

DISTILL = ["method=distill", "verify.method=tests.methods.test_distill.NoDogs", "unlearn.lr=3e-3", "tune.rank=2"]
DISTILL += ["guard.max_repetition_rise=100", "trainer.max_epochs=1"]


class NoDogs(Verifier):
    def confidences(self, queries):
        return [float(not {"dog", "cat", "bus"} & set(query.mention.word.split())) for query in queries]


def test_a_sentence_is_rated_by_the_objects_that_it_brings_in(backbone_of):
    backbone, text = backbone_of("llava"), "A man on a bench. A dog is near the man. The dog is brown."
    reply = backbone.reply(backbone.chat.answer(text))
    caption = Checked(reply, find_objects(text), {"man": 1.0, "bench": 0.9, "dog": 0.25})
    places, rewards = zip(*rate(Prompt(None, ""), caption, backbone.chat, 4).sentences, strict=True)
    assert rewards == pytest.approx([1 + 0.9 - 0.4, 0.25 - 3, 0])
    assert backbone.chat.text([reply.tokens[at] for at in places[1]]) == "A dog is near the man."


def test_doubted_sentences_become_less_likely_and_every_file_holds_the_gain(arguments, tiny):
    method, _, train = method_of(*arguments(), *DISTILL)
    file, backbone = train(), method.backbone
    edited, changes = backbone.edited(file), []
    for example in method.train_set.examples:
        before, after = (
            log_probs(logits_of(each, example.exchange), example.exchange.answer) for each in (backbone, edited)
        )
        changes += [float((after - before)[places].sum()) for places, reward in example.sentences if reward < -1]
    assert sum(change < 0 for change in changes) > 0.8 * len(changes)

    exchange = method.train_set.examples[0].exchange
    expected, inputs = logits_of(edited, exchange), whole_model.teacher_forced(backbone.chat, exchange)
    assert not torch.allclose(expected, method.model.logits([exchange])[0], atol=1e-2)
    adapted = PeftModel.from_pretrained(AutoModelForImageTextToText.from_pretrained(tiny("llava")), "distill/adapter")
    torch.testing.assert_close(adapted(**inputs).logits[0, -len(expected) :], expected, atol=2e-3, rtol=0)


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
