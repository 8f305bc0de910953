"""How a place in a model is named: a layer, a part of it, and a set of tokens."""

import operator
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Any

from lit_hallu.errors import UserError

PARTS = ("residual", "attention", "mlp", "head", "heads", "input", "projector", "vision", "encoder")
TOKEN_SETS = ("all", "image", "text", "last", "generated")


@dataclass(frozen=True)
class Box:
    """A rectangle in the pixels of the upright photo. As `tokens`, it stands for the image tokens that overlap it.

    Args:
        left: The distance of its left edge from the photo's.
        top: The distance of its upper edge from the photo's.
        right: The distance of its right edge from the photo's left edge.
        bottom: The distance of its lower edge from the photo's upper edge.
    """

    left: float
    top: float
    right: float
    bottom: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, float(value))
        if not (self.left < self.right and self.top < self.bottom):
            raise UserError(f"{self} is empty. A box is (left, top, right, bottom), and not (x, y, width, height).")


Tokens = str | tuple[int, ...] | Box


def whole_numbers(name: str, value: Any) -> tuple[int, ...]:
    """A number or several, from Python, numpy or torch, as a tuple without repeats."""
    value = value.tolist() if hasattr(value, "tolist") else value
    numbers = list(value) if isinstance(value, Iterable) else [value]
    if not numbers or any(isinstance(each, bool) or not hasattr(each, "__index__") for each in numbers):
        raise UserError(f"{name} must be one or more whole numbers, and not {value!r}.")
    return tuple(dict.fromkeys(map(operator.index, numbers)))


def checked_tokens(name: str, tokens: Any) -> Tokens:
    if isinstance(tokens, str) and tokens not in TOKEN_SETS:
        raise UserError(f"{name}={tokens!r} must be one of {', '.join(TOKEN_SETS)}, or positions, or a Box.")
    return tokens if isinstance(tokens, str | Box) else whole_numbers(name, tokens)


@dataclass(frozen=True)
class Site:
    """A place in a model, where states are read or changed.

    Args:
        layer: A block of the language model, or with `part="vision"` of the vision tower. Layers count from 0.
        part: `residual` is the block's output, before any final norm, and `input` is what enters it. `attention` and
            `mlp` are what those add to it. `head` is one attention head's output, before the output projection, and
            `heads` is all of them side by side. `projector` is the image's features as they enter the language model.
            `vision` is the output of a block of the vision tower. `encoder` is the mean of the whole tower's output
            over its patches: one state, which is cached with the image, and can be read but not changed.
        tokens: `image` is the image's placeholders, `text` all of the prompt after the last of them, and `last` the
            prompt's last token. `generated` is the reply's tokens, and `all` is every token. Positions count in the
            whole prompt, or from its end if they are negative. A `Box` gives the image tokens that overlap it.
        head: The number of the attention head, with `part="head"`.

    >>> str(Site(12, "head", "last", head=3))
    'head 3 of layer 12, last token'
    """

    layer: int = 0
    part: str = "residual"
    tokens: Any = "all"
    head: int | None = None

    def __post_init__(self) -> None:
        if self.part not in PARTS:
            raise UserError(f"part={self.part!r} must be one of {', '.join(PARTS)}.")
        if (self.part == "head") != (self.head is not None):
            raise UserError('part="head" and head=N go together.')
        for name in ("layer", "head") if self.part == "head" else ("layer",):
            number, *more = whole_numbers(name, getattr(self, name))
            if more or number < 0:
                raise UserError(f"A site has one {name}, counted from 0, and not {getattr(self, name)!r}.")
            object.__setattr__(self, name, number)
        tokens = checked_tokens("tokens", self.tokens)
        if self.part in ("projector", "vision", "encoder"):
            if tokens in ("text", "last", "generated") or (self.part == "encoder" and not isinstance(tokens, str)):
                raise UserError(f'part="{self.part}" has image tokens only, and not tokens="{tokens}".')
            if self.part != "vision" and self.layer:
                raise UserError(f"The {self.part} has no layers. Leave out layer=.")
            tokens = "image" if tokens == "all" else tokens
        object.__setattr__(self, "tokens", tokens)

    @property
    def whole(self) -> "Site":
        """The same place with all its tokens and heads. Sites with the same `whole` are read by one tap."""
        part = {"head": "heads", "projector": "input"}.get(self.part, self.part)
        return Site(self.layer, part)

    def __str__(self) -> str:
        part = f"head {self.head}" if self.part == "head" else self.part
        place = part if part in ("projector", "encoder") else f"{part} of layer {self.layer}"
        if isinstance(self.tokens, str):
            return f"{place}, {self.tokens} token{'' if self.tokens == 'last' else 's'}"
        if isinstance(self.tokens, Box):
            return f"{place}, box ({', '.join(f'{edge:g}' for edge in astuple(self.tokens))})"
        return f"{place}, positions {', '.join(map(str, self.tokens))}"
