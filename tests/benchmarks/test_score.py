import json
import subprocess
import sys

import pytest

from lit_hallu.errors import UserError
from lit_hallu.files import read_json, read_records
from lit_hallu.score import score
from tests.tiny_data import write_lines


def values(*arguments):
    return {key: estimate["value"] for key, estimate in score(*arguments, "cache=cache").metrics.items()}


def test_published_chair_scores(public_data, tmp_path):
    folder = public_data / "chair"
    common = ["benchmark=chair", f"references={folder / 'objects.json'}", f"lexicon={folder / 'synonyms.txt'}"]
    found = values(*common, f"answers={folder / 'captions_regular.jsonl'}")
    assert [found[f"chair/{key}"] for key in ("chair_s", "chair_i", "recall")] == pytest.approx(
        [44.6, 12.70, 79.19], abs=0.3
    )
    assert values(*common, f"answers={folder / 'scored_regular.json'}") == found
    truth = {row["image_id"]: row["mscoco_gt_words"] for row in read_json(folder / "scored_vcd.json")["sentences"]}
    found = values(
        *common, f"answers={folder / 'scored_vcd.json'}", f"references={write_lines(tmp_path / 'map', [truth])}"
    )
    assert [found[f"chair/{key}"] for key in ("chair_s", "chair_i", "recall")] == pytest.approx(
        [54.8, 15.23, 79.0], abs=0.4
    )


@pytest.mark.parametrize("references", ["", "llava_pope_test.jsonl"])
def test_published_pope_scores(public_data, references):
    folder = public_data / "pope/older_edition"
    found = values(
        "benchmark=pope", f"answers={folder / 'answers_llava-v1.5-13b.jsonl'}", f"references={folder / references}"
    )
    scores = [found[f"pope/{sampler}/f1"] for sampler in ("random", "popular", "adversarial")]
    assert scores == pytest.approx([87.14, 86.25, 84.46], abs=0.006)
    assert found["pope/f1"] == pytest.approx(sum(scores) / 3)


def test_answers_to_the_other_pope_edition_are_refused(public_data, tmp_path):
    older = read_records(public_data / "pope/older_edition/coco_pope_random.json")
    write_lines(
        tmp_path / "a.jsonl", [{"question_id": q["question_id"], "prompt": q["text"], "text": "No"} for q in older]
    )
    with pytest.raises(UserError, match="two editions"):
        score("benchmark=pope", "answers=a.jsonl", f"references={public_data / 'pope/coco_pope_random.json'}")


def test_published_mme_scores(public_data):
    found = values("benchmark=mme", f"answers={public_data / 'mme/LaVIN'}")
    keys = ("perception", "existence", "count", "position", "color")
    assert [found[f"mme/{key}"] for key in keys] == pytest.approx([963.6, 185, 88.33, 63.33, 75], abs=0.02)
    assert values("benchmark=mme", f"answers={public_data / 'mme/LaVIN/color.txt'}").keys() == {
        "mme/color",
        "mme/unparsed",
    }


def test_recorded_verdicts_give_the_published_scores(public_data):
    folder = public_data / "mmhal"
    common = [
        "benchmark=mmhal",
        f"answers={folder / 'responses_blip2.json'}",
        f"verdicts={folder / 'verdicts_blip2.json'}",
    ]
    found = values(*common)
    keys = ("official_rule/score", "official_rule/hallucination_rate", "unjudged", "score")
    assert [found[f"mmhal/{key}"] for key in keys] == pytest.approx(
        [1.3125, 64.583, 100 / 96, 1.3125 * 96 / 95], abs=1e-3
    )
    assert values(*common, f"references={folder / 'response_template.json'}") == found
    folder = public_data / "llava_bench"
    files = [f"{key}={folder / f'{key}_llava-v1.5-13b.jsonl'}" for key in ("answers", "verdicts")]
    found = values("benchmark=llava_bench", *files, f"references={folder / 'questions.jsonl'}")
    assert (found["llava_bench/score"], found["llava_bench/unjudged"]) == pytest.approx((72.8, 0), abs=0.05)


