"""A language model as judge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from lit_hallu.benchmarks.judges.resuming import resumable_judging
from lit_hallu.components import Count, Positive
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.files import default_cache, digest, read_json, write_json
from lit_hallu.servers import Endpoint, with_image


@dataclass(frozen=True)
class Request:
    """What a judge is asked."""

    text: str
    system: str | None = None
    picture: Picture | None = None
    temperature: float = 0.0

    @property
    def key(self) -> str:
        return digest(self.system, self.text, self.picture and self.picture.key, self.temperature)

    def messages(self) -> list[dict[str, Any]]:
        system = [{"role": "system", "content": self.system}] if self.system else []
        return [
            *system,
            {"role": "user", "content": with_image(self.picture, self.text) if self.picture else self.text},
        ]


Parser = Callable[[str], object | None]  # gives None for a reply that it cannot read


@dataclass(eq=False)
class Judge(Endpoint):
    """A model at an OpenAI-compatible endpoint, which takes requests and returns the text of each verdict.

    It also has the arguments of `Endpoint`, such as `name` and `url`. With a `url`, the key is $LIT_HALLU_JUDGE_KEY.

    Args:
        timeout: The seconds to wait for one verdict.
        attempts: How often in all a verdict is asked for, while the reply cannot be parsed.
        later: Have the benchmarks save their answers unjudged, for `score`.
        cache: Where verdicts are kept until the judging has ended. They are not kept longer, since a server may
            have other weights under the same name by then.
    """

    timeout: Positive = 120.0
    attempts: Count = 3
    later: bool = False
    cache: str | Path | None = None

    section: ClassVar[str] = "judge"
    key_variable: ClassVar[str] = "LIT_HALLU_JUDGE_KEY"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._requests: dict[str, dict[str, Any]] = {}

    def describe(self) -> dict[str, Any]:
        return super().describe() if self.name else {"name": "", "url": None}

    def provenance(self) -> dict[str, Any]:
        """The endpoint, and each kind of request that the verdicts so far came from."""
        return self.describe() | {"requests": [kind for _, kind in sorted(self._requests.items())]}

    def verdicts(self, requests: Sequence[Request], parse: Parser | Sequence[Parser]) -> list[str | None]:
        """For each request the first reply that `parse` accepts, without its thinking; or else the last, or None.

        `parse` is one function for all the requests, or one for each.
        """
        if not self.name:
            raise UserError("Name a judge with judge.name (and judge.url, unless it is OpenAI's).")
        parsers = [parse] * len(requests) if callable(parse) else parse
        distinct = {request.key: (request, parser) for request, parser in zip(requests, parsers, strict=True)}
        folder = default_cache(self.cache) / "verdicts" / digest(self.describe(), sorted(distinct))
        with resumable_judging() as folders:
            folders.add(folder)
            texts = self.map(lambda key: self._verdict(*distinct[key], folder), list(distinct), "Judging")
        by_key = dict(zip(distinct, texts, strict=True))
        return [by_key[request.key] for request in requests]

    def _verdict(self, request: Request, parse: Parser, folder: Path) -> str | None:
        if (path := folder / f"{request.key}.json").exists():
            record = read_json(path)
            self._note(record["request"])
            return str(record["text"])
        text = None
        for _ in range(self.attempts):
            if (completion := self.ask(request.messages(), temperature=request.temperature)) is None:
                continue
            kind = {"sent": completion.sent, "answered_as": completion.model}
            self._note(kind)
            # A reply that was cut off may be thinking whose opening tag is in the template.
            if completion.answer and not completion.truncated:
                text = completion.answer
                if parse(text) is not None:
                    write_json(path, {"text": text, "request": kind})
                    break
        return text

    def _note(self, kind: dict[str, Any]) -> None:
        self._requests[digest(kind)] = kind
