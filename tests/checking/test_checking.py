import json
import math
import shutil
from dataclasses import dataclass

import pytest
import torch
import transformers as tf
from sklearn.metrics import roc_auc_score

from lit_hallu.backbone.engine import BatchedEngine
from lit_hallu.backbone.helpers.detector import BoxScorer
from lit_hallu.backbone.model import Backbone
from lit_hallu.calibrate import calibrate
from lit_hallu.caption import caption
from lit_hallu.check import check
from lit_hallu.checking import fits, signals
from lit_hallu.checking.calibration import Examples, calibrate_verifier, fit_weights, threshold_keeping
from lit_hallu.checking.checker import Checker
from lit_hallu.checking.regressions import Combined, Probe
from lit_hallu.checking.signals import query_of
from lit_hallu.checking.texts import check_texts
from lit_hallu.checking.verifiers import Lpfv, Query, Verifier
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.decoding.best_of_n import BestOfN
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.files import read_json, read_records, write_records
from lit_hallu.fit import fit
from lit_hallu.messages import Prompt, Reply
from lit_hallu.objects.lexicon import BUILTIN, Lexicon
from tests import tiny_helpers

LEXICON = Lexicon.read(BUILTIN)
TEXT = "A dog and a cat sit near a bus. A helmet lies on the tablecloth."
WORDS = ("dog", "cat", "bus", "helmet", "tablecloth")


@dataclass(eq=False, kw_only=True)
class ByWord(Verifier):
    """Knows the answers, so that every score can be worked out by hand."""

    is_probability = True

    def confidences(self, queries):
        return [{"dog": 0.9, "cat": 0.7, "bus": 0.4, "helmet": 0.2}.get(query.mention.word, 0.8) for query in queries]


BY_WORD = f"verify.method={__name__}.ByWord"


@pytest.fixture(scope="module")
def owlvit(tmp_path_factory):
    return str(tiny_helpers.owlvit(tmp_path_factory.mktemp("owlvit")))


@pytest.fixture
def command(arguments, pictures):
    """For the commands that read no data set."""
    return [*(each for each in arguments() if not each.startswith("data.root")), f"images={pictures[0].path.parent}"]


@pytest.fixture
def labels(pictures, tmp_path):
    def objects(row):
        return [
            {"word": word, "verdict": "absent" if (row + at) % 3 == 0 else "present"} for at, word in enumerate(WORDS)
        ]

    rows = [{"image": each.path.name, "caption": TEXT, "objects": objects(row)} for row, each in enumerate(pictures)]
    write_records(tmp_path / "labels.jsonl", rows)
    return "labels=labels.jsonl"


def queries_of(pictures, text=TEXT):
    return [query_of(picture, text, mention) for picture in pictures for mention in LEXICON.mentions(text)]


def fitted_file(verifier, pictures, path):
    queries = queries_of(pictures)
    examples = Examples(queries, [at % 4 > 0 for at in range(len(queries))], [q.prompt.picture for q in queries])
    fits.write_fits(path, calibrate_verifier(verifier, examples, 0.9, "a test").fits)
    return path


def test_claims_have_their_spans_and_each_object_once(backbone_of, pictures):
    texts = [
        "<think>A helmet.</think> Two Dogs chase a bus, but there is no cat. The bus is red.",
        "<think>A cat",
        "It is calm.",
    ]
    first, *others = check_texts(backbone_of("llava"), pictures[:3], texts, ByWord())
    assert [(c.word, texts[0][c.start : c.end], c.confidence, c.invented, len(c.mentions)) for c in first] == [
        ("Dogs", "Dogs", 0.9, False, 1),
        ("bus", "bus", 0.4, True, 2),
    ]
    assert others == [[], []]


def test_an_unfitted_model_gets_its_own_answer_and_a_note(backbone_of, pictures, tiny):
    backbone = backbone_of("llava")
    ((claim,),) = check_texts(backbone, pictures[:1], ["A dog."])
    inputs = backbone.chat.inputs(pictures[0].open(), ["Is there a dog in the image? Answer yes or no."])
    logits = tf.AutoModelForImageTextToText.from_pretrained(tiny("llava"))(**inputs).logits[0, -1]
    assert claim.confidence == pytest.approx(logits[backbone.chat.yes_no].softmax(0)[0].item(), abs=1e-4)
    for kind in (Checker, Combined, Probe):
        bound = kind().bind(backbone)
        assert not bound.is_probability and "no fitted weights" in bound.notes()[0]


