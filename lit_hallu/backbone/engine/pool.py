"""The keys and values of the rows that are being decoded. Rows join and leave between any two steps.

All rows end at the same column, so a step writes one column, and a sliding window counts each row's own tokens.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

from lit_hallu.backbone.engine.batch import Batch
from lit_hallu.backbone.engine.network import Network, Watch
from lit_hallu.backbone.engine.scheduler import SPARE_COLUMNS


class _Layer(DynamicLayer):
    """Like a static cache it shows its spare columns too, masked, since a slice of them would have to be copied."""

    def __init__(self, extent: "_Extent", examples: Sequence[Tensor]) -> None:
        super().__init__()
        self.extent, self.is_initialized = extent, True
        self.buffers = [each.new_zeros(0, each.shape[1], 0, each.shape[3]) for each in examples]

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        rows, end = len(key_states), self.extent.end
        for buffer, states in zip(self.buffers, (key_states, value_states), strict=True):
            buffer[:rows, :, end : end + 1] = states  # (rows, heads, columns, width)
        return self.buffers[0][:rows], self.buffers[1][:rows]

    def get_seq_length(self) -> int:
        return self.extent.end

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.buffers[0].shape[2], 0


class _Extent:
    """Apart from the pool, so that no cycle keeps the buffers alive after it."""

    end = 0


class Pool:
    def __init__(self, network: Network) -> None:
        self.network = network
        self._extent = _Extent()
        self._layers: list[_Layer] = []
        self._mask = torch.zeros(0, 0, dtype=torch.bool, device=network.device)  # (places, columns)
        self._lengths: list[int] = []  # in columns, with masked gaps
        self._positions: list[int] = []

    def _reallocate(self, places: int, end: int) -> None:
        """Move the rows so that they end at column `end`. One layer moves at a time, to bound memory."""
        rows, live, former = len(self._lengths), max(self._lengths, default=0), self._extent.end
        places, columns = -(-places // 8) * 8 if places > 8 else places, end + SPARE_COLUMNS
        for layer in self._layers:
            for at, old in enumerate(layer.buffers):
                # Zeros, since a masked NaN would still spread.
                layer.buffers[at] = old.new_zeros(places, old.shape[1], columns, old.shape[3])
                layer.buffers[at][:rows, :, end - live : end] = old[:rows, :, former - live : former]
        mask, self._mask = self._mask, self._mask.new_zeros(places, columns)
        self._mask[:rows, end - live : end] = mask[:rows, former - live : former]
        self._extent.end = end

    def add(self, batch: Batch) -> None:
        """The batch's rows follow those that are here."""
        sources = [(layer.keys, layer.values) for layer in batch.cache.layers]
        self._layers = self._layers or [_Layer(self._extent, pair) for pair in sources]
        (count, length), first = batch.mask.shape, len(self._lengths)
        if first + count > len(self._mask) or length > self._extent.end:
            self._reallocate(first + count, max([length, *self._lengths]))
        rows, columns = slice(first, first + count), slice(self._extent.end - length, self._extent.end)
        for layer, pair in zip(self._layers, sources, strict=True):
            for buffer, source in zip(layer.buffers, pair, strict=True):
                buffer[rows, :, columns] = source
        self._mask[rows] = False
        self._mask[rows, columns] = batch.mask.bool()
        self._lengths += (length - batch.mask.argmax(1)).tolist()
        self._positions += batch.next.tolist()

    def step(self, tokens: list[int], watch: Watch | None = None) -> Tensor:
        """Feed each row one token, and return its final state (rows, hidden)."""
        rows = len(tokens)
        if self._extent.end == self._mask.shape[1]:
            self._reallocate(rows, max(self._lengths))
        self._mask[:rows, self._extent.end] = True
        states = self.network.read(
            torch.tensor(self._positions)[None, :, None],
            watch and (lambda ids, _: watch(ids, torch.ones_like(ids, dtype=torch.bool))),
            input_ids=torch.tensor(tokens, device=self.network.device)[:, None],
            attention_mask=self._mask[:rows],
            cache=Cache(layers=self._layers),  # type: ignore[arg-type]
        )
        self._extent.end += 1
        self._lengths, self._positions = ([each + 1 for each in both] for both in (self._lengths, self._positions))
        return states[:, 0]

    def keep(self, order: list[int]) -> None:
        """Row i becomes what row `order[i]` was, and the rest are dropped. Only the rows that move are copied."""
        if moved := [(hole, row) for hole, row in enumerate(order) if hole != row]:
            holes, fillers = torch.tensor(moved, device=self.network.device).T
            for buffer in (self._mask, *(buffer for layer in self._layers for buffer in layer.buffers)):
                buffer[holes] = buffer[fillers]
        self._lengths, self._positions = ([both[row] for row in order] for both in (self._lengths, self._positions))
