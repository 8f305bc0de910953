"""What goes into a model and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from lit_hallu.data.pictures import Picture


@dataclass(frozen=True)
class Draw:
    """One sample of a reply. Its random numbers depend on the prompt, seed and index, and not on the batch."""

    temperature: float
    top_k: int
    seed: int
    index: int


@dataclass(frozen=True)
class Prompt:
    """The user's turn. `history` holds earlier turns: user, assistant, user, assistant ..."""

    picture: Picture | None
    text: str
    history: tuple[str, ...] = ()
    draw: Draw | None = None  # None asks for greedy decoding
    reply_prefix: tuple[int, ...] = ()  # tokens that the reply starts with; a `Reply` holds only what follows them

    @property
    def turns(self) -> tuple[str, ...]:
        return (*self.history, self.text)

    @property
    def key(self) -> tuple[Any, ...]:
        return (
            self.picture.key if self.picture else None,
            self.turns,
            *([self.reply_prefix] if self.reply_prefix else []),
        )


@dataclass(frozen=True)
class Exchange:
    """A prompt with a given answer, in token ids."""

    prompt: Prompt
    answer: tuple[int, ...]


@dataclass(frozen=True)
class Reply:
    text: str
    truncated: bool | None  # None if another tool wrote the text
    tokens: tuple[int, ...] = ()  # as generated, the stop token included; a server gives none
    margin: float | None = None  # logit of "Yes" minus logit of "No" at the first token; a server gives none
    details: dict[str, Any] = field(default_factory=dict)  # how a decoder arrived at the text


class Generator(Protocol):
    """A local backbone, a served model, or a decoder."""

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, head: Any = None, label: str = "Generating"
    ) -> list[Reply]: ...

    def describe(self) -> dict[str, Any]: ...
