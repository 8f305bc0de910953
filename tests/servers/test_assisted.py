"""Mining and sampling on a server. The mock answers as vLLM does, from a tiny model of its own."""

import base64
import pickle
import threading

import pytest
import torch

from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.model import Backbone
from lit_hallu.caption import caption
from lit_hallu.data.pictures import picture_of
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.fit import fit
from lit_hallu.messages import Draw, Exchange, Prompt
from lit_hallu.servers.agreement import possible_tokens
from lit_hallu.servers.assisted import AssistedBackbone
from lit_hallu.servers.completions import Completion
from lit_hallu.servers.endpoint import Endpoint
from tests.servers.mock_servers import completion, refusal, server, text_of, vllm_refusal  # noqa: F401

# ruff: noqa: F811


@pytest.fixture(scope="module")
def engine(tiny, tmp_path_factory):
    """Gives the function with which a server for the tiny LLaVA of that seed responds."""
    folder, lock = tmp_path_factory.mktemp("engine"), threading.Lock()

    def responder(seed=0):
        model = Backbone(ModelSettings(str(tiny("llava", seed)), dtype="float32"), folder)

        def respond(request):
            url = request["messages"][0]["content"][0]["image_url"]["url"]
            draw = Draw(request["temperature"], request["top_k"], request["seed"], 0) if "seed" in request else None
            with lock:
                prompt = Prompt(picture_of(base64.b64decode(url.split(",")[1]), folder), text_of(request), draw=draw)
                (reply,) = model.generate([prompt], request["max_tokens"])
                row = model.row(Exchange(prompt, ()), model.encoded(prompt.picture))
            ids = [*map(int, row.image.ids), *row.prompt]
            usage = {"prompt_tokens": len(ids), "completion_tokens": len(reply.tokens)}
            body = completion(reply.text, "length" if reply.truncated else "stop", usage, {"token_ids": reply.tokens})
            return body | {"prompt_token_ids": ids}

        return respond

    return responder


@pytest.fixture
def assisted(server, engine, backbone_of):
    server.respond = engine()
    return AssistedBackbone(backbone_of("llava"), Endpoint("remote", server.url, retries=0))


@pytest.fixture
def prompts(pictures):
    return [Prompt(picture, "Describe it.") for picture in pictures[:3]]


def states_of(backbone, prompt, reply):
    return backbone.store[backbone.states_key(Exchange(prompt, reply.tokens))]["states"]


def test_replies_come_from_the_server_and_states_from_here(assisted, server, prompts, backbone_of, monkeypatch):
    local = backbone_of("llava", cache="other")
    expected = local.generate(prompts, 12)
    monkeypatch.setattr(assisted.local.__class__, "generate", only_for(assisted, Backbone.generate))
    replies = assisted.generate(prompts, 12)
    for prompt, reply, own in zip(prompts, replies, expected, strict=True):
        assert (reply.text, reply.tokens, reply.truncated) == (own.text, own.tokens, own.truncated)
        assert reply.margin == pytest.approx(own.margin, abs=1e-4)
        torch.testing.assert_close(states_of(assisted, prompt, reply), states_of(local, prompt, own), atol=1e-4, rtol=0)
    asked = len(server.requests)
    assert pickle.loads(pickle.dumps(assisted)).generate(prompts, 12) == replies
    assert len(server.requests) == asked


def only_for(assisted, generate):
    """A `generate` that the mock's own model may call, and `assisted` may not."""

    def guarded(self, *arguments, **options):
        assert self.cache != assisted.cache, "a reply was decoded locally"
        return generate(self, *arguments, **options)

    return guarded


def test_samples_are_drawn_there_and_stay_out_of_the_local_models_cache(assisted, server, prompts, backbone_of):
    samples = [Prompt(prompts[0].picture, "Describe it.", draw=Draw(1.5, 20, 0, index)) for index in range(3)]
    replies = assisted.generate(samples, 12)
    sent = [request for request in server.requests if request["temperature"]]
    assert [(each["top_k"], each["top_p"], each["min_p"], each["repetition_penalty"]) for each in sent] == [
        (20, 1, 0, 1)
    ] * 3
    assert len({reply.tokens for reply in replies}) == 3
    untainted = [reply.tokens for reply in backbone_of("llava", cache="other").generate(samples, 12)]
    assert untainted != [reply.tokens for reply in replies]
    for local in (assisted.local, backbone_of("llava")):
        assert [reply.tokens for reply in local.generate(samples, 12)] == untainted


def test_what_a_server_cannot_do_runs_here(assisted, server, prompts):
    head = assisted.head.with_weight(assisted.head.weight.flip(0))
    assisted.generate(prompts, 12, head)
    assisted.generate(prompts, 12, stop=[7])
    assisted.generate(prompts, 1)
    assisted.generate([Prompt(prompts[0].picture, "Describe it.", reply_prefix=(9, 10))], 12)
    assert not server.requests