def test_shipped_weights_that_a_stored_config_spells_out_do_not_reach_another_model(backbone_of, pictures):
    backbone, queries = backbone_of("llava"), queries_of(pictures[:1])
    stored = {"bias": 2.41, "question": 0.08, "bare_question": 0.52, "naming": 0.27}
    spelled, unset = Combined(weights=stored).bind(backbone), Combined().bind(backbone)
    assert (spelled(queries), spelled.cutoff) == (unset(queries), 0.5)
    own = Combined(weights={"bias": 1.0, "question": 0.0, "bare_question": 0.0, "naming": 0.0}).bind(backbone)
    assert (own(queries), own.cutoff) == (pytest.approx([1 / (1 + math.exp(-1))] * 3), 0.9)


def test_the_shipped_fits_cover_both_models_and_the_recipe():
    shipped = {(each.verifier, *(m.name.split("/")[1] for m in each.models.values())) for each in fits.shipped_fits()}
    small, large = "SmolVLM-256M-Instruct", "SmolVLM-500M-Instruct"
    assert shipped >= {(name, model) for name in ("checker", "probe") for model in (small, large)}
    assert shipped >= {("combined", small), ("checker", large, small, "owlvit-base-patch32")}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("verify.weights.bias=nan", "verify.weights.*finite"),
        ("verify.weights.bais=1", "verify.weights.*has no bais"),
        ("verify.threshold=3", "verify.threshold=3"),
    ],
)
def test_bad_verifier_options_are_named(given, message):
    with pytest.raises(UserError, match=message):
        build.component(Settings([given]), "verifier", "combined")


def test_a_fit_serves_its_own_model_named_or_loaded_and_no_other(backbone_of, pictures, tiny, tmp_path):
    backbone, queries = backbone_of("llava"), queries_of(pictures[:1])
    checker = Checker(fit=fitted_file(Checker().bind(backbone), pictures, tmp_path / "fits.json"))
    expected = checker.bind(backbone)(queries)
    assert expected != Checker().bind(backbone)(queries)

    model, processor = (
        kind.from_pretrained(tiny("llava")) for kind in (tf.AutoModelForImageTextToText, tf.AutoProcessor)
    )
    assert checker.bind(Backbone.of_loaded(model, processor, tmp_path))(queries) == pytest.approx(expected, abs=1e-4)
    model.lm_head.weight.data[backbone.chat.yes_no[0]] *= 2
    for other in (Backbone.of_loaded(model, processor, tmp_path), backbone_of("qwen2_vl")):
        with pytest.raises(UserError, match="has no weights for"):
            checker.bind(other)(queries)


def test_another_systems_wording_does_not_move_a_confidence_unless_asked(backbone_of, pictures, tmp_path):
    backbone = backbone_of("llava")
    path = fitted_file(Checker().bind(backbone), pictures, tmp_path / "fits.json")

    def confidences(**options):
        texts = ["A dog.", "It is calm, and on the left there is a dog."]
        claims = check_texts(backbone, pictures[:1] * 2, texts, Checker(fit=path, **options), kinds=["object"])
        return {claim.confidence for (claim,) in claims}

    assert (len(confidences()), len(confidences(context=True))) == (1, 2)
    assert Checker(fit=path).bind(backbone).reads_captions


@pytest.mark.parametrize(
    "content", ["{}", '[{"verifier": "checker"}]', '[{"verifier": "checker", "weights": {"a": NaN}}]']
)
def test_a_file_that_is_no_fit_is_named(content, backbone_of, pictures, tmp_path):
    (tmp_path / "fits.json").write_text(content)
    with pytest.raises(UserError, match=r"fits\.json is not"):
        check_texts(backbone_of("llava"), pictures[:1], ["A dog."], Checker(fit="fits.json"))


