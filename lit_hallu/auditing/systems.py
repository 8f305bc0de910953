"""The captions that an audit compares: those of run folders, of their untouched models, and of answer files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from lit_hallu.benchmarks.answers.captions import read_captioned
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError, some
from lit_hallu.files import read_text

_CAPTION_FILES = ("captions.jsonl", "answers/chair.jsonl", "answers/judged.jsonl", "answers/object_halbench.jsonl")


@dataclass(frozen=True)
class System:
    """One row of an audit. A photo is known by its content, so that runs which name it differently still pair."""

    name: str
    source: Path
    captions: dict[str, str]  # by the picture's key
    pictures: dict[str, Picture]
    settings: dict[str, Any] = field(default_factory=dict)  # the prompt and the token limit, where they are known
    notes: Sequence[str] = ()
    untouched: bool = False  # a run's baseline, which the user did not list


def _read(name: str, file: Path, images: str | None, answer_field: str | None, cache: Path | None) -> System:
    captions: dict[str, str] = {}
    pictures: dict[str, Picture] = {}
    doubled = []
    rows, notes = read_captioned(file, images, answer_field, cache)
    for picture, caption, _ in rows:
        caption = caption.encode(errors="replace").decode()  # JSON can hold half of a character, and UTF-8 cannot
        is_copy = pictures.setdefault(picture.key, picture).path != picture.path  # the first file of a photo counts
        if not is_copy and captions.setdefault(picture.key, caption) != caption:
            doubled.append(picture.path.name)
    if doubled:
        raise UserError(f"{file} has several captions for {some(dict.fromkeys(doubled))}. An audit takes one of each.")
    return System(name, file, captions, pictures, notes=notes)


def _caption_settings(folder: Path) -> dict[str, Any]:
    config = folder / "config.yaml"
    return dict(yaml.safe_load(read_text(config)).get("caption", {})) if config.exists() else {}


def _read_run(name: str, folder: Path, images: str | None, untouched: bool, cache: Path | None) -> list[System]:
    file = next((folder / each for each in _CAPTION_FILES if (folder / each).exists()), None)
    if file is None:
        raise UserError(
            f"{folder} holds no captions. Give a finished run of caption, or of evaluate or fit with the benchmark "
            "chair, or a file of answers."
        )
    field_name, baseline = "caption" if file.name == "captions.jsonl" else "answer", file.with_suffix(".baseline.jsonl")
    files = ({f"{name}, untouched": baseline} if untouched and baseline.exists() else {}) | {name: file}
    systems = (_read(own, path, images, field_name, cache) for own, path in files.items())
    return [
        replace(each, settings=_caption_settings(folder), notes=(), untouched=each.name != name) for each in systems
    ]


def read_systems(
    places: Sequence[str],
    images: str | None = None,
    untouched: bool = True,
    answer_field: str | None = None,
    cache: Path | None = None,
) -> list[System]:
    """In the order of `places`. Before a run stands its untouched model, unless another row has the same captions."""
    paths = [Path(place).expanduser().resolve() for place in places]
    if missing := [place for place, path in zip(places, paths, strict=True) if not path.exists()]:
        raise UserError(f"runs= names {some(missing)}, which does not exist. Write several as runs=[A,B].")
    if doubled := [place for at, place in enumerate(places) if paths[at] in paths[:at]]:
        raise UserError(f"runs= names {some(doubled)} twice.")
    short = [path.name for path in paths]
    names = [name if short.count(name) == 1 else place for name, place in zip(short, places, strict=True)]
    every: list[System] = []
    for name, path in zip(names, paths, strict=True):
        if path.is_dir():
            every += _read_run(name, path, images, untouched, cache)
        else:
            every.append(_read(name, path, images, answer_field, cache))
    photos = shared_photos(every)

    def texts(system: System) -> list[str]:
        return [system.captions[photo] for photo in photos]

    seen, systems = [texts(system) for system in every if not system.untouched], []
    for system in every:
        if not (system.untouched and texts(system) in seen):
            systems.append(system)
            seen.append(texts(system))
    return systems


def shared_photos(systems: Sequence[System]) -> list[str]:
    photos = sorted(set.intersection(*(set(system.captions) for system in systems)))
    if not photos:
        sizes = (f"{system.name} has {len(system.captions)}" for system in systems)
        raise UserError(f"No photo has a caption in every run ({some(sizes)}).")
    return photos


def caveats(systems: Sequence[System]) -> list[str]:
    """What was read, and what makes the rows less comparable."""
    notes, photos = [note for system in systems for note in system.notes], shared_photos(systems)
    if larger := [f"{each.name} has {len(each.captions)}" for each in systems if len(each.captions) > len(photos)]:
        notes.append(
            f"Only {len(photos)} photos have a caption in every run, and the rest are left out: {some(larger)}."
        )
    for key in ("prompt", "max_new_tokens"):
        values = {system.name: system.settings[key] for system in systems if key in system.settings}
        if len(set(values.values())) > 1:
            notes.append(f"caption.{key} differs: {'; '.join(f'{n} has {value!r}' for n, value in values.items())}.")
    return notes
