"""The same replies give the same scores, whichever API or framework wrote them down."""

import json
from pathlib import Path

import pandas as pd
import pytest

from lit_hallu.benchmarks.answers.files import read_answers, reply_of
from lit_hallu.errors import UserError
from lit_hallu.files import read_rows, write_json, write_text
from tests.benchmarks.test_answer_files import QUESTIONS, REPLIES, pope, run
from tests.tiny_data import write_lines

WRONG = "No, wait. Yes."  # thinking


def completion(text, reason="stop"):
    message = {"role": "assistant", "content": text, "reasoning_content": WRONG, "refusal": None}
    return {"object": "chat.completion", "choices": [{"index": 0, "message": message, "finish_reason": reason}]}


def responses(text, reason=None):
    thought = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": WRONG}]}
    said = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}] * bool(text)
    body = {"object": "response", "status": "incomplete" if reason else "completed", "error": None, "text": {}}
    return body | {"incomplete_details": reason and {"reason": reason}, "output": [thought, *said]}


def anthropic(text, reason="end_turn"):
    blocks = [
        {"type": "thinking", "thinking": WRONG},
        *({"type": "text", "text": each} for each in (text[:2], text[2:])),
    ]
    return {"type": "message", "role": "assistant", "content": blocks, "stop_reason": reason}


def gemini(text, reason="STOP"):
    parts = [{"text": WRONG, "thought": True}, {"text": text}]
    return {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason}]}


def converse(text, reason="end_turn"):
    blocks = [{"reasoningContent": {"reasoningText": {"text": WRONG}}}, {"text": text}]
    return {"output": {"message": {"role": "assistant", "content": blocks}}, "stopReason": reason}


def chat(question, text):
    parts = [{"type": "image_url", "image_url": {"url": question["image"]}}, {"type": "text", "text": question["text"]}]
    return [{"role": "user", "content": parts}, {"role": "assistant", "content": text}]


def vertex(question, text):
    parts = [{"text": question["text"], "fileData": None}, {"fileData": {"fileUri": f"gs://b/{question['image']}"}}]
    return {"status": "", "request": {"contents": [{"role": "user", "parts": parts}]}, "response": gemini(text)}


