"""AMBER's requests with their labels, and its vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lit_hallu.data.pictures import Picture
from lit_hallu.data.published import releases
from lit_hallu.data.published.image_sets import named_pictures
from lit_hallu.errors import UserError, some
from lit_hallu.files import Record, read_json, read_records, read_text, schema_of

# For each of the authors' types: the benchmark's part, and the kind of attribute if it asks about one.
_TYPES = {
    "generative": ("descriptions", None),
    "discriminative-hallucination": ("existence", None),
    "discriminative-relation": ("relation", None),
    "relation": ("relation", None),
    **{f"discriminative-attribute-{kind}": ("attribute", kind) for kind in ("state", "number", "action")},
}


@dataclass(frozen=True)
class AmberRequest:
    """One of AMBER's requests: for a description of an image, or for a yes or no."""

    number: int
    file: str
    text: str
    part: str
    kind: str | None
    label: str | None  # "yes" or "no"; None for a description
    truth: list[str]  # for a description, the objects that are there
    lures: list[str]  # for a description, absent objects that people might imagine


Query = AmberRequest


def _request(row: Record, annotation: Record) -> AmberRequest:
    if annotation["type"] not in _TYPES:
        raise ValueError(f"the type of id {row['id']} is {annotation['type']!r}")
    common = (int(row["id"]), row["image"], row["query"], *_TYPES[annotation["type"]])
    if annotation["type"] == "generative":
        return AmberRequest(*common, None, list(annotation["truth"]), list(annotation["hallu"]))
    if (label := annotation["truth"].strip().lower()) not in ("yes", "no"):
        raise ValueError(f"the truth of id {row['id']} is {label!r}")
    return AmberRequest(*common, label, [], [])


def read_queries(folder: str | Path | None, cache: Path) -> list[AmberRequest]:
    """All requests, from a copy of the authors' repository or of its `data` folder, or else downloaded."""
    queries, path = (release.find(cache, folder) for release in (releases.AMBER_QUERIES, releases.AMBER_ANNOTATIONS))
    with schema_of(path.parent):
        annotations, rows = {int(row["id"]): row for row in read_records(path)}, read_records(queries)
        if unknown := [row["id"] for row in rows if int(row["id"]) not in annotations]:
            raise UserError(f"{path} has no annotation for the ids {some(unknown)}.")
        return [_request(row, annotations[int(row["id"])]) for row in rows]


def read_words(folder: str | Path | None, cache: Path) -> tuple[dict[str, list[str]], list[str]]:
    """Each object's other names, and the words that are never taken as false."""
    path = releases.AMBER_NAMES.find(cache, folder)
    with schema_of(path):
        names = {name: list(others) for name, others in read_json(path).items()}
    return names, read_text(releases.AMBER_SAFE_WORDS.find(cache, folder)).split()


def read_pictures(place: str, files: Sequence[str], queries: Sequence[AmberRequest], cache: Path) -> dict[str, Picture]:
    """The images by file name. A table, such as lmms-eval's, names them by id, which its objects must confirm."""
    descriptions = {query.number: query for query in queries if query.label is None}

    def name_of(row: Record) -> str:
        query = descriptions.get(int(row["question_id"]))
        if query and set(row["truth"]) != set(query.truth):
            raise UserError(f"{place} and AMBER's annotations list other objects for id {query.number}.")
        return query.file if query else ""

    return named_pictures(place, files, "train", name_of, cache)
