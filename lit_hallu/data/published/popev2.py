"""The official POPEv2 pairs."""

from collections import Counter
from pathlib import Path

from lit_hallu.data.counterfactuals import Pair
from lit_hallu.data.formats.tables import read_table
from lit_hallu.errors import UserError, some
from lit_hallu.files import schema_of

HOME = "Monosail/POPEv2"
_IMAGES = ("normal_image", "counterfactual_image")


def read_pairs(source: str, cache: Path) -> list[Pair]:
    source, pairs = HOME if source == "official" else source, []
    with schema_of(source):
        for row in read_table(source, "test", _IMAGES, cache):
            labels = [row[column].strip().lower() for column in ("normal_label", "counterfactual_label")]
            if labels != ["yes", "no"]:
                raise UserError(f"{source}: image {row['image_id']} has the labels {labels}, not yes and no.")
            pairs.append(Pair(int(row["image_id"]), row["target_object"], row["question"], *(row[c] for c in _IMAGES)))
    if doubled := [number for number, count in Counter(pair.image_id for pair in pairs).items() if count > 1]:
        raise UserError(f"{source} has more than one pair for the images {some(doubled)}.")
    return sorted(pairs, key=lambda pair: pair.image_id)
