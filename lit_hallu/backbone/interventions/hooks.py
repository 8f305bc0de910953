"""What decoders see of a pass besides its final states: earlier layers, and attention."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from lit_hallu.backbone.engine.generation import Draft, Hooks
from lit_hallu.backbone.engine.network import Network, Watch
from lit_hallu.errors import UserError

# As transformers calls it: (module, query, key, value, mask, **options) to (output, weights).
Attention = Callable[..., Any]

_NAME = "lit_hallu_watched"
_attention: ContextVar[Attention] = ContextVar(_NAME)


def depths(layers: int, first: float, last: float) -> range:
    """The layers between two shares of the depth, both included.

    >>> depths(32, 0.625, 0.875)
    range(20, 29)
    """
    low, high = sorted(min(round(share * layers), layers - 1) for share in (first, last))
    return range(low, high + 1)


def last_token(states: Tensor, real: Tensor) -> Tensor:
    """From (rows, tokens, hidden), padded on the right, to (rows, hidden). Of Gemma 3n's four streams, the first."""
    return (states[0] if states.ndim == 4 else states)[range(len(real)), real.sum(1) - 1]


class EarlyExits(Hooks):
    """After a pass, `states` (rows, layers, hidden) holds each row's last token at these depths, after the final norm.

    `first` and `last` are shares of the depth. Depth l is `hidden_states[l]`: what enters block l.
    With `mean`, `states` holds the mean over those layers, which spares the head a product for each.
    """

    def __init__(self, network: Network, first: float, last: float, mean: bool = False) -> None:
        blocks, self.norm = network.parts("layers", "norm")
        self.blocks, self.mean = [blocks[depth] for depth in depths(len(blocks), first, last)], mean

    def watch(self, drafts: Sequence[Draft]) -> Watch:
        return self._reading

    @contextmanager
    def _reading(self, ids: Tensor, real: Tensor) -> Iterator[None]:
        seen: list[Tensor] = []

        def take(module: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
            if module is self.norm:  # a sharded norm has its weights only now
                normed = module.forward(torch.stack(seen, 1))
                self.states = normed.mean(1, keepdim=True) if self.mean else normed
            else:
                seen.append(last_token(arguments[0] if arguments else options["hidden_states"], real))

        with ExitStack() as hooks:
            for module in (*self.blocks, self.norm):
                hooks.enter_context(module.register_forward_pre_hook(take, with_kwargs=True))
            yield


def _dispatch(*arguments: Any, **options: Any) -> Any:
    return _attention.get()(*arguments, **options)


@contextmanager
def around_attention(network: Network, attend: Attention) -> Iterator[None]:
    """The language model's attention becomes `attend(fused, module, query, key, value, mask, **options)`.

    `fused` is the attention that it stands in for. A mask is None, or True where a query may see a key.
    """
    masks, config = AttentionMaskInterface(), network.language.config
    usual = config._attn_implementation
    fused = AttentionInterface()[usual if masks.get(usual) is masks["sdpa"] else "sdpa"]
    AttentionInterface.register(_NAME, _dispatch)
    AttentionMaskInterface.register(_NAME, masks["sdpa"])
    former = _attention.set(lambda *arguments, **options: attend(fused, *arguments, **options))
    config._attn_implementation = _NAME  # set_attn_implementation walks through all modules, too slow for each step
    try:
        yield
    finally:
        config._attn_implementation = usual
        _attention.reset(former)


def last_scores(query: Tensor, key: Tensor, options: dict[str, Any]) -> Tensor:
    """The last token's attention logits (rows, key heads, query heads of each, keys), in fp32 and without a mask."""
    if special := [name for name in ("softcap", "s_aux", "position_bias") if options.get(name) is not None]:
        raise UserError(f"This decoder needs plain dot-product attention, and this model's has a {special[0]}.")
    grouped = query[:, :, -1].unflatten(1, (key.shape[1], -1))
    return (grouped @ key.mT).float() * (options.get("scaling") or key.shape[3] ** -0.5)


class LastAttention:
    """After a pass, `weights` (rows, heads, keys) holds the last layer's attention from the last token.

    Only that one row of weights is formed, and all layers keep their fused attention.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        (self.module,) = network.parts(f"layers.{len(network.parts('layers')[0]) - 1}.self_attn")

    def _attend(
        self, fused: Attention, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any
    ) -> Any:
        if module is self.module:
            scores = last_scores(query[:, :, -1:].float(), key.float(), options).flatten(1, 2)
            scores = scores if mask is None else scores.masked_fill(~mask[:, :, -1], -torch.inf)
            self.weights: Tensor = scores.softmax(2)
        return fused(module, query, key, value, mask, **options)

    def __call__(self) -> AbstractContextManager[None]:
        return around_attention(self.network, self._attend)