def test_the_state_after_a_word_is_transformers_own_in_any_systems_text(backbone_of, pictures, tiny):
    backbone, prompt = backbone_of("llava"), Prompt(pictures[0], "Describe.")
    tokens = backbone.chat.answer("a dog and a hot dog")[:-1]  # cut off, so that no token follows the last word
    text = backbone.chat.text(tokens)
    inputs = backbone.chat.inputs(pictures[0].open(), ["Describe."])
    model = tf.AutoModelForImageTextToText.from_pretrained(tiny("llava"))
    ids = torch.cat([inputs["input_ids"], torch.tensor([tokens])], 1)
    expected = model(ids, inputs["pixel_values"], output_hidden_states=True).hidden_states[-1][0, -len(tokens) :]
    for reply in (Reply(text, True, tokens), Reply(text, None)):
        states, _ = signals.at_words(backbone, [Query(prompt, reply, mention) for mention in LEXICON.mentions(text)])
        torch.testing.assert_close(states, expected[[1, -1]], atol=1e-4, rtol=1e-3)


def test_the_probe_costs_no_pass_on_the_models_own_samples(backbone_of, pictures, tmp_path, monkeypatch):
    probe = Probe(fit=fitted_file(Probe().bind(backbone_of("llava", "other")), pictures, tmp_path / "fits.json"))
    rows, states = [], BatchedEngine.answer_states
    monkeypatch.setattr(BatchedEngine, "answer_states", lambda engine, own: rows.extend(own) or states(engine, own))
    backbone = backbone_of("llava")
    assert backbone.head and rows  # the first load checks the engine, with passes of its own
    rows.clear()
    (reply,) = BestOfN(n=4, verifier=probe).bind(backbone).generate([Prompt(pictures[0], "Describe.")], 12)
    texts = [each["text"] for each in reply.details["candidates"] if each["objects"]]
    ending_in_an_object = [text for text in texts if LEXICON.mentions(text)[-1].end == len(text)]
    assert len(rows) <= len(ending_in_an_object) < len(texts)


def test_every_model_sees_an_image_once_and_its_questions_share_the_prefix(
    backbone_of, pictures, tiny, owlvit, tmp_path, passes, monkeypatch, first_passes
):
    matcher = str(tiny_helpers.clip(tmp_path / "clip"))
    options = {"second_model": str(tiny("qwen2_vl")), "detector": owlvit, "matcher": matcher, "context": False}
    unfitted = Checker(**options).bind(backbone_of("llava"))
    assert "does not use verify.detector or verify.matcher" in unfitted.notes()[-1]
    path = fitted_file(unfitted, pictures, tmp_path / "fits.json")
    assert set(read_json(path)[0]["weights"]) == {
        *(f"{role}_{signal}" for role in ("model", "second_model") for signal in ("margin", "state", "question")),
        *("detector", "matcher", "wording"),
    }

    checker = Checker(fit=path, **options).bind(backbone_of("llava"))
    checker(queries_of(pictures[:1], "A horse."))  # loading a model runs passes of its own
    passes.update(encode=0)
    first_passes.clear()
    monkeypatch.setattr("lit_hallu.backbone.helpers.base.Helper.pixels", None)
    assert len(set(checker(queries_of(pictures, "A pizza, a clock and a table.")))) == 3 * len(pictures)
    assert (passes["encode"], first_passes) == (0, [len(pictures)] * 2)


def test_a_words_box_score_is_the_detectors_best_logit(owlvit, pictures, tmp_path):
    texts = ["a photo of a dog", "a photo of a bus near a cat"]
    inputs = tf.AutoProcessor.from_pretrained(owlvit)(text=[texts], images=pictures[0].open(), return_tensors="pt")
    expected = tf.OwlViTForObjectDetection.from_pretrained(owlvit)(**inputs).logits[0].amax(0).tolist()
    assert BoxScorer(owlvit, torch.device("cpu"), tmp_path)(pictures[0], texts) == pytest.approx(expected, rel=1e-4)
    with pytest.raises(UserError, match="must be an OWL-ViT"):
        BoxScorer(str(tiny_helpers.clip(tmp_path / "clip")), torch.device("cpu"))


def test_fitting_finds_a_direction_in_a_state_and_is_not_fooled_by_noise():
    generator = torch.Generator().manual_seed(0)
    state, noise, fresh = (torch.randn(400, width, generator=generator) for width in (20, 300, 20))
    present, images = torch.rand(400, generator=generator) < (3 * state[:, 0] + 2).sigmoid(), [*range(100)] * 4
    assert roc_auc_score(present, fit_weights({"noise": noise}, present, images)[2]) < 0.62
    weights, bias, left_out = fit_weights({"state": state, "constant": torch.ones(400)}, present, images)
    assert roc_auc_score(present, left_out) > 0.88
    confidences = fits.Fit(verifier="", weights=weights, bias=bias)({"state": fresh, "constant": torch.ones(400)})
    assert (confidences - (3 * fresh[:, 0] + 2).sigmoid()).abs().mean() < 0.1


