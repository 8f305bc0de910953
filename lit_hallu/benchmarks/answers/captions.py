"""Any tool's file of captions, joined to the photos that they describe."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lit_hallu.benchmarks.answers.fields import ID_FIELDS, IMAGE_FIELDS, first_of, id_of
from lit_hallu.benchmarks.answers.files import read_answers, reply_of
from lit_hallu.benchmarks.base import Record
from lit_hallu.benchmarks.replies import unanswered_notes
from lit_hallu.data.names import has_suffix, join_names, namesake_hint
from lit_hallu.data.pictures import Picture, find_images
from lit_hallu.errors import UserError, some


class Captioned(NamedTuple):
    picture: Picture
    text: str  # without thinking; empty for a refusal or a null
    prompt: str | None


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # no path at all, such as an image in base64
        return False


def image_name(record: Record) -> str | None:
    """The most that a record says of its image: a file that exists, a path, a file name, or else an id."""
    fields = [field for field in IMAGE_FIELDS if first_of(record, [field]) is not None]
    fields = fields or [field for field in ID_FIELDS if first_of(record, [field]) is not None]
    names = (str(id_of(record, field)).replace("\\", "/") for field in fields)
    return max(
        names,
        key=lambda name: (Path(name).is_absolute() and _is_file(Path(name)), has_suffix(name) * (1 + ("/" in name))),
        default=None,
    )


def _is_same(one: Picture, other: Picture) -> bool:
    return one.path.samefile(other.path) or one.key == other.key


def _picture(name: str, under_images: Sequence[Picture], folder: Path, root: Path) -> Picture | None:
    """A relative name may start from the answers' `folder`, from the working directory, or above `root`."""
    if (path := Path(name)).is_absolute() and _is_file(path):
        return Picture(path)
    starts = [
        folder,
        *[Path()] * ("/" in name or not under_images),
        *[root.parent] * ("/" in name and bool(under_images)),
    ]
    nearby = [Picture((start / name).absolute()) for start in starts if has_suffix(name) and _is_file(start / name)]
    options = [*under_images, *nearby]
    if different := [other for other in options[1:] if not _is_same(other, options[0])]:
        raise UserError(f"The image {name} could be {options[0].path} or {different[0].path}. Give its full path.")
    return options[0] if options else None


def _folder_of(place: str | Path) -> Path:
    path = Path(place).expanduser()
    return path if path.is_dir() else path.parent


def picture_at(name: str, place: str | Path, images: str | None = None) -> Picture | None:
    """The photo that `find_pictures` gives, if the name is simply its path. This needs no list of all the photos."""
    root = Path(images or "").expanduser()
    under_images = [Picture(root / name)] if images and has_suffix(name) and _is_file(root / name) else []
    is_path = under_images or not images or Path(name).is_absolute()
    return _picture(name, under_images, _folder_of(place), root.absolute()) if is_path else None


def find_pictures(
    records: Sequence[Record], place: str | Path, images: str | None = None, cache: Path | None = None
) -> list[Picture]:
    """The photo of each record of `place`: named by a path, or by a file name or id that is found under `images`."""
    names = [image_name(record) or "" for record in records]
    if not all(names):
        raise UserError(f"{place}, record {names.index('') + 1}, names no image. Give it a field `image`.")
    listed, typed = find_images(images, cache) if images else [], Path(images or "").expanduser()
    root = next(folder for folder in (typed, *typed.parents) if folder.is_dir())
    folder = _folder_of(place)
    joined = join_names(names, [picture.path for picture in listed], [root])
    found = {name: _picture(name, [listed[at] for at in joined[name].best], folder, root.absolute()) for name in joined}
    if missing := [name for name, picture in found.items() if picture is None]:
        where = f"They are not in {images}" if images else "Name their folder with images=FOLDER"
        raise UserError(
            f"Cannot find {len(missing)} images of {place}: {some(name[-100:] for name in missing)}. {where}."
            + namesake_hint(joined[name] for name in missing)
        )
    return [picture for name in names if (picture := found[name])]


def read_captioned(
    place: str | Path, images: str | None = None, answer_field: str | None = None, cache: Path | None = None
) -> tuple[list[Captioned], list[str]]:
    """One for each record, in the file's order; and notes on what was read."""
    answers = read_answers(place, "chair", answer_field)
    pictures = find_pictures(answers.records, place, images, cache)
    replies = list(map(reply_of, answers.records))
    rows = [
        Captioned(picture, reply.text, record.get("prompt") or None)
        for picture, reply, record in zip(pictures, replies, answers.records, strict=True)
    ]
    return rows, answers.notes + unanswered_notes(Path(place).name, [row.picture.path.name for row in rows], replies)