@pytest.mark.parametrize("draw", [None, Draw(1.0, 20, 0, 0)])
def test_other_weights_are_refused_and_nothing_of_theirs_is_kept(assisted, server, engine, prompts, draw):
    prompts = [Prompt(prompt.picture, prompt.text, draw=draw) for prompt in prompts]
    server.respond = engine(seed=1)
    with pytest.raises(UserError, match=r"cannot stand in.*greedy tokens, \d+ are the local model's choice"):
        assisted.generate(prompts, 12)
    server.respond, asked = engine(), len(server.requests)
    assisted.generate(prompts, 12)
    assert len(server.requests) == asked + 3 + 3


def test_weights_that_change_after_the_trial_are_refused(assisted, server, engine, prompts):
    assisted.generate(prompts[:1], 12)
    server.respond = engine(seed=1)
    with pytest.raises(UserError, match="greedy tokens"):
        assisted.generate(prompts, 12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda body: body["usage"].update(prompt_tokens=999), r"0\.png has 999 tokens there, and \d+ here"),
        (lambda body: body["prompt_token_ids"].__setitem__(-1, 0), "other token ids"),
    ],
)
def test_another_template_or_image_size_is_refused(assisted, server, prompts, change, message):
    respond = server.respond
    server.respond = lambda request: change(body := respond(request)) or body
    with pytest.raises(UserError, match=message):
        assisted.generate(prompts, 12)


def test_image_settings_are_sent_and_a_server_that_takes_none_is_told_its_flag(assisted, server, prompts, backbone_of):
    local = backbone_of("llava", processor={"do_convert_rgb": True})
    assisted, respond = AssistedBackbone(local, assisted.endpoint), server.respond
    server.respond = lambda request: vllm_refusal(request) or completion("a", usage={"prompt_tokens": 999})
    with pytest.raises(UserError, match=r"""vLLM needs --mm-processor-kwargs '{"do_convert_rgb": true}'"""):
        assisted.generate(prompts[:1], 12)
    first, second = server.requests
    assert first.pop("mm_processor_kwargs") == {"do_convert_rgb": True}
    assert first == second
    server.respond = lambda request: vllm_refusal(request) or respond(request)  # as if started with that flag
    assert assisted.generate(prompts[:1], 12)[0].tokens == local.generate(prompts[:1], 12)[0].tokens


def test_sglangs_token_ids_are_read():
    body = completion("a", choice={"prompt_token_ids": [1, 2], "response_token_ids": [3]})
    read = Completion.read(body, {})
    assert (read.prompt_token_ids, read.token_ids) == ([1, 2], [3])


def test_a_server_that_cannot_decode_greedily_is_refused(assisted, server, prompts):
    server.respond = lambda request: (
        refusal("Unsupported: temperature") if "temperature" in request else completion("a")
    )
    with pytest.raises(UserError, match="refuses temperature"):
        assisted.generate(prompts, 12)


def test_a_reply_whose_tokens_are_unclear_is_generated_here(assisted, server, prompts):
    assisted.generate(prompts[:1], 12)
    server.respond = lambda request: completion("dog cat", usage={"completion_tokens": 9})
    assert assisted.generate(prompts[1:], 12) == assisted.local.generate(prompts[1:], 12)


def test_another_tokenizer_is_refused(assisted, server, pictures):
    server.respond = lambda request: completion("dog cat", usage={"completion_tokens": 9})
    with pytest.raises(UserError, match="local tokenizer"):
        assisted.generate([Prompt(pictures[0], f"Describe {number}.") for number in range(8)], 12)


@pytest.mark.parametrize("family", ["llava", "qwen2_vl"])
def test_text_is_encoded_again_as_the_model_wrote_it(backbone_of, family):
    chat = backbone_of(family).chat
    *words, end = chat.answer("Yes a dog near the cat")

    def tokens(text, truncated, count, limit):
        return next(iter(possible_tokens(Completion(text, truncated, completion_tokens=count), chat, limit)), None)

    assert tokens("Yes a dog near the cat", False, 7, 20) == (*words, end)
    assert tokens("Yes a dog near the cat", True, 6, 6) == tuple(words)
    assert tokens("Yes a dog near the cat", True, 7, 7) == (*words, end)
    assert tokens("Yes a dog near the cat\n", True, 7, 7) == (*words, *chat.tokenizer.encode("a\n")[-1:])
    assert tokens("", False, 1, 20) == (end,)
    assert tokens("Yes a dog near the cat", False, 12, 20) is None


def test_fit_mines_on_the_server_and_reaches_the_same_result(server, engine, arguments):
    server.respond = engine()
    command = [*arguments(), "trainer.max_epochs=1", "data.max_val=3", "benchmarks=[chair]", "drift.images=1"]
    served = fit(*command, f"model.url={server.url}", "model.served_name=remote")
    assert {request["model"] for request in server.requests} == {"remote"}
    assert server.url in str(served.provenance)
    local = fit(*command, "cache=other")
    assert (served.baseline, served.metrics) == (local.baseline, local.metrics)


def test_caption_and_evaluate_sample_on_the_server(server, engine, arguments, pictures):
    server.respond = engine()
    command = [*arguments(), f"model.url={server.url}", "decoder=sample"]
    evaluate(*command, "benchmarks=[chair]", "data.max_val=2")
    caption(*(each for each in command if not each.startswith("data.")), f"images={pictures[0].path}")
    assert sum(request["temperature"] > 0 for request in server.requests) == 2 + 1
