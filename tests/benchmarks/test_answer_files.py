"""Other tools' answer files: the reply's field, the file's format, and replies that hold no answer."""

import csv
import json
from pathlib import Path

import openpyxl
import pytest

from lit_hallu.benchmarks.answers.files import read_answers
from lit_hallu.errors import UserError
from lit_hallu.files import SCRATCH_PATTERN, read_json, read_records, read_rows, replacing, write_json, write_records
from lit_hallu.score import score
from tests.tiny_data import write_lines

QUESTIONS = [
    {"question_id": n, "image": f"{(n + 1) // 2}.jpg", "text": f"Is there a {name} in the image?", "label": label}
    for n, (name, label) in enumerate([("dog", "yes"), ("cat", "no"), ("bus", "yes"), ("kite", "no")], 1)
]
REPLIES = ['Yes, a "dog"; it sits,\nand waits.', "No", "No", "No"]  # 75% right, and the labels would be 100%


def run(*arguments):
    results = score(*arguments, "cache=cache")
    return {key.partition("/")[2]: each["value"] for key, each in results.metrics.items()}, "\n".join(results.notes)


def pope(rows, *arguments):
    write_lines(Path("questions.json"), QUESTIONS)
    write_lines(Path("a.jsonl"), rows)
    return run("benchmark=pope", "answers=a.jsonl", "references=questions.json", *arguments)


def batch_line(number, finish_reason="stop", **message):
    body = {"choices": [{"finish_reason": finish_reason, "message": message}]}
    return {"id": "batch_req_x", "custom_id": f"request-{number}", "response": {"status_code": 200, "body": body}}


def responses_line(question, reply):
    output = [{"type": "reasoning"}, {"type": "message", "content": [{"type": "output_text", "text": reply}]}]
    return {"custom_id": str(question["question_id"]), "response": {"body": {"output": output}}}


