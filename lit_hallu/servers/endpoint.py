"""An OpenAI-compatible endpoint: a served model, or a judge."""

import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeVar
from urllib.parse import urlsplit

from lit_hallu.components import Component, Count, Positive, Whole
from lit_hallu.errors import UserError
from lit_hallu.progress import progress
from lit_hallu.servers.completions import PENALTIES, Completion

T = TypeVar("T")
R = TypeVar("R")

OPENAI_URL = "https://api.openai.com/v1"
_OPENAI_FIELDS = {"max_tokens", "temperature", "top_p", "seed", "frequency_penalty", "presence_penalty"}
_OPENAI_FIELDS |= {"logprobs", "top_logprobs"}
_UNSUPPORTED = re.compile(
    r"unsupported|not support|unexpected|unrecogni[sz]ed|unknown|disabled|not (permitted|allowed)|\bonly\b"
)


def _refused(fields: set[str], error: str) -> set[str]:
    """The fields to go without after a 400 or 422. Extensions go first, since an error may quote the whole request.

    If it names none, they go one at a time, and last those that keep greedy decoding plain.
    """
    named = fields & set(re.findall(r"\w+", error)) if _UNSUPPORTED.search(error.lower()) else set()
    extensions = sorted(fields - _OPENAI_FIELDS, key=lambda name: (name in PENALTIES, name))
    return (named - _OPENAI_FIELDS) or named or set(extensions[:1])


@dataclass(eq=False)
class Endpoint(Component):
    """The model `name` at `url`; without one, at $OPENAI_BASE_URL or at OpenAI.

    An endpoint with a `url` gets the key in $LIT_HALLU_API_KEY, and nothing of an OpenAI account.

    >>> Endpoint("llava", "http://localhost:8000/v1", concurrency=2).describe()
    {'name': 'llava', 'url': 'http://localhost:8000/v1'}
    """

    name: str = ""
    url: str | None = None
    concurrency: Count = 8
    timeout: Positive = 600.0
    retries: Whole = 5

    section: ClassVar[str] = "model"
    key_variable: ClassVar[str] = "LIT_HALLU_API_KEY"

    def __post_init__(self) -> None:
        self._unsupported: set[str] = set()
        self.last_fault = ""
        if self.url:
            self.describe()

    def __getstate__(self) -> dict[str, Any]:
        """Without the client, which holds connections and the key."""
        return {name: value for name, value in vars(self).items() if name != "_client"}

    @property
    def address(self) -> str:
        """Where requests go."""
        address = self.url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
        try:
            parts = urlsplit(address)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or "@" in parts.netloc or parts.query:  # the message leaves the URL out: it may hold a secret
            setting = f"{self.section}.url" if self.url else "$OPENAI_BASE_URL"
            raise UserError(f"{setting} must look like http://HOST:PORT/v1. A key goes in ${self.key_variable}.")
        return address

    def describe(self) -> dict[str, Any]:
        """Who answers. How many requests run at once, and for how long, changes no answer."""
        return {"name": self.name, "url": self.address}

    @property
    def _secret(self) -> str | None:
        return os.environ.get(self.key_variable) or (None if self.url else os.environ.get("OPENAI_API_KEY"))

    def require_key(self) -> None:
        """Fail now, and not after the long work, if OpenAI would be asked without a key."""
        if self.address == OPENAI_URL and not (self._secret or self.url):
            raise UserError(
                f"{self.name} at OpenAI needs $OPENAI_API_KEY. For another endpoint, set {self.section}.url."
            )

    @cached_property
    def _client(self) -> Any:
        import openai

        self.require_key()
        custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
        account: dict[str, Any] = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *custom], openai.omit)
        key = self._secret or "none"
        return openai.OpenAI(
            base_url=self.address,
            api_key=key,
            default_headers=account | {"Authorization": f"Bearer {key}"} if self.url else {},
            timeout=self.timeout,
            max_retries=self.retries,  # with back-off, on 408, 409, 429, 5xx, time-outs and lost connections
        )

    def ask(self, messages: list[Any], **fields: Any) -> Completion | None:
        """None if what came back is no chat completion; `last_fault` then says what it was.

        A field that the server refuses is left out from then on, and `max_tokens` becomes `max_completion_tokens`.
        The completion's `sent` holds the fields that were accepted.
        """
        import openai

        left_out = self._unsupported | (fields.keys() - _OPENAI_FIELDS if self.address == OPENAI_URL else set())
        while True:
            sent = {name: value for name, value in fields.items() if name not in left_out}
            if "max_tokens" in fields.keys() & left_out:
                sent["max_completion_tokens"] = fields["max_tokens"]
            try:
                create = self._client.chat.completions.with_raw_response.create
                response = create(model=self.name, messages=messages, extra_body=sent).http_response
                break
            except openai.APIError as error:
                cause = f"{error} {error.body or ''}".strip()
                invalid = isinstance(error, openai.BadRequestError | openai.UnprocessableEntityError)
                if not (invalid and (refused := _refused(fields.keys() - left_out, cause))):
                    raise self.failure(cause) from None
                left_out |= refused
        self._unsupported |= left_out
        try:
            completion = Completion.read(response.json(), sent)
        except ValueError:
            completion = None
        if completion is None:
            self.last_fault = f"its reply is not a chat completion: {self._masked(response.text)[:200]}"
        return completion

    def map(self, function: Callable[[T], R], items: Sequence[T], label: str) -> list[R]:
        """`concurrency` calls at a time, in order. The first failure cancels those that have not started."""
        with ThreadPoolExecutor(self.concurrency) as pool:
            return list(progress(label, pool.map(function, items), len(items), "request"))

    def _masked(self, text: str) -> str:
        return text.replace(self._secret, "***") if self._secret else text

    def failure(self, cause: str) -> UserError:
        return UserError(
            f"{self.name} at {self.address} failed: {self._masked(cause)[:500]}. The same command continues from here."
        )
