"""95% intervals by a percentile bootstrap over images, so that the questions about one image stay together."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

import torch
from torch import Tensor

DRAWS = 2000
_AT_ONCE = 100

ScoreDraws = dict[str, Tensor]  # by score, its value in each resample: (draws,)
Values = Mapping[str, float | tuple[float, float] | None]  # by score, what one item adds to its mean


class Estimate(TypedDict):
    """A score with its 95% interval. The value is None for 0/0, and the bounds are None for a single image."""

    value: float | None
    low: float | None
    high: float | None
    n: int  # images


@dataclass(frozen=True)
class Measurement:
    """Scores as a function of how often each item is counted, so that they can be resampled.

    Args:
        images: The image of each item. The bootstrap draws images, and so takes an image's items together.
        statistic: Takes the items' weights, of shape (draws, items), and gives each score, of shape (draws,).
    """

    images: Sequence[Hashable]
    statistic: Callable[[Tensor], ScoreDraws]

    @classmethod
    def of_counts(
        cls,
        images: Sequence[Hashable],
        counts: Sequence[Sequence[float]] | Tensor,
        scores: Callable[[Tensor], ScoreDraws],
    ) -> "Measurement":
        """Scores that depend only on totals. Each item has a row of `counts`, and `scores` takes their sums."""
        place = {image: index for index, image in enumerate(dict.fromkeys(images))}
        rows = torch.as_tensor(counts, dtype=torch.float64)
        by_image = rows.new_zeros(len(place), rows.shape[-1])
        by_image.index_put_((torch.tensor([place[image] for image in images]),), rows, accumulate=True)
        return cls(list(place), lambda weights: scores(weights @ by_image))

    @classmethod
    def of_means(cls, images: Sequence[Hashable], values: Sequence[Values]) -> "Measurement":
        """The mean of each score over the items that have a value for it. A pair is a sum, and its count of values.

        >>> Measurement.of_means([1, 2, 3], [{"a": 4, "b": (9, 3)}, {"a": None, "b": 1}, {"a": 2}]).values()
        {'a': 3.0, 'b': 2.5}
        """
        keys = list(dict.fromkeys(key for item in values for key in item))
        counts = []
        for item in values:
            row: list[float] = []
            for value in map(item.get, keys):
                row += (0, 0) if value is None else value if isinstance(value, tuple) else (value, 1)
            counts.append(row)
        return cls.of_counts(
            images, counts, lambda totals: dict(zip(keys, (totals[:, 0::2] / totals[:, 1::2]).T, strict=True))
        )

    @classmethod
    def join(cls, *parts: "Measurement") -> "Measurement":
        """The scores of all the parts, under one bootstrap over all their images."""
        images = list(dict.fromkeys(image for part in parts for image in part.images))
        place = {image: index for index, image in enumerate(images)}
        columns = [torch.tensor([place[image] for image in part.images]) for part in parts]

        def statistic(weights: Tensor) -> ScoreDraws:
            scores: ScoreDraws = {}
            for part, own in zip(parts, columns, strict=True):
                scores |= part.statistic(weights[:, own])
            return scores

        return cls(images, statistic)

    def map(self, derive: Callable[[ScoreDraws], ScoreDraws]) -> "Measurement":
        """Other scores, which are computed from these in each resample."""
        return Measurement(self.images, lambda weights: derive(self.statistic(weights)))

    def select(self, *keys: str, **renamed: str) -> "Measurement":
        """Those of these scores that exist. `select("tnr", tpr="recall")` keeps TNR, and recall as `tpr`."""
        sources = {key: key for key in keys} | renamed
        return self.map(lambda scores: {new: scores[old] for new, old in sources.items() if old in scores})

    def without(self, unwanted: str) -> "Measurement":
        return self.map(lambda scores: {key: value for key, value in scores.items() if key != unwanted})

    def prefixed(self, prefix: str) -> "Measurement":
        return self.map(lambda scores: {prefix + key: value for key, value in scores.items()})

    def values(self) -> dict[str, float]:
        """Each score on the whole sample."""
        whole = torch.ones(1, len(self.images), dtype=torch.float64)
        return {key: float(value) for key, value in self.statistic(whole).items()}

    def minus(self, other: "Measurement") -> "Measurement":
        """The paired change: each draw takes the same images on both sides."""
        if list(self.images) != list(other.images):
            raise ValueError("A paired change needs the same items on both sides.")

        def change(weights: Tensor) -> ScoreDraws:
            before = other.statistic(weights)
            return {key: value - before[key] for key, value in self.statistic(weights).items() if key in before}

        return Measurement(self.images, change)

    def draws(self) -> ScoreDraws:
        """Each score on the whole sample, followed by its value in each resample.

        The resamples depend on the set of images alone, so the draws of two runs on the same images are paired.
        """
        places = {image: place for place, image in enumerate(sorted(set(self.images), key=str))}
        size, place_of = len(places), [places[image] for image in self.images]
        generator = torch.Generator().manual_seed(0)
        parts = [self.statistic(torch.ones(1, len(place_of), dtype=torch.float64))]
        for _ in range(DRAWS // _AT_ONCE):
            picks = torch.randint(size, (_AT_ONCE, size), generator=generator)
            counts = torch.zeros_like(picks).scatter_add_(1, picks, torch.ones_like(picks))
            parts.append(self.statistic(counts[:, place_of].double()))
        return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}

    def estimates(self) -> dict[str, Estimate]:
        return {key: estimate(draws, len(set(self.images))) for key, draws in self.draws().items()}


def estimate(draws: Tensor, images: int) -> Estimate:
    """The value and the interval of one score, from its entry in `Measurement.draws`."""
    numbers = (draws[0], draws[1:].nanquantile(0.025), draws[1:].nanquantile(0.975))
    value, low, high = (float(number) if number.isfinite() else None for number in numbers)
    # One image would look like certainty. A score on a part of the items may rest on one too: a resample lacks any
    # given image at least a quarter of the time, and the score is then 0/0.
    if images < 2 or (~draws[1:].isfinite()).double().mean() > 0.2:
        low = high = None
    return Estimate(value=value, low=low, high=high, n=images)
