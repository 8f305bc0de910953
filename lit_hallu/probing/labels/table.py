"""A user's own labels: a table of photos, split so that no photo or group lies on both sides."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

from lit_hallu.backbone import Backbone
from lit_hallu.benchmarks.answers.captions import find_pictures
from lit_hallu.data import pictures
from lit_hallu.data.near_copies import CopyFinder
from lit_hallu.data.subsets import shuffled
from lit_hallu.errors import UserError, some
from lit_hallu.files import Record, read_rows
from lit_hallu.messages import Prompt
from lit_hallu.probing.labels.base import Labels, require_enough
from lit_hallu.probing.tasks import Example, Target, Task
from lit_hallu.spreadsheets import require_value

TableRows = str | Path | Sequence[Mapping[str, Any]]

_COLUMNS = ("image", "label", "prompt", "split", "group")
_IS_TEST = {"train": False, "training": False} | dict.fromkeys(("test", "val", "valid", "validation", "dev"), True)
_MOST_NUMBERED_CLASSES = 10
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")  # alone, 1,250 does not show what its comma means
_ADVICE = "Add rows, or leave out the rare classes. A group counts as one photo."


def _cell(value: Any) -> Any:
    """A cell's number, truth value or text, which is "" for an empty one."""
    value = value.item() if hasattr(value, "item") else value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return value if isinstance(value, int | float) else str(value).strip()


def read_prompts(
    table: TableRows, images: str | Path | None, prompt: str, cache: Path, needed: Sequence[str] = ("image",)
) -> tuple[list[Record], list[Prompt]]:
    """A table's rows, with the columns that probes know; and each row's photo and prompt.

    Args:
        table: A file in any format of `read_rows`, or its rows.
        images: The folder in which the photos are looked for.
        prompt: For the rows that have none.
        cache: The cache's folder, whose files are never input.
        needed: The columns that must be filled in every row.
    """
    place = Path(table).expanduser() if isinstance(table, str | Path) else Path("the table")
    given = read_rows(place) if isinstance(table, str | Path) else table
    named = [{str(name).strip().lower(): value for name, value in row.items()} for row in given]
    rows = [{name: _cell(row.get(name)) for name in _COLUMNS} for row in named]
    for name in needed:
        if not any(name in row for row in named):
            raise UserError(f"{place} has no column `{name}`. It has {some(named[0], 20) if named else 'no rows'}.")
        if empty := [number for number, row in enumerate(rows, 1) if row[name] == ""]:
            raise UserError(f"{place} has no {name} in its row(s) {some(empty)}, counted below the header.")
    found = find_pictures([{"image": row["image"]} for row in rows], place, str(images) if images else None, cache)
    pictures.check(found)
    return rows, [Prompt(picture, str(row["prompt"] or prompt)) for picture, row in zip(found, rows, strict=True)]


def _number(label: Any, decimal_comma: bool) -> float | None:
    try:
        number = float(str(label).replace(",", ".") if decimal_comma else str(label))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _typed(labels: Sequence[Any], label_type: str) -> tuple[list[Any], Target]:
    """The labels as classes or as numbers. A few whole numbers are taken for classes, unless `label_type` says not."""
    decimal_comma = any("," in text and not _THOUSANDS.fullmatch(text) for text in map(str, labels))
    parsed = [_number(label, decimal_comma) for label in labels]
    numbers = [number for number in parsed if number is not None]
    texts = [label for label, number in zip(labels, parsed, strict=True) if number is None]
    whole = all(number.is_integer() for number in numbers)
    many = len(set(numbers)) > (_MOST_NUMBERED_CLASSES if whole else 2)
    if label_type == "numbers" or (label_type == "auto" and many and len(numbers) > len(texts)):
        if texts:
            raise UserError(
                f"The labels are read as numbers, but these are none: {some(dict.fromkeys(texts))}. "
                "Correct them, or set probe.label_type=classes."
            )
        return numbers, Target()
    if not texts:
        labels = [int(number) if whole else number for number in numbers]
    elif not all(isinstance(label, bool) for label in labels):
        labels = list(map(str, labels))
    for label in set(labels):
        try:
            require_value(label)
        except ValueError as error:
            raise UserError(f"The label {error}.") from None
    return list(labels), Target(tuple(sorted(set(labels))))


