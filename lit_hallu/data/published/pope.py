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
POSITIVES = 3  # questions about classes that are present, for each photo
IMAGES = 500


@dataclass(frozen=True)
class PopeQuestion:
    sampler: str
    number: int
    image_id: PhotoId
    file: str
    text: str
    label: bool


Question = PopeQuestion


def sampler_in(name: str) -> str | None:
    return next((sampler for sampler in SAMPLERS if sampler in name.lower()), None)


def read_questions(path: Path) -> list[PopeQuestion]:
    """The questions in one of POPE's files, whose name says which sampler made them."""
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
            questions.append(PopeQuestion(sampler, int(row["question_id"]), name_id(file), file, text, label))
    return questions


def question_files(place: Path) -> list[Path]:
    paths = sorted(place.glob("*_pope_*.json")) if place.is_dir() else [place]
    if not paths:
        raise UserError(f"{place} holds no file like coco_pope_random.json.")
    return paths


def choose_photos(photos: Iterable[Photo], seed: int) -> list[Photo]:
    """The photos to ask about. Their classes are put in a seeded order, since each export lists boxes in its own."""
    chosen = []
    for photo in shuffled_photos((photo for photo in photos if len(photo.boxes) >= POSITIVES), seed, "val")[:IMAGES]:
        names = shuffled(photo.boxes, str.lower, seed, str(photo.stable_id))
        chosen.append(replace(photo, boxes={name: photo.boxes[name] for name in names}))
    return chosen


def build_questions(photos: Sequence[Photo], sampler: str, seed: int) -> list[PopeQuestion]:
    """Asks about a photo's first three classes, each followed by an absent one. All counts come from these photos."""
    popularity = Counter(name for photo in photos for name in photo.boxes)
    together: dict[str, Counter[str]] = {name: Counter() for name in popularity}
    for photo in photos:
        for name in photo.boxes:
            together[name].update(other for other in photo.boxes if other != name)
    questions: list[PopeQuestion] = []
    for photo in photos:
        rng, taken = random.Random(f"{seed} {photo.stable_id}"), set(photo.boxes)
        if photo.absent is not None:  # a class that nobody checked may be there
            taken |= popularity.keys() - photo.absent
        for present in list(photo.boxes)[:POSITIVES]:
            ranked = {"popular": popularity, "adversarial": together[present]}.get(sampler, Counter()).most_common()
            eligible = [name for name in popularity if name not in taken] or sorted((photo.absent or set()) - taken)
            if not eligible:
                break
            absent = next((name for name, _ in ranked if name not in taken), None) or rng.choice(eligible)
            taken.add(absent)
            for name in (present, absent):
                file, text = photo.picture.path.name, question(spoken(name))
                questions.append(PopeQuestion(sampler, len(questions) + 1, photo.id, file, text, name == present))
    return questions
