"""Several images in one pass of the vision tower, for any family whose inputs and outputs list images on axis 0."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone.numerics import agrees
from lit_hallu.backbone.rows import flatten_features

Pixels = dict[str, Tensor]
Features = dict[str, Any]  # the fields of `get_image_features`' output

log = logging.getLogger(__name__)


def _split(value: Any, sizes: Sequence[int]) -> list[Any]:
    """Each image's part of a field, in the forms of `batch_features`. `sizes` are the lengths of their pixel values."""
    if isinstance(value, Tensor):
        return list(value.split([len(value) * size // sum(sizes) for size in sizes]))
    if isinstance(value[0], Tensor):
        return [[each] for each, _ in zip(value, sizes, strict=True)]
    return list(map(list, zip(*(_split(layer, sizes) for layer in value), strict=True)))


def _together(encode: Callable[[Pixels], Features], images: Sequence[Pixels]) -> list[Features]:
    output = encode({name: torch.cat([each[name] for each in images]) for name in images[0]})
    parts = {name: _split(value, [len(each["pixel_values"]) for each in images]) for name, value in output.items()}
    return [{name: own[at] for name, own in parts.items()} for at in range(len(images))]


def _same(features: Features, expected: Features) -> bool:
    ours, theirs = (flatten_features("", list(each.values())) for each in (features, expected))
    return ours.keys() == theirs.keys() and all(agrees(ours[name], theirs[name]) for name in theirs)


class VisionBatches:
    """Batches the images whose inputs differ in axis 0 alone.

    The first batch of each such kind is checked against single passes. After a failure, which may also be a lack of
    memory, all images run alone.
    """

    def __init__(self) -> None:
        self.fault = ""
        self.batches = 0
        self._checked: set[object] = set()

    def run(self, encode: Callable[[Pixels], Features], images: Sequence[Pixels]) -> list[Features]:
        """`encode` of each image."""
        kinds: dict[object, list[int]] = {}
        for at, pixels in enumerate(images):
            kinds.setdefault(tuple((name, value.shape[1:]) for name, value in pixels.items()), []).append(at)
        features: dict[int, Features] = {}
        for kind, places in kinds.items():
            if len(places) > 1 and not self.fault:
                features.update(zip(places, self._batch(encode, [images[at] for at in places], kind), strict=False))
        return [features.get(at) or encode(pixels) for at, pixels in enumerate(images)]

    def _batch(self, encode: Callable[[Pixels], Features], images: Sequence[Pixels], kind: object) -> list[Features]:
        """Nothing if it fails."""
        try:
            features = _together(encode, images)
            if kind not in self._checked and not all(map(_same, features, map(encode, images))):
                raise ValueError("a batch gave other features than single images do")
        except (TypeError, ValueError, KeyError, IndexError, RuntimeError) as error:
            self.fault = str(error)
            log.info("The vision tower goes on with one image at a time, because %s.", error)
            return []
        self._checked.add(kind)
        self.batches += 1
        return features
