"""An annotated photo and a split of them, whatever the layout that they were read from."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from lit_hallu.data.folders import SUFFIXES
from lit_hallu.data.pictures import Box, Picture
from lit_hallu.errors import UserError, some
from lit_hallu.objects.lexicon import Lexicon

PhotoId = int | str
Unlabelled = Literal["empty", "skip"] | None  # what to make of photos without labels; None if the user has not said

COCO_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})")
SPLIT_NAME = re.compile(r"(train|training|trainval|val|valid|validation|dev|test|testing)\d*", re.IGNORECASE)
_NUMBER = re.compile(r"([0-9]{1,18})(?:\.0)?")
# Roboflow exports dog.jpg as dog_jpg.rf.HASH.jpg, and Label Studio as 1a2b3c4d-dog.jpg.
ROBOFLOW_NAME = re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|webp))?\.rf\.\w{16,}", re.IGNORECASE)
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(?:-|__)(?=.)")


def stem_of(name: str) -> str:
    """A file's name without its folders and its image suffix."""
    name = name.strip().replace("\\", "/").rpartition("/")[2]
    stem, dot, suffix = name.rpartition(".")
    return stem if f"{dot}{suffix}".lower() in SUFFIXES else name


def photo_id(value: object) -> PhotoId:
    """An id as a file gives it. Digits are a number, however they were saved.

    >>> [photo_id(value) for value in (139, "0139", 139.0, "cam0_51")]
    [139, 139, 139, 'cam0_51']
    """
    if type(value) is int:
        return value
    if value is None or not (text := str(value).strip()):
        raise ValueError("an image has no id")
    return int(match[1]) if (match := _NUMBER.fullmatch(text) or COCO_NAME.fullmatch(text)) else text


def original_stem(name: str, uploaded: bool = False) -> str:
    """A file's stem without what Roboflow adds to it, and what Label Studio adds if it was `uploaded` there."""
    stem = UPLOAD_PREFIX.sub("", stem_of(name)) if uploaded else stem_of(name)
    return match[1] if (match := ROBOFLOW_NAME.fullmatch(stem)) else stem


def name_id(name: str, uploaded: bool = False) -> PhotoId:
    """The id of a photo that has only a file name. `uploaded` says that Label Studio has renamed the file.

    >>> [name_id(name) for name in ("val/000000000139.jpg", "dog_jpg.rf.0123456789abcdef.jpg", "cam0_51.png")]
    [139, 'dog', 'cam0_51']
    """
    return photo_id(original_stem(name, uploaded) or name)


def coco_id(name: str) -> int | None:
    """The id in a file name like COCO's. No other name says that a photo is COCO's."""
    match = COCO_NAME.fullmatch(original_stem(name, uploaded=True))
    return int(match[1]) if match else None


def in_order(value: PhotoId) -> tuple[bool, PhotoId]:
    """A sort key for ids: numbers, then text."""
    return isinstance(value, str), value


@dataclass(frozen=True)
class Photo:
    """A picture with what is known to be in it. A class that is present but not located has no boxes.

    >>> Photo(7, Picture("7.jpg"), {"dog": ((0, 0, 9, 9),), "sofa": ()}, ("A dog.",)).id
    7
    """

    id: PhotoId  # unique within its split only
    picture: Picture
    boxes: dict[str, tuple[Box, ...]]  # by category name
    captions: tuple[str, ...]
    absent: frozenset[str] | None = None  # the categories checked to be absent; None if all were checked
    named_id: PhotoId | None = None  # what its file name gives, where `id` is only an export's numbering

    @property
    def stable_id(self) -> PhotoId:
        """The id that seeded choices use, since it is the same in every export of these photos."""
        return self.id if self.named_id is None else self.named_id

    def truth(self, lexicon: Lexicon) -> set[str]:
        """CHAIR's truth: the classes of the annotations and reference captions, and all that these are kinds of."""
        return lexicon.with_wider({*map(lexicon.name_of, self.boxes), *lexicon.named(self.captions)})

    def unknown(self, lexicon: Lexicon) -> set[str]:
        """The classes that nobody checked in this photo. A mention of one is neither true nor false."""
        truth = self.truth(lexicon)
        unchecked = lexicon.undecided_kinds(truth) if self.absent is None else set(lexicon.classes) - truth
        return unchecked - {lexicon.name_of(category) for category in self.absent or ()}


@dataclass(frozen=True)
class Split:
    """The photos of one split, by id, and the classes that they are annotated with."""

    photos: dict[PhotoId, Photo]
    categories: tuple[str, ...]
    synonyms: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the data set's own words for a category
    notes: tuple[str, ...] = ()
    captions_optional: bool = False  # if so, a few captions do not narrow training down to their photos
    lists_classes: bool = True  # False if the files do not say which classes the labellers looked for
    unlabelled: tuple[PhotoId, ...] = ()  # the photos that may be empty, or may not have been labelled yet

    def lexicon(self, word_list: Lexicon) -> Lexicon:
        """The word list to score with: for the classes that the data set lists, or else for all that are known."""
        if not self.lists_classes:
            return word_list.including(self.categories)
        return word_list.covering(self.categories, self.synonyms)

    @property
    def classes_note(self) -> str:
        names = f"{len(self.categories)} classes ({some(self.categories, 10)})"
        if self.lists_classes:
            return f"Only the {names} that the labels list are scored. A mention of another object is not counted."
        return (
            f"The labels have no list of classes, so every class of the word list is scored, beside the {names} that "
            "occur in them. If the labellers looked for only some, list those in classes.txt beside the labels."
        )

    def resolve_unlabelled(self, choice: Unlabelled, place: object, ids: Collection[PhotoId] | None = None) -> "Split":
        """Keeps as empty, or skips, the unlabelled photos among `ids` (by default, all). Many need a `choice`."""
        ids = self.photos if ids is None else ids
        if not (unlabelled := [key for key in self.unlabelled if key in ids]):
            return self
        names = some(self.photos[key].picture.path.name for key in unlabelled)
        found = f"{len(unlabelled)} of {len(ids)} photos have no label in {place} ({names})"
        # Data sets are advised to hold up to a tenth of empty photos. The margin is for chance, in small ones too.
        if not choice and (len(unlabelled) > 1 + len(ids) / 5 or len(self.unlabelled) > 1 + len(self.photos) / 5):
            raise UserError(
                f"{found}. If they have not been labelled yet, leave them out with data.unlabelled=skip. "
                "If they show none of the classes, say so with data.unlabelled=empty."
            )
        if choice == "skip" and len(unlabelled) == len(ids):
            raise UserError(f"{found}, so data.unlabelled=skip leaves none.")
        skipped = set(unlabelled if choice == "skip" else ())
        photos = {key: photo for key, photo in self.photos.items() if key not in skipped}
        fate = "are left out" if skipped else "are taken to show no class. data.unlabelled=skip leaves them out"
        return replace(self, photos=photos, unlabelled=(), notes=(*self.notes, f"{found}, and {fate}."))


Splits = dict[str, Callable[[], Split]]  # for each name, a function that reads that split