def _units(photos: Sequence[str], groups: Sequence[Any]) -> list[str]:
    """For each row, the id that it shares with all rows that a chain of equal photos and equal groups leads to."""
    parents: dict[str, str] = {}

    def root(node: str) -> str:
        while (parent := parents.setdefault(node, node)) != node:
            parents[node], node = parents[parent], parent
        return node

    for photo, group in zip(photos, groups, strict=True):
        if group != "":
            first, second = sorted((root(photo), root(f"group {group}")))
            parents[second] = first
    return list(map(root, photos))


class LabelTable(Labels):
    """One task, whose examples are the rows of a table. The arguments are those of `LayerwiseProbes`."""

    def __init__(
        self,
        table: TableRows,
        images: str | Path | None,
        prompt: str,
        cache: Path,
        label_type: str = "auto",
        test_share: float = 0.25,
        max_train: int = 3500,
        seed: int = 0,
    ) -> None:
        rows, prompts = read_prompts(table, images, prompt, cache, ("image", "label"))
        labels, self.target = _typed([row["label"] for row in rows], label_type)
        units = _units([each.key[0] for each in prompts], [row["group"] for row in rows])
        examples = [Example(*each) for each in zip(units, prompts, labels, strict=True)]
        has_split = any(row["split"] != "" for row in rows)
        tested = self._given_test(rows, units) if has_split else self._drawn_test(examples, test_share, seed)
        self._training, self._test, counts = [], [], Counter[Any]()
        for example in shuffled(examples, lambda each: (each.image_id, each.prompt.key, each.label), seed, "rows"):
            kind = example.label if self.target.classes else None
            if example.image_id in tested:
                self._test.append(example)
            elif counts[kind] < max_train:
                counts[kind] += 1
                self._training.append(example)
        kinds = f"the classes {some(self.target.classes, 10)}" if self.target.classes else "numbers"
        self.notes = [f"The labels are read as {kinds}. {len(self._training)} rows train, and {len(self._test)} test."]
        if unused := len(examples) - len(self._training) - len(self._test):
            self.notes.append(f"{unused} training row(s) are beyond probe.max_train={max_train}, and are left out.")
        trained, scored = (
            [e.prompt.picture for e in side if e.prompt.picture] for side in (self._training, self._test)
        )
        if alike := sorted({each.path.name for each in compress(trained, CopyFinder(scored).are_scored(trained))}):
            self.notes.append(
                f"{len(alike)} training photo(s) look like test photos, which may flatter the scores: {some(alike)}. "
                "Give near copies the same `group`."
            )

    @staticmethod
    def _given_test(rows: Sequence[Record], units: Sequence[str]) -> set[str]:
        """The units that the column `split` sets aside. Beside `test`, a validation split joins the training rows."""
        splits = [str(row["split"]).lower() for row in rows]
        if unknown := sorted(set(splits) - _IS_TEST.keys()):
            raise UserError(f"A row's split must be train, val or test, and not {some(map(repr, unknown))}.")
        is_test = [split == "test" if "test" in splits else _IS_TEST[split] for split in splits]
        tested = {unit for unit, test in zip(units, is_test, strict=True) if test}
        both = [row for row, unit, test in zip(rows, units, is_test, strict=True) if unit in tested and not test]
        if both:
            raise UserError(
                f"These training photos, or their copies or groups, are also tested: {some(r['image'] for r in both)}. "
                "Keep each photo and each group in one split, or drop the column `split`."
            )
        return tested

    @staticmethod
    def _drawn_test(examples: Sequence[Example], share: float, seed: int) -> set[Any]:
        """Units at even steps along their order by label, so that both sides have their share of each label."""
        labels = defaultdict(set)
        for example in examples:
            labels[example.image_id].add(example.label)
        units = sorted(shuffled(labels, str, seed, "test"), key=lambda unit: sorted(labels[unit]))
        return {unit for at, unit in enumerate(units) if int((at + 1) * share + 0.5) > int(at * share + 0.5)}

    def train(self, backbone: Backbone) -> list[Task]:
        if len(self.target.classes) == 1:
            raise UserError(f"Every label is {self.target.classes[0]!r}. A probe needs two classes at least.")
        require_enough(self.target, self._training, 2, "training", _ADVICE)
        require_enough(self.target, self._test, 1, "test", _ADVICE)
        return [Task("label", self._training)]

    def test(self, backbone: Backbone, names: Collection[str]) -> list[Task]:
        if not self._test:
            raise UserError("The table has no test rows.")
        return [Task("label", self._test)]

    def content(self, backbone: Backbone) -> Any:
        sides = (self.train(backbone)[0].examples, self._test)
        return [[(each.image_id, each.prompt.key, each.label) for each in side] for side in sides]
