"""A model behind an OpenAI-compatible server: vLLM, SGLang, llama.cpp, `transformers serve`, OpenAI."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lit_hallu.backbone import Head
from lit_hallu.backbone.loading import ModelSettings
from lit_hallu.errors import UserError
from lit_hallu.files import digest, read_json, write_json
from lit_hallu.messages import Prompt, Reply
from lit_hallu.objects.replies import is_refusal
from lit_hallu.servers.completions import NO_THINKING, Completion, image_fields, messages_of, plain_decoding
from lit_hallu.servers.endpoint import Endpoint

THINKING_TOKENS = 8192


class ServedModel:
    """Gives a server's greedy replies to prompts, as text alone.

    Replies are kept in `folder`, so that a stopped run resumes. They never enter the cache: nothing says that a
    server keeps the same weights under a name. `processor` is as in `ModelSettings`, and goes with each request.
    With `top_logprobs`, a reply's `details` have that many `first_tokens`, if the server gives them.

        model = ServedModel("OpenGVLab/InternVL2-8B", "http://localhost:8000/v1", Path("run/replies"))
        (reply,) = model.generate([Prompt(Picture(Path("dog.jpg")), "Is there a dog?")], max_new_tokens=16)
    """

    def __init__(
        self,
        name: str,
        url: str | None,
        folder: Path,
        concurrency: int = 8,
        timeout: float = 600,
        retries: int = 5,
        processor: dict[str, Any] | None = None,
        top_logprobs: int = 0,
    ) -> None:
        if not name:
            raise UserError("Set model.name to the name under which the server offers the model.")
        self.endpoint, self.folder = Endpoint(name, url, concurrency, timeout, retries), Path(folder)
        self.settings = ModelSettings(name, processor=processor or {})
        self._logprobs = {"logprobs": True, "top_logprobs": top_logprobs} if top_logprobs else {}
        self.endpoint.require_key()

    def describe(self) -> dict[str, Any]:
        """The endpoint, and each kind of request that the replies in `folder` came from."""
        kinds = [read_json(path) for path in sorted(self.folder.glob("requests/*.json"))]
        return self.endpoint.describe() | {"requests": kinds}

    @property
    def notes(self) -> list[str]:
        """Where the replies are not what a local model's would be."""
        sent, notes = [kind["sent"] for kind in self.describe()["requests"]], []
        if any("temperature" not in fields for fields in sent):
            notes.append(f"{self.endpoint.name} refuses temperature 0, so its replies are sampled, and not greedy.")
        if any("max_completion_tokens" in fields for fields in sent):
            notes.append(
                f"{self.endpoint.name} counts its thinking against the token limit. Where that cut a reply off, it was "
                f"asked again with {THINKING_TOKENS} more tokens, so a reply can be longer than the limit."
            )
        if self.settings.image_arguments and any("mm_processor_kwargs" not in fields for fields in sent):
            notes.append(
                f"{self.endpoint.name} takes no image settings with a request, so those that it was started with "
                f"apply in place of {self.settings.image_arguments}."
            )
        return notes

    def _ask(self, prompt: Prompt, limit: int) -> Completion:
        fields = plain_decoding() | NO_THINKING | image_fields(self.settings.image_arguments) | self._logprobs
        completion = self.endpoint.ask(messages_of(prompt, self.settings.system_prompt), max_tokens=limit, **fields)
        if completion is None:
            raise self.endpoint.failure(self.endpoint.last_fault)
        return completion

    def _completion(self, prompt: Prompt, max_new_tokens: int) -> Completion:
        key = digest(self.endpoint.describe(), prompt.key, max_new_tokens, *self.settings.processor.items())
        path = self.folder / f"{key}.json"
        if path.exists():
            return Completion(**read_json(path))
        completion = self._ask(prompt, max_new_tokens)
        hidden_thinking = "max_completion_tokens" in completion.sent and (completion.reasoned or not completion.content)
        if completion.truncated and hidden_thinking:
            completion = self._ask(prompt, max_new_tokens + THINKING_TOKENS)
        kind = {"sent": completion.sent, "answered_as": completion.model}
        if not (record := self.folder / "requests" / f"{digest(kind)}.json").exists():
            write_json(record, kind)
        if "</think>" in (completion.content or "") and "<think>" not in (completion.content or ""):
            (self.folder / "template_opens_thinking").touch()
        write_json(path, asdict(completion))
        return completion

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, head: Head | None = None, label: str = "Generating"
    ) -> list[Reply]:
        if head is not None:
            raise UserError("A server cannot swap its head. Export the model with lit-hallu export, and serve that.")
        distinct = list(dict.fromkeys(prompts))
        completions = self.endpoint.map(lambda prompt: self._completion(prompt, max_new_tokens), distinct, label)
        opens_thinking = (self.folder / "template_opens_thinking").exists()
        replies = {prompt: _reply(each, opens_thinking) for prompt, each in zip(distinct, completions, strict=True)}
        return [replies[prompt] for prompt in prompts]


def _reply(completion: Completion, opens_thinking: bool) -> Reply:
    """Where the template opens the thinking, a reply that is cut off before the closing tag has no tag at all."""
    cause = completion.no_answer
    if not cause and opens_thinking and completion.truncated and "</think>" not in (completion.content or ""):
        cause = "thinking"
    if not cause and is_refusal(completion.answer):
        cause = "refusal"
    if cause:
        return Reply("", completion.truncated, details={"no_answer": cause})
    details = {"first_tokens": completion.first_tokens} if completion.first_tokens else {}
    return Reply(completion.answer, completion.truncated, details=details)
