"""`check` on training sets: the rows that it writes and keeps, its resumption, and its share of the cache."""

import json
import os
import signal
import subprocess
import sys
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

from lit_hallu.benchmarks.answers import files as answer_files
from lit_hallu.benchmarks.answers import large_files
from lit_hallu.benchmarks.answers.text_rows import TextRows
from lit_hallu.check import check
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.claims.prompts import question_in
from lit_hallu.commands.checking import chunks, summary
from lit_hallu.commands.checking import command as check_command
from lit_hallu.errors import UserError
from lit_hallu.files import read_json, read_records, read_rows, write_json, write_records
from tests.tiny_data import noise

FALSE = ("cat", "green", "seven", "zebra", "flying")
TRUE, WRONG = "A brown dog is on a bench.", "A green dog and a cat."


@dataclass(eq=False, kw_only=True)
class Knowing(Verifier):
    """Says no to the questions that have a word of `FALSE`. It notes its calls, and dies at the one in $DIE_AT."""

    is_probability = True

    def for_details(self):
        return self

    def calibrated_on(self, pictures):
        CALLS.append(("calibrated", len(pictures)))
        return self

    def confidences(self, queries):
        CALLS.append(("checked", len({query.prompt.picture for query in queries})))
        if os.environ.get("DIE_AT") == str(len(CALLS)):
            os.kill(os.getpid(), signal.SIGKILL)
        return [0.1 if any(word in query.question.lower() for word in FALSE) else 0.95 for query in queries]


CALLS = []
KNOWING = f"verify.method={__name__}.Knowing"


@pytest.fixture
def command(arguments, tmp_path):
    CALLS.clear()
    (tmp_path / "photos").mkdir()
    for at in range(8):
        noise(at, (32, 32)).save(tmp_path / f"photos/{at}.png")
    return [*(each for each in arguments() if not each.startswith("data.root")), "images=photos", "out=run"]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK", 2)
    monkeypatch.setattr(check_command, "CHUNK", 2)


def rows_of(count):
    return [{"id": f"r{at}", "image": f"{at % 8}.png", "caption": (TRUE, WRONG)[at % 2]} for at in range(count)]


def test_a_row_keeps_its_fields_and_gains_its_claims_its_confidence_and_its_repair(command):
    rows = [
        {"Source": {"a": [1]}, "image": "0.png", "response": WRONG, "caption": "The reference.", "objects": ["dog"]},
        {"image": "1.png", "response": "Seven.", "question": "How many bears are there?"},
        {"image": "2.png", "response": "Seven.", "prompt": "Can you describe this image?"},
    ]
    write_records(Path("rows.jsonl"), rows)
    results = check(*command, "answers=rows.jsonl", KNOWING, "repair=true")
    first, answer, description = read_records(Path("run/checked.jsonl"))
    assert {name: first["input_objects" if name == "objects" else name] for name in rows[0]} == rows[0]
    assert [(each["word"], each["invented"]) for each in first["objects"]] == [("dog", False), ("cat", True)]
    assert first["details"] == [
        {"kind": "colour", "word": "green", "start": 2, "end": 7, "statement": "The dog is green."}
        | {"confidence": 0.1, "invented": True}
    ]
    assert (first["checked_text"], first["repaired"]) == (WRONG, "A dog.")
    assert first["confidence"] == pytest.approx(0.95 * 0.1 * 0.1)
    assert [each["statement"] for each in answer["details"]] == ["There are seven bears."]
    assert not [each for each in description["details"] if "describe" in each["statement"]]
    assert results.metrics["check/false_rate"]["value"] > results.metrics["check/invented_rate"]["value"]
    page = Path("run/report.html").read_text()
    assert 'class="false" title="The dog is green. Confidence 0.10">green<' in page and '"reply">A dog.<' in page
    assert CALLS.count(("calibrated", 3)) == 1

    results = check(*command, "answers=rows.jsonl", KNOWING, "kinds=[object]", "out=objects")
    assert "check/false_rate" not in results.metrics
    assert [(row["details"], "repaired" in row) for row in read_records(Path("objects/checked.jsonl"))] == [
        ([], False)
    ] * 3
    with pytest.raises(UserError, match="one or more of object"):
        check(*command, "answers=rows.jsonl", KNOWING, "kinds=[mood]")


