"""The base of all decoders, and the two plain ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from lit_hallu.backbone import Head
from lit_hallu.checking.bindable import Bindable
from lit_hallu.code_digest import code_digest
from lit_hallu.components import Count, Positive, Whole
from lit_hallu.content import content_key
from lit_hallu.messages import Draw, Prompt, Reply


class Decoder(Bindable):
    """Turns prompts into replies, with `self.backbone`. Once bound, it goes wherever a model does.

    Its constructor's arguments are its options. Subclass it and write `generate`:

    >>> @dataclass
    ... class Briefly(Decoder):
    ...     request: str = "Be brief."
    ...
    ...     def generate(self, prompts, max_new_tokens, head=None, label="Generating"):
    ...         asked = [replace(prompt, text=f"{prompt.text} {self.request}") for prompt in prompts]
    ...         return self.backbone.generate(asked, max_new_tokens, head, label)
    >>> Briefly().options
    {'request': 'Be brief.'}
    """

    title: ClassVar[str] = ""  # for reports; by default, its name
    main_option: ClassVar[tuple[str, tuple[Any, ...]]]  # optional: what `compare` tunes, from weak to strong
    captions_only: ClassVar[bool] = True  # False if it also answers the benchmarks' questions
    n = 1  # replies that it generates at once for each prompt

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, head: Head | None = None, label: str = "Generating"
    ) -> list[Reply]:
        """Returns a reply for each prompt.

        Args:
            prompts: the pictures and texts to reply to.
            max_new_tokens: the most tokens in a reply.
            head: a trained head to use in place of the model's own.
            label: the title of the progress bar.
        """
        raise NotImplementedError

    def prepare(self, folder: Path, captions: Callable[[], list[str]]) -> None:
        """One-off work before the first prompt.

        Args:
            folder: takes any files.
            captions: gives sample text.
        """

    def notes(self, metric_lexicon: str) -> list[str]:
        """What a reader of its scores must know.

        Args:
            metric_lexicon: the name of the word list that they were scored with.
        """
        return []

    def describe(self) -> dict[str, Any]:
        return {"decoder": self.name, "title": self.title or self.name} | super().describe()

    @property
    def key(self) -> str:
        """What its replies are cached under: its code, and the present content of its options and attributes."""
        held = {name: value for name, value in vars(self).items() if name not in ("_given", "_backbone", "_loaded")}
        parts = (code_digest(type(self)), type(self), sorted((self.options | held).items()))
        return content_key(parts, ignored=[self._backbone] if self._backbone else [])


class Greedy(Decoder):
    """Takes the likeliest token at each step."""

    title = "Greedy"

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, head: Head | None = None, label: str = "Generating"
    ) -> list[Reply]:
        return self.backbone.generate(prompts, max_new_tokens, head, label)


@dataclass(eq=False, kw_only=True)
class Sample(Decoder):
    """Draws one sample. As a control, it tells the effect of verification from that of sampling.

    Args:
        temperature: divides the logits before each draw.
        top_k: how many of the likeliest tokens can be drawn.
        seed: fixes the draws.
    """

    title = "Sampling"
    main_option = ("temperature", (0.25, 0.5, 1.0))

    temperature: Positive = 0.5
    top_k: Count = 50
    seed: Whole = 0

    def draws(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        """Each prompt `n` times, with its own draw. A larger `n` starts with the same draws, so sweeps reuse them."""
        draws = [Draw(float(self.temperature), self.top_k, self.seed, index) for index in range(self.n)]
        return [replace(prompt, draw=draw) for prompt in prompts for draw in draws]

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, head: Head | None = None, label: str = "Generating"
    ) -> list[Reply]:
        return self.backbone.generate(self.draws(prompts), max_new_tokens, head, label)