def test_the_calibrated_threshold_keeps_the_asked_share():
    confidences = torch.tensor([0.1, 0.9, 0.5, 0.5, 0.3], dtype=torch.float64)
    kept = [int((confidences > threshold_keeping(confidences, share)).sum()) for share in (0.2, 0.4, 0.8, 1)]
    assert kept == [1, 3, 4, 5]


def test_calibration_picks_the_best_verifier_on_training_images_only(arguments, monkeypatch):
    seen, call = set(), Lpfv.confidences
    monkeypatch.setattr(
        Lpfv,
        "confidences",
        lambda self, qs: seen.update(q.prompt.picture.path.parent.name for q in qs) or call(self, qs),
    )
    results = calibrate(*arguments())
    assert seen == {"train2017"}
    settings = Settings([f"recipe={results.folder / 'calibrated.yaml'}"])
    verifier = build.component(settings, "verifier").bind(build.vlm(settings).backbone)
    best = max(estimate["value"] for estimate in results.metrics.values())
    assert results.metrics[f"calibration/auroc_{verifier.name}"]["value"] == best
    assert verifier.cutoff == results.provenance["verify"]["threshold"]
    combined = build.component(settings, "verifier", "combined").bind(verifier.backbone)
    assert combined.is_probability and combined.fitted.weights != combined.unfitted().weights


def test_what_is_measured_and_calibrated_is_the_edited_model(arguments):
    edit = f"head={fit(*arguments(), 'method=lora', 'unlearn.lr=0.05', 'trainer.max_epochs=1', 'benchmarks=[]').folder}"
    recipe = f"recipe={calibrate(*arguments(), edit, 'verify.method=checker').folder / 'calibrated.yaml'}"
    results = evaluate(recipe, "benchmarks=[verification]", "verify.compare=[question]")
    before, after = (side["verification"] for side in (results.before, results.after))
    assert "verification/auroc" in results.change
    assert [row["confidence"]["question"] for row in before.answers] != [
        r["confidence"]["question"] for r in after.answers
    ]
    assert "verify.fit has no checker" in before.notes[0] and not after.notes
    with pytest.raises(UserError, match=r"has no weights for .* fitted for model .* with an edit"):
        evaluate(recipe, "head=null", "benchmarks=[chair]", "decoder=best_of_n")


def test_check_keeps_the_rows_in_order_and_shows_the_worst_first(command, pictures, tmp_path):
    texts = ["A dog.", "<script>alert(1)</script> A helmet near a bus.", None, "<think>A bus?</think>A cat."]
    names = [pictures[at].path.name for at in (2, 0, 1, 0)]
    write_records(tmp_path / "rows.jsonl", [{"image": n, "caption": t} for n, t in zip(names, texts, strict=True)])
    results = check(*command, "answers=rows.jsonl", BY_WORD, "extract.mode=predefined")
    rows = read_records(results.folder / "checked.jsonl")
    assert [row["image"].rsplit("/")[-1] for row in rows] == names
    assert [[row["caption"][o["start"] : o["end"]] for o in row["objects"]] for row in rows] == [
        ["dog"],
        ["bus"],
        [],
        ["cat"],
    ]
    assert rows[1]["objects"] == [{"word": "bus", "start": 42, "end": 45, "confidence": 0.4, "invented": True}]
    metrics = read_json(results.folder / "results.json")["metrics"]
    rate = metrics["check/invented_rate"]
    assert (rate["value"], rate["n"]) == (pytest.approx(100 * (0.1 + 0.6 + 0.3) / 3), 3)
    assert rate["low"] < rate["value"] < rate["high"]
    assert metrics["check/doubted"]["value"] == pytest.approx(100 / 3)
    page = (results.folder / "report.html").read_text()
    assert sorted(range(1, 5), key=lambda row: page.index(f", row {row}<")) == [2, 4, 1, 3]
    assert "<script>" not in page and '<mark class="false" title="There is a bus. Confidence 0.40">bus</mark>' in page