@pytest.mark.parametrize(
    ("prompt", "is_question"),
    [
        ("<image>\nIs there a dog?\nAnswer with one word.", True),
        ("What is in the bowl?", True),
        ("What is the man in this photo doing?", True),
        ("what colour is the bus", True),
        ("Please describe this image in detail.\n<image>", False),
        ("What do you see happening in this image?", False),
        ("What do you think is going on in this scene?", False),
        ("What is this photo about?", False),
        ("What does the picture show?", False),
        ("Write a terse but informative summary of the picture.", False),
    ],
)
def test_a_request_for_a_description_is_no_question(prompt, is_question):
    assert bool(question_in(prompt)) == is_question


@pytest.mark.parametrize(
    ("field", "names"),
    [("conversations", ("from", "value", "human", "gpt")), ("messages", ("role", "content", "user", "assistant"))],
)
def test_every_turn_of_a_conversation_is_checked_and_one_without_a_photo_is_kept(command, field, names):
    def chat(*texts):
        return {field: [{names[0]: names[2 + at % 2], names[1]: text} for at, text in enumerate(texts)]}

    rows = [
        {"id": "a", "image": "0.png", **chat("<image>\nHow many dogs are there?", "Seven.", "Describe it.", TRUE)},
        {"id": "b", "image": "1.png", **chat("How many dogs are there?", "Two.", "Is there a cat?", "No.")},
        {"id": "c", **chat("What is a zebra?", "A zebra is an animal.")},
    ]
    write_json(Path("train.json"), rows)
    check(*command, "answers=train.json", KNOWING, "min_confidence=0.5", "repair=true")
    assert read_json(Path("run/kept.json")) == rows[1:]
    first, _, last = read_records(Path("run/checked.jsonl"))
    claims = first["objects"] + first["details"]
    assert [first["caption"][each["start"] : each["end"]] for each in claims] == [each["word"] for each in claims]
    assert [each["statement"] for each in claims if each["invented"]] == ["There are seven dogs."]
    assert (first["repaired_turns"], last["confidence"]) == (["", TRUE], None)


FORMS = {
    "a.jsonl": lambda rows, path: path.write_text("\ufeff" + "".join(json.dumps(row) + "\r\n" for row in rows)),
    "a.json": lambda rows, path: path.write_text(json.dumps(rows, indent=2)),
    "wrapped.json": lambda rows, path: write_json(path, {"info": "mine", "annotations": rows}),
    "a.csv": lambda rows, path: pd.DataFrame(rows).to_csv(path, sep=";", index=False),
    "a.xlsx": lambda rows, path: pd.DataFrame(rows).to_excel(path, index=False),
    "a.parquet": lambda rows, path: pd.DataFrame(rows).to_parquet(path),
}


@pytest.mark.parametrize("name", FORMS)
def test_the_kept_rows_have_the_inputs_form_and_a_new_threshold_checks_nothing_again(command, name, monkeypatch):
    monkeypatch.setattr(large_files, "_PIECE", 150)  # so that the file counts as large
    monkeypatch.setattr(answer_files, "_BLOCK", 4)
    FORMS[name](rows := rows_of(10), Path(name))
    results = check(*command, f"answers={name}", KNOWING, "min_confidence=0.5")
    kept = Path("run/kept").with_suffix(Path(name).suffix)
    assert read_rows(kept, ["annotations"]) == rows[::2]
    assert "5 of 10 rows are kept" in str(results) and "50% at 0.41," in str(results)
    assert name != "wrapped.json" or read_json(kept)["info"] == "mine"
    assert name != "a.csv" or kept.read_text().startswith("id;image;caption")
    CALLS.clear()
    check(*command, f"answers={name}", KNOWING, "min_confidence=0")
    assert (read_rows(kept, ["annotations"]), CALLS) == (rows, [("calibrated", 8)])


def test_a_large_file_streams_and_a_fault_deep_in_it_is_named_before_any_work(command, monkeypatch):
    monkeypatch.setattr(large_files, "_PIECE", 2**14)
    monkeypatch.setattr(answer_files, "_BLOCK", 20)
    Path("big.json").write_text(json.dumps([row | {"more": "x" * 20_000} for row in rows_of(400)]))
    tracemalloc.start()
    count = sum(1 for _ in TextRows("big.json", "photos", None, Path("cache")))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 400 and peak < Path("big.json").stat().st_size / 3
    Path("big.json").write_text(Path("big.json").read_text().replace('"r390"', "r390"))
    with pytest.raises(UserError, match="record 391, is not valid JSON"):
        check(*command, "answers=big.json", KNOWING)
    assert not CALLS


