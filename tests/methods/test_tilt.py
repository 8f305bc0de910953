import base64
import csv
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from lit_hallu.checking.verifiers import Verifier
from lit_hallu.data.counterfactuals import Pair
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.files import read_records
from lit_hallu.fit import fit
from lit_hallu.messages import Prompt, Reply
from lit_hallu.methods.tilt import method
from lit_hallu.methods.tilt.groups import Groups, object_groups
from lit_hallu.methods.tilt.labels import LabelledCaption, by_verifier
from lit_hallu.methods.tilt.objects import (
    ABSENT,
    NEW,
    REPEATED,
    UNASKED,
    UNKNOWN,
    ObjectPositions,
    kinds_of,
    tilt_loss,
)
from lit_hallu.methods.tilt.questions import QuestionPositions, questions_about
from lit_hallu.methods.tilt.solver import solve
from lit_hallu.objects.lexicon import BUILTIN, Lexicon
from tests import tiny_models
from tests.commands.test_distributed import run
from tests.conftest import NO_GUARD
from tests.methods.building import method_of

CPU = torch.device("cpu")
TILT = ["method=tilt", "guard.min_recall=0", "tilt.strengths=[1,4]", "drift.images=2"]
WORDS = [" a", " dog", " teddy", " bear", " gir", "affe", "Dog", "dog", " dogma", " hot"]
LEXICON = Lexicon({"dog": (), "bear": (), "teddy bear": (), "giraffe": (), "hot dog": ()})


def test_groups_hold_whole_words_and_usual_starts():
    giraffe, hot = ((0, 4, 5), [([1, 2], "giraffe")]), ((9, 1, 9, 9), [([0, 1], "hot dog")])
    assert object_groups(WORDS, LEXICON, [giraffe, hot] * 3).group_of == {1: 0, 3: 1, 4: 3, 6: 0}


def test_what_each_word_would_be_at_each_position():
    caption = LabelledCaption(
        None, Reply("", False, (1, 2, 3, 1)), frozenset({"dog", "bear"}), frozenset({"teddy bear"})
    )
    places = [([0], "dog"), ([1, 2], "teddy bear"), ([3], "dog")]
    assert kinds_of(caption, places, Groups({1: 0, 3: 1}, 4), list(LEXICON.classes)[:4]).tolist() == [
        [NEW, NEW, ABSENT, UNASKED],
        [REPEATED, NEW, ABSENT, UNASKED],
        [UNKNOWN, ABSENT, UNKNOWN, UNKNOWN],  # this " bear" completes a teddy bear that is not there
        [REPEATED, NEW, ABSENT, UNASKED],
    ]


def test_at_the_minimum_a_logit_moves_by_its_expected_reward():
    states = torch.eye(2).repeat_interleave(4, 0)
    rewards = torch.tensor([[-2.0, 0]] * 3 + [[1.0, 0]] + [[1.0, -1]] * 4)
    masses = torch.tensor([0.3, 0.2, 0.5]).log().expand(8, -1)
    shifts = solve(
        states, torch.ones(8), masses, lambda found, at: tilt_loss(found, masses[at], rewards[at]), 1e-3, 1e-3
    )
    torch.testing.assert_close(shifts.T, torch.tensor([[-1.25, 0], [1, -1]]), atol=0.02, rtol=0)


def test_a_planted_sign_of_absence_is_found_and_carries_over_to_a_class_without_examples():
    generator = torch.Generator().manual_seed(0)
    states = F.pad(torch.randn(900, 7, generator=generator), (0, 1), value=1)
    absent = states[:, 0] > 0.5
    kinds = torch.stack([torch.where(absent, ABSENT, NEW), torch.full((900,), UNKNOWN)], 1)
    masses = torch.tensor([0.5, 1e-9, 0.5]).log().expand(600, -1)
    moved = states[600:] @ ObjectPositions(Groups({}, 2), states[:600], masses, kinds[:600]).shifts(8, 2.2, CPU).T
    assert ((moved < 0) == absent[600:, None]).float().mean(0).min() > 0.8


def test_decoys_keep_the_head_from_answering_to_the_black_box(pictures):
    asked = questions_about(Pair(1, "dog", "A dog?", *pictures[:3]), ["cat"], 0)
    assert [answer for _, answer in asked] == [True, True, False, False, True, True, False, None]
    original, counterfactual, decoy, other = torch.tensor(
        [[1.0, 0, 1, 0], [0, 1, 1, 0], [1, 1, 1, 0], [0, 0, 0, 1]]
    ) * torch.tensor([0.5, 1, 1, 1])

    def margins(states, answers):
        masses = torch.tensor([0.2, 0.2, 0.6]).log().expand(20 * len(states), -1)
        found = QuestionPositions(
            Groups({}, 2), torch.stack(states * 20), masses, F.pad(torch.eye(3), (0, 0, 0, 1))[answers * 20]
        ).shifts(CPU)
        assert (found @ other).abs().max() < 0.1
        return (torch.stack([original, counterfactual, decoy]) @ (found[0] - found[1]) > 0).tolist()

    assert margins([original, counterfactual, decoy, other], [0, 1, 0, -1]) == [True, False, True]
    assert margins([original, counterfactual, other], [0, 1, -1]) == [True, False, False]


@pytest.mark.parametrize("family", tiny_models.PARTS)
def test_only_object_words_and_yes_and_no_change_in_any_family(family, arguments, tmp_path):
    tilt, data, train = method_of(*arguments(family), *TILT, "tilt.strengths=[4]", "guard.max_images=1")
    chat, moved = tilt.backbone.chat, (tilt.backbone.trained(train()).weight != tilt.backbone.head.weight).any(1)
    others = {token for token in moved.nonzero()[:, 0].tolist() if not data.train_lexicon.mentions(chat.text([token]))}
    assert others == set(chat.yes_no)
    assert moved[list(chat.within_sentence("dog"))].all()