def test_check_reads_a_run_folder_and_texts_without_objects(command, pictures, tmp_path):
    captions = caption(*command)
    results = check(*command[:-1], f"answers={captions.folder}")
    assert [row["caption"] for row in read_records(results.folder / "checked.jsonl")] == [r.text for _, r in captions]
    assert "no fitted weights" in str(results)
    write_records(tmp_path / "calm.jsonl", [{"image": pictures[0].path.name, "caption": "It is calm."}])
    assert check(*command, "answers=calm.jsonl").metrics["check/invented_rate"]["value"] is None


def test_check_measures_itself_against_labels(command, pictures, tmp_path):
    verdicts = {
        "dog": "present",
        "cat": "absent",
        "bus": "present",
        "helmet": "absent",
        "lamp": "absent",
        "hue": "present",
    }
    objects = [{"word": word, "verdict": verdict} for word, verdict in verdicts.items()]
    rows = [
        {"image": each.path.name, "caption": f"{TEXT} Its hue is calm.", "objects": objects} for each in pictures[:2]
    ]
    write_records(tmp_path / "labels.jsonl", rows)
    results = check(*command, "labels=labels.jsonl", BY_WORD)
    values = {key.removeprefix("labels/"): each["value"] for key, each in results.metrics.items() if "labels/" in key}
    assert values == pytest.approx(
        {
            "auroc": 100 * 5 / 6,
            "auroc_chair_words": 50,
            "auroc_other_words": 100,
            "auroc_position": 50,
            "caught": 50,
            "flagged": 100 / 3,
            "invented_rate": 40,
            "estimated_rate": 40,
            "extracted": 80,
            "caught_and_extracted": 50,
            "unlabelled": 20,
        }
    )
    assert "not in their captions, and are left out: lamp" in str(results)


def test_a_checker_calibrated_on_labels_serves_check_and_owns_up_to_its_photos(command, labels, tmp_path):
    folder = calibrate(*command, labels, "verify.method=checker", "verify.keep_true=0.75").folder
    recipe, images = f"recipe={folder / 'calibrated.yaml'}", command[-1]
    assert "fitted on 4 of these 4 photos" in str(check(recipe, labels, images))
    shutil.copy(tmp_path / "labels.jsonl", tmp_path / "answers.jsonl")
    first = check(recipe, "answers=answers.jsonl", images)
    assert str(first).count("no fitted") == str(first).count("For details: The verifier checker has no fitted") == 1
    changed = [each | {"bias": each["bias"] - 1} for each in read_json(folder / "fits.json")]
    (folder / "fits.json").write_text(json.dumps(changed))
    second = check(recipe, "answers=answers.jsonl", images)
    assert second.folder != first.folder
    assert second.metrics["check/invented_rate"]["value"] > first.metrics["check/invented_rate"]["value"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("", "either answers=FILE or labels=FILE"),
        ("answers=elsewhere.jsonl", "Cannot find 1 images"),
        ("answers=elsewhere.jsonl sample.n=2", "sample.n does not apply"),
        ("labels=elsewhere.jsonl", "Cannot find 1 images"),
        ("labels=all_present.jsonl", "do not have both"),
    ],
)
def test_checks_mistakes_are_named(given, message, command, pictures, tmp_path):
    row = {"image": pictures[0].path.name, "caption": "A dog.", "objects": [{"word": "dog", "verdict": "present"}]}
    write_records(tmp_path / "all_present.jsonl", [row])
    write_records(tmp_path / "elsewhere.jsonl", [row | {"image": "absent.png"}])
    with pytest.raises(UserError, match=message):
        check(*command, *given.split())


def test_a_text_in_another_language_is_refused_or_left_out(backbone_of, command, pictures, tmp_path):
    german = "Ein Hund und eine Katze liegen auf dem Sofa."
    with pytest.raises(UserError, match="not in English"):
        check_texts(backbone_of("llava"), pictures[:3], ["A dog.", "A bus.", german], ByWord())
    rows = [{"image": pictures[at].path.name, "caption": text} for at, text in enumerate(["A dog.", "A bus.", german])]
    write_records(tmp_path / "odd.jsonl", rows)
    results = check(*command, "answers=odd.jsonl", BY_WORD)
    assert results.metrics["check/doubted_texts"]["value"] == 50
    assert "1 of 3 texts are not in English" in str(results)
    write_records(tmp_path / "german.jsonl", rows[2:])
    with pytest.raises(UserError, match=r"extract\.lexicon=FILE"):
        check(*command, "answers=german.jsonl", BY_WORD)
