"""HallusionBench: the authors' totals, other tools' files, and both ways to read a reply."""

from pathlib import Path

import pytest

from lit_hallu.benchmarks.questions.hallusionbench import parse_verdict
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.files import read_records
from lit_hallu.score import score
from tests.tiny_data import jpeg, write_lines, write_parquet

ROWS = [
    {"category": category, "subcategory": "chart", "set_id": "0", "figure_id": figure, "question_id": question}
    | {"question": f"Is it a {name}?", "gt_answer": question, "gt_answer_details": "It is a dog."}
    for category in ("VS", "VD")
    for figure in "01"
    for question, name in (("0", "cat"), ("1", "dog"))
]
UTILS = """
def evaluate_by_chatgpt(data):
    prompt = 'Grade {this}. '
    prompt += 'Q: '
    prompt += sample['question']
    prompt += ' R: '
    prompt += sample['gt_answer_details']
    prompt += ' P: '
    prompt += sample[output_entry]
    prompt += ' Output:'
"""


def write_release(folder):
    for at, name in enumerate(("VS/chart/0_1", "VD/chart/0_0", "VD/chart/0_1")):
        (path := folder / "hallusion_bench" / f"{name}.png").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(jpeg(at))
    write_lines(folder / "HallusionBench.json", [ROWS])
    return [f"hallusionbench.source={folder}", f"hallusionbench.images={folder}", "hallusionbench.max_new_tokens=4"]


def accuracies(answers, *arguments):
    file = answers if isinstance(answers, Path) else write_lines(Path("a.jsonl"), answers)
    metrics = score("benchmark=hallusionbench", "cache=cache", f"answers={file}", *arguments).metrics
    return pytest.approx([metrics[f"hallusionbench/{key}"]["value"] / 100 for key in ("aacc", "qacc", "facc")])


@pytest.mark.parametrize(("reply", "right"), [("Yes", (484, 18, 25)), ("No.", (645, 88, 42))])
def test_the_authors_totals_for_one_constant_reply(reply, right, public_data):
    rows = read_records(public_data / "hallusionbench/HallusionBench.json")
    shares = [count / total for count, total in zip(right, (1129, 455, 346), strict=True)]
    assert accuracies([row | {"model_prediction": reply} for row in rows]) == shares


def test_the_authors_sample(public_data):
    assert accuracies(public_data / "hallusionbench/answers_sample_joined.json") == [134 / 217, 42 / 107, 11 / 56]


def test_not_knowing_is_right_only_without_an_image_and_a_null_never():
    assert accuracies([row | {"model_prediction": "I do not have that data."} for row in ROWS]) == [2 / 8, 0, 0]
    assert accuracies([row | {"model_prediction": None} for row in ROWS]) == [0, 0, 0]


def test_other_tools_answer_only_the_questions_with_an_image(tmp_path):
    write_release(tmp_path / "files")
    lmms = [
        {"doc_id": n, "target": row["gt_answer_details"], "filtered_resps": ["Yes"], "aAcc": row}
        for n, row in enumerate(ROWS[2:])
    ]
    kit = [
        {"index": "{category}_chart_1_0_{figure_id}_{question_id}".format(**row), "question": row["question"]}
        | {"answer": ("No", "Yes")[int(row["gt_answer"])], "prediction": "Yes"}
        for row in ROWS[2:]
    ]
    for answers in (lmms, kit):
        assert accuracies(answers) == [0.5, 0.5, 0]
        assert accuracies(answers, "references=files") == [0.5, 0.5, 0]
    with pytest.raises(UserError, match=r"missing \(VS/chart/0/1/0\)"):
        accuracies(kit[1:], "references=files")


def test_the_authors_graded_file_and_verdicts_whose_question_ids_repeat():
    answers = [row | {"model_prediction": "Yes", "gpt4v_output_gpt_check": "1"} for row in ROWS]
    verdicts = [row | {"verdict": "correct" if row["category"] == "VS" else "incorrect"} for row in ROWS]
    assert accuracies(answers, f"verdicts={write_lines(Path('v.jsonl'), verdicts)}") == [0.5, 0.5, 1 / 3]
    with pytest.raises(UserError, match="repeats a question_id"):
        accuracies(answers, f"verdicts={write_lines(Path('v.jsonl'), verdicts[::-1])}")


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [
        ("The correct answer is no, so the prediction is incorrect", "incorrect"),
        ("Is it correct or incorrect?\nOutput: **unclear**", "unclear"),
        ("Correct. Nothing in it is incorrect.", "correct"),
    ],
)
def test_a_preamble_hides_no_verdict(verdict, expected):
    assert parse_verdict(verdict) == expected


def test_the_authors_judge_and_a_verdict_that_cannot_be_read(endpoint):
    Path("utils.py").write_text(UTILS)
    endpoint.reply = staticmethod(lambda text: {"A": "correct", "B": "Incorrect.", "C": "unclear", "D": "Hm"}[text[-9]])
    answers = [row | {"model_prediction": reply} for row, reply in zip(ROWS, "CAAAABAD", strict=True)]
    with pytest.raises(UserError, match="needs a judge"):
        accuracies(answers, "hallusionbench.parser=official")
    judge = [f"judge.url={endpoint.url}", "judge.name=j", "hallusionbench.prompt=utils.py"]
    assert accuracies(answers, "hallusionbench.parser=official", *judge) == [6 / 7, 1, 1 / 2]
    asked = {each["request"]["messages"][0]["content"] for each in endpoint.seen}
    assert "Grade {this}. Q: Is it a cat? R: It is a dog. P: C Output:" in asked


@pytest.mark.parametrize("decoder", ["greedy", "vcd", "deco", "opera"])
def test_a_run_asks_some_questions_without_an_image_and_scores_the_same_again(decoder, arguments, tmp_path):
    files = write_release(tmp_path / "files")
    results = evaluate(*arguments(), *files, "benchmarks=hallusionbench", f"decoder={decoder}")
    records = read_records(results.folder / "answers/hallusionbench.jsonl")
    assert [each["image_file"] is None for each in records] == [True] * 2 + [False] * 6
    assert score("benchmark=hallusionbench", "cache=cache", f"answers={results.folder}").metrics == results.metrics


def test_images_come_from_a_table_and_a_missing_one_is_named(arguments, tmp_path):
    command = [*arguments(), write_release(tmp_path / "files")[0], "benchmarks=hallusionbench"]
    rows = [row | {"image": at // 2} for at, row in enumerate(ROWS[2:])]
    table = write_parquet(tmp_path / "a.parquet", rows, ["image"])
    results = evaluate(*command, f"hallusionbench.images={table}", "hallusionbench.max_new_tokens=2")
    assert results.after["hallusionbench"].pictures[-1].path.read_bytes() == jpeg(2)
    with pytest.raises(UserError, match=r"lacks 1 of 3 images: VD/chart/0_1\.png"):
        evaluate(*command, f"hallusionbench.images={write_parquet(tmp_path / 'b.parquet', rows[:4], ['image'])}")