def test_a_corrupt_photo_costs_only_its_rows_and_is_checked_once_it_is_mended(command, small_chunks):
    write_records(Path("rows.jsonl"), rows_of(8))
    whole = Path("photos/6.png").read_bytes()
    Path("photos/6.png").write_bytes(whole[:200])
    results = check(*command, "answers=rows.jsonl", KNOWING, "min_confidence=0.5")
    assert "1 of 8 rows have a photo that cannot be read, and were not checked: row 7 (6.png)" in str(results)
    assert [row["confidence"] is None for row in read_records(Path("run/checked.jsonl"))] == [
        at == 6 for at in range(8)
    ]
    assert len(read_records(Path("run/kept.jsonl"))) == 3
    Path("photos/6.png").write_bytes(whole)
    CALLS.clear()
    check(*command, "answers=rows.jsonl", KNOWING, "min_confidence=0.5")
    assert (len(read_records(Path("run/kept.jsonl"))), CALLS) == (4, [("calibrated", 8), ("checked", 2)])


def test_the_same_command_finishes_a_killed_run_with_the_same_files(command):
    write_records(Path("rows.jsonl"), (row | {"prompt": row["id"]} for row in rows_of(3 * chunks.CHUNK)))
    command = [*command, "answers=rows.jsonl", KNOWING, "min_confidence=0.5", "repair=true", "pairs=true"]
    killed = subprocess.run(
        [sys.executable, "-m", "lit_hallu.check", *command], env=os.environ | {"DIE_AT": "3"}, check=False
    )
    assert killed.returncode == -signal.SIGKILL and not Path("run/checked.jsonl").exists()
    check(*command)
    assert [name for name, _ in CALLS] == ["calibrated", "checked", "checked"]
    check(*command, "out=whole")
    for name in ("checked.jsonl", "kept.jsonl", "pairs.jsonl"):
        assert Path("run", name).read_bytes() == Path("whole", name).read_bytes() != b""
    assert not list(Path("run").glob("*.part"))


def test_a_run_adds_only_so_much_to_the_cache_and_deletes_nothing_of_it(command, small_chunks, first_passes, tmp_path):
    def cached():
        return {path: max(path.stat().st_size, 4096) for path in (tmp_path / "cache/tensors").rglob("*.safetensors")}

    def confidences(folder):
        return [row["confidence"] for row in read_records(Path(folder, "checked.jsonl"))]

    command = [*command, "verify.method=question"]
    write_records(Path("small.jsonl"), rows_of(2))
    write_records(Path("rows.jsonl"), rows_of(8))
    check(*command, "answers=small.jsonl")
    before = cached()
    first_passes.clear()
    check(*command, "answers=small.jsonl", "out=again")
    assert before and not first_passes
    check(*command, "answers=rows.jsonl", "out=bounded", "max_cache_gb=2e-5")
    assert before.keys() < cached().keys() and sum(cached().values()) - sum(before.values()) <= 2e4
    bounded = cached()
    check(*command, "answers=rows.jsonl", "out=free")
    assert len(cached()) > len(bounded) and not list(Path("bounded").rglob(".*.part"))
    assert confidences("bounded") == pytest.approx(confidences("free"), abs=1e-5)
    check(*command, "answers=rows.jsonl", "out=none", "max_cache_gb=0", "cache=empty")
    assert confidences("none") == pytest.approx(confidences("free"), abs=1e-5)
    assert not list(Path("empty").rglob("*.safetensors"))


def test_scores_of_many_photos_come_from_groups_of_them(command, monkeypatch):
    write_records(Path("rows.jsonl"), rows_of(16))
    exact = check(*command, "answers=rows.jsonl", KNOWING).metrics
    monkeypatch.setattr(summary, "_MOST_PHOTOS", 3)
    grouped = check(*command, "answers=rows.jsonl", KNOWING).metrics
    assert {key: pytest.approx(score) for key, score in exact.items()} == grouped
