"""The chat-completions format: the messages and fields that are sent, and the answer that is read from a response."""

import base64
import io
import json
import shlex
from dataclasses import dataclass, field
from typing import Any

from lit_hallu.data.pictures import Picture
from lit_hallu.messages import Prompt
from lit_hallu.objects.replies import cut_off_thinking, without_thinking

PENALTIES = ("repeat_penalty", "repetition_penalty")  # llama.cpp's name, and that of vLLM and SGLang
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


def with_image(picture: Picture, text: str) -> list[dict[str, Any]]:
    file = io.BytesIO()
    picture.open().save(file, "PNG", compress_level=1)  # lossless, so the server sees a local model's pixels
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]


def messages_of(prompt: Prompt, system: str | None = None) -> list[dict[str, Any]]:
    first = with_image(prompt.picture, prompt.turns[0]) if prompt.picture else prompt.turns[0]
    turns = [
        {"role": "assistant" if at % 2 else "user", "content": turn}
        for at, turn in enumerate([first, *prompt.turns[1:]])
    ]
    return [{"role": "system", "content": system}, *turns] if system else turns


def image_fields(arguments: dict[str, Any]) -> dict[str, Any]:
    """The processor's arguments, as vLLM takes them with a request if it trusts its clients."""
    return {"mm_processor_kwargs": arguments} if arguments else {}


def image_flags(arguments: dict[str, Any]) -> dict[str, str]:
    """For each server, the flag that starts it with these arguments of the processor, quoted for a shell."""
    flags = {"vLLM": ("--mm-processor-kwargs", arguments), "SGLang": ("--mm-process-config", {"image": arguments})}
    return {name: shlex.join([flag, json.dumps(value)]) for name, (flag, value) in flags.items() if arguments}


def plain_decoding(temperature: float = 0, top_k: int = 0) -> dict[str, Any]:
    """Fields for plain argmax or top-k sampling. A server fills any that is left out from `generation_config.json`.

    vLLM, SGLang and llama.cpp read the named fields, and `transformers serve` reads `generation_config`.
    """
    fields = {"temperature": temperature, "frequency_penalty": 0, "presence_penalty": 0}
    fields |= dict.fromkeys(PENALTIES, 1.0)
    config: dict[str, Any] = {
        "do_sample": temperature > 0,
        "num_beams": 1,
        "repetition_penalty": 1.0,
        "no_repeat_ngram_size": 0,
    }
    if temperature > 0:
        fields |= {"top_p": 1.0, "top_k": top_k or -1, "min_p": 0.0}
        config |= {"top_k": top_k, "min_p": None}
    return fields | {"generation_config": json.dumps(config)}


@dataclass(frozen=True)
class Completion:
    """One response. `content` is as it came, and `answer` is what may be scored."""

    content: str | None
    truncated: bool
    refused: bool = False
    reasoned: bool = False  # the server kept thinking apart from the content
    sent: dict[str, Any] = field(default_factory=dict)  # the request's fields, without the messages
    model: str | None = None  # as the server names it
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    token_ids: list[int] | None = None
    prompt_token_ids: list[int] | None = None
    first_tokens: dict[str, float] | None = None  # the log-probabilities of the likeliest first tokens, if asked for

    @classmethod
    def read(cls, body: Any, sent: dict[str, Any]) -> "Completion | None":
        """None if `body` is no finished chat completion."""
        try:
            choice, usage = body["choices"][0], body.get("usage") or {}
            message, finish = choice["message"], choice.get("finish_reason")
            if body.get("error") or choice.get("error") or finish in ("abort", "error"):
                return None
            content, kinds = message.get("content"), set()
            if isinstance(content, list):
                kinds = {part["type"] for part in content}
                content = "".join(part["text"] for part in content if part["type"] == "text")
            thinking = message.get("reasoning_content") or message.get("reasoning") or kinds & {"thinking", "reasoning"}
            tokens = (choice.get("logprobs") or {}).get("content") or [{}]
            likeliest = {each["token"]: float(each["logprob"]) for each in tokens[0].get("top_logprobs") or ()}
            return cls(
                content=None if content is None else content.encode(errors="replace").decode(),
                truncated=finish == "length",
                refused=bool(message.get("refusal")) or "refusal" in kinds or finish == "content_filter",
                reasoned=bool(thinking or (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")),
                sent=sent,
                model=body.get("model"),
                prompt_tokens=usage.get("prompt_tokens"),
                completion_tokens=usage.get("completion_tokens"),
                token_ids=choice.get("token_ids") or choice.get("response_token_ids"),  # vLLM, SGLang
                prompt_token_ids=body.get("prompt_token_ids") or choice.get("prompt_token_ids"),  # vLLM, SGLang
                first_tokens=likeliest or None,
            )
        except (AttributeError, LookupError, TypeError, ValueError):
            return None

    @property
    def answer(self) -> str:
        return "" if self.refused else without_thinking(self.content or "").strip()

    @property
    def no_answer(self) -> str | None:
        """Why there is no answer. A model that stops at once has given one: the empty text."""
        if self.refused:
            return "refusal"
        if self.answer:
            return None
        if self.reasoned or cut_off_thinking(self.content or "") or (self.truncated and self.content is None):
            return "thinking"
        return "null" if self.content is None else None
