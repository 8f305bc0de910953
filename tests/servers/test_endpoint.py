"""Served models and judges as Python objects, against the ways in which real servers answer."""

import re

import pytest

from lit_hallu.benchmarks.judges.judge import Judge, Request, resumable_judging
from lit_hallu.errors import UserError
from lit_hallu.messages import Prompt
from lit_hallu.servers.served import ServedModel
from tests.servers.mock_servers import completion, reasoning_model, refusal, server, text_of, vllm_refusal  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def model(server, tmp_path):
    return ServedModel("remote", server.url, tmp_path / "replies", concurrency=1, retries=0)


@pytest.fixture
def judge(server, tmp_path):
    return Judge("j", server.url, concurrency=1, retries=0, cache=tmp_path / "cache")


def ask(model, *texts):
    return model.generate([Prompt(None, text) for text in texts], 16)


def rating(text):
    return re.search(r"Rating: \d", text)


def test_a_reasoning_model_answers_and_results_say_what_was_sent(server, model):
    server.respond = reasoning_model("No.")
    assert [reply.text for reply in ask(model, "A dog?")] == ["No."]
    negotiation = len(server.requests)
    ask(model, "A cat?")
    assert len(server.requests) == negotiation + 2
    resumed = ServedModel("remote", server.url, model.folder)
    assert resumed.describe()["requests"] == [{"sent": {"max_completion_tokens": 8208}, "answered_as": "as-served"}]
    assert re.search("not greedy.*longer than the limit", " ".join(resumed.notes))


@pytest.mark.parametrize("trusting", [True, False])
def test_a_served_model_is_sent_the_processors_settings(trusting, server, tmp_path):
    server.respond = lambda request: (None if trusting else vllm_refusal(request)) or completion("No.")
    model = ServedModel("remote", server.url, tmp_path, processor={"max_pixels": 9, "system_prompt": "Be brief."})
    assert ask(model, "A dog?")[0].text == "No."
    assert server.requests[0]["mm_processor_kwargs"] == {"max_pixels": 9}
    assert server.requests[-1]["messages"][0] == {"role": "system", "content": "Be brief."}
    assert len(server.requests) == 2 - trusting
    assert ("takes no image settings" in str(model.notes)) != trusting


def test_a_reasoning_model_judges(server, judge):
    server.respond = reasoning_model("Rating: 4")
    assert judge.verdicts([Request("Rate it.")] * 2, rating) == ["Rating: 4"] * 2
    assert judge.provenance()["requests"] == [{"sent": {}, "answered_as": "as-served"}]
    assert len(server.requests) == 2


THINKING_PARTS = [{"type": "thinking", "thinking": "Yes?"}, {"type": "text", "text": "No."}]


@pytest.mark.parametrize(
    ("body", "text", "cause"),
    [
        (completion("No.", reasoning_content="Yes, a dog?"), "No.", None),
        (completion("<think>Yes, a dog?</think>\nNo."), "No.", None),
        (completion("Yes, a dog?</think>No."), "No.", None),
        (completion(THINKING_PARTS), "No.", None),
        (completion(""), "", None),
        (completion("A \ud83d", "length"), "A ?", None),
        (completion(None, reasoning_content="Yes, a dog?"), "", "thinking"),
        (completion(None, "length", reasoning="Yes, a dog"), "", "thinking"),
        (completion("<think>Yes, a dog", "length"), "", "thinking"),
        (completion(None, refusal="No, I will not."), "", "refusal"),
        (completion("I'm sorry, I can't help with that."), "", "refusal"),
        (completion("Yes", "content_filter"), "", "refusal"),
        (completion(None), "", "null"),
    ],
)
def test_only_the_answer_is_kept_and_its_absence_is_named(server, model, body, text, cause):
    server.respond = lambda request: body
    for _ in range(2):
        (reply,) = ask(model, "A dog?")
        assert (reply.text, reply.details.get("no_answer")) == (text, cause)
    assert len(server.requests) == 1


def test_thinking_without_any_tag_is_known_from_the_other_replies(server, model):
    bodies = {"a": completion("Yes, maybe, but", "length"), "b": completion("Hm.</think>No, there", "length")}
    server.respond = lambda request: bodies[text_of(request)]
    replies = ask(model, "a", "b")
    assert [(reply.text, reply.details) for reply in replies] == [("", {"no_answer": "thinking"}), ("No, there", {})]


