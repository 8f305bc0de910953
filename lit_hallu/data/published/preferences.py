"""Preferred and rejected answers, in the formats of HA-DPO's and POVID's authors."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from lit_hallu.data.corpus import llava_turns
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.files import Record, read_records, schema_of


@dataclass(frozen=True)
class Preference:
    picture: Picture
    turns: tuple[str, ...]  # the conversation up to the user's last turn
    chosen: str
    rejected: str
    coco_id: int | None = None  # of a Visual Genome image that is also COCO's


def _from_povid(record: Record, folder: Path) -> Iterator[Preference]:
    """A conversation gives a pair at each answer that differs, after the preferred turns before it."""
    chosen, rejected = (llava_turns(record[key]) for key in ("conversations", "rejected_conversations"))
    for at in range(1, min(len(chosen), len(rejected)), 2):
        if chosen[at] != rejected[at]:
            picture = Picture(folder / record["image"].replace("\\", "/"))
            yield Preference(picture, chosen[:at], chosen[at], rejected[at])


def _from_ha_dpo(record: Record, prompt: str, rng: random.Random) -> Iterator[tuple[int, str, str, str]]:
    """Visual Genome's id for the image, the question, and the chosen and the rejected answer."""
    if "question" in record:  # pope_data.json, of which the authors train on the wrong answers
        if not record["correct"]:
            yield int(record["image_id"]), record["question"], record["chosen"], record["reject"]
    elif not all(key.isdigit() for key in record):
        raise ValueError("it has neither POVID's `conversations`, nor HA-DPO's `question` or image ids")
    else:  # desc_data.json. The authors draw one pair for each image, and use it twice.
        for number, answers in record.items():
            if not all(isinstance(answers[key], list) for key in ("chosen", "rejected")):
                raise ValueError(f"`chosen` and `rejected` of image {number} must be lists")
            yield from [(int(number), prompt, rng.choice(answers["chosen"]), rng.choice(answers["rejected"]))] * 2


def _genome_images(folder: Path) -> dict[int, tuple[Picture, int | None]]:
    """For each of Visual Genome's ids, the picture and its COCO id if it has one."""
    with schema_of(path := folder / "image_data.json"):
        return {
            int(row["image_id"]): (Picture(Path(folder, *row["url"].split("/")[-2:])), row.get("coco_id"))
            for row in read_records(path)
        }


def read_preferences(paths: Sequence[Path], images: str | None, prompt: str, seed: int) -> list[Preference]:
    """The pairs in these files, whose images lie in the folder `images`. `prompt` stands in where none is given."""
    if not images:
        raise UserError("data.preferences needs data.preference_images, the folder of its images.")
    folder, rng = Path(images).expanduser(), random.Random(seed)
    genome = cache(partial(_genome_images, folder))  # POVID's files do not need it
    preferences: list[Preference] = []
    for path in paths:
        for number, record in enumerate(read_records(path), 1):
            with schema_of(f"{path}, record {number},"):
                if "conversations" in record:
                    preferences += _from_povid(record, folder)
                    continue
                for image_id, question, chosen, rejected in _from_ha_dpo(record, prompt, rng):
                    if not all(isinstance(text, str) for text in (question, chosen, rejected)):
                        raise TypeError("a question or an answer is not text")
                    if image_id not in genome():
                        raise ValueError(f"{folder / 'image_data.json'} lacks its image {image_id}")
                    picture, coco_id = genome()[image_id]
                    preferences.append(Preference(picture, (question,), chosen, rejected, coco_id))
    return preferences