# From a question's number, the question and the reply.
LAYOUTS = {
    "vLLM's batch": lambda n, q, r: {"id": "vllm-9", "custom_id": f"request-{n}", "response": completion(r)},
    "a batch of responses": lambda n, q, r: {"custom_id": n, "response": {"status_code": 200, "body": responses(r)}},
    "Anthropic's batch": lambda n, q, r: {"custom_id": n, "result": {"type": "succeeded", "message": anthropic(r)}},
    "Gemini's batch": lambda n, q, r: {"key": f"request-{n}", "response": gemini(r)},
    "Vertex AI": lambda n, q, r: vertex(q, r),
    "Bedrock": lambda n, q, r: {"recordId": f"CALL{n:07d}", "modelInput": {}, "modelOutput": anthropic(r)},
    "Bedrock's Converse": lambda n, q, r: {"recordId": str(n), "modelOutput": converse(r)},
    "EvalScope": lambda n, q, r: {"index": 0, "model_output": completion(r), "metadata": {"question_id": str(n)}},
    "LLaMA-Factory": lambda n, q, r: q | {"predict": r, "label": f"{q['label']}\n"},
    "ms-swift": lambda n, q, r: {"response": r, "labels": q["label"], "messages": chat(q, r), "images": [q["image"]]},
    "a chat": lambda n, q, r: {"messages": chat(q, r)},
    "a chat with the label": lambda n, q, r: {"messages": chat(q, q["label"]), "prediction": r},
    "ShareGPT": lambda n, q, r: {"id": n, "conversations": [{"from": "gpt", "value": r}]},
    "a pipeline": lambda n, q, r: {"id": n, "output": [{"generated_text": chat(q, r)}]},
    "vLLM's outputs": lambda n, q, r: {"id": n, "outputs": [{"index": 0, "text": r, "finish_reason": "stop"}]},
    "SGLang": lambda n, q, r: {"id": n, "text": r, "meta_info": {"finish_reason": {"type": "stop"}}},
    "Ollama": lambda n, q, r: {"id": n, "message": {"content": r, "thinking": WRONG}, "done": True},
    "a kept completion": lambda n, q, r: q | {"gpt_response": completion(r)},
    "a completion as JSON in a cell": lambda n, q, r: q | {"response": json.dumps(completion(r))},
    "a reply as pandas prints it": lambda n, q, r: q | {"response": str(gemini(r))},
    **{
        body.__name__: lambda n, q, r, body=body: {"question_id": n} | body(r)
        for body in (completion, responses, anthropic, gemini, converse)
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_same_replies_score_the_same_in_every_layout(layout):
    rows = [LAYOUTS[layout](q["question_id"], q, reply) for q, reply in zip(QUESTIONS, REPLIES, strict=True)]
    scores, _ = pope(rows[::-1])
    assert (scores["accuracy"], scores["unparsed"]) == (75, 0)
    assert [record["answer"] for record in read_answers("a.jsonl").records] == REPLIES[::-1]


@pytest.mark.parametrize(
    ("body", "truncated", "cause"),
    [
        (completion(None, "length"), True, "thinking"),
        (responses("", "max_output_tokens"), True, "thinking"),
        (anthropic("", "max_tokens"), True, "thinking"),
        (gemini("", "MAX_TOKENS"), True, "thinking"),
        ({"candidates": [{"finishReason": "SAFETY"}]}, False, "refusal"),
        ({"promptFeedback": {"blockReason": "OTHER"}}, False, "refusal"),
        ({"type": "message", "content": [], "stop_reason": "refusal"}, False, "refusal"),
        ({"type": "errored", "error": {"type": "error", "error": {"message": "No."}}}, False, "null"),
        ({"type": "expired"}, False, "null"),
        ({"status_code": 400, "body": {"message": "No."}}, False, "null"),
        ({"object": "error", "message": "No."}, False, "null"),
    ],
)
def test_a_request_without_a_reply_gives_its_cause_and_no_text(body, truncated, cause):
    write_lines(Path("a.jsonl"), [{"id": 1, "response": completion("Yes")}, {"id": 2, "response": body}])
    reply = reply_of(read_answers("a.jsonl").records[1])
    assert (reply.text, reply.truncated, reply.details["no_answer"]) == ("", truncated, cause)


def test_one_of_several_samples_must_be_chosen():
    choices = [*completion("A dog.")["choices"], *completion("A cat.")["choices"]]
    write_lines(Path("a.jsonl"), [{"custom_id": "1", "response": {"choices": choices}}])
    with pytest.raises(UserError, match=r"record 1: response.*several values.*answer_field"):
        read_answers("a.jsonl")
    assert read_answers("a.jsonl", answer_field="response.choices.1").records[0]["answer"] == "A cat."


def test_requests_are_no_replies():
    with pytest.raises(UserError, match="no field with a reply"):
        pope([{"messages": chat(question, "")[:1]} for question in QUESTIONS])


@pytest.mark.parametrize("cell", ["#NAME?", "#VALUE!", "#WERT!", "Err:510"])
def test_a_spreadsheets_error_is_no_caption(cell):
    write_text(Path("a.csv"), f"image,caption,share\n1,A dog.,#DIV/0!\n2,{cell},1")
    with pytest.raises(UserError, match=r"record 2: caption.*spreadsheet's error"):
        read_answers("a.csv")


CAPTIONS = {"yard": "A dog lies under a bench.", "street": "A bus passes a horse."}


@pytest.mark.parametrize(
    "files",
    [
        {"{}.txt": "{}", "{}.png": ""},
        {"10_pets/{}.caption": "{}", "10_pets/{}.jpg": "", "README.txt": "A cat."},
        {"{}.jpg.txt": "{}", "{}.jpg": ""},
        {"{}.txt": "{}"},
        {"{}.json": '{{"caption": "{}"}}'},
    ],
)
def test_a_file_for_each_image(files):
    write_json(Path("map.json"), {"yard.png": ["dog", "bench"], "street.png": ["bus"]})
    for name, caption in CAPTIONS.items():
        for file, content in files.items():
            write_text(Path("photos", file.format(name)), content.format(caption))
    assert run("benchmark=chair", "answers=photos", "references=map.json")[0]["chair_i"] == 25


def test_text_files_beside_a_file_of_answers_are_ambiguous():
    for file, content in {"a.txt": "A dog.", "a.jpg": "", "map.json": '{"a.jpg": ["dog", "cat"]}'}.items():
        write_text(Path("photos", file), content)
    assert read_answers("photos").records[0]["answer"] == "A dog."
    write_lines(Path("photos/mine.jsonl"), [{"image": "a.jpg", "caption": "A cat."}])
    with pytest.raises(UserError, match=r"also in mine\.jsonl"):
        read_answers("photos")


def test_yolos_labels_are_no_captions():
    for file, content in {"a.txt": "0 .5 .5 .1 .1", "a.jpg": "", "classes.txt": "dog"}.items():
        write_text(Path("photos", file), content)
    with pytest.raises(UserError, match=r"a\.txt must hold a header"):
        read_answers("photos")


def test_parquet_with_the_hubs_images():
    rows = [{"image": {"bytes": b"x", "path": f"{name}.jpg"}, "caption": text} for name, text in CAPTIONS.items()]
    pd.DataFrame(rows).to_parquet("a [1].parquet")
    records = read_answers("a [1].parquet").records
    assert {record["image"]: record["answer"] for record in records} == {f"{k}.jpg": v for k, v in CAPTIONS.items()}


@pytest.mark.parametrize("blocks", [('{"id": "1"}', '[{"id": "2"}]'), ("id,n\n1,", "id,n\n2,")])
def test_the_code_blocks_of_a_chat_are_read_together(blocks):
    write_text(Path("a.md"), "Here you are:\n\n```text\n{}\n```\nThe rest:\n~~~\n{}\n~~~\nDone.".format(*blocks))
    assert [row["id"] for row in read_rows(Path("a.md"))] == ["1", "2"]
