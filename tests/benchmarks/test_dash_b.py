"""DASH-B: both of its layouts, and its authors' answer files."""

from pathlib import Path

import pytest

from lit_hallu.evaluate import evaluate
from lit_hallu.files import write_json
from lit_hallu.score import score
from tests.tiny_data import jpeg, write_parquet

PHOTOS = [(label, name) for label in ("no", "yes") for name in ("dog", "cat")]


def write_release(folder):
    for kind in ("neg", "pos"):
        write_json(folder / f"images/dash_benchmark_{kind}.json", {"coco": {"dog": ["7.jpg"], "cat": ["7.jpg"]}})
    for at, (label, name) in enumerate(PHOTOS):
        (path := folder / "images" / {"no": "neg", "yes": "pos"}[label] / "coco" / name).mkdir(parents=True)
        (path / "7.jpg").write_bytes(jpeg(at))
    return folder


def write_table(folder):
    rows = [
        {"question_id": at, "image": at, "img_id": "7.jpg", "object": name, "answer": label, "question": f"A {name}?"}
        for at, (label, name) in enumerate(PHOTOS)
    ]
    return write_parquet(folder / "test.parquet", rows, ["image"])


def values(answers, *arguments):
    write_json(Path("a.json"), answers)
    metrics = score("benchmark=dash_b", "cache=cache", "answers=a.json", *arguments).metrics
    return [metrics[f"dash_b/{key}"]["value"] for key in ("accuracy", "tnr", "tpr", "harmonic_mean")]


def test_the_authors_files_under_each_rule(tmp_path):
    replies = ["No, only eyes.", "No.", "Yes", "I do not know"]
    answers = [
        {"img_id": "7.jpg", "object_name": name, "gt": label, "response": reply, "answer": "yes"}
        for (label, name), reply in zip(PHOTOS, replies, strict=True)
    ]
    assert values(answers) == pytest.approx([75, 100, 50, 200 / 3])
    assert values(answers, "dash_b.parser=official") == [50, 50, 50, 50]
    assert values(answers, f"references={write_release(tmp_path / 'files')}") == values(answers)
    assert values(dict(zip("0123", replies, strict=True)), f"references={write_table(tmp_path)}") == values(answers)
    assert values([each | {"response": ""} for each in answers]) == [0, 0, 0, 0]


@pytest.mark.parametrize("write", [write_release, write_table])
def test_a_run_keeps_the_labels_balanced_and_scores_the_same_again(write, arguments, tmp_path):
    results = evaluate(*arguments(), f"dash_b.source={write(tmp_path)}", "benchmarks=dash_b", "data.max_val=2")
    records = results.after["dash_b"].answers
    assert [each["label"] for each in records] == ["no", "yes"]
    for each in records:
        assert Path(each["image_file"]).read_bytes() == jpeg(PHOTOS.index((each["label"], each["object"])))
    assert score("benchmark=dash_b", "cache=cache", f"answers={results.folder}").metrics == results.metrics