SHAPES = {
    "LLaVA": ("text", lambda q, r: {"question_id": q["question_id"], "prompt": q["text"], "text": r, "model_id": "m"}),
    "LLaVA with labels": ("text", lambda q, r: q | {"prompt": q["text"], "text": r, "answer": q["label"]}),
    "the questions, filled in": ("answer", lambda q, r: q | {"answer": r}),
    "POPE": ("answer", lambda q, r: {"question": q["text"].lower(), "answer": r}),
    "by image": ("output", lambda q, r: {"image": q["image"], "question": q["text"], "output": r}),
    "a model's name": ("qwen_response", lambda q, r: q | {"answer": q["label"], "qwen_response": r, "output_id": 3}),
    "a predicted label": ("pred_label", lambda q, r: q | {"answer": q["label"], "pred_label": r}),
    "thinking": ("text", lambda q, r: {"question_id": q["question_id"], "text": f"{q['text']}</think>{r}"}),
    "capitals": ("model_answer", lambda q, r: {"Question ID": q["question_id"], "Answer": "?", "Model Answer": r}),
    "camel case": ("model_output", lambda q, r: {"questionId": q["question_id"], "answer": "?", "modelOutput": r}),
    "a date": ("answer", lambda q, r: q | {"answer": r, "generated_at": "May", "response_seconds": 0.5}),
    "truth values": ("pred", lambda q, r: q | {"pred": str(r != "No")}),
    "ones and zeros": ("pred", lambda q, r: q | {"pred": int(r != "No")}),
    "the prompt too": ("output", lambda q, r: q | {"output": f"USER: {q['text']} Say yes or no. ASSISTANT: {r}"}),
    "a system turn too": ("output", lambda q, r: q | {"output": f"system\nSay no.\nuser\nYes?\nassistant\n{r}"}),
    "statements": (
        "output",
        lambda q, r: q | {"output": f"There is a rug. There is {'no' if r == 'No' else 'a'} {q['text'].split()[3]}."},
    ),
    "batch": ("response", lambda q, r: batch_line(q["question_id"], content=r, reasoning_content="No, wait.")),
    "batch of responses": ("response", responses_line),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_reply_is_read_from_its_tools_field(shape):
    field, row = SHAPES[shape]
    scores, notes = pope(list(map(row, QUESTIONS, REPLIES)))
    assert scores["accuracy"] == 75
    assert f"`{field}` of a.jsonl" in notes


@pytest.mark.parametrize(
    "fields",
    [("response", "prediction"), ("text", "answer"), ("text", "pred"), ("llava_answer", "answer"), ("qwen2", "answer")],
)
def test_two_possible_replies_are_refused_until_one_is_chosen(fields):
    rows = [
        {"question_id": q["question_id"], "question": q["text"], fields[0]: reply, fields[1]: q["label"]}
        for q, reply in zip(QUESTIONS, REPLIES, strict=True)
    ]
    with pytest.raises(UserError, match=r"could be in .* or .*answer_field"):
        pope(rows)
    assert [pope(rows, f"answer_field={field}")[0]["accuracy"] for field in fields] == [75, 100]
    with pytest.raises(UserError, match=r"answer_field=nothing.*no such field"):
        pope(rows, "answer_field=nothing")


@pytest.mark.parametrize(
    "columns",
    [
        {"answer": ["yes", "no"], "qwen": ["<think>Hm.</think>Yes", "<think>Hm.</think>Yes"]},
        {"answer": ["yes", "no"], "llava": ["There is a dog.", "There is a cat."]},
        {"answer": ["Yes, a dog.", "No cat."], "pred": [1, 0]},
        {"caption": ["A dog.", "A bus."], "llava": ["A dog and a cat.", "A bus on a road."]},
    ],
)
def test_a_column_with_a_models_name_may_be_the_reply(columns):
    rows = [{"image_id": n} | {name: values[n] for name, values in columns.items()} for n in (0, 1)]
    with pytest.raises(UserError, match="could be in"):
        read_answers(write_lines(Path("a.jsonl"), rows))


def test_a_nested_field_keeps_its_spelling():
    write_lines(Path("a.jsonl"), [{"image_id": 1, "My Run": {"finalText": "A dog."}}])
    assert read_answers("a.jsonl", answer_field="My Run.finalText").records[0]["answer"] == "A dog."


@pytest.mark.parametrize(
    ("field", "name"), [("img_name", "{}.jpg"), ("imageId", "{}"), ("image_url", "http://a/{}.jpg")]
)
def test_a_rows_number_is_not_taken_for_its_image(field, name):
    write_json(Path("map.json"), {"1": ["dog"], "2": ["bus"]})
    rows = [{"id": 3 - n, field: name.format(n), "caption": text} for n, text in ((1, "A dog."), (2, "A bus."))]
    write_lines(Path("a.jsonl"), rows)
    assert run("benchmark=chair", "answers=a.jsonl", "references=map.json")[0]["chair_i"] == 0
    row = {field: name.format(1), "category": "count", "output": "Yes"}
    write_lines(Path("a.jsonl"), [row | {"question_id": n, "label": label} for n, label in enumerate(("yes", "no"))])
    assert run("benchmark=mme", "answers=a.jsonl")[0]["count"] == 50


def test_an_objects_category_is_no_sampler():
    rows = [q | {"category": "pet" if q == QUESTIONS[0] else "thing", "output": "No"} for q in QUESTIONS]
    assert run("benchmark=pope", f"answers={write_lines(Path('a.jsonl'), rows)}")[0]["accuracy"] == 50


@pytest.mark.parametrize(
    ("last", "accuracy", "note"),
    [
        ("No", 75, ""),
        ("Let me look. There is no kite on the left, but on the", 50, "thinking without an answer (all/4)"),
        ("Error: could not connect", 50, "null or empty (all/4)"),
        ("nan", 50, "null or empty (all/4)"),
    ],
)
def test_a_reply_without_marks_among_thoughts_that_the_template_opened(last, accuracy, note):
    replies = [*(f"Let me look.\n</think>\n\n{reply}" for reply in REPLIES[:3]), last]
    scores, notes = pope([q | {"output": reply} for q, reply in zip(QUESTIONS, replies, strict=True)])
    assert scores["accuracy"] == accuracy
    assert note in notes


@pytest.mark.parametrize(
    "names",
    [
        {"pope": "M_POPE", "mme": "M_MME", "amber": "M_AMBER", "llava_bench": "M_LLaVABench"},
        {"chair": "0_samples_coco_cap_chair", "hallusionbench": "0_samples_hallusion_bench_image"},
        {"llava_bench": "0_samples_llava_in_the_wild", "mme": "0_samples_mme"},
    ],
)
def test_a_tools_folder_gives_no_benchmark_the_answers_to_another(names):
    for benchmark, name in names.items():
        write_json(Path(f"logs/{name}.json"), [{"index": 0, "prediction": benchmark}])
    for benchmark in names:
        assert [record["answer"] for record in read_answers("logs", benchmark).records] == [benchmark]
    with pytest.raises(UserError, match="no answers to dash_b"):
        read_answers("logs", "dash_b")


def test_thinking_that_has_lost_gemmas_marks_is_refused():
    with pytest.raises(UserError, match="skip_special_tokens=False"):
        pope([question | {"output": "thought\nYes, or not.No"} for question in QUESTIONS])


def test_mmhals_repeated_question_joins_by_order_without_the_images_ids():
    row = {"question_type": "other", "question": "What?", "image_content": ["Dog"], "gt_answer": "A dog."}
    write_json(Path("template.json"), [row | {"image_id": name} for name in "ab"])
    write_lines(Path("a.jsonl"), [{"question_id": n, "prompt": "What?", "text": "A dog."} for n in (0, 1)])
    write_lines(Path("v.jsonl"), [{"content": "Rating: 6"}, {"content": "Hm"}])
    assert "(b/other)" in run("benchmark=mmhal", "answers=a.jsonl", "references=template.json", "verdicts=v.jsonl")[1]


def test_llava_benchs_answers_in_another_order_are_refused(public_data):
    folder = public_data / "llava_bench"
    questions = reversed(read_records(folder / "questions.jsonl"))
    write_lines(
        Path("a.jsonl"), [{"index": n, "question": q["text"], "prediction": "A"} for n, q in enumerate(questions)]
    )
    with pytest.raises(UserError, match="Answer 0 is to"):
        run("benchmark=llava_bench", "answers=a.jsonl", f"references={folder}", "judge.later=true")


def test_a_file_without_replies_is_not_scored():
    table = [{"index": q["question_id"], "question": q["text"], "answer": q["label"]} for q in QUESTIONS]
    for rows in (QUESTIONS, table):
        with pytest.raises(UserError, match="answer_field"):
            pope(rows)


def test_answers_without_ids_must_be_in_the_questions_order():
    rows = [{"question": q["text"], "answer": "Yes"} for q in QUESTIONS]
    with pytest.raises(UserError, match="another order"):
        pope(rows[::-1])
    with pytest.raises(UserError, match="has 3 answers"):
        pope(rows[1:])


def write_table(path, grid, delimiter):
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for cells in grid:
            book.active.append(cells)
        book.save(path)
    else:
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file, delimiter=delimiter).writerows(grid)


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t"), ("a.xlsx", None)])
def test_vlmevalkits_table_in_every_format(name, delimiter):
    """A missing prediction does not fall back on the label, and "None" is a word."""
    header = ["index", "question", "answer", "category", "prediction"]
    samplers, replies = (
        ["random,popular"] * 3 + ["popular"],
        [REPLIES[0], "None", None, "Failed to obtain answer via API."],
    )
    rows = [[at, q["text"], q["label"].title(), samplers[at], replies[at]] for at, q in enumerate(QUESTIONS)]
    write_table(Path(name), [["My run"], [], header, *rows, []], delimiter)
    assert read_rows(Path(name))[0]["prediction"] == REPLIES[0]
    scores, notes = run("benchmark=pope", f"answers={name}")
    assert (scores["random/accuracy"], scores["popular/accuracy"]) == pytest.approx((200 / 3, 50))
    assert "3 of 7 replies are null" in notes


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "image_id,caption\n1,A dog, and a cat.\n2,A bus.", "row 2, has 'and a cat.' in a column without"),
        ("a.csv", "file_name,objects,\na.jpg,bed,dog\nb.jpg,bus,\nc.jpg,cat,", "row 2, has 'dog' in a column without"),
        ("a.parquet", "image_id,caption", "as a parquet file"),
        ("a.tsv", 'image_id\tcaption\n1\t"A dog.\n2\tA bus.', "unclosed quote"),
        ("a.csv", "image_id,caption,caption\n1,a,b", "more than one column named caption"),
        ("a.xlsx", "image_id,caption", "as an xlsx workbook"),
    ],
)
def test_a_broken_table_is_named_with_its_fault(name, content, cause):
    Path(name).write_text(content)
    with pytest.raises(UserError, match=cause):
        read_rows(Path(name))


