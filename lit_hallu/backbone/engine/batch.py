"""Rows that run through the language model together. Rows about one image share one pass over its prefix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from lit_hallu.backbone.engine.images import Encoded, batch_features
from lit_hallu.backbone.engine.kv_cache import branch
from lit_hallu.backbone.engine.network import Network, Watch
from lit_hallu.backbone.loading.chat import shared_length


@dataclass(frozen=True)
class Row:
    image: Encoded
    prompt: list[int]  # the tokens after the image
    answer: tuple[int, ...] = ()
    reply_prefix: int = 0  # how many of the prompt's last tokens are the start of the reply


def _pad(network: Network, rows: Sequence[Tensor], side: str, value: int = 0) -> Tensor:
    return pad_sequence(list(rows), batch_first=True, padding_value=value, padding_side=side).to(network.device)


def _tokens(network: Network, rows: Sequence[Sequence[int]], side: str) -> dict[str, Tensor]:
    ids = [torch.tensor(row, dtype=torch.long) for row in rows]
    return {
        "input_ids": _pad(network, ids, side, network.chat.end_token),
        "attention_mask": _pad(network, [torch.ones_like(row) for row in ids], side),
    }


def pass_inputs(network: Network, rows: Sequence[Row]) -> dict[str, Any]:
    """For one pass over the rows' images and prompts, padded on the left."""
    inputs: dict[str, Any] = _tokens(network, [row.image.ids + row.prompt for row in rows], "left")
    positions = []
    for row in rows:
        text = (row.image.next_position + torch.arange(len(row.prompt))).expand(network.position_axes, -1)
        positions.append((torch.cat([row.image.tensors["positions"], text], 1) if row.image.ids else text).T)
    if images := [row.image for row in rows if row.image.ids]:
        inputs["mm_encoder_outputs"] = {"image": batch_features(images, network.device)}
        for name, example in images[0].part("token/").items():
            marks = [row.image.part("token/").get(name, example[:0]) for row in rows]
            padded = [F.pad(mark, (0, len(row.prompt))) for mark, row in zip(marks, rows, strict=True)]
            inputs[name] = _pad(network, padded, "left")
    return inputs | {"positions": _pad(network, positions, "left").permute(2, 0, 1)}


class Batch:
    """Construction runs the shared prefixes; `rests[i]` is what remains of row i's prompt (at least a token)."""

    def __init__(
        self,
        network: Network,
        rows: Sequence[Row],
        reserved_tokens: int,
        share: bool = True,
        watch: Watch | None = None,
    ) -> None:
        self.network = network
        groups: dict[object, list[int]] = {}
        for index, row in enumerate(rows):
            groups.setdefault(
                (row.image, *row.prompt[len(row.prompt) - row.reply_prefix :]) if share else index, []
            ).append(index)
        self.prefix_of = [0] * len(rows)
        self.rests: list[list[int]] = [[] for _ in rows]
        prefixes = []
        for number, members in enumerate(groups.values()):
            shared = shared_length([rows[index].prompt[:-1] for index in members])
            prefixes.append(Row(rows[members[0]].image, rows[members[0]].prompt[:shared]))
            for index in members:
                self.prefix_of[index], self.rests[index] = number, rows[index].prompt[shared:]

        cache, inputs = DynamicCache(), pass_inputs(network, prefixes)
        network.read(watch=watch, cache=cache, **inputs)
        owners = torch.tensor(self.prefix_of, device=network.device)
        self.cache = branch(cache, owners, max(map(len, self.rests)) + reserved_tokens)
        self.mask = inputs["attention_mask"][owners]
        self.next = torch.tensor([row.image.next_position + len(row.prompt) for row in prefixes])[self.prefix_of]

    def feed(self, tokens: Sequence[Sequence[int]], watch: Watch | None = None) -> list[Tensor]:
        """Append tokens to every row, and return their final states."""
        ids, mask = _tokens(self.network, tokens, "right").values()
        self.mask = torch.cat([self.mask, mask], 1)
        positions = (self.next[:, None] + torch.arange(ids.shape[1]))[None]
        self.next = self.next + torch.tensor([len(row) for row in tokens])
        states = self.network.read(positions, watch, input_ids=ids, attention_mask=self.mask, cache=self.cache)
        return [row[: len(fed)] for row, fed in zip(states, tokens, strict=True)]

    def rewind(self, count: int) -> None:
        """Take back the last tokens, which every row was fed without padding."""
        for layer in self.cache.layers:
            layer.rewind(count)
        self.mask, self.next = self.mask[:, : self.mask.shape[1] - count], self.next - count

    def copy_rows(self, order: list[int], last: int) -> None:
        """Make row i a copy of row `order[i]`. The rows may differ in their `last` tokens only."""
        for layer in self.cache.layers:
            layer.copy_rows(order, last)


def answer_states(network: Network, rows: Sequence[Row]) -> list[Tensor]:
    """For each row (answer tokens, hidden): the state from which each token of its answer is predicted."""
    batch = Batch(network, rows, reserved_tokens=max(len(row.answer) for row in rows))
    states = batch.feed([[*rest, *row.answer[:-1]] for rest, row in zip(batch.rests, rows, strict=True)])
    return [fed[-len(row.answer) :] for fed, row in zip(states, rows, strict=True)]
