"""POPE's questions: read from its files, or built from any split by its three samplers."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lit_hallu.data.photos import Photo, PhotoId, name_id
from lit_hallu.data.subsets import shuffled, shuffled_photos
from lit_hallu.errors import UserError
from lit_hallu.files import read_rows, schema_of
from lit_hallu.objects.answers import question
from lit_hallu.objects.class_names import spoken

SAMPLERS = ("random", "popular", "adversarial")
POSITIVES = 3
IMAGES = 500


@dataclass(frozen=True)
class Question:
    sampler: str
    number: int
    image_id: PhotoId
    file: str
    text: str
    label: bool


def sampler_in(name: str) -> str | None:
    return next((sampler for sampler in SAMPLERS if sampler in name.lower()), None)


def read_questions(path: Path) -> list[Question]:
    """One of POPE's files. Its name says which sampler made it."""
    questions = []
    for number, row in enumerate(read_rows(path), 1):
        with schema_of(f"{path}, record {number},"):
            label = {"yes": True, "no": False}.get(row["label"].strip().lower())
            if label is None:
                raise ValueError(f"its label is {row['label']!r}")
            if not (text := " ".join(row["text"].split())):
                raise ValueError("its question is empty")
            sampler = row.get("category") or sampler_in(path.name) or "all"
            file = str(row["image"]).strip()
            questions.append(Question(sampler, int(row["question_id"]), name_id(file), file, text, label))
    return questions


def question_files(place: Path) -> list[Path]:
    paths = sorted(place.glob("*_pope_*.json")) if place.is_dir() else [place]
    if not paths:
        raise UserError(f"{place} holds no file like coco_pope_random.json.")
    return paths


def choose_photos(photos: Iterable[Photo], seed: int) -> list[Photo]:
    """Those to ask about. Their classes are put in a seeded order, since each export lists boxes in its own."""
    enough = shuffled_photos((photo for photo in photos if len(photo.boxes) >= POSITIVES), seed, "val")[:IMAGES]
    return [
        replace(
            photo,
            boxes={name: photo.boxes[name] for name in shuffled(photo.boxes, str.lower, seed, f"{photo.stable_id}")},
        )
        for photo in enough
    ]


def build_questions(photos: Sequence[Photo], sampler: str, seed: int) -> list[Question]:
    """A photo's first three classes, each followed by one that is absent. All counts come from these photos."""
    popularity = Counter(name for photo in photos for name in photo.boxes)
    together: dict[str, Counter[str]] = {name: Counter() for name in popularity}
    for photo in photos:
        for name in photo.boxes:
            together[name].update(other for other in photo.boxes if other != name)
    questions: list[Question] = []
    for photo in photos:
        rng, taken = random.Random(f"{seed} {photo.stable_id}"), set(photo.boxes)
        if photo.absent is not None:  # a class that nobody checked may be there
            taken |= popularity.keys() - photo.absent
        for present in list(photo.boxes)[:POSITIVES]:
            ranked = {"popular": popularity, "adversarial": together[present]}.get(sampler, Counter()).most_common()
            if eligible := [name for name in popularity if name not in taken] or sorted(
                (photo.absent or set()) - taken
            ):
                absent = next((name for name, _ in ranked if name not in taken), None) or rng.choice(eligible)
                taken.add(absent)
                for name in (present, absent):
                    file = photo.picture.path.name
                    questions.append(
                        Question(sampler, len(questions) + 1, photo.id, file, question(spoken(name)), name == present)
                    )
    return questions
