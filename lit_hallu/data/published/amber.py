"""AMBER's requests with their labels, and its vocabulary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_hallu.data.pictures import Picture
from lit_hallu.data.published import releases
from lit_hallu.data.published.image_sets import named_pictures
from lit_hallu.errors import UserError, some
from lit_hallu.files import read_json, read_records, read_text, schema_of

# By the authors' type: the part, and for attributes their kind.
_TYPES = {
    "generative": ("descriptions", None),
    "discriminative-hallucination": ("existence", None),
    "discriminative-relation": ("relation", None),
    "relation": ("relation", None),
    **{f"discriminative-attribute-{kind}": ("attribute", kind) for kind in ("state", "number", "action")},
}


@dataclass(frozen=True)
class Query:
    number: int
    file: str
    text: str
    part: str
    kind: str | None
    label: str | None  # of a question
    truth: list[str]  # of a description: the objects that are there ...
    lures: list[str]  # ... and absent ones that people might imagine


def _query(row: dict[str, Any], annotation: dict[str, Any]) -> Query:
    if annotation["type"] not in _TYPES:
        raise ValueError(f"the type of id {row['id']} is {annotation['type']!r}")
    common = (int(row["id"]), row["image"], row["query"], *_TYPES[annotation["type"]])
    if annotation["type"] == "generative":
        return Query(*common, None, list(annotation["truth"]), list(annotation["hallu"]))
    if (label := annotation["truth"].strip().lower()) not in ("yes", "no"):
        raise ValueError(f"the truth of id {row['id']} is {label!r}")
    return Query(*common, label, [], [])


def read_queries(folder: str | Path | None, cache: Path) -> list[Query]:
    """From a copy of the authors' repository or of its `data` folder. Without one, they are downloaded."""
    queries, path = (release.find(cache, folder) for release in (releases.AMBER_QUERIES, releases.AMBER_ANNOTATIONS))
    with schema_of(path.parent):
        annotations, rows = {int(row["id"]): row for row in read_records(path)}, read_records(queries)
        if unknown := [row["id"] for row in rows if int(row["id"]) not in annotations]:
            raise UserError(f"{path} has no annotation for the ids {some(unknown)}.")
        return [_query(row, annotations[int(row["id"])]) for row in rows]


def read_words(folder: str | Path | None, cache: Path) -> tuple[dict[str, list[str]], list[str]]:
    """Each object's other names, and the words that are never taken as false."""
    path = releases.AMBER_NAMES.find(cache, folder)
    with schema_of(path):
        names = {name: list(others) for name, others in read_json(path).items()}
    return names, read_text(releases.AMBER_SAFE_WORDS.find(cache, folder)).split()


def read_pictures(place: str, files: Sequence[str], queries: Sequence[Query], cache: Path) -> Mapping[str, Picture]:
    """A table, such as lmms-eval's, has a row for each description. Its objects must confirm which image it is."""
    descriptions = {query.number: query for query in queries if query.label is None}

    def name_of(row: dict[str, Any]) -> str:
        query = descriptions.get(int(row["question_id"]))
        if query and set(row["truth"]) != set(query.truth):
            raise UserError(f"{place} and AMBER's annotations list other objects for id {query.number}.")
        return query.file if query else ""

    return named_pictures(place, files, "train", name_of, cache)
