"""The places in a model where a probe is attached."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lit_hallu.backbone.cache import Store

TOKEN_STREAMS = ("image", "text", "last")


class Site(NamedTuple):
    stream: str  # encoder, projector, or which tokens of a language-model layer are pooled
    layer: int  # from 1; 0 before the language model

    def __str__(self) -> str:
        return f"{self.stream} tokens at layer {self.layer}" if self.layer else f"the {self.stream}'s output"


def by_site(pooled: dict[str, Tensor]) -> dict[Site, Tensor]:
    sites = {Site("encoder", 0): pooled["encoder"]} if "encoder" in pooled else {}
    sites[Site("projector", 0)] = pooled["image"][0]
    layers = range(1, len(pooled["image"]))
    return sites | {Site(stream, layer): pooled[stream][layer] for stream in TOKEN_STREAMS for layer in layers}


def features(store: Store, keys: Sequence[str]) -> Tensor:
    """(sites, examples, width). A narrower site is padded with zeros, which a probe ignores."""
    table: Tensor | None = None
    for index, key in enumerate(keys):
        row = pad_sequence(list(by_site(store[key]).values()), batch_first=True)
        if table is None:
            table = torch.empty(len(row), len(keys), row.shape[1])
        table[:, index] = row
    assert table is not None
    return table