def test_fit_picks_a_strength_on_held_back_images_and_resumes_from_the_cache(arguments, passes):
    results = fit(*arguments(), *TILT)
    training = results.provenance["training"]
    with (results.folder / "strengths.csv").open() as file:
        rows = list(csv.DictReader(file))
    (chosen,) = (row for row in rows if row["verdict"] == "chosen")
    assert [float(row["strength"]) for row in rows] == [0, 1, 4]
    assert float(chosen["strength"]) == training["strength"]
    assert float(chosen["chair_i"]) == min(float(row["chair_i"]) for row in rows[1:])
    assert (training["captions"], training["labels"]) == (10, "annotated")
    picture = base64.b64encode((results.folder / "strengths.png").read_bytes()).decode()
    assert picture in (results.folder / "report.html").read_text()
    assert evaluate(*arguments(), f"head={results.folder}").metrics == results.metrics != results.baseline
    passes.update(encode=0, read=0)
    assert fit(*arguments(), *TILT).metrics == results.metrics
    assert passes == {"encode": 0, "read": 0}


def test_strengths_rise_until_one_fails_and_the_lowest_is_scaled_down(arguments, monkeypatch):
    command = [*arguments(), *TILT, "benchmarks=[]", "drift.images=1"]
    with pytest.raises(UserError, match=r"No epoch passed the guard.*naming too little.*Lower tilt\.strengths"):
        fit(*command, "guard.min_recall=99", "out=none")
    assert not Path("none/head.safetensors").exists()
    trials = method.Tilt._trials
    for limit, expected, share in ((2, [0, 1, 4], 1), (0.3, [0, 1], 0.75)):

        def judged(*given, limit=limit):
            failing = {"verdict": "failed", "faults": "short"}
            return [trial | (failing if trial["strength"] > limit else {}) for trial in trials(*given)]

        verdicts = iter([["short"]] * (share < 1))
        monkeypatch.setattr(method.Tilt, "_trials", judged)
        monkeypatch.setattr(method.Tilt, "_examine", lambda _, verdicts=verdicts: ({}, next(verdicts, [])))
        training = fit(*command, "tilt.strengths=[4,1,9]", f"out={limit}").provenance["training"]
        assert [trial["strength"] for trial in training["trials"]] == expected
        assert (training["strength"], training["delivered_share"]) == (1, share)


def test_the_verifier_labels_only_what_it_is_sure_of(backbone_of, pictures):
    class Given(Verifier):
        def confidences(self, queries):
            return [{"dog": 0.95, "cat": 0.8, "bus": 0.1, "man": 0.1, "woman": 0.99}[q.mention.word] for q in queries]

    verifier, reply = Given(threshold=0.9).bind(backbone_of("llava")), Reply("A dog, cat, bus, man and woman", False)
    (labelled,) = by_verifier([Prompt(pictures[0], "")], [reply], Lexicon.read(BUILTIN), verifier, 0.7)
    assert (labelled.present, labelled.absent) == ({"dog", "person"}, {"bus"})


def test_mining_stops_at_forget_samples_and_strength_0_is_refused(arguments):
    tilt, data, _ = method_of(*arguments(), *TILT, "data.forget_samples=3")
    tilt.prepare(data)
    assert sum(bool(record["absent"]) for record in tilt._records) == 3
    assert tilt._records[-1]["absent"]
    for strengths in ("[0,4]", "[0]", "[]"):
        with pytest.raises(UserError, match=r"tilt\.strengths="):
            fit(*arguments(), *TILT, f"tilt.strengths={strengths}")


def test_a_folder_of_images_is_enough_and_no_score_is_claimed(tiny, coco, tmp_path):
    shutil.copytree(coco / "train2017", tmp_path / "my photos, [é]/2024")
    shutil.copy(coco / "train2017/000000000001.jpg", tmp_path / "my photos, [é]/copy.JPG")
    command = [f"model.name={tiny('llava')}", "data.images=my photos, [é]", "cache=cache", "caption.max_new_tokens=20"]
    results = fit(*command, *TILT[1:], *NO_GUARD)
    assert results.metrics == results.baseline == {}
    assert results.drift["colours"]["kl"] > 0
    assert "model-labelled" in str(results)
    rows = read_records(results.folder / "mined.jsonl")
    assert (len(rows), {row["labels"] for row in rows}) == (10, {"model-labelled"})
    with pytest.raises(UserError, match="method=obliviate needs annotations"):
        fit(*command, "recipe=obliviate_smolvlm256m")


def test_scored_images_in_the_folder_are_not_trained_on(arguments, coco, tmp_path):
    shutil.copytree(coco / "train2017", "photos")
    shutil.copy(coco / "val2017/000000000101.jpg", "photos/renamed.jpg")
    Path("photos/000000000102.jpg").write_bytes((coco / "val2017/000000000102.jpg").read_bytes() + b"saved again")
    photos = method_of(*arguments(), "data.images=photos")[1].train_photos
    assert sorted(photo.picture.path.name for photo in photos) == sorted(
        path.name for path in (coco / "train2017").iterdir()
    )


def test_two_sharded_ranks_give_one_ranks_head(arguments, tmp_path):
    command = [*arguments(), *TILT, "benchmarks=[chair]", "tilt.strengths=[4]", "guard.max_images=1", "drift.images=1"]
    run("lit_hallu.fit", *command, "strategy=fsdp", "trainer.devices=2", "cache=own", "out=two")
    one, two = (load_file(folder / "head.safetensors")["values"] for folder in (fit(*command).folder, tmp_path / "two"))
    torch.testing.assert_close(one, two, atol=0.02, rtol=0)