CAPTIONS = {101: "A dog, a cat and a bus.", 102: "A café's pizza.", 103: ""}
LAYOUTS = {
    "opera": lambda n, text: {"image_id": n, "caption": text},
    "llava": lambda n, text: {"question_id": str(n), "prompt": "Describe.", "text": text},
    "file names": lambda n, text: {
        "question_id": 7,
        "image": f"val2014/COCO_val2014_{n:012d}.jpg",
        "text": "?",
        "answer": text,
    },
    "lmms-eval": lambda n, text: {
        "doc_id": 0,
        "filtered_resps": text,
        "coco_cap_chair_i": {"image_id": n, "answer": []},
    },
    "older lmms-eval": lambda n, text: {"doc_id": 0, "filtered_resps": [text], "doc": {"question_id": n}},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_tools_file_gives_the_same_scores(layout, coco, tmp_path):
    write_lines(tmp_path / "plain.jsonl", [LAYOUTS["opera"](*both) for both in CAPTIONS.items()])
    expected = values("benchmark=chair", "answers=plain.jsonl", f"references={coco}")
    assert expected["chair/length"] == pytest.approx(10 / 3)
    rows = [LAYOUTS[layout](*both) for both in reversed(CAPTIONS.items())]
    texts = [
        json.dumps(rows, indent=2),
        json.dumps({"logs": rows}),
        "\n\n".join(json.dumps(r, ensure_ascii=False) for r in rows),
    ]
    for text, references in zip(texts, ("", "annotations", "annotations/instances_val2017.json"), strict=True):
        (tmp_path / "answers.txt").write_text(text, encoding="utf-8-sig", newline="\r\n")
        assert values("benchmark=chair", "answers=answers.txt", f"references={coco / references}") == expected


@pytest.fixture
def pope(tmp_path):
    rows = [
        {
            "question_id": n,
            "image": f"{n // 2}.jpg",
            "text": "Is there a dog in the image?",
            "label": ("no", "yes")[n % 2],
        }
        for n in range(1, 5)
    ]
    return ["benchmark=pope", "answers=answers.jsonl", f"references={write_lines(tmp_path / 'questions.json', rows)}"]


def test_the_two_pope_parsers(pope, tmp_path):
    replies = {4: "NO!", 3: "maybe", 2: "There is no dog.", 1: "Yes."}
    write_lines(tmp_path / "answers.jsonl", [{"question_id": n, "text": text} for n, text in replies.items()])
    ours, official = values(*pope), values(*pope, "pope.parser=official")
    assert [(found["pope/recall"], found["pope/tnr"], found["pope/unparsed"]) for found in (ours, official)] == [
        (50, 100, 25),
        (100, 50, 0),
    ]
    assert "differ on 2 of 4" in (score(*pope).folder / "report.html").read_text()


def test_lmms_evals_pope_file_holds_its_labels(tmp_path):
    rows = [
        {"doc_id": n, "target": "yes", "filtered_resps": text, "pope_accuracy": {"question_id": "1"}}
        for n, text in enumerate(["Yes.", "No"])
    ]
    assert values("benchmark=pope", f"answers={write_lines(tmp_path / 'samples.jsonl', rows)}")["pope/recall"] == 50


def test_missing_extra_and_doubled_ids_are_named(pope, tmp_path):
    write_lines(tmp_path / "answers.jsonl", [{"question_id": n, "text": "Yes"} for n in (1, 2, 2, 9)])
    with pytest.raises(
        UserError, match=r"missing \(all/3, all/4\).*not in the references \(all/9\).*more than once \(all/2\)"
    ):
        score(*pope)
    assert not (tmp_path / "checkpoints").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"image_id": 101, "caption": "A"}\n{"image_id": 102, "capt', "line 2"),
        ('{"image_id": 101, "words": "A dog."}', "no field with a reply.*answer_field"),
        ('{"image_id": 101, "caption": ["A", "B"]}', "no field with a reply"),
        ("[" * 2000 + "]" * 2000, "nested too deeply"),
        ('{"caption": "A"}', "lacks 'image_id'"),
        ("", "must hold JSON objects"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_answer_file_is_named_with_its_fault(coco, tmp_path, content, cause):
    (tmp_path / "bad.jsonl").write_text(content)
    with pytest.raises(UserError, match=f"bad.jsonl.*{cause}"):
        score("benchmark=chair", "answers=bad.jsonl", f"references={coco}")


def test_object_halbenchs_denominators(tmp_path):
    captions = ["A dog, dogs, a puppy and a cat.", "A cat.", "A fine day."]
    write_lines(
        tmp_path / "a.jsonl", [{"image_id": n, "question": "?", "answer": text} for n, text in enumerate(captions)]
    )
    write_lines(tmp_path / "map.json", [{"0": ["cat"], "1": ["Cat"], "2": [], "3": []}])
    results = score("benchmark=object_halbench", "answers=a.jsonl", "references=map.json")
    assert [results.metrics[f"object_halbench/{key}_rate"]["value"] for key in ("response", "mention")] == [50, 50]
    assert "images 3 have no caption" in str(results)


def test_no_model_library_is_imported_for_scores_that_need_no_torchmetrics(tmp_path):
    (tmp_path / "existence.txt").write_text("1.jpg\tA dog?\tYes\tYes\n1.jpg\tA cat?\tNo\tYes")
    line = [sys.executable, "-X", "importtime", "-m", "lit_hallu.score", "benchmark=mme", "answers=existence.txt"]
    line.append("cache=cache")
    imported = {
        row.rpartition("|")[2].strip()
        for row in subprocess.run(line, capture_output=True, text=True, check=True).stderr.split("\n")
    }
    assert "torch" in imported
    assert not imported & {"transformers", "lightning", "torchmetrics"}
