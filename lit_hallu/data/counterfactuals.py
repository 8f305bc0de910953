"""Pairs like POPEv2's, built from any split with boxes: a photo, and the same with one class blacked out."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lit_hallu.data.photos import Photo, PhotoId
from lit_hallu.data.pictures import Box, Picture
from lit_hallu.data.subsets import shuffled_photos, sorted_photos
from lit_hallu.objects.answers import question
from lit_hallu.objects.class_names import spoken

MIN_SHARE, MAX_SHARE = 0.05, 0.25  # of the image, which a target covers by POPEv2's rule
_GRID = 17  # the positions, along each side of the image, at which a decoy box may lie


@dataclass(frozen=True)
class Pair:
    """The answer is yes on the original, no on the counterfactual, and yes on the decoy.

    A decoy has the counterfactual's black boxes, laid where the target is not. It exposes a model or a probe that
    only detects black boxes.

    Args:
        image_id: Names the photo. Intervals resample by it.
        target: The class of the object, such as "dog".
        question: What is asked about all its pictures.
        original: The photo with the object.
        counterfactual: The same with the object blacked out.
        decoy: The same with black boxes elsewhere, if there is room for them.
    """

    image_id: PhotoId
    target: str
    question: str
    original: Picture
    counterfactual: Picture
    decoy: Picture | None = None

    @property
    def pictures(self) -> dict[str, Picture]:
        both = {"original": self.original, "counterfactual": self.counterfactual}
        return both | ({"decoy": self.decoy} if self.decoy else {})


def covered_share(boxes: Sequence[Box], size: tuple[int, int]) -> float:
    """The share of the image under the union of the boxes."""
    covered = np.zeros(size, dtype=bool)
    for x, y, width, height in boxes:
        covered[max(round(x), 0) : max(round(x + width), 0), max(round(y), 0) : max(round(y + height), 0)] = True
    return np.count_nonzero(covered) / covered.size


def _apart(one: Box, other: Box) -> bool:
    """Whether two boxes share no pixel once they are painted, which rounds them outwards."""
    return any(
        math.ceil(a[axis] + a[axis + 2]) <= math.floor(b[axis])
        for axis in (0, 1)
        for a, b in ((one, other), (other, one))
    )


def decoy_boxes(boxes: Sequence[Box], size: tuple[int, int], rng: random.Random) -> tuple[Box, ...] | None:
    """Boxes of the same sizes that touch neither the target nor each other, or None if there is no room."""
    placed: list[Box] = []
    for _, _, width, height in sorted(boxes, key=lambda box: -box[2] * box[3]):
        lefts, tops = (np.linspace(0, max(gap, 0), _GRID).astype(int) for gap in (size[0] - width, size[1] - height))
        spots = [(float(x), float(y), width, height) for x in lefts for y in tops]
        free = [spot for spot in spots if all(_apart(spot, other) for other in (*boxes, *placed))]
        if not free:
            return None
        placed.append(rng.choice(free))
    return tuple(placed)


def can_be_target(photo: Photo, name: str, max_share: float = MAX_SHARE) -> bool:
    """Whether the class covers enough of the photo to be seen, and little enough to be blacked out."""
    boxes, size = photo.boxes.get(name), photo.picture.size
    return bool(boxes and size and MIN_SHARE <= covered_share(boxes, size) <= max_share)


def pair_for(photo: Photo, target: str, seed: int) -> Pair:
    """The pair in which every instance of `target` is blacked out."""
    picture, boxes = photo.picture, photo.boxes[target]
    assert picture.size is not None
    elsewhere = decoy_boxes(boxes, picture.size, random.Random(f"{seed} {photo.stable_id} {target}"))
    decoy = replace(picture, blackout=elsewhere) if elsewhere else None
    return Pair(photo.id, target, question(spoken(target)), picture, replace(picture, blackout=boxes), decoy)


def build_pairs(photos: Iterable[Photo], seed: int, limit: int | None = None) -> list[Pair]:
    """A pair for each photo with a possible target. Among several, the class used least so far is taken."""
    used: Counter[str] = Counter()
    pairs: dict[PhotoId, Pair] = {}
    queue = shuffled_photos(photos, seed, "pairs")
    for photo in queue:
        if len(pairs) == limit:
            break
        if possible := [name for name in sorted(photo.boxes) if can_be_target(photo, name)]:
            target = min(possible, key=used.__getitem__)
            used[target] += 1
            pairs[photo.id] = pair_for(photo, target, seed)
    return [pairs[photo.id] for photo in sorted_photos(queue) if photo.id in pairs]
