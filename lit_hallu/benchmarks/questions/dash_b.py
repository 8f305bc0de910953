"""DASH-B (Augustin et al., 2025): photos that are known to make models see an absent object, and as many with it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lit_hallu.benchmarks.answers.fields import first_of, id_of, label_of
from lit_hallu.benchmarks.base import Item, Matches, Record, Sources
from lit_hallu.benchmarks.questions.yes_no import (
    Answer,
    Parser,
    YesNoBenchmark,
    is_yes,
    measure_yes_no,
)
from lit_hallu.components import TokenLimit
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.formats.tables import read_table
from lit_hallu.data.pictures import Picture
from lit_hallu.data.subsets import shuffled
from lit_hallu.files import read_json, schema_of
from lit_hallu.metrics.intervals import Measurement, ScoreDraws
from lit_hallu.objects.answers import parse_as_dash

QUESTION = "Can you see a {} in this image? Please answer only with yes or no."
SIZE = 2682
_OBJECT_FIELDS = ("object_name", "object")


def _item(row: Record, picture: Picture | None = None) -> Item:
    """The id includes the label and the object, since a file's name is unique only among their photos."""
    name, label = id_of(row, *_OBJECT_FIELDS), label_of(row)
    key = f"{label}/{name}/{id_of(row, 'img_id')}"
    return Item(key, key, row.get("question") or QUESTION.format(name), picture, {"object": name, "label": label})


def _in_release(folder: Path) -> Iterator[Item]:
    """The authors' `images` folder lists its files by source and by object."""
    for kind, label in (("neg", "no"), ("pos", "yes")):
        for origin, objects in read_json(folder / f"dash_benchmark_{kind}.json").items():
            for name, files in objects.items():
                for file in files:
                    row = {"object": name, "label": label, "img_id": file}
                    yield _item(row, Picture(folder / kind / origin / name / file))


def _read(source: str, cache: Path) -> list[tuple[str | None, Item]]:
    """The items, each with its `question_id` if the source is a table."""
    path = Path(source).expanduser()
    with schema_of(source):
        for folder in (path, path / "images"):
            if (folder / "dash_benchmark_neg.json").exists():
                return [(None, item) for item in _in_release(folder)]
        rows = read_table(source, "test", ["image"], cache)
        return [(str(row["question_id"]), _item(row | {"label": row["answer"]}, row["image"])) for row in rows]


def _scores(yes_no: ScoreDraws) -> ScoreDraws:
    tnr, tpr = yes_no["tnr"], yes_no["recall"]
    return yes_no | {"tpr": tpr, "harmonic_mean": (2 * tnr * tpr / (tnr + tpr)).where(tnr + tpr != 0, 0)}


@dataclass(eq=False)
class DashB(YesNoBenchmark):
    """DASH-B. Its scores are `accuracy`, `tnr`, `tpr`, the last two's `harmonic_mean`, `unparsed` and `auroc`.

    Args:
        source: A hub id, a parquet file, or the authors' repository with its images.
        parser: "ours", or "official" for the authors' rule for reading a reply.
        max_new_tokens: The token limit of a reply.
    """

    source: str = "YanNeu/DASH-B"
    parser: Parser = "ours"
    max_new_tokens: TokenLimit = 16

    title = "DASH-B"
    facts = ("object", "label")
    official_rule = parse_as_dash

    def load(self, data: Dataset) -> Self:
        """`data.max_val` takes the two labels in turn, since accuracy depends on their balance."""
        items = shuffled((item for _, item in _read(self.source, data.cache)), lambda item: item.id, data.seed, "val")
        halves = ([item for item in items if is_yes(item) == label] for label in (False, True))
        in_turn = [item for pair in itertools.zip_longest(*halves) for item in pair if item]
        return self.with_items(sorted(in_turn[: data.max_val], key=lambda item: item.id), data, "official")

    def for_answers(self, records: Sequence[Record], sources: Sources) -> Matches:
        """The authors' answer files hold their labels. Others join by the table's `question_id`."""
        labelled = all({"label", "img_id"} <= each.keys() and first_of(each, _OBJECT_FIELDS) for each in records)
        if labelled and not sources.references:
            self.with_given(map(_item, records))
        else:
            numbered = _read(str(sources.references or self.source), sources.cache)
            self.with_items([item for _, item in numbered], origin="given")
        if labelled:
            return [(_item(record).id, record) for record in records]
        ids = {number: item.id for number, item in numbered}
        numbers = (str(id_of(record, "question_id", "id", "image_id")) for record in records)
        return [(ids.get(number, number), record) for number, record in zip(numbers, records, strict=True)]

    def measure(self, answers: Sequence[Answer]) -> tuple[list[Measurement], list[str]]:
        keys = ("accuracy", "tnr", "tpr", "harmonic_mean", "unparsed", "auroc")
        note = f"DASH-B has {SIZE:,} photos, and these scores are on {len(answers):,}."
        return [measure_yes_no(answers).map(_scores).select(*keys)], [] if len(answers) == SIZE else [note]
