"""A key/value cache with space reserved for the tokens to come.

transformers' dynamic cache copies itself at every token, which costs as much as the rest of a decoding step.
"""

from typing import Any

from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer


class ReservedLayer(DynamicLayer):
    def __init__(self, prefix: DynamicLayer, rows: Tensor, reserved_tokens: int) -> None:
        """Start row i from row `rows[i]` of `prefix`, with space for that many more tokens."""
        super().__init__()
        self._buffers = []
        for source in (prefix.keys, prefix.values):  # (prefixes, heads, tokens, width)
            assert source is not None
            _, heads, length, width = source.shape
            buffer = source.new_empty(len(rows), heads, length + reserved_tokens, width)
            buffer[:, :, :length] = source[rows]
            self._buffers.append(buffer)
        self.is_initialized = True
        self._show(length)

    def _show(self, length: int) -> None:
        self.keys, self.values = (buffer[:, :, :length] for buffer in self._buffers)

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        start = self.get_seq_length()
        end = start + key_states.shape[2]
        for buffer, states in zip(self._buffers, (key_states, value_states), strict=True):
            buffer[:, :, start:end] = states
        self._show(end)
        return self.keys, self.values

    def rewind(self, count: int) -> None:
        self._show(self.get_seq_length() - count)

    def copy_rows(self, order: list[int], last: int) -> None:
        """Give row i the last tokens of row `order[i]`."""
        end = self.get_seq_length()
        for buffer in self._buffers:
            buffer[:, :, end - last : end] = buffer[order, :, end - last : end]


def branch(prefixes: Any, rows: Tensor, reserved_tokens: int) -> Any:
    """Copy the prefixes to the rows that continue them. `prefixes` is emptied as it goes, to bound memory."""
    layers = []
    while prefixes.layers:
        layers.append(ReservedLayer(prefixes.layers.pop(0), rows, reserved_tokens))
    return Cache(layers=layers)  # type: ignore[arg-type]
