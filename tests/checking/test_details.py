"""Checking the claims that are no objects: with a fitted model, a served one, and one that calibrates itself."""

import math
from dataclasses import dataclass

import pytest
import torch
import transformers as tf

from lit_hallu import VLM
from lit_hallu.backbone.helpers import BoxScorer
from lit_hallu.calibrate import calibrate
from lit_hallu.check import check
from lit_hallu.checking import signals
from lit_hallu.checking.checker import Checker
from lit_hallu.checking.fits import Fit
from lit_hallu.checking.regressions import Wording
from lit_hallu.checking.served import Served
from lit_hallu.checking.texts import check_texts
from lit_hallu.claims import false_rate, find_claims
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.files import read_json, write_records
from lit_hallu.messages import Reply
from tests import tiny_data, tiny_helpers
from tests.servers.mock_servers import completion, server, text_of  # noqa: F401

TEXT = "A red bus is parked on the left. A man is standing."
NOUNS = ("bus", "dog", "cup", "cat", "bed", "car", "kite", "horse", "boat", "clock")


@dataclass(eq=False, kw_only=True)
class ByQuestion(Checker):
    """Says yes, unless the question has one of these words."""

    def confidences(self, queries):
        return [0.2 if {"red?", "dog"} & set(query.question.split()) else 0.9 for query in queries]


def test_a_denial_is_doubted_where_its_opposite_would_not_be(backbone_of, pictures):
    (claims,) = check_texts(
        backbone_of("llava"), pictures[:1], ["A red bus. There is no dog, and no cat."], ByQuestion()
    )
    assert [(claim.statement, claim.invented) for claim in claims] == [
        ("The bus is red.", True),
        ("There is a bus.", False),
        ("There is no dog.", False),
        ("There is no cat.", True),
    ]


def test_the_details_of_an_invented_object_are_no_further_errors(backbone_of, pictures):
    (claims,) = check_texts(backbone_of("llava"), pictures[:1], ["A red dog, and a bus."], ByQuestion())
    assert [claim.invented for claim in claims] == [True, True, False]
    assert false_rate(claims) == 50


def test_kinds_and_questions_reach_the_checker_and_repair_acts_on_them(tiny, pictures, tmp_path):
    vlm, photo = VLM.from_pretrained(tiny("llava"), tmp_path), pictures[0].path
    assert [claim.word for claim in vlm.check(photo, TEXT, ByQuestion(), kinds=["colour", "position"])] == [
        "red",
        "on the left",
    ]
    (answer,) = vlm.check(photo, "Red.", ByQuestion(), question="What color is the bus?")
    assert (answer.statement, answer.invented) == ("The bus is red.", True)
    assert vlm.repair(photo, TEXT, verifier=ByQuestion()) == TEXT.replace("red ", "")
    with pytest.raises(UserError, match="checks objects alone"):
        vlm.check(photo, TEXT, "lpfv", kinds=["colour"])
    with pytest.raises(UserError, match="must list one or more of object, colour"):
        vlm.check(photo, TEXT, kinds=["color"])


def test_objects_and_details_share_one_pass_over_the_photo(backbone_of, pictures, first_passes):
    class ByMargin(Checker):
        def unfitted(self):
            return Fit(verifier=self.name, fitted_on="nothing", weights={"model_margin": 1})

    backbone = backbone_of("llava")
    backbone.encoded(pictures[0])
    first_passes.clear()
    (claims,) = check_texts(backbone, pictures[:1], [TEXT], ByMargin())
    assert {claim.kind for claim in claims} > {"object", "colour"}
    assert first_passes == [1]


def test_the_probed_states_are_transformers_own(backbone_of, pictures, tiny):
    backbone, claims = backbone_of("llava"), find_claims(TEXT)
    queries = [signals.query_of(pictures[0], TEXT, claim) for claim in claims]
    answers, means = signals.question_states(backbone, signals.asking(backbone, queries, lambda each: each.question))
    model = tf.AutoModelForImageTextToText.from_pretrained(tiny("llava"))
    layer = int(0.6 * (model.config.get_text_config().num_hidden_layers - 1))
    for claim, answer, mean in zip(claims, answers, means, strict=True):
        inputs = backbone.chat.inputs(pictures[0].open(), [claim.question])
        states = model(**inputs, output_hidden_states=True).hidden_states
        text_from = int((inputs["input_ids"][0] == model.config.image_token_id).nonzero().max()) + 1
        expected = states[-1][0, -1], states[layer + 1][0, text_from:].mean(0)
        torch.testing.assert_close((answer, mean), expected, atol=1e-4, rtol=1e-3)


def test_a_position_is_held_against_its_subjects_box(backbone_of, pictures, tmp_path):
    name = str(tiny_helpers.owlvit(tmp_path / "owlvit"))
    inputs = tf.AutoProcessor.from_pretrained(name)(
        text=[["a photo of a bus"]], images=pictures[0].open(), return_tensors="pt"
    )
    output = tf.OwlViTForObjectDetection.from_pretrained(name)(**inputs)
    x = output.pred_boxes[0, output.logits.argmax(), 0].item()
    texts = ["A bus on the left.", "A bus on the right.", "A bus on a road.", "A bus in his left hand."]
    queries = [signals.query_of(pictures[0], text, find_claims(text)[1]) for text in texts]
    sides = signals.layout(backbone_of("llava"), queries, BoxScorer(name, torch.device("cpu")))["box_side"]
    assert sides.tolist() == pytest.approx([0.5 - x, x - 0.5, 0, 0], abs=1e-4)


