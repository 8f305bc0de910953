"""For each object class, what its probes are trained and tested on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from lit_hallu.data.counterfactuals import can_be_target, pair_for
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Photo, PhotoId
from lit_hallu.data.subsets import shuffled_photos
from lit_hallu.errors import Unavailable, UserError, some
from lit_hallu.messages import Prompt
from lit_hallu.objects.answers import question
from lit_hallu.objects.class_names import spoken


@dataclass(frozen=True)
class Example:
    image_id: PhotoId
    kind: str  # original, counterfactual, decoy, or absent: an untouched photo without the object
    prompt: Prompt

    @property
    def label(self) -> bool:
        return self.kind in ("original", "decoy")


@dataclass(frozen=True)
class Task:
    name: str
    examples: list[Example]

    def folds(self, count: int) -> list[int]:
        """Photos are dealt out in turn, so each fold has both labels, and a photo's variants stay together."""
        photos = {photo: place for place, photo in enumerate(dict.fromkeys(each.image_id for each in self.examples))}
        return [photos[example.image_id] % count for example in self.examples]


@dataclass(frozen=True)
class Tasks:
    """Draws a data set's examples, by the options of `LayerwiseProbes`."""

    data: Dataset
    train_on: str
    max_train: int
    max_share: float
    suffix: str

    def __post_init__(self) -> None:
        if not self.data.has_boxes("val"):
            where = f"the split {self.data.val_name}" if self.data.annotated else "a folder of images"
            raise Unavailable(f"Probes are tested by blacking out an object's boxes, and {where} has no boxes.")

    @cached_property
    def training_truths(self) -> list[tuple[Photo, set[str]]]:
        """The training photos in a seeded order, each with the classes that it shows."""
        data = self.data
        photos = shuffled_photos(data.training_subset(data.allowed.values()), data.seed, "probe")
        return [(photo, photo.truth(data.train_lexicon)) for photo in photos]

    def _question(self, name: str) -> str:
        return f"{question(spoken(name))} {self.suffix}".strip()

    def _variants(self, photos: Sequence[Photo], name: str) -> list[Example]:
        pairs, text = (pair_for(photo, name, self.data.seed) for photo in photos), self._question(name)
        return [
            Example(pair.image_id, kind, Prompt(picture, text))
            for pair in pairs
            for kind, picture in pair.pictures.items()
        ]

    def _targets(self, name: str) -> list[Photo]:
        return [photo for photo in self.data.val_photos if can_be_target(photo, name, self.max_share)]

    def test(self, name: str) -> Task:
        return Task(name, self._variants(self._targets(name), name))

    def train(self, name: str) -> Task:
        pool = self.training_truths
        if self.train_on == "pairs":
            present = [photo for photo, _ in pool if can_be_target(photo, name, self.max_share)][: self.max_train]
            return Task(name, [example for example in self._variants(present, name) if example.kind != "decoy"])
        present = [photo for photo, _ in pool if name in photo.boxes][: self.max_train]
        word, text = self.data.train_lexicon.name_of(name), self._question(name)
        checked = (
            photo for photo, truth in pool if word not in truth and (photo.absent is None or name in photo.absent)
        )
        absent = list(checked)[: len(present)]
        sides = {"original": present[: len(absent)], "absent": absent}
        return Task(name, [Example(p.id, kind, Prompt(p.picture, text)) for kind, side in sides.items() for p in side])

    def _known(self, classes: Sequence[str]) -> list[str]:
        known = {name.lower(): name for name in self.data.train_split.categories}
        asked = dict.fromkeys(name.strip().lower() for name in classes)
        if unknown := [name for name in asked if name not in known]:
            raise UserError(f"probe.classes: the data has no class {some(unknown)}. It has {some(known, 80)}.")
        return [known[name] for name in asked or known]

    def choose(self, classes: Sequence[str], min_train: int, min_test: int) -> tuple[list[Task], dict[str, str]]:
        """The training tasks of these classes, or of all, that have enough photos; and why each other is skipped."""
        if self.data.images or (self.train_on == "pairs" and not self.data.has_boxes("train")):
            lacking = "data.images has no labels" if self.data.images else f"{self.data.train_name} has no boxes"
            raise Unavailable(f"Probes with probe.train_on={self.train_on} cannot be trained: {lacking}.")
        tasks, skipped = [], {}
        for name in self._known(classes):
            task, pairs = self.train(name), len(self._targets(name))
            if len(task.examples) // 2 < min_train or pairs < min_test:
                skipped[name] = f"{len(task.examples) // 2} training photos of each label, {pairs} test pairs"
            else:
                tasks.append(task)
        if not tasks:
            raise UserError(
                f"No class has the {min_train} training photos of each label (probe.min_train) and the "
                f"{min_test} test pairs (probe.min_test) that a probe needs: "
                + some((f"{name} has {why}" for name, why in skipped.items()), separator="; ")
            )
        self.data.obtain(each.prompt.picture for task in tasks for each in task.examples if each.prompt.picture)
        return tasks, skipped
