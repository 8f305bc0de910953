"""What every analysis returns, and how its passes are cached and shared among the ranks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
from matplotlib.figure import Figure
from torch import Tensor

from lit_hallu.backbone import Backbone
from lit_hallu.errors import UserError
from lit_hallu.metrics.intervals import Estimate
from lit_hallu.progress import progress
from lit_hallu.reporting.events import EventWriter
from lit_hallu.reporting.figures import plots

T = TypeVar("T")


@dataclass(frozen=True)
class Analysis:
    """The result of an analysis.

    Args:
        name: That of its files, and the prefix of its scores in a run's results.
        scores: The main figures, with 95% intervals over photos.
        table: The numbers that the figure shows.
        figure: A matplotlib figure.
        notes: What a reader must know besides.
    """

    name: str
    scores: dict[str, Estimate]
    table: list[dict[str, Any]]
    figure: Figure
    notes: list[str] = field(default_factory=list)

    @property
    def metrics(self) -> dict[str, Estimate]:
        """The scores under their keys in a run's results."""
        return {f"{self.name}/{key}": estimate for key, estimate in self.scores.items()}

    def save(self, folder: str | Path) -> None:
        """Write NAME.png, NAME.pdf and NAME.csv into the folder, and figure and scores into its `tensorboard`."""
        folder = Path(folder).expanduser()
        plots.write_csv(folder / f"{self.name}.csv", self.table)
        with EventWriter(folder / "tensorboard") as writer:
            plots.save(self.figure, folder / self.name, writer)
            for key, estimate in self.metrics.items():
                if estimate["value"] is not None:
                    writer.add_scalar(key, estimate["value"], 0)


def cached(
    backbone: Backbone,
    label: str,
    items: Sequence[T],
    key: Callable[[T], Any],
    compute: Callable[[T], dict[str, Tensor]],
) -> list[dict[str, Tensor]]:
    """`compute` of each item, from the cache if it is there. `key` gives all that an item's result depends on.

    The ranks share out the items. On sharded weights each does all of them, since a backward pass needs every rank.
    """
    if not items:
        raise UserError(f"{label} got nothing to analyse.")
    backbone.refresh()
    ranks, keys = backbone.ranks, [backbone.key(label, key(item)) for item in items]
    if missing := ranks.first(lambda: [at for at, each in enumerate(keys) if each not in backbone.store]):
        backbone.engine  # noqa: B018 (all ranks load it together)
        for at in progress(label, missing if ranks.sharded else missing[ranks.rank :: ranks.size], unit="photo"):
            entry = compute(items[at])
            if ranks.rank == 0 or not ranks.sharded:
                backbone.store[keys[at]] = entry
        ranks.barrier()
    return [backbone.store[each] for each in keys]


def evenly_spaced(layers: Sequence[int], most: int) -> list[int]:
    """At most that many of the layers, the first and the last among them.

    >>> evenly_spaced(range(30), 4)
    [0, 10, 19, 29]
    """
    return [layers[at] for at in torch.linspace(0, len(layers) - 1, min(most, len(layers))).round().int().tolist()]


def table_of(estimates: Mapping[str, Estimate], *columns: str) -> list[dict[str, Any]]:
    """A row for each estimate. Its key holds the values of these columns, joined by slashes.

    >>> table_of({"text/3": Estimate(value=1.0, low=None, high=None, n=1)}, "tokens", "layer")
    [{'tokens': 'text', 'layer': 3, 'value': 1.0, 'low': None, 'high': None, 'n': 1}]
    """
    return [
        {name: int(part) if part.isdigit() else part for name, part in zip(columns, key.split("/"), strict=True)}
        | dict(estimate)
        for key, estimate in estimates.items()
    ]