@pytest.mark.parametrize("parser", ["ours", "official"])
def test_replies_without_an_answer_are_counted_named_and_neither_yes_nor_no(parser):
    rows = [
        batch_line(1, "length", content="<think>Yes, it may be"),
        batch_line(2, content="I can not help with that."),
        batch_line(3, content=None, refusal="No."),
        {"id": "batch_req_y", "custom_id": "request-4", "response": None, "error": {"code": "batch_expired"}},
    ]
    scores, notes = pope(rows, f"pope.parser={parser}")
    assert (scores["unparsed"], scores["accuracy"]) == (100, 0)
    for line in ("thinking without an answer (all/1)", "2 of 4 replies are refusals (all/2, all/3)", "empty (all/4)"):
        assert line in notes


def test_lmms_evals_folder_gives_each_benchmark_its_own_samples():
    Path("logs").mkdir()
    write_json(Path("logs/0_results.json"), {"results": {}})
    for task, text in (("pope_adv", "No"), ("pope_pop", "Yes")):
        write_lines(Path(f"logs/0_samples_{task}.jsonl"), [{"doc_id": 0, "target": "yes", "filtered_resps": [text]}])
    entry = {"mme_perception_score": {"question_id": "OCR/1.png", "category": "OCR"}}
    rows = [{"doc_id": n, "target": label, "filtered_resps": "Yes"} | entry for n, label in enumerate(("Yes", "No"))]
    write_lines(Path("logs/0_samples_mme.jsonl"), rows)
    scores, _ = run("benchmark=pope", "answers=logs")
    assert (scores["adversarial/accuracy"], scores["popular/accuracy"]) == (0, 100)
    assert run("benchmark=mme", "answers=logs")[0]["OCR"] == 50


