"""CHAIR on training photos, on which a comparison tunes its rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from lit_hallu.benchmarks.captions.chair import ChairBenchmark, photo_item
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Photo
from lit_hallu.data.pictures import Picture
from lit_hallu.files import read_json, write_json


def write_plan(path: Path, photos: Sequence[Photo], scored: Sequence[Picture], coco_ids: set[int]) -> None:
    """Saves the training photos to tune on, and the pictures and COCO ids that the comparison will score."""
    files = sorted({str(picture.path) for picture in scored})
    write_json(path, {"photos": [photo.id for photo in photos], "scored": files, "coco_ids": sorted(coco_ids)})


class TrainingChair(ChairBenchmark):
    """CHAIR on training photos. They are kept out of training, and so are those that the comparison will score.

    Args:
        plan: The file that `write_plan` wrote.
    """

    name = "tuning"
    title = "CHAIR on training photos"

    def __init__(self, plan: Path) -> None:
        self.plan = Path(plan)

    def load(self, data: Dataset) -> Self:
        plan = read_json(self.plan)
        data.reserve((Picture(Path(file)) for file in plan["scored"]), plan["coco_ids"])
        self.lexicon = data.train_lexicon
        photos = [data.train_split.photos[photo_id] for photo_id in plan["photos"]]
        return self.with_items([photo_item(photo, data.prompt, self.lexicon) for photo in photos], data)
