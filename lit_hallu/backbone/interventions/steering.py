"""Steering: each reply has a vector for each layer, which moves that layer's output at every token."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from lit_hallu.backbone.engine.batch import Batch, Row
from lit_hallu.backbone.engine.generation import Draft, Hooks
from lit_hallu.backbone.engine.network import Network, Watch
from lit_hallu.backbone.engine.transformers_engine import PlainNetwork
from lit_hallu.backbone.interventions.hooks import last_token
from lit_hallu.errors import UserError

# From outputs (rows, tokens, hidden) and vectors (rows, 1, hidden), both in fp32, to the new outputs.
Move = Callable[[Tensor, Tensor], Tensor]


def _first(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple) else output


@torch.no_grad()
def last_residuals(network: Network, rows: Sequence[Row]) -> Tensor:
    """What each block gives for each prompt's last token: (rows, layers, hidden), in fp32."""
    passes: list[Tensor] = []

    @contextmanager
    def watch(ids: Tensor, real: Tensor) -> Iterator[None]:
        outputs: list[Tensor] = []

        def take(module: nn.Module, arguments: Any, output: Any) -> None:
            outputs.append(last_token(_first(output), real))

        with ExitStack() as hooks:
            for block in network.parts("layers")[0]:
                hooks.enter_context(block.register_forward_hook(take))
            yield
        passes.append(torch.stack(outputs, 1).float())

    if isinstance(network, PlainNetwork):
        for row in rows:
            network.whole_pass(row, watch)
    else:
        batch = Batch(network, rows, reserved_tokens=0)
        batch.feed(batch.rests, watch)
    return torch.cat(passes)


def feed_forwards(network: Network) -> list[nn.Module]:
    """Each block's MLP."""
    modules = [getattr(block, "mlp", getattr(block, "feed_forward", None)) for block in network.parts("layers")[0]]
    if None in modules:
        raise UserError("This method needs a language model whose blocks each have an mlp or a feed_forward.")
    return modules  # type: ignore[return-value]


class Steering(Hooks):
    """`move` changes the output of each of `modules`, in the prompt too. `reading` sees the steered pass.

    `vectors_of` gives (drafts, modules, hidden), for drafts of one view.
    """

    on_prompts = True

    def __init__(
        self, modules: Sequence[nn.Module], vectors_of: Callable[[Sequence[Draft]], Tensor], move: Move, reading: Hooks
    ) -> None:
        self.modules, self.vectors_of, self.move, self.reading = modules, vectors_of, move, reading
        self._vectors: WeakKeyDictionary[Draft, Tensor] = WeakKeyDictionary()

    def prepare(self, drafts: Sequence[Draft]) -> None:
        self._vectors.update({draft: each.clone() for draft, each in zip(drafts, self.vectors_of(drafts), strict=True)})

    def watch(self, drafts: Sequence[Draft]) -> Watch:
        return partial(self._steering, drafts)

    def _moved(self, vectors: Tensor, module: nn.Module, arguments: Any, output: Any) -> Any:
        moved = self.move(_first(output).float(), vectors[:, None]).to(_first(output).dtype)
        return (moved, *output[1:]) if isinstance(output, tuple) else moved

    @contextmanager
    def _steering(self, drafts: Sequence[Draft], ids: Tensor, real: Tensor) -> Iterator[None]:
        by_module = torch.stack([self._vectors[draft] for draft in drafts], 1)
        with ExitStack() as hooks:
            for module, vectors in zip(self.modules, by_module, strict=True):
                hooks.enter_context(module.register_forward_hook(partial(self._moved, vectors)))
            if read := self.reading.watch(drafts):
                hooks.enter_context(read(ids, real))
            yield
        self.states = self.reading.states
