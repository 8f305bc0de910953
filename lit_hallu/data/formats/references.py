"""The annotations of the images that a file of answers speaks of."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from lit_hallu.data.formats.layouts import VAL, choose_split, find_splits
from lit_hallu.data.names import Joined, join_names, namesake_hint
from lit_hallu.data.photos import Photo, PhotoId, Split, Splits, Unlabelled, coco_id, photo_id, stem_of
from lit_hallu.errors import UserError, some
from lit_hallu.files import schema_of
from lit_hallu.objects.lexicon import Lexicon

_COCO_SPLIT = re.compile(r"(train|val)201[47]")


class Match(NamedTuple):
    split: str
    photo: Photo
    rank: tuple[int, ...] = ()


@dataclass(frozen=True)
class References:
    """`photos` has a photo for each key of the answers, unless it is skipped for having no label.

    `unanswered` holds the ids of those splits' other photos, and `classes` is a split with only their classes.
    """

    photos: dict[Any, Photo]
    classes: Split
    unanswered: list[PhotoId]
    notes: list[str]

    @property
    def categories(self) -> tuple[str, ...]:
        return self.classes.categories

    def lexicon(self, word_list: Lexicon) -> Lexicon:
        return self.classes.lexicon(word_list)


def _matches(name: str, split: Split, keys: Sequence[Any], root: Path) -> tuple[dict[Any, list[Match]], list[Joined]]:
    """Keys are ids if all of them are, and else names. A number is never cut out of a name."""
    by_id = {photo_id(own): photo for own, photo in split.photos.items()} | split.photos
    bare = [key for key in keys if stem_of(str(key)) == str(key).strip()]
    as_ids = {key: [Match(name, by_id.get(key) or by_id[photo_id(key)])] for key in bare if photo_id(key) in by_id}
    if len(as_ids) == len(keys):
        return as_ids, []
    # An export without its images places them in a folder that is named after its split, and says nothing of them.
    photos, roots = (
        list(split.photos.values()),
        [*[root / name] * (not (root / name).exists()), root / "images" / name, root],
    )
    joined = join_names(map(str, keys), [photo.picture.path for photo in photos], roots)
    as_names = {key: [Match(name, photos[at], joined[str(key)].rank) for at in joined[str(key)].best] for key in keys}
    if not all(as_names[key] for key in bare):
        as_names |= {key: as_ids.get(key, []) for key in bare}
    return as_names, list(joined.values())


def _choose(matches: dict[Any, list[Match]], place: object) -> dict[Any, Match]:
    for key, options in matches.items():
        best = max(option.rank[:1] for option in options)
        matches[key] = [option for option in options if option.rank[:1] == best or not option.rank]
    complete = (
        set.intersection(*({each.split for each in options} for options in matches.values())) if matches else set()
    )
    chosen = {}
    for key, options in matches.items():
        first, *others = [option for option in options if option.split in complete or not complete]
        for name, photo, _ in others:
            if (photo.boxes.keys(), photo.captions) != (first.photo.boxes.keys(), first.photo.captions):
                if name == first.split:
                    both = f"{first.photo.picture.path} or {photo.picture.path}"
                    raise UserError(f"The image {key} could be {both}. Give its path in the answers.")
                raise UserError(
                    f"The splits {first.split} and {name} of {place} both have an image {key}, and annotate it "
                    "differently. Name the split with data.val."
                )
        chosen[key] = first
    return chosen


def join(
    splits: Splits,
    image_keys: Iterable[Any],
    place: str | Path,
    named: str | None = None,
    unlabelled: Unlabelled = None,
) -> References:
    """Finds each key's photo: in the split `named` if it is there, and else in whichever split has it."""
    keys, read, tried = list(dict.fromkeys(image_keys)), {}, []
    matches: dict[Any, list[Match]] = {key: [] for key in keys}
    wanted, root = keys, Path(place).parent if Path(place).is_file() else Path(place)
    root = root.parent if root.name == "annotations" else root
    for name in sorted(splits, key=lambda name: name != named):
        try:
            read[name] = splits[name]()
        except UserError as error:  # such as a test split without labels
            if name == named or len(splits) == 1:
                raise
            raise UserError(f"{error} If the answers are not on the split {name}, name theirs with data.val.") from None
        with schema_of("An answer"):
            found, joined = _matches(name, read[name], wanted, root)
        matches |= {key: matches[key] + options for key, options in found.items()}
        tried += joined
        if name == named:  # only COCO's ids mean the same photo in another split
            wanted = [key for key in keys if not matches[key]]
            if not wanted or not _COCO_SPLIT.fullmatch(name):
                break
        are_coco = all(
            options and coco_id(options[0].photo.picture.path.name) is not None for options in matches.values()
        )
        if are_coco and _COCO_SPLIT.fullmatch(name):
            break
    where = f"{place} ({some(read)})" if len(splits) > 1 else place
    if missing := dict.fromkeys(str(key) for key, options in matches.items() if not options):
        hint = namesake_hint(each for each in tried if each.name in missing)
        raise UserError(f"The annotations lack the images {some(missing)}. They were looked for in {where}.{hint}")
    chosen = _choose(matches, where)
    answered = {(name, photo.id) for name, photo, _ in chosen.values()}
    names = {name for name, _ in answered} or read
    unanswered = [own for name in read if name in names for own in read[name].photos if (name, own) not in answered]
    used = {
        name: split.settled(unlabelled, place, {own for each, own in answered if each == name})
        for name, split in read.items()
        if name in names
    }
    ids_repeat = len({own for _, own in answered}) < len(answered) or len({type(own) for _, own in answered}) > 1
    classes = Split(
        {},
        tuple(dict.fromkeys(category for split in used.values() for category in split.categories)),
        {category: words for split in used.values() for category, words in split.synonyms.items()},
        lists_classes=all(split.lists_classes for split in used.values()),
    )
    notes = [f"The answers were scored against the split {some(used)} of {place}."] if len(splits) > 1 else []
    notes += dict.fromkeys([classes.classes_note, *(note for split in used.values() for note in split.notes)])
    photos = {
        key: replace(photo, id=f"{name}/{photo.id}") if ids_repeat else photo
        for key, (name, photo, _) in chosen.items()
        if photo.id in used[name].photos
    }
    return References(photos, classes, unanswered, notes)


def read_references(
    path: str | Path, image_keys: Iterable[Any], split: str | None = None, unlabelled: Unlabelled = None
) -> References:
    """Joins the answers' ids, file names or paths to a data set in any layout, or to one label file.

    For example, `read_references("pets", ["dog.jpg"]).photos["dog.jpg"].boxes`.
    """
    path = Path(path).expanduser()
    splits = find_splits(path)
    is_named = split and split != VAL and (path.is_dir() or len(splits) > 1)
    return join(splits, image_keys, path, choose_split(splits, str(split), VAL, path) if is_named else VAL, unlabelled)