def test_mmes_rule_skips_thinking_and_ours_skips_a_preamble_too():
    lines = ["1.jpg\tTwo?\tYes\t<think>\nNo, wait.\n</think>\nYes", "1.jpg\tThree?\tNo\tLet me count.\nNo, two."]
    Path("count.txt").write_text("\n".join(lines))
    official, notes = run("benchmark=mme", "answers=count.txt")
    assert (official["count"], run("benchmark=mme", "answers=count.txt", "mme.parser=ours")[0]["count"]) == (50, 200)
    assert "differ on 1 of 2" in notes


def test_llavas_mme_answers_join_by_their_questions():
    Path("MME/artwork").mkdir(parents=True)
    Path("MME/artwork/1.jpg").touch()
    Path("MME/artwork/1.txt").write_text(
        "Is it old? Please answer yes or no.\tYes\nIs it new?  Please answer yes or no.\tNo"
    )
    asked = [
        ("artwork/images/1.jpg", "Is it new?", "No"),
        ("artwork/images/1.jpg", "Is it old?", "Yes"),
        ("code_reasoning/1.png", "?", "No"),
    ]
    write_lines(Path("a.jsonl"), [{"question_id": i, "prompt": f"{q}\nOne word.", "text": r} for i, q, r in asked])
    assert run("benchmark=mme", "answers=a.jsonl", "references=MME")[0]["artwork"] == 200


def test_mmhals_verdicts_follow_their_answers_and_each_rule_has_its_parser():
    row = {"question_type": "other", "question": "What?", "image_content": ["Dog"], "gt_answer": "A dog."}
    write_json(Path("template.json"), [row | {"image_id": name} for name in "abc"])
    rows = [{"question_id": n, "image_id": name, "prompt": "What?", "text": "A dog."} for n, name in enumerate("cab")]
    write_lines(Path("a.jsonl"), rows)
    verdicts = {2: "<think>Rating: 0?</think>Rating: 6", 0: "**Rating**: 4", 1: None}
    write_lines(Path("v.jsonl"), [batch_line(0, content=text) | {"custom_id": str(n)} for n, text in verdicts.items()])
    scores, notes = run("benchmark=mmhal", "answers=a.jsonl", "references=template.json", "verdicts=v.jsonl")
    assert (scores["score"], scores["official_rule/score"]) == (5, 2)
    assert "for 1 answers (a/other)" in notes


def test_a_table_copied_from_a_chat():
    Path("a.csv").write_text("```csv\nimage,caption\n1,A dog.\n```\n")
    assert read_rows(Path("a.csv")) == [{"image": "1", "caption": "A dog."}]


def test_a_map_from_image_to_caption():
    write_json(Path("a.json"), {"dog.jpg": "A dog.", "12": None})
    records = read_answers("a.json").records
    assert [(record["image_id"], record["answer"]) for record in records] == [("dog.jpg", "A dog."), ("12", "")]


def test_half_an_emoji_is_read_written_and_scored():
    row = {"image_id": 1, "prompt": "\ud83d", "caption": "A dog, café \\\ud83d"}
    write_json(Path("a.json"), row)
    write_records(Path("a.jsonl"), [row])
    assert [read_json(Path("a.json"))] == read_records(Path("a.jsonl")) == [row]
    Path("map.json").write_text(json.dumps({"1": ["dog"]}))
    assert run("benchmark=chair", "answers=a.jsonl", "references=map.json")[0]["recall"] == 100


def test_a_scratch_file_has_our_name():
    with replacing(Path("a")) as scratch:
        scratch.touch()
        assert list(Path().glob(SCRATCH_PATTERN)) == [scratch]
