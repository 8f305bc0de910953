"""The keys and values of the rows of a batch. Rows can join, leave, branch and take tokens back between passes.

All rows end at the same column, so a pass writes one block of columns. Spare columns are reserved and masked, since
transformers' own cache copies itself at every token, which costs as much as the rest of a decoding step.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

from lit_hallu.backbone.engine.scheduler import SPARE_COLUMNS
from lit_hallu.backbone.rows import Row


class _Layer(DynamicLayer):
    """Attention gets the spare columns too, since a slice without them would have to be copied."""

    buffers: tuple[Tensor, ...] = ()  # keys and values, each (places, heads, columns, width)
    end = 0

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        rows, start, self.end = len(key_states), self.end, self.end + key_states.shape[2]
        if not self.is_initialized:
            self.buffers, self.is_initialized = (key_states, value_states), True
            return self.buffers
        for buffer, states in zip(self.buffers, (key_states, value_states), strict=True):
            buffer[:rows, :, start : self.end] = states
        return self.buffers[0][:rows], self.buffers[1][:rows]

    def get_seq_length(self) -> int:
        return self.end

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.buffers[0].shape[2], 0


class _FixedLayer(DynamicLayer):
    """Writes one token at the column that a tensor holds, so that no number of a step is fixed in Python."""

    def __init__(self, buffers: Sequence[Tensor], column: Tensor) -> None:
        super().__init__()
        self.buffers, self.column, self.is_initialized = buffers, column, True

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        pairs = zip(self.buffers, (key_states, value_states), strict=True)
        return tuple(buffer.index_copy_(2, self.column, states) for buffer, states in pairs)

    def get_seq_length(self) -> int:
        return self.buffers[0].shape[2] - 1


def _places_for(rows: int) -> int:
    """With a few to spare, so that a row which joins need not move the others."""
    return -(-rows // 8) * 8 if rows > 8 else rows


class KVCache:
    """Takes the rows of the first pass, and the positions (rows, tokens) of its tokens, which are -1 for padding."""

    def __init__(self, rows: Sequence[Row], positions: Tensor) -> None:
        self.rows = list(rows)
        self.lengths: list[int] = (positions.amax(1) + 1).tolist()  # the tokens that each row has read
        self.for_transformers: Any = Cache(layer_class_to_replicate=_Layer)
        self.end = positions.shape[1]
        self.until_moved: dict[Any, Any] = {}  # what depends on the buffers' addresses; emptied when they change
        self._positions = positions  # (places, columns)
        self._spare = SPARE_COLUMNS["cpu" if positions.is_cpu else "accelerator"]

    @property
    def places(self) -> int:
        """How many rows the buffers hold."""
        return len(self._positions)

    @property
    def positions(self) -> Tensor:
        """(rows, columns): the position of the token in each column, or -1."""
        return self._positions[: len(self.rows)]

    def _reallocate(self, order: Sequence[int], places: int, room: int, least_end: int = 0) -> None:
        """Copy these rows to new buffers, without the columns that none of them uses. One layer moves at a time."""
        self.until_moved.clear()
        count = len(order)
        chosen = (
            slice(count) if list(order) == list(range(count)) else torch.tensor(order, device=self.positions.device)
        )
        first = int((self._positions[chosen] >= 0).any(0).byte().argmax())
        end = max(self.end - first, least_end)
        old, new = slice(first, self.end), slice(end - self.end + first, end)
        for layer in self.for_transformers.layers:
            # Zeros, since a masked NaN would still spread.
            buffers = tuple(each.new_zeros(places, each.shape[1], end + room, each.shape[3]) for each in layer.buffers)
            for buffer, source in zip(buffers, layer.buffers, strict=True):
                buffer[:count, :, new] = source[chosen, :, old]
            layer.buffers, layer.end = buffers, end
        positions = self._positions.new_full((places, end + room), -1)
        positions[:count, new] = self._positions[chosen, old]
        self._positions, self.end = positions, end

    def branch(self, rows: Sequence[Row], parents: Sequence[int], room: int) -> None:
        """Replace the rows by these, each of which continues its parent, with room for that many more tokens."""
        self._reallocate(parents, len(parents), room)
        self.rows, self.lengths = list(rows), [self.lengths[parent] for parent in parents]

    def join(self, other: "KVCache") -> None:
        """The other's rows follow those that are here."""
        first, total = len(self.rows), len(self.rows) + len(other.rows)
        if total > self.places or other.end > self.end:
            self._reallocate(range(first), _places_for(total), self._spare, other.end)
        rows, columns = slice(first, total), slice(self.end - other.end, self.end)
        for layer, theirs in zip(self.for_transformers.layers, other.for_transformers.layers, strict=True):
            for buffer, source in zip(layer.buffers, theirs.buffers, strict=True):
                buffer[rows, :, columns] = source[: len(other.rows), :, : other.end]
        self._positions[rows] = -1
        self._positions[rows, columns] = other.positions[:, : other.end]
        self.rows, self.lengths = self.rows + other.rows, self.lengths + other.lengths

    def keep(self, order: Sequence[int], last: int | None = None) -> None:
        """Row i becomes what row `order[i]` was, and the rest are dropped. Only the rows that move are copied.

        With `last`, the rows are known to differ in that many last tokens only.
        """
        if moved := [(hole, row) for hole, row in enumerate(order) if hole != row]:
            holes, fillers = torch.tensor(moved, device=self._positions.device).T
            columns = slice(0 if last is None else self.end - last, self.end)
            self._positions[holes] = self._positions[fillers]
            for layer in self.for_transformers.layers:
                for buffer in layer.buffers:
                    buffer[holes, :, columns] = buffer[fillers, :, columns]
        self.rows, self.lengths = [self.rows[row] for row in order], [self.lengths[row] for row in order]

    def reserve(self, counts: Sequence[int]) -> Tensor:
        """Give each row that many new tokens, padded on the right. Returns their positions, for the pass to come."""
        width = max(counts)
        if self.end + width > self._positions.shape[1]:
            self._reallocate(range(len(counts)), _places_for(len(counts)), max(width, self._spare))
        steps = torch.arange(width)
        positions = (torch.tensor(self.lengths)[:, None] + steps).masked_fill(
            steps >= torch.tensor(counts)[:, None], -1
        )
        self._positions[: len(counts), self.end : self.end + width] = positions = positions.to(self._positions.device)
        self.end += width
        self.lengths = [length + count for length, count in zip(self.lengths, counts, strict=True)]
        return positions

    def rewind(self, count: int) -> None:
        """Take back the last tokens, which every row was fed without padding."""
        self.end -= count
        self._positions[:, self.end :] = -1
        self.lengths = [length - count for length in self.lengths]
        self.mark_written()

    def mark_written(self) -> None:
        """All reserved columns count as filled, although no pass went through `for_transformers`."""
        for layer in self.for_transformers.layers:
            layer.end = self.end

    def fixed(self, places: int, column: Tensor) -> Cache:
        """The first places, for a pass that writes one token each at `column` (1,) and brings its own 4D mask."""
        layers = self.for_transformers.layers
        return Cache(layers=[_FixedLayer([each[:places] for each in layer.buffers], column) for layer in layers])

    def fork(self) -> "KVCache":
        """A cache over the same buffers, which gets buffers of its own when it branches."""
        fork = KVCache(self.rows, self.positions[:, : self.end].clone())
        fork.for_transformers.layers += map(copy.copy, self.for_transformers.layers)
        return fork
