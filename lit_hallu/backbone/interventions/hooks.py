"""The one way into a running pass. No other code registers a hook on a model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from torch import Tensor, nn

from lit_hallu.backbone.rows import Row
from lit_hallu.data.pictures import Picture

_TAPPED_ATTENTION = "lit_hallu_tapped"
_attention: ContextVar[Callable[..., Any]] = ContextVar(_TAPPED_ATTENTION)


@dataclass(frozen=True)
class Tap:
    """A function that runs at a module during a pass. What it gets depends on `side`:

    - `input` and `output`: the tensor that enters or leaves. It returns another, or None to change nothing.
    - `forward`: the module's `forward`, and then its arguments. It returns the module's output.
    - `attention`: the attention function, and then (module, query, key, value, mask, **options). A mask is None if
      it is the plain causal one, and else True where a query may see a key.
    """

    module: nn.Module
    side: Literal["input", "output", "forward", "attention"]
    function: Callable[..., Any]
    first: bool = False  # run before the hooks that the module has already


@dataclass(frozen=True, eq=False)
class PassLayout:
    """Which tokens a pass holds. A position counts in the whole sequence, and is -1 for padding."""

    lines: Sequence[Sequence[Row]]  # for each line of the batch, the rows that share it
    queries: Tensor  # (lines, tokens): the positions of the tokens that are read now
    keys: Tensor  # (lines, keys): the positions of all tokens that they can attend to
    predicts: bool = False  # the last column's state will choose each reply's next token


class Hooks:
    """Reads or changes the model's passes, through the taps that it gives for each. This base does neither."""

    states: Tensor | None = None  # after a decoding step, more states (lines, depths, hidden) for the scorer
    differentiates = False  # whether the vision tower must keep what a backward pass needs

    def prepare(self, rows: Sequence[Row]) -> None:
        """Called before the replies to these rows are begun."""

    def shared_tokens(self, row: Row) -> int:
        """How many of the row's first tokens may run once for all rows that start with them."""
        return len(row.image.ids) + len(row.prompt)

    def taps(self, layout: PassLayout) -> list[Tap]:
        """For one pass of the language model."""
        return []

    def image_taps(self, picture: Picture) -> list[Tap]:
        """For the pass of the vision tower over this picture."""
        return []


def map_first(value: Any, function: Callable[[Tensor], Tensor | None]) -> Any:
    """Change a module's output, which is a tensor or a tuple that starts with one. None keeps it as it is."""
    changed = function(value[0] if isinstance(value, tuple) else value)
    if changed is None:
        return value
    return (changed, *value[1:]) if isinstance(value, tuple) else changed


def _on_input(function: Callable[..., Any], _: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if arguments:
        return map_first(arguments, function), options
    return arguments, options | {"hidden_states": map_first(options["hidden_states"], function)}


def _on_output(function: Callable[..., Any], _: nn.Module, arguments: Any, output: Any) -> Any:
    return map_first(output, function)


@contextmanager
def _around_forward(module: nn.Module, function: Callable[..., Any]) -> Iterator[None]:
    """The module's hooks still run, and with them the collectives that gather sharded weights."""
    attributes = vars(module)  # a module's own `setattr` is too slow for the hundreds of taps of an edit
    own, attributes["forward"] = attributes.get("forward"), partial(function, module.forward)
    try:
        yield
    finally:
        del attributes["forward"]
        if own:
            attributes["forward"] = own


def _dispatch_attention(*arguments: Any, **options: Any) -> Any:
    return _attention.get()(*arguments, **options)


@contextmanager
def _around_attention(taps: Sequence[Tap]) -> Iterator[None]:
    """An earlier tap wraps a later one, so a later one sees the mask that an earlier one has changed."""
    from transformers import AttentionInterface, AttentionMaskInterface

    config: Any = taps[0].module.config
    masks, usual = AttentionMaskInterface(), config._attn_implementation
    fused = AttentionInterface()[usual if masks.get(usual) is masks["sdpa"] else "sdpa"]
    wrapped: dict[nn.Module, Callable[..., Any]] = {}
    for tap in reversed(taps):
        wrapped[tap.module] = partial(tap.function, wrapped.get(tap.module, fused))
    AttentionInterface.register(_TAPPED_ATTENTION, _dispatch_attention)
    AttentionMaskInterface.register(_TAPPED_ATTENTION, masks["sdpa"])
    former = _attention.set(lambda module, *rest, **options: wrapped.get(module, fused)(module, *rest, **options))
    config._attn_implementation = _TAPPED_ATTENTION  # set_attn_implementation walks all modules: too slow for a step
    try:
        yield
    finally:
        config._attn_implementation = usual
        _attention.reset(former)


@contextmanager
def tapped(taps: Sequence[Tap]) -> Iterator[None]:
    """Within this block the taps run, in their order. Afterwards the model is as it was."""
    with ExitStack() as undo:
        for tap in [*(tap for tap in reversed(taps) if tap.first), *(tap for tap in taps if not tap.first)]:
            if tap.side == "input":
                hook = partial(_on_input, tap.function)
                undo.enter_context(tap.module.register_forward_pre_hook(hook, prepend=tap.first, with_kwargs=True))
            elif tap.side == "output":
                hook = partial(_on_output, tap.function)
                undo.enter_context(tap.module.register_forward_hook(hook, prepend=tap.first))
            elif tap.side == "forward":
                undo.enter_context(_around_forward(tap.module, tap.function))
        if attention := [tap for tap in taps if tap.side == "attention"]:
            undo.enter_context(_around_attention(attention))
        yield
