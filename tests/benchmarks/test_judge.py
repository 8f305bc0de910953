import json
import threading

import pytest

from lit_hallu.errors import UserError
from lit_hallu.files import read_records
from lit_hallu.score import score
from tests.servers.mock_servers import reasoning_model, server  # noqa: F401
from tests.tiny_data import write_lines


@pytest.fixture
def mmhal(endpoint, tmp_path):
    """Four answers. The judge gives each the rating that it spells out."""
    rows = [
        {
            "question_type": "counting",
            "image_id": f"i{n}",
            "image_content": ["Dog", "Cat"],
            "question": "How many?",
            "gt_answer": "Two",
            "model_answer": answer,
        }
        for n, answer in enumerate("0246")
    ]
    write_lines(tmp_path / "answers.json", rows)
    (tmp_path / "release.py").write_text("import os\ntemplate = '''Judge {} / {} / {} / {}'''\nos.abort()\n")
    endpoint.reply = staticmethod(lambda text: f"Fine.\n- Rating: {text[-1]}, informative")
    return [
        "benchmark=mmhal",
        "answers=answers.json",
        "mmhal.prompt=release.py",
        "cache=cache",
        f"judge.url={endpoint.url}",
        "judge.name=j",
    ]


def test_nothing_is_sent_until_a_judge_is_named(endpoint, mmhal, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    with pytest.raises(UserError, match="needs a judge"):
        score(*mmhal[:-1])
    assert not endpoint.seen


def test_verdicts_are_concurrent_and_a_judge_served_anew_is_asked_again(endpoint, mmhal):
    endpoint.together = threading.Barrier(4)
    metrics = score(*mmhal).metrics
    assert [metrics[f"mmhal/{key}"]["value"] for key in ("score", "hallucination_rate", "unjudged")] == [3, 50, 0]
    assert "Judge Dog, Cat / How many? / Two / 0" in str(endpoint.seen)
    endpoint.reply = staticmethod(lambda text: "Rating: 5")
    assert score(*mmhal).metrics["mmhal/score"]["value"] == 5
    assert len(endpoint.seen) == 8


def test_stopped_judging_resumes(endpoint, mmhal):
    endpoint.script += [200, 200, 401, 401]
    with pytest.raises(UserError, match="401"):
        score(*mmhal, "judge.concurrency=1")
    endpoint.script.clear()
    endpoint.seen.clear()
    assert score(*mmhal).metrics["mmhal/score"]["value"] == 3
    assert len(endpoint.seen) == 2


def test_faults_are_retried_and_an_unparsed_verdict_enters_no_mean(endpoint, mmhal):
    endpoint.script += ["waffle", "garbage", "waffle", 429, "stall", "garbage", 500]
    results = score(*mmhal, "judge.concurrency=1", "judge.timeout=1")
    assert [results.metrics[f"mmhal/{key}"]["value"] for key in ("score", "unjudged")] == [4, 25]
    assert "i0/counting" in str(results)
    assert len(endpoint.seen) == 7 + 3
    metrics = score(*mmhal).metrics
    assert [metrics[f"mmhal/{key}"]["value"] for key in ("score", "unjudged")] == [3, 0]


def test_results_name_the_endpoint_that_answered_and_what_it_was_sent(server, mmhal, monkeypatch):  # noqa: F811
    server.respond = reasoning_model("Rating: 5")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    results = score(*mmhal[:-2], "judge.name=o3")
    assert results.metrics["mmhal/score"]["value"] == 5
    judge = results.provenance["benchmarks"]["mmhal"]["judge"]
    assert (judge["url"], judge["requests"]) == (server.url, [{"sent": {}, "answered_as": "as-served"}])


def test_the_key_reaches_only_the_judge(endpoint, mmhal, monkeypatch, tmp_path, caplog):
    caplog.set_level("INFO")
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("LIT_HALLU_JUDGE_KEY", "s3cret")
    endpoint.script.append(401)
    with pytest.raises(UserError, match=r"^(?!.*s3cret).*401"):
        score(*mmhal)
    score(*mmhal)
    assert {request["Authorization"] for request in endpoint.seen} == {"Bearer s3cret"}
    assert "s3cret" not in caplog.text
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]


def test_a_judge_that_replays_the_recorded_verdicts_gives_the_published_score(endpoint, public_data):
    folder = public_data / "llava_bench"
    answers, verdicts = (read_records(folder / f"{name}_llava-v1.5-13b.jsonl") for name in ("answers", "verdicts"))
    recorded = {
        f"[Assistant 2]\n{a['text'].strip()}\n\n[End": v["content"] for a, v in zip(answers, verdicts, strict=True)
    }
    endpoint.reply = staticmethod(lambda text: next(verdict for mark, verdict in recorded.items() if mark in text))
    arguments = [
        f"answers={folder / 'answers_llava-v1.5-13b.jsonl'}",
        f"references={folder}",
        f"judge.url={endpoint.url}",
    ]
    results = score("benchmark=llava_bench", *arguments, "judge.name=j", "cache=cache")
    assert results.metrics["llava_bench/score"]["value"] == pytest.approx(72.8, abs=0.05)
    rule = json.loads((folder / "rule.json").read_text())["llava_bench_conv"]["prompt"]
    assert endpoint.seen[0]["request"]["messages"][1]["content"].endswith(f"[System]\n{rule}\n\n")


def test_swapping_the_order_cancels_a_judges_preference_for_the_first(endpoint, coco, tmp_path):
    def verdict(text):
        first, second = (8 if "good" in part else 4 for part in text.split("[Description ")[1:])
        return f"Accuracy: {first + 2} {second}\nRelevancy: 7 5"

    endpoint.reply = staticmethod(verdict)
    for name in ("good", "poor"):
        write_lines(tmp_path / name, [{"image_id": number, "caption": name} for number in (101, 102)])
    judge = [f"judge.url={endpoint.url}", "judge.name=j", "cache=cache"]
    results = score("benchmark=judged", "answers=good", "baseline=poor", f"references={coco}", *judge)
    scores = [
        part[f"judged/{key}"]["value"]
        for key in ("accuracy", "relevancy")
        for part in (results.baseline, results.metrics)
    ]
    assert scores == [5, 9, 6, 6]
    assert endpoint.seen[0]["request"]["messages"][0]["content"][0]["image_url"]["url"].startswith("data:image/png")
