"""Preferred and rejected answers, in the formats of HA-DPO's and POVID's authors."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from lit_hallu.data.corpus import llava_turns
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.files import read_records, schema_of


@dataclass(frozen=True)
class Preference:
    picture: Picture
    turns: tuple[str, ...]  # up to the user's last
    chosen: str
    rejected: str
    coco_id: int | None = None  # of a Visual Genome image that is also COCO's


class _Images:
    """POVID names files within the folder. HA-DPO gives Visual Genome's ids, which its image_data.json explains."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def _genome(self) -> dict[int, tuple[Picture, int | None]]:
        path = self.folder / "image_data.json"
        with schema_of(path):
            return {
                int(record["image_id"]): (self.named("/".join(record["url"].split("/")[-2:])), record.get("coco_id"))
                for record in read_records(path)
            }

    def named(self, name: str) -> Picture:
        return Picture(self.folder / PurePosixPath(name.replace("\\", "/")))

    def preference(self, image_id: Any, question: str, chosen: str, rejected: str) -> Preference:
        if int(image_id) not in self._genome:
            raise ValueError(f"{self.folder / 'image_data.json'} lacks its image {image_id}")
        picture, coco_id = self._genome[int(image_id)]
        return Preference(picture, (question,), chosen, rejected, coco_id)


def _from_record(record: dict[str, Any], images: _Images, prompt: str, rng: random.Random) -> Iterator[Preference]:
    if "conversations" in record:  # POVID
        chosen, rejected = (llava_turns(record[key]) for key in ("conversations", "rejected_conversations"))
        # A conversation gives a pair at each answer that differs, after the preferred turns before it.
        for at in range(1, min(len(chosen), len(rejected)), 2):
            if chosen[at] != rejected[at]:
                yield Preference(images.named(record["image"]), chosen[:at], chosen[at], rejected[at])
    elif "question" in record:  # HA-DPO's pope_data.json, of which its authors train on the wrong answers
        if not record["correct"]:
            yield images.preference(record["image_id"], record["question"], record["chosen"], record["reject"])
    elif not all(key.isdigit() for key in record):
        raise ValueError("it has neither POVID's `conversations`, nor HA-DPO's `question` or image ids")
    else:  # HA-DPO's desc_data.json. Its authors draw one pair for each image, and use it twice.
        for number, answers in record.items():
            if not all(isinstance(answers[key], list) for key in ("chosen", "rejected")):
                raise ValueError(f"`chosen` and `rejected` of image {number} must be lists")
            yield from [
                images.preference(number, prompt, rng.choice(answers["chosen"]), rng.choice(answers["rejected"]))
            ] * 2


def read_preferences(paths: Sequence[Path], folder: str | None, prompt: str, seed: int) -> list[Preference]:
    """`prompt` asks for the descriptions that come without one."""
    if not folder:
        raise UserError("data.preferences needs data.preference_images, the folder of its images.")
    images, rng = _Images(Path(folder).expanduser()), random.Random(seed)
    preferences: list[Preference] = []
    for path in paths:
        for number, record in enumerate(read_records(path), 1):
            with schema_of(f"{path}, record {number},"):
                for each in _from_record(record, images, prompt, rng):
                    if not all(isinstance(text, str) for text in (*each.turns, each.chosen, each.rejected)):
                        raise TypeError("a question or an answer is not text")
                    preferences.append(each)
    return preferences
