"""ROPE's images, and its prompts and class lists, which are read from its authors' code."""

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_hallu.data.download import unpacked
from lit_hallu.data.pictures import Picture
from lit_hallu.data.published.releases import ROPE_CLASSES, ROPE_PROMPTS, constant_in, syntax_of
from lit_hallu.errors import UserError
from lit_hallu.files import read_records, schema_of

HOME = "hf://datasets/sled-umich/ROPE"
OBJECTS = 5
NUMBER, _CLASSES = "<number>", "<50 classes>"
SUBSETS = {
    "wild": "merged_mixed_data.json",
    "homogeneous": "merged_homogenous_data.json",
    "heterogeneous": "merged_heterogenous_data.json",
    "aaaab": "AAAAB_data.json",
    "baaaa": "BAAAA_data.json",
}


@dataclass(frozen=True)
class RopeImage:
    picture: Picture
    source: str  # COCO or ADE
    objects: tuple[str, ...]


def _image(row: dict[str, Any], folder: Path, split: str) -> RopeImage:
    inner = row["folder"].rpartition(f"{split}/")[2].lstrip("/")
    if not (folder / "image").is_dir():  # the training split's archive calls that folder "images"
        inner = inner.replace("image/", "images/", 1)
    objects = tuple(each["name"].strip().lower() for each in row["objects"])
    if len(objects) != OBJECTS:
        raise ValueError(f"{row['folder']} has {len(objects)} objects")
    return RopeImage(Picture((folder / inner).with_suffix(".png")), row["data_source"], objects)


def read_entries(source: str | None, split: str, cache: Path) -> dict[str, list[RopeImage]]:
    """Each subset's images. `source` holds a folder or a zip file for each split; by default, it is the hub's."""
    place = f"{source or HOME}/{split}"
    root = unpacked(place if Path(place).expanduser().is_dir() else f"{place}.zip", cache)
    entries = {}
    for name, file in SUBSETS.items():
        path = min(root.rglob(file), key=lambda path: len(path.parts), default=None)
        if path is None:
            raise UserError(f"{place} lacks {file}.")
        with schema_of(path):
            entries[name] = [_image(row, path.parent, split) for row in read_records(path)]
    return entries


class Prompts:
    """ROPE's prompts, read from `code`, a copy of the authors' repository, or else downloaded."""

    def __init__(self, code: str | None, cache: Path) -> None:
        classes, prompts = ROPE_CLASSES.find(cache, code), ROPE_PROMPTS.find(cache, code)
        self._classes: Any = {name: constant_in(classes, f"{name.upper()}_CLASSES") for name in ("train", "validation")}
        nodes = list(ast.walk(syntax_of(prompts)))
        plain = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
        formatted = [_template(node) for node in nodes if isinstance(node, ast.JoinedStr)]
        with schema_of(prompts):
            self._all = [text for text in plain if len(text) > len(_CLASSES) and _CLASSES in text][0]  # noqa: RUF015
            self._single = [text for text in formatted if NUMBER in text and _CLASSES in text][0]  # noqa: RUF015

    def text(self, split: str, source: str, single: bool) -> str:
        """The prompt about all five objects, or about a `single` one, whose number is to replace `NUMBER`."""
        return (self._single if single else self._all).replace(_CLASSES, ", ".join(self._classes[split][source]))


def _template(node: ast.JoinedStr) -> str:
    marks = {"obj_num": NUMBER, "class_list": _CLASSES}
    return "".join(
        marks.get(ast.unparse(part.value), "") if isinstance(part, ast.FormattedValue) else str(ast.literal_eval(part))
        for part in node.values
    )
