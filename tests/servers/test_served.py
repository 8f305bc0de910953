import json
import shutil
import sys
import threading

import pytest

from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.model import Backbone
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.files import read_json, read_records
from lit_hallu.messages import Draw, Prompt
from lit_hallu.probe import probe
from lit_hallu.servers.assisted import AssistedBackbone
from lit_hallu.servers.endpoint import Endpoint
from speed.serving import running
from tests.servers.mock_servers import completion, reasoning_model, server  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def command(endpoint, coco):
    return [
        f"model.url={endpoint.url}",
        "model.name=remote",
        f"data.root={coco}",
        "data.max_val=4",
        "benchmarks=chair",
        "cache=cache",
    ]


def test_requests_are_concurrent(endpoint, command):
    endpoint.together = threading.Barrier(4)
    assert evaluate(*command, "model.retries=0").metrics["chair/length"]["value"] == 3


def test_failures_are_retried_and_a_stopped_run_resumes(endpoint, command):
    endpoint.script += [429, 503, "hang up", 200, 200, "garbage"]
    with pytest.raises(UserError, match="not a chat completion"):
        evaluate(*command, "model.concurrency=1")
    assert evaluate(*command).metrics["chair/length"]["n"] == 4
    assert len(endpoint.seen) == 4 + 4


def test_a_finished_run_asks_again_and_the_old_one_is_kept(endpoint, command):
    first = evaluate(*command)
    endpoint.reply = staticmethod(lambda text: "A new checkpoint says more.")
    second = evaluate(*command)
    assert (len(endpoint.seen), second.metrics["chair/length"]["value"]) == (8, 5)
    assert read_json(first.folder / "earlier/1/results.json")["metrics"] == first.metrics


def test_a_reasoning_model_is_scored_and_results_say_what_was_sent(server, command):
    server.respond = reasoning_model("A dog.")
    results = evaluate(*command, f"model.url={server.url}")
    assert results.metrics["chair/length"]["value"] == 2
    assert [kind["sent"] for kind in results.provenance["model"]["requests"]] == [{"max_completion_tokens": 512}]
    assert "not greedy" in str(results)


def test_replies_without_an_answer_are_counted_and_named(server, command):
    bodies = [completion(None, refusal="A dog? No."), completion("<think>A dog", "length"), completion(None)]
    server.respond = lambda request: bodies.pop() if bodies else completion("A cat.</think>Nothing.")
    results = evaluate(*command, f"model.url={server.url}", "model.concurrency=1")
    rows = read_records(results.folder / "answers/chair.jsonl")
    assert [row.get("no_answer") for row in rows] == ["null", "thinking", "refusal", None]
    assert not any(row["mentions"] for row in rows)
    assert f"1 of 4 replies are refusals ({rows[2]['id']})" in str(results)


def test_only_our_own_key_is_sent_and_it_is_written_nowhere(endpoint, command, monkeypatch, tmp_path):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "for-openai")
    evaluate(*command, "out=keyless")
    monkeypatch.setenv("LIT_HALLU_API_KEY", "for-this-server")
    endpoint.script.append(401)
    with pytest.raises(UserError, match=r"401.*Bearer \*\*\*"):
        evaluate(*command)
    evaluate(*command)
    assert endpoint.seen[-1]["Authorization"] == "Bearer for-this-server"
    assert "for-openai" not in str(endpoint.seen)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"for-this-server" in path.read_bytes()]


def test_what_needs_hidden_states_is_refused(endpoint, command):
    with pytest.raises(UserError, match="hidden states"):
        probe(*command)
    assert not endpoint.seen


@pytest.fixture(scope="module")
def penalised(tiny, tmp_path_factory):
    """A model whose generation_config.json asks for more than plain greedy decoding."""
    folder = shutil.copytree(tiny("qwen2_vl"), tmp_path_factory.mktemp("served") / "model")
    config = folder / "generation_config.json"
    config.write_text(json.dumps(read_json(config) | {"repetition_penalty": 3.0, "no_repeat_ngram_size": 2}))
    return folder


@pytest.fixture(scope="module")
def transformers_serve(penalised):
    line = [
        sys.executable,
        "-m",
        "transformers.cli.transformers",
        "serve",
        penalised,
        "--device=cpu",
        "--dtype=float32",
    ]
    with running(line, penalised.parent / "server.log", HF_HUB_OFFLINE="1") as (url, _):
        yield url


def test_a_real_server_gives_the_local_models_answers(transformers_serve, penalised, arguments):
    command = [*arguments("qwen2_vl"), f"model.name={penalised}", "data.max_val=3"]
    local, served = evaluate(*command), evaluate(*command, f"model.url={transformers_serve}")
    for name in ("chair", "popev2"):
        answers = [[row["answer"] for row in read_records(r.folder / f"answers/{name}.jsonl")] for r in (local, served)]
        assert answers[0] == answers[1]
    assert served.metrics == {key: value for key, value in local.metrics.items() if key != "popev2/auroc"}


def test_a_real_server_writes_for_the_same_local_model_and_no_other(
    transformers_serve, penalised, tiny, pictures, tmp_path, monkeypatch
):
    def backbone(folder, cache):
        return Backbone(ModelSettings(str(folder), dtype="float32"), tmp_path / cache)

    endpoint = Endpoint(str(penalised), transformers_serve)
    prompts = [Prompt(picture, "Describe it.") for picture in pictures[:3]]
    expected = backbone(penalised, "alone").generate(prompts, 12)
    with pytest.raises(UserError, match="greedy tokens"):
        AssistedBackbone(backbone(tiny("qwen2_vl", 1), "cache"), endpoint).generate(prompts, 12)
    monkeypatch.setattr(Backbone, "generate", lambda *_, **__: pytest.fail("a reply was decoded locally"))
    assisted = AssistedBackbone(backbone(penalised, "cache"), endpoint)
    assert [reply.tokens for reply in assisted.generate(prompts, 12)] == [reply.tokens for reply in expected]

    def samples(top_k):
        draws = [Prompt(pictures[0], "Describe it.", draw=Draw(2.0, top_k, 0, index)) for index in range(3)]
        return {reply.tokens for reply in assisted.generate(draws, 12)}

    assert samples(top_k=1) == {expected[0].tokens}
    assert len(samples(top_k=3)) == 3
