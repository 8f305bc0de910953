"""MME's cognition half and its sums. test_score and test_benchmarks have perception."""

import shutil

import pytest

from lit_hallu.benchmarks.questions.mme import COGNITION, HALLUCINATION, MmeBenchmark
from lit_hallu.data.dataset import Dataset
from lit_hallu.score import score
from tests.tiny_data import jpeg


def test_the_sums_and_that_cognition_changes_no_score_of_perception(public_data):
    folder = public_data / "mme/LaVIN"
    whole = score("benchmark=mme", f"answers={folder}").metrics
    assert whole["mme/hallucination"]["value"] == pytest.approx(185 + 88.33 + 63.33 + 75, abs=0.02)
    assert whole["mme/cognition"]["value"] == pytest.approx(249.64, abs=0.01)
    shutil.copytree(folder, "perception", ignore=lambda *_: [f"{name}.txt" for name in COGNITION])
    half = score("benchmark=mme", "answers=perception").metrics
    assert whole.keys() - half.keys() == {f"mme/{key}" for key in (*COGNITION, "cognition", "cognition_unparsed")}
    assert half == {key: whole[key] for key in half}
    four = score("benchmark=mme", f"answers={folder}", "mme.parts=[hallucination]").metrics
    assert four.keys() == {f"mme/{key}" for key in (*HALLUCINATION, "hallucination", "unparsed")}


def test_cocos_photos_are_kept_out_of_training_by_their_ids(coco, tmp_path):
    for number, subtask in enumerate(("existence", "scene"), 1):
        (folder := tmp_path / "MME" / subtask).mkdir(parents=True)
        (folder / f"{number:012d}.jpg").write_bytes(jpeg(5000 + number))
        (folder / f"{number:012d}.txt").write_text("A dog?\tYes\nA cat?\tNo")
    data = Dataset(root=coco, cache=tmp_path / "cache")
    MmeBenchmark(source="MME").load(data)
    assert {photo.id for photo in data.train_photos} & {1, 2} == {2}
