"""DASH-B (Augustin et al., 2025): photos that are known to make models see an absent object, and as many with it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from torch import Tensor

from lit_hallu.benchmarks.answers.fields import first_of, id_of, label_of
from lit_hallu.benchmarks.base import Benchmark, Definitions, Item, Matches, Outcome, Record, Sources
from lit_hallu.benchmarks.questions.yes_no import ACCURACY, UNPARSED, WORDS, is_yes, measure_yes_no, parser_note
from lit_hallu.components import TokenLimit
from lit_hallu.data.formats.tables import read_table
from lit_hallu.data.pictures import Picture
from lit_hallu.data.subsets import shuffled
from lit_hallu.files import read_json, schema_of
from lit_hallu.messages import Reply
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.objects.answers import parse_as_dash, parse_yes_no

if TYPE_CHECKING:
    from lit_hallu.data.dataset import Dataset

QUESTION = "Can you see a {} in this image? Please answer only with yes or no."
SIZE = 2682
_OBJECT_FIELDS = ("object_name", "object")


def _item(row: Record, picture: Picture | None = None) -> Item:
    """A file's name is unique only among the photos of one object and label."""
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


def _scores(yes_no: dict[str, Tensor]) -> dict[str, Tensor]:
    tnr, tpr = yes_no["tnr"], yes_no["recall"]
    harmonic_mean = (2 * tnr * tpr / (tnr + tpr)).where(tnr + tpr != 0, 0)
    scores = {"accuracy": yes_no["accuracy"], "tnr": tnr, "tpr": tpr, "harmonic_mean": harmonic_mean}
    return scores | {key: yes_no[key] for key in ("unparsed", "auroc") if key in yes_no}


@dataclass(eq=False)
class DashB(Benchmark):
    """`source` is a hub id, a parquet file, or the authors' repository with its images.

    Its scores are `accuracy`, `tnr`, `tpr`, the last two's `harmonic_mean`, `unparsed` and `auroc`.

        DashB(source="DASH-B").load(data).run(vlm.backbone).values()["tnr"]
    """

    source: str = "YanNeu/DASH-B"
    parser: Literal["ours", "official"] = "ours"
    max_new_tokens: TokenLimit = 16

    title = "DASH-B"
    facts = ("object", "label")
    definitions: ClassVar[Definitions] = {
        "accuracy": ACCURACY,
        "tnr": ("TNR", "True negative rate: the percentage of misleading photos that get a no.", "higher"),
        "tpr": ("TPR", "True positive rate: the percentage of photos with the object that get a yes.", "higher"),
        "harmonic_mean": ("Harmonic mean", "The harmonic mean of TNR and TPR.", "higher"),
        "auroc": ("AUROC", "How often a present object leans more to yes than an absent one. 50 is chance.", "higher"),
        "unparsed": UNPARSED,
    }

    def load(self, data: "Dataset") -> Self:
        """`data.max_val` takes the two labels in turn, since accuracy depends on their balance."""
        items = shuffled((item for _, item in _read(self.source, data.cache)), lambda item: item.id, data.seed, "val")
        halves = ([item for item in items if is_yes(item) == label] for label in (False, True))
        in_turn = [item for pair in itertools.zip_longest(*halves) for item in pair if item]
        return self.with_items(sorted(in_turn[: data.max_val], key=lambda item: item.id), data, "official")

    def for_answers(self, records: Sequence[Record], sources: Sources) -> Matches:
        """The authors' answer files hold their labels. Others join by the table's `question_id`."""
        labelled = all({"label", "img_id"} <= each.keys() and first_of(each, _OBJECT_FIELDS) for each in records)
        if labelled and not sources.references:
            self.with_items(list({item.id: item for item in map(_item, records)}.values()), origin="given")
            return [(_item(record).id, record) for record in records]
        numbered = _read(str(sources.references or self.source), sources.cache)
        self.with_items([item for _, item in numbered], origin="given")
        if labelled:
            return [(_item(record).id, record) for record in records]
        ids = {number: item.id for number, item in numbered}
        numbers = (str(id_of(record, "question_id", "id", "image_id")) for record in records)
        return [(ids.get(number, number), record) for number, record in zip(numbers, records, strict=True)]

    def score(self, replies: Sequence[Reply]) -> Outcome:
        ours = [parse_yes_no(reply.text, prompt=item.prompt) for item, reply in zip(self.items, replies, strict=True)]
        official = [parse_as_dash(reply.text) for reply in replies]
        parsed = ours if self.parser == "ours" else official
        yes_no = measure_yes_no(list(zip(self.items, replies, parsed, strict=True)))
        measurement = Measurement(yes_no.images, lambda weights: _scores(yes_no.statistic(weights)))
        notes = [parser_note(self.title, ours, official, self.parser)]
        notes += [f"DASH-B has {SIZE:,} photos, and these scores are on {len(parsed):,}."] * (len(parsed) != SIZE)
        return self.outcome(replies, [{"parsed": WORDS[each]} for each in parsed], [measurement], *notes)

    def describe_items(self) -> dict[str, Any]:
        return super().describe_items() | {"parser": self.parser}