def test_the_blind_baseline_has_shipped_weights_for_any_model(backbone_of, pictures):
    first, second = check_texts(backbone_of("llava"), pictures[:2], [TEXT] * 2, Wording())
    assert first == second and len({claim.confidence for claim in first}) == len(first)


def test_labelled_details_are_fitted_and_measured(arguments, pictures, tmp_path):
    def row(at, picture):
        verdicts = zip(("red", "parked", "standing"), ("colour", "action", "action"), range(3), strict=True)
        details = [{"quote": q, "kind": kind, "verdict": str((at + n) % 3 > 0)} for q, kind, n in verdicts]
        objects = [{"word": "bus", "verdict": "present"}, {"word": "man", "verdict": ["present", "absent"][at % 2]}]
        missed = {"quote": "A man", "kind": "count", "verdict": "true"}
        return {"image": picture.path.name, "caption": TEXT, "objects": objects, "details": [*details, missed]}

    write_records(tmp_path / "labels.jsonl", [row(*each) for each in enumerate(pictures)])
    given = ["labels=labels.jsonl", f"images={pictures[0].path.parent}"]
    command = [*(each for each in arguments() if not each.startswith("data.root")), *given]
    fitted = calibrate(*command, "verify.method=checker")
    assert "calibration/auroc_checker_details" in fitted.metrics
    assert {each["claims"] for each in read_json(fitted.folder / "fits.json")} == {"objects", "details"}
    assert "no fitted" not in str(check(f"recipe={fitted.folder / 'calibrated.yaml'}", *given))
    scores = check(*command, f"verify.method={__name__}.ByQuestion").metrics
    expected = {"details_extracted": 75, "details_caught": 50, "details_flagged": 25, "false_rate": 25}
    assert {name: scores[f"labels/{name}"]["value"] for name in expected} == pytest.approx(expected)


def test_a_served_model_checks_by_its_log_probabilities(server, backbone_of, pictures, passes):  # noqa: F811
    def respond(request):
        best, other = ("No", "Yes") if "red" in text_of(request) else ("Yes", "No")
        likeliest = [{"token": best, "logprob": -0.1}, {"token": other, "logprob": -2.1}]
        return completion(best, choice={"logprobs": {"content": [likeliest[0] | {"top_logprobs": likeliest}]}})

    server.respond, verifier = respond, Served(served_model="large", url=server.url)
    (claims,) = check_texts(backbone_of("llava"), pictures[:1], ["A red bus."], verifier)
    assert [claim.confidence for claim in claims] == pytest.approx([1 / (1 + math.exp(2)), 1 / (1 + math.exp(-2))])
    assert passes == {"encode": 0, "read": 0}
    server.respond = lambda request: completion("I like turtles.")
    with pytest.raises(UserError, match="neither yes nor no"):
        check_texts(backbone_of("llava"), pictures[:1], [TEXT], verifier)


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for at, noun in enumerate(NOUNS):
        tiny_data.noise(at, (32, 32)).save(tmp_path / "photos" / f"{noun}.png")
    return [Picture(path) for path in sorted((tmp_path / "photos").iterdir())]


@pytest.fixture
def yes_sayer(monkeypatch):
    """A model that describes each photo rightly and says yes to everything, but less firmly to what is false."""

    def generate(self, prompts, *_, **__):
        nouns = [prompt.picture.path.stem for prompt in prompts]
        parts = "{0} toy, a {0} sign, a {0} lamp and a {0} box."
        return [Reply(f"A large, old, wooden, red {noun}, a {parts.format(noun)}", False) for noun in nouns]

    def margins(backbone, questions):
        return torch.tensor([5.0 + 3 * (each.prompt.picture.path.stem in each.prompt.text) for each in questions])

    monkeypatch.setattr("lit_hallu.backbone.Backbone.generate", generate)
    monkeypatch.setattr(signals, "margins", margins)


def test_a_checker_calibrates_itself_on_enough_photos(yes_sayer, photos, tiny, tmp_path):
    vlm, paths = VLM.from_pretrained(tiny("llava"), tmp_path), [photo.path for photo in photos]

    def doubted(count):
        claims = vlm.check(paths[:count], "A large bed, and a large kite.")[0]  # of the bed's photo
        return [claim.statement for claim in claims if claim.invented and "kite" in claim.statement], claims

    assert doubted(3)[0] == []
    found, claims = doubted(len(paths))
    assert found == ["The kite is large.", "There is a kite."]
    assert min(each.confidence for each in claims[:2]) > 0.9 > 0.3 > max(each.confidence for each in claims[2:])


def test_calibrate_saves_a_fit_from_photos_alone(yes_sayer, photos, arguments, tmp_path):
    command = [each for each in arguments() if not each.startswith("data.root")]
    folder = calibrate(*command, "images=photos").folder
    write_records(tmp_path / "one.jsonl", [{"image": "bed.png", "caption": "A kite."}])
    results = check(f"recipe={folder / 'calibrated.yaml'}", "images=photos", "answers=one.jsonl")
    assert results.metrics["check/doubted"]["value"] == 100
    assert "calibrated itself on 10 photos without labels" in str(results)


def test_a_model_that_does_not_see_stays_unfitted(yes_sayer, photos, arguments, backbone_of, monkeypatch):
    monkeypatch.setattr(signals, "margins", lambda backbone, questions: torch.ones(len(questions)))
    assert not Checker().bind(backbone_of("llava")).calibrated_on(photos).is_probability
    with pytest.raises(UserError, match="a model that tells them apart"):
        calibrate(*(each for each in arguments() if not each.startswith("data.root")), "images=photos")
