"""VQA: its rule, its official files and users' tables, and its place in `fit` and `compare`."""

import csv
import functools
import http.server
import json
import zipfile
from pathlib import Path

import pytest

from lit_hallu.benchmarks.questions.vqa import Vqa
from lit_hallu.benchmarks.suite import Suite
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.compare import compare
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.published import vqa
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.files import read_records, write_json
from lit_hallu.fit import fit
from lit_hallu.methods.agreement import agreement_note
from lit_hallu.metrics.vqa import vqa_accuracy
from lit_hallu.score import score
from tests.tiny_data import write_lines

ASKED = [
    ("Is it day?", "yes/no", ["yes"] * 8 + ["no"] * 2),
    ("How many?", "number", ["2"] * 7 + ["three"] * 3),
    ("What is worn?", "other", ["t-shirt"] * 9 + ["coat"]),
]


def write_official(folder, images, prefix="v2_"):
    """Gives the file of questions, and that of annotations. A question's id is ten times its image's, plus 0 to 2."""
    questions, annotations = [], []
    for image in images:
        for at, (text, answer_type, answers) in enumerate(ASKED):
            ids = {"image_id": image, "question_id": 10 * image + at}
            votes = [{"answer": answer, "answer_confidence": "yes", "answer_id": n} for n, answer in enumerate(answers)]
            questions.append(ids | {"question": text})
            annotations.append(ids | {"answer_type": answer_type, "multiple_choice_answer": "x", "answers": votes})
    paths = [
        folder / f"{prefix}{name}.json" for name in ("OpenEnded_mscoco_val2014_questions", "mscoco_val2014_annotations")
    ]
    write_json(paths[0], {"task_type": "Open-Ended", "questions": questions})
    write_json(paths[1], {"data_type": "mscoco", "annotations": annotations})
    return paths


def write_table(images):
    rows = [
        {"image": f"{image:012d}.jpg", "question": text, "answers": answers[:1], "kind": f"Kind {at}"}
        for at, (text, _, answers) in enumerate(ASKED)
        for image in images
    ]
    return write_lines(Path("questions.jsonl"), rows)


def scored(answers, references):
    write_json(Path("a.json"), answers)
    results = score("benchmark=vqa", "cache=cache", "answers=a.json", f"references={references}")
    return {key.removeprefix("vqa/"): each["value"] for key, each in results.metrics.items()}


@pytest.mark.parametrize(
    ("answer", "reference", "right"),
    [
        ("YES.", "yes", True),
        ("None", "0", True),
        ("The red/white one!", "red white 1", True),
        ("10,000", "10000", True),
        ("dont", "don't", True),
        ("2.5", "25", False),
        ("2:50", "2 50", False),
        ("dogs", "dog's", False),
        ("Yes, it is.", "yes", False),
        ("", "a", False),
        ("the", "a", False),
    ],
)
def test_the_rule(answer, reference, right):
    assert vqa_accuracy(answer, [reference] * 10) == vqa_accuracy(answer, [reference]) == right


@pytest.mark.parametrize("prefix", ["", "v2_"])
def test_the_official_files_give_soft_accuracy(prefix, tmp_path):
    questions, annotations = write_official(tmp_path / "vqa", [1, 2, 3], prefix)
    replies = {10: "No.", 11: "3", 12: "a coat", 20: "Yes", 21: "Two", 22: "T shirt"}
    answers = [{"question_id": number, "answer": reply} for number, reply in replies.items()]
    expected = {"accuracy": 80, "length": 8 / 6, "yes_no/accuracy": 80, "number/accuracy": 95, "other/accuracy": 65}
    assert scored(answers, questions) == scored(answers, questions.parent) == pytest.approx(expected)
    with pytest.raises(UserError, match=r"1 ids are missing \(22\)"):
        scored(answers[:-1], questions)
    with pytest.raises(UserError, match="has no question"):
        scored(answers, write_lines(Path("other.jsonl"), [{"image": "a.jpg", "answer": "yes"}]))
    annotations.unlink()
    with pytest.raises(UserError, match=annotations.name):
        scored(answers, questions)


def test_a_table_scores_the_same_however_it_was_saved():
    rows = [("a.jpg", "How many?", ["none"], "Count"), ("b.jpg", "Which colour?", ["red", "pink"], "colour")]
    answers = [
        {"image": image, "question": text, "prediction": reply}
        for (image, text, _, _), reply in zip(rows, ["0", "Blue"], strict=True)
    ]
    names = ("image", "question", "answers", "kind")
    clean = scored(answers, write_lines(Path("q.jsonl"), [dict(zip(names, row, strict=True)) for row in rows]))
    by_group = {"number": 100, "other": 0, "kind/colour": 0, "kind/count": 100}
    assert clean == {"accuracy": 50, "length": 1} | {f"{name}/accuracy": value for name, value in by_group.items()}
    for column, cell in (("Answers", json.dumps), ("Answer", " | ".join)):
        with Path("q.csv").open("w", encoding="utf-8-sig", newline="") as file:
            header = ("Image", "Question", column, "Kind")
            csv.writer(file, delimiter=";").writerows([header, *((a, b, cell(c), d) for a, b, c, d in rows)])
        assert scored(answers[::-1], "q.csv") == clean
    assert scored([answers[1] | {"prediction": "Pink."}], "q.csv")["accuracy"] == 100