@pytest.mark.parametrize(
    "error",
    [
        lambda request: (422, {"detail": "Unexpected fields in the request: {'generation_config'}"}),
        lambda request: refusal("Bad request."),
        lambda request: refusal(f"Unknown field generation_config in {request}"[:90]),
    ],
)
def test_greedy_stays_plain_when_another_field_is_refused(server, model, error):
    def respond(request):
        plain = request.get("repetition_penalty", 1.05) == 1 and request.get("temperature", 0.7) == 0
        return error(request) if "generation_config" in request else completion("plain" if plain else "penalised")

    server.respond = respond
    assert ask(model, "a")[0].text == "plain"
    assert not model.notes


def test_an_error_about_the_prompt_drops_no_field_for_good(server, model):
    server.respond = lambda request: refusal("'max_tokens' is too large: 16. The context holds 8.", "max_tokens")
    with pytest.raises(UserError, match="The context holds 8"):
        ask(model, "a")
    server.respond = lambda request: completion("Fine.")
    ask(model, "a")
    assert server.requests[-1] == server.requests[0]


OUTAGES = [
    {"error": {"message": "Overloaded."}},
    b"<html>Down for maintenance</html>",
    completion("Rating: 1", "abort"),
]


@pytest.mark.parametrize("body", OUTAGES)
def test_a_servers_outage_is_no_reply(server, model, body):
    server.respond = lambda request: body
    with pytest.raises(UserError, match="not a chat completion"):
        ask(model, "a")
    server.respond = lambda request: completion("Back.")
    assert ask(model, "a")[0].text == "Back."


@pytest.mark.parametrize(
    "body",
    [
        *OUTAGES,
        completion(None),
        completion(""),
        completion(None, reasoning_content="Rating: 1"),
        completion("<think>Rating: 1"),
        completion("Perhaps Rating: 1, or", "length"),
        completion(None, refusal="Rating: 1"),
    ],
)
def test_what_is_no_verdict_is_asked_for_again(server, judge, body):
    server.respond = lambda request: body
    assert judge.verdicts([Request("Rate it.")], rating) == [None]
    server.respond = lambda request: completion("<think>Rating: 1?</think>Rating: 5")
    assert judge.verdicts([Request("Rate it.")], rating) == ["Rating: 5"]
    assert len(server.requests) == 3 + 1


def test_a_run_that_stops_after_some_judging_pays_for_it_once(server, judge):
    server.respond = lambda request: completion(f"Rating: {len(server.requests)}")

    @resumable_judging()
    def run(divisor):
        return judge.verdicts([Request("Rate it.")], rating), 1 / divisor

    with pytest.raises(ZeroDivisionError):
        run(0)
    assert [run(1)[0] for _ in range(2)] == [["Rating: 1"], ["Rating: 2"]]


def test_a_redirected_judge_is_named_and_shares_no_verdict(server, endpoint, monkeypatch, tmp_path):
    server.respond, endpoint.reply = lambda request: completion("Rating: 1"), staticmethod(lambda text: "Rating: 2")
    for url, verdict in ((server.url, "Rating: 1"), (endpoint.url, "Rating: 2")):
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        judge = Judge("gpt-4o", cache=tmp_path)
        assert judge.verdicts([Request("Rate it.")], rating) == [verdict]
        assert judge.provenance()["url"] == judge.describe()["url"] == url


def test_openai_without_a_key_is_refused_before_any_work(monkeypatch):
    for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "LIT_HALLU_JUDGE_KEY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(UserError, match=r"OPENAI_API_KEY.*judge\.url"):
        Judge("gpt-4o").require_key()


def test_an_openai_accounts_headers_stay_with_it(endpoint, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: for-openai\nAuthorization: Bearer for-openai")
    ask(ServedModel("remote", endpoint.url, tmp_path), "a")
    assert endpoint.seen[0]["Authorization"] == "Bearer none"
    assert "for-openai" not in str(endpoint.seen)


@pytest.mark.parametrize(
    "url", ["localhost:1", "http://me:s3cret@127.0.0.1", "http://127.0.0.1/?key=s3cret", "http://["]
)
def test_a_wrong_url_is_refused_without_being_shown(url):
    with pytest.raises(UserError, match=r"^judge\.url must look like(?!.*s3cret)"):
        Judge("j", url)
