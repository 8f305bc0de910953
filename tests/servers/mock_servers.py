"""Servers on loopback that answer as OpenAI's reasoning models, vLLM and `transformers serve` are documented to."""

import http.server
import json

import pytest

OPENAI_FIELDS = {"model", "messages", "max_tokens", "max_completion_tokens", "temperature", "top_p", "seed"}
OPENAI_FIELDS |= {"frequency_penalty", "presence_penalty"}


def completion(content, finish="stop", usage=None, choice=None, **message):
    first = {"index": 0, "message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}
    return {"model": "as-served", "choices": [first | (choice or {})], "usage": usage}


def text_of(request):
    content = request["messages"][-1]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


def refusal(message, parameter=None):
    return 400, {"error": {"message": message, "type": "invalid_request_error", "param": parameter}}


def vllm_refusal(request):
    """vLLM takes a processor's arguments with a request only under --trust-request-mm-kwargs."""
    if request.get("mm_processor_kwargs"):
        return refusal("Per-request mm_processor_kwargs are disabled by default.", "mm_processor_kwargs")
    return None


def reasoning_model(answer, thinking_tokens=300):
    """It names one fault at a time, and its hidden thinking counts against the limit."""

    def respond(request):
        for name in sorted(request.keys() - OPENAI_FIELDS):
            return refusal(f"Unknown parameter: '{name}'.", name)
        if "max_tokens" in request:
            message = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
            return refusal(f"Unsupported parameter: {message}", "max_tokens")
        for name in sorted(request.keys() & {"frequency_penalty", "presence_penalty"}):
            return refusal(f"Unsupported parameter: '{name}' is not supported with this model.", name)
        if request.get("temperature", 1) != 1:
            message = "'temperature' does not support 0 with this model. Only the default (1) value is supported."
            return refusal(f"Unsupported value: {message}", "temperature")
        usage = {"completion_tokens_details": {"reasoning_tokens": thinking_tokens}}
        if request.get("max_completion_tokens", float("inf")) <= thinking_tokens:
            return completion("", "length", usage)
        return completion(answer, usage=usage)

    return respond


@pytest.fixture
def server(serve):
    """Set `respond` to a function from a request to a body, or to a status and a body. `requests` lists them all."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.requests.append(request)
            response = Handler.respond(request)
            status, body = response if isinstance(response, tuple) else (200, response)
            content = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)

    Handler.requests, Handler.url = [], f"{serve(Handler)}/v1"
    return Handler