def test_which_photos_are_asked_about_and_that_none_is_trained_on(coco, tmp_path):
    def asked(source, **options):
        data = Dataset(coco, cache=tmp_path / "cache")
        images = set(Vqa(str(source), **options).loaded(data).image_ids)
        assert images.isdisjoint(photo.id for photo in data.train_photos)
        return images

    assert asked(write_official(tmp_path / "vqa", [1, 101, 102, 999])[0]) == {101, 102}
    assert asked(write_table([1, 2]), images=str(coco / "train2017")) == {1, 2}
    assert len(asked(write_table(range(101, 108)), max_photos=3)) == 3
    by_path = {"image": str(coco / "train2017/000000000005.jpg"), "question": "Why?", "answer": 0}
    assert asked(write_lines(Path("paths.jsonl"), [by_path])) == {5}
    with pytest.raises(UserError, match=r"no question about a scored photo.*vqa\.images"):
        asked(write_table([1]))
    with pytest.raises(UserError, match=r"Cannot find 1 images.*000000000999"):
        asked(write_table([1, 999]), images=str(coco / "train2017"))


def test_only_a_run_that_downloads_coco_downloads_vqa_unasked():
    def chosen(*arguments):
        return {each.name: each for each in build.benchmarks(Settings(arguments))[0]}

    assert chosen()["vqa"].max_photos == 100
    for local in ("data.root=coco", "recipe=demo", "data.images=photos", "data.download=null", "benchmarks=[chair]"):
        assert "vqa" not in chosen(local)
    assert chosen("data.root=coco", "vqa.source=official")["vqa"].max_photos is None


def test_the_official_set_is_downloaded_and_its_absence_ends_no_default_run(coco, tmp_path, serve, monkeypatch):
    (site := tmp_path / "site").mkdir()
    handler = functools.partial(type("Files", (http.server.SimpleHTTPRequestHandler,), {}), directory=site)
    monkeypatch.setattr(vqa, "HOME", serve(handler))
    data = Dataset(coco, cache=tmp_path / "cache")
    assert "VQA is left out. Cannot download" in Suite(data, ["vqa"], optional=True).notes[0]
    for name, path in zip(vqa.ARCHIVES, write_official(tmp_path / "vqa", [1, 101]), strict=True):
        with zipfile.ZipFile(site / name, "w") as archive:
            archive.write(path, path.name)
    assert [item.id for item in Suite(data, ["vqa"]).benchmarks["vqa"].items] == ["1010", "1011", "1012"]


def test_from_evaluate_and_fit_to_compare(arguments, first_passes):
    source = [f"vqa.source={write_table(range(101, 108))}", "vqa.max_new_tokens=2", "data.max_val=3"]
    plain = evaluate(*arguments(), *source, "benchmarks=[vqa]", "out=plain")
    assert len(plain.after["vqa"].answers) == 9
    assert sum(first_passes) == 3 + 3  # the model's self-check, and one pass for each photo
    assert score("benchmark=vqa", "cache=cache", "answers=plain").metrics == plain.metrics

    trained = fit(*arguments(), *source, "trainer.max_epochs=1", "drift.images=2", "out=trained")
    assert trained.baseline["vqa/length"] == plain.metrics["vqa/length"]
    assert {"vqa/accuracy", "vqa/kind/kind_1/accuracy", "chair/chair_i"} <= trained.change.keys()
    rows = [row for row in read_records(Path("trained/answers/drift.jsonl")) if row["kind"] == "short answers"]
    assert (len(rows), trained.drift["short answers"]["images"]) == (6, 2)
    assert agreement_note(rows) in trained.notes
    page = Path("trained/report.html").read_text(encoding="utf-8")
    assert "VQA: Accuracy" in page and "This is agreement, and not accuracy" in page

    compare("runs=[plain,trained]", "out=table")
    assert any("vqa/accuracy change" in path.read_text(encoding="utf-8") for path in Path("table").glob("*.csv"))


def test_agreement_has_an_interval_over_photos():
    rows = [{"image_file": at, "before": "Yes.", "after": "yes" if at % 4 else "no"} for at in range(16)]
    assert "75.0% [5" in agreement_note(rows)
