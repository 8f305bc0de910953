"""The annotations of the images that a file of answers speaks of."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from lit_hallu.data.formats.layouts import VAL, choose_split, find_splits
from lit_hallu.data.names import NameMatch, join_names, namesake_hint
from lit_hallu.data.photos import Photo, PhotoId, Split, Splits, Unlabelled, coco_id, photo_id, stem_of
from lit_hallu.errors import UserError, some
from lit_hallu.files import read_rows, schema_of
from lit_hallu.objects.lexicon import Lexicon

_COCO_SPLIT = re.compile(r"(train|val)201[47]")


class _Candidate(NamedTuple):
    split: str
    photo: Photo
    rank: tuple[int, ...] = ()  # how well the name fits it; empty if it was found by id


_Candidates = dict[Any, list[_Candidate]]  # by an answer's id or name for its image


@dataclass(frozen=True)
class References:
    """The annotations that a file of answers is scored against."""

    photos: dict[Any, Photo]  # by the answers' id or name for the image, without skipped unlabelled ones
    classes: Split  # no photos, only the classes of the splits that were used
    unanswered: list[PhotoId]  # those splits' other photos
    notes: list[str]

    def lexicon(self, word_list: Lexicon) -> Lexicon:
        return self.classes.lexicon(word_list)


def listed_images(path: Path, convert: Callable[[Any], Any] = lambda image: image) -> list[Any]:
    """The image that each row of a file names, such as a file of questions: a file name, or else an id."""
    with schema_of(path):
        return [convert(row.get("image") or row.get("file_name") or row["image_id"]) for row in read_rows(path)]


def _candidates(name: str, split: Split, keys: Sequence[Any], root: Path) -> tuple[_Candidates, list[NameMatch]]:
    """The photos of a split that each key may mean. Keys are read as ids if all of them are, and else as names."""
    by_id = {photo_id(key): photo for key, photo in split.photos.items()} | split.photos
    bare = [key for key in keys if stem_of(str(key)) == str(key).strip()]  # without a folder or a suffix
    as_ids = {key: [_Candidate(name, by_id.get(key) or by_id[photo_id(key)])] for key in bare if photo_id(key) in by_id}
    if len(as_ids) == len(keys):
        return as_ids, []
    photos, roots = list(split.photos.values()), [root / "images" / name, root]
    if not (root / name).exists():  # an export without its images is read as if they lay in this folder
        roots.insert(0, root / name)
    matches, as_names = join_names(map(str, keys), [photo.picture.path for photo in photos], roots), {}
    for key in keys:
        as_names[key] = [_Candidate(name, photos[at], matches[str(key)].rank) for at in matches[str(key)].best]
    if not all(as_names[key] for key in bare):
        as_names |= {key: as_ids.get(key, []) for key in bare}
    return as_names, list(matches.values())


def _choose(candidates: _Candidates, place: object) -> dict[Any, _Candidate]:
    """Each key's best photo, from a split that has all keys if there is one. Rivals must have the same annotations."""
    for key, options in candidates.items():
        best = max(option.rank[:1] for option in options)
        candidates[key] = [option for option in options if option.rank[:1] == best or not option.rank]
    splits = [{option.split for option in options} for options in candidates.values()]
    complete, chosen = set.intersection(*splits) if splits else set(), {}
    for key, options in candidates.items():
        first, *others = [option for option in options if option.split in complete or not complete]
        chosen[key] = first
        for name, photo, _ in others:
            if (photo.boxes.keys(), photo.captions) == (first.photo.boxes.keys(), first.photo.captions):
                continue
            if name == first.split:
                both = f"{first.photo.picture.path} or {photo.picture.path}"
                raise UserError(f"The image {key} could be {both}. Give its path in the answers.")
            raise UserError(
                f"The splits {first.split} and {name} of {place} both have an image {key}, and annotate it "
                "differently. Name the split with data.val."
            )
    return chosen


def _search(
    splits: Splits, keys: list[Any], place: str | Path, named: str | None
) -> tuple[dict[str, Split], dict[Any, _Candidate]]:
    """Reads as many splits as it takes, the `named` one first. Returns those, and each key's photo."""
    root = Path(place).parent if Path(place).is_file() else Path(place)
    root = root.parent if root.name == "annotations" else root
    candidates: _Candidates = {key: [] for key in keys}
    read, tried = {}, []
    for name in sorted(splits, key=lambda name: name != named):
        try:
            read[name] = splits[name]()
        except UserError as error:  # such as a test split without labels
            if name == named or len(splits) == 1:
                raise
            raise UserError(f"{error} If the answers are not on the split {name}, name theirs with data.val.") from None
        with schema_of("An answer"):
            found, matches = _candidates(name, read[name], keys, root)
        candidates |= {key: candidates[key] + options for key, options in found.items()}
        tried += matches
        if name == named:  # only COCO's ids mean the same photo in another split
            keys = [key for key in keys if not candidates[key]]
            if not keys or not _COCO_SPLIT.fullmatch(name):
                break
        found_in_coco = (each and coco_id(each[0].photo.picture.path.name) is not None for each in candidates.values())
        if _COCO_SPLIT.fullmatch(name) and all(found_in_coco):
            break
    where = f"{place} ({some(read)})" if len(splits) > 1 else place
    if missing := dict.fromkeys(str(key) for key, options in candidates.items() if not options):
        hint = namesake_hint(each for each in tried if each.name in missing)
        raise UserError(f"The annotations lack the images {some(missing)}. They were looked for in {where}.{hint}")
    return read, _choose(candidates, where)


def join(
    splits: Splits, keys: Iterable[Any], place: str | Path, named: str | None = None, unlabelled: Unlabelled = None
) -> References:
    """Finds the photo of each id or name: in the split `named` if it is there, and else in whichever split has it."""
    read, chosen = _search(splits, list(dict.fromkeys(keys)), place, named)
    answered = {(name, photo.id) for name, photo, _ in chosen.values()}
    used, unanswered = {}, []
    for name, split in read.items():
        if (ids := {key for each, key in answered if each == name}) or not answered:
            used[name] = split.resolve_unlabelled(unlabelled, place, ids)
            unanswered += [key for key in split.photos if key not in ids]
    categories = tuple(dict.fromkeys(category for split in used.values() for category in split.categories))
    synonyms = {category: words for split in used.values() for category, words in split.synonyms.items()}
    classes = Split({}, categories, synonyms, lists_classes=all(split.lists_classes for split in used.values()))
    notes = [f"The answers were scored against the split {some(used)} of {place}."] if len(splits) > 1 else []
    notes += dict.fromkeys([classes.classes_note, *(note for split in used.values() for note in split.notes)])
    ids_clash = len({key for _, key in answered}) < len(answered) or len({type(key) for _, key in answered}) > 1
    photos = {
        key: replace(photo, id=f"{name}/{photo.id}") if ids_clash else photo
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
