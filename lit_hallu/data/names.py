"""Which photo a name in a file of answers means. `score`, `check` and `audit` all join by these rules."""

import operator
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from lit_hallu.data.photos import SPLIT_NAME, UPLOAD_PREFIX, coco_id, original_stem, photo_id, stem_of

# Folders that a layout prescribes, and so tell no photos apart.
_STRUCTURAL = re.compile(
    r"(?<![^/])(\.*|[a-z]:|images|jpegimages|data|annotations|labels|vocdevkit|voc\d+|upload/\d+)/"
)
_SPLIT_FOLDER = re.compile(rf"(?:obj_)?{SPLIT_NAME.pattern}(?:_data)?")


@dataclass
class NameMatch:
    """The photos that one name may mean."""

    name: str
    best: list[int] = field(default_factory=list)  # the indices of the photos that fit best, all equally well
    rank: tuple[int, ...] = ()  # how well they fit; between splits, the higher wins
    namesake: Path | None = None  # a photo of this name that its folder rules out


def has_suffix(name: str) -> bool:
    """Whether the name ends in an image file's suffix."""
    return not name.strip().endswith(stem_of(name))


def _folders(path: str | Path) -> list[str]:
    """The folders of a path, innermost first. A split's is `/val`, whether it is spelt val2017, valid or Validation."""
    text = unicodedata.normalize("NFC", str(path)).lower().replace("\\", "/")
    kept = reversed(_STRUCTURAL.sub("", text).split("/")[:-1])
    return [f"/{split[1][:3]}" if (split := _SPLIT_FOLDER.fullmatch(name)) else name for name in kept]


def _aliases(name: str, uploaded: bool = False) -> list[Hashable]:
    """The keys under which a name finds a photo, the surest first."""
    stems = [unicodedata.normalize("NFC", stem) for stem in (stem_of(name), original_stem(name, uploaded))]
    return [*stems, *([photo_id(stems[1])] if stems[1].strip() else [])]


def _is_number(name: str) -> bool:
    """Whether a name's digits are an id. In file names they are not: 2.png and 002.jpg have nothing in common."""
    return not has_suffix(name) or coco_id(name) is not None


def join_names(names: Iterable[str], paths: Sequence[Path], roots: Sequence[Path]) -> dict[str, NameMatch]:
    """Finds each name, path or id among the photos at `paths`. One whose folder contradicts a photo's never joins it.

    The first of `roots` that holds a photo may have been moved, so only the folders inside it must agree. The folder
    around them must too, if it is a split's, or if other names use it. COCO's file names are unique in any folder.

    >>> matches = join_names(["old/kitchen/1.jpg", "street/1.jpg"], [Path("new/kitchen/1.jpg")], [Path("new")])
    >>> [each.best for each in matches.values()]
    [[0], []]
    """
    index: dict[Hashable, list[int]] = defaultdict(list)
    uploaded = any(UPLOAD_PREFIX.match(path.name) and not path.name[:8].isdigit() for path in paths)  # not a date
    for at, path in enumerate(paths):
        for alias in set(_aliases(path.name, uploaded)):
            index[alias].append(at)
    folders = {name: _folders(name.strip()) for name in names}
    used = {pair for given in folders.values() for pair in enumerate(given)}

    def rank(name: str, path: Path) -> tuple[int, ...] | None:
        """How well the name's folders agree with the photo's, or None if they contradict them."""
        given, actual = folders[name], _folders(path.absolute())
        inside = _folders(next((path.relative_to(root) for root in roots if path.is_relative_to(root)), path))
        # Of the folders inside the root, all must agree but outer ones that name a split.
        required = max((at for at, folder in enumerate(inside, 1) if folder[0] != "/"), default=0)
        depth = len(list(takewhile(bool, map(operator.eq, given, actual))))  # how many folders agree
        if depth < min(len(given), len(actual)) and coco_id(name) is None:
            are_splits = given[depth][0] == actual[depth][0] == "/"
            if depth < required or (depth <= len(inside) and (are_splits or (depth, actual[depth]) in used)):
                return None
        return min(depth, len(inside) + 1), required <= len(given), name.strip().endswith(path.suffix)

    matches = {name: NameMatch(name) for name in folders}
    owners: dict[int, list[NameMatch]] = defaultdict(list)
    for name, each in matches.items():
        ranks = {}
        for surety, alias in reversed(list(enumerate(_aliases(name)))):
            for at in index.get(alias, ()):
                if isinstance(alias, str) or _is_number(name) or _is_number(paths[at].name):
                    each.namesake = paths[at]
                    if fit := rank(name, paths[at]):
                        ranks[at] = (fit[0], stem_of(name) == stem_of(paths[at].name), -surety, *fit[1:])
        each.rank = max(ranks.values(), default=())
        each.best = sorted(at for at in ranks if ranks[at] == each.rank)
        for at in each.best:
            owners[at].append(each)
    for rivals in owners.values():  # street/1.jpg and kitchen/1.jpg cannot both be 1.jpg
        given = [folders[each.name] for each in rivals if coco_id(each.name) is None]
        if any(max(given, key=len)[: len(one)] != one for one in given):
            for each in rivals:
                each.best = []
    return matches


def namesake_hint(missing: Iterable[NameMatch]) -> str:
    """A sentence for the error about names that found no photo, if one of them had a namesake."""
    hints = (
        f" {each.namesake} is not taken for {each.name}, since the folders differ. If it is that photo, correct the "
        "folder in the answers, or give the file's name alone."
        for each in missing
        if each.namesake
    )
    return next(hints, "")
