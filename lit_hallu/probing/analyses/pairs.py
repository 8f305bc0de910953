"""What the analyses of POPEv2's pairs share: where the object is, and how much of a gap an intervention closes."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageChops, ImageFilter
from torch import Tensor

from lit_hallu.backbone import Backbone, Head, Sweep, next_token_measure
from lit_hallu.backbone.interventions import Site, token_boxes
from lit_hallu.data.counterfactuals import Pair
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.probing.analyses.base import cached

_BLACK, _CHANGED = 16, 32  # grey levels, which leave room for the noise of JPEG
_SPECK = 5  # pixels; black that is narrower than this belongs to the photo
_COVERED = 0.25  # the share of a token's pixels from which it counts as the object's


class Asking:
    """Asks the pairs' questions of one model, and measures the logit of Yes minus that of No."""

    def __init__(self, backbone: Backbone, head: Head | None) -> None:
        self.backbone, self.measure = backbone, next_token_measure(backbone, head)
        self._head_key = (head or backbone.head).only(backbone.chat.yes_no).key

    def sweep(self, picture: Picture, pair: Pair, sites: Sequence[Site] = ()) -> Sweep:
        return Sweep(self.backbone, Exchange(Prompt(picture, pair.question), ()), self.measure, sites)

    def each(
        self, label: str, pairs: Sequence[Pair], options: Any, compute: Callable[[Pair], dict[str, Tensor]]
    ) -> list[dict[str, Tensor]]:
        """`compute` of each pair, cached. `options` is what else the results depend on."""

        def key(pair: Pair) -> Any:
            return pair.original.key, pair.counterfactual.key, pair.question, self._head_key, options

        return cached(self.backbone, label, pairs, key, compute)


def object_mask(pair: Pair) -> np.ndarray:
    """(height, width): the pixels that the counterfactual has blacked out. The official pairs come without boxes."""
    original, counterfactual = pair.original.open(), pair.counterfactual.open()
    if original.size != counterfactual.size:
        raise UserError(f"The pair {pair.image_id} has photos of {original.size} and {counterfactual.size} pixels.")
    changed = np.asarray(ImageChops.difference(original, counterfactual)).max(2) > _CHANGED
    left, top, right, bottom = Image.fromarray(changed).getbbox() or (0, 0, *original.size)
    mask = np.zeros_like(changed)
    mask[top:bottom, left:right] = np.asarray(counterfactual)[top:bottom, left:right].max(2) <= _BLACK
    eroded = Image.fromarray(255 * mask.astype(np.uint8)).filter(ImageFilter.MinFilter(_SPECK))
    return np.asarray(eroded.filter(ImageFilter.MaxFilter(_SPECK))) > 0


def on_object(backbone: Backbone, pair: Pair) -> Tensor:
    """(image tokens,): whether the token shows the object. For a small object, those that show most of it do."""
    mask = object_mask(pair)
    shares = torch.zeros(len(boxes := token_boxes(backbone.source, (mask.shape[1], mask.shape[0]))))
    for at, (left, top, right, bottom) in enumerate(boxes.nan_to_num().clamp(min=0).tolist()):
        if (pixels := mask[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]).size:
            shares[at] = pixels.mean()
    return (shares >= shares.max().clamp(max=_COVERED)) & (shares > 0)


def object_and_control(sweep: Sweep, pair: Pair) -> dict[str, list[int]]:
    """The positions of the object's tokens, and of as many other image tokens, drawn at random.

    There are none if the model does not see the object, as after a crop, or sees nothing else.
    """
    positions, chosen = sweep.positions("image"), on_object(sweep.backbone, pair)
    inside, outside = positions[chosen].tolist(), positions[~chosen].tolist()
    others = random.Random(pair.original.key).sample(outside, min(len(inside), len(outside)))
    return {"object": inside, "other": others} if others else {}


def shares_of_gap(pairs: Sequence[Pair], shifts: Sequence[Mapping[str, Any]], gaps: Sequence[Any]) -> Measurement:
    """Each shift of the margin in percent of the gap. The means are divided, since one small gap would blow up."""
    values = [
        {key: (100 * float(shift), float(gap)) for key, shift in own.items()}
        for own, gap in zip(shifts, gaps, strict=True)
    ]
    return Measurement.of_means([pair.image_id for pair in pairs], values)


def mean_gap(pairs: Sequence[Pair], gaps: Sequence[Any]) -> Measurement:
    return Measurement.of_means([pair.image_id for pair in pairs], [{"gap": float(gap)} for gap in gaps])
