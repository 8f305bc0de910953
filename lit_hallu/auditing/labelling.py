"""A labeller's work, joined to the sheet's captions by id and never by line."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from lit_hallu.auditing.sheet import Key
from lit_hallu.data.labels import CaptionLabels, credit, plain_word, read_labels
from lit_hallu.errors import UserError, some
from lit_hallu.files import file_digest


@dataclass(frozen=True)
class Labelling:
    """The captions of one file whose objects all have a verdict, by id."""

    source: Path
    rows: dict[str, CaptionLabels]
    credit: str
    notes: tuple[str, ...] = ()

    def with_details(self) -> "Labelling":
        """The captions whose details are all labelled too. A file that judges no detail at all has none of them."""
        begun = any(label.verdict for row in self.rows.values() for label in row.details or ())
        return replace(self, rows={id_: row for id_, row in self.rows.items() if begun and row.details_complete})


def _join(path: Path, key: Key) -> tuple[dict[str, CaptionLabels], list[str]]:
    """The rows by their captions' ids, and the names of those that are not in the sheet."""
    texts = {id_: text.split() for captions in key.photos.values() for id_, text in captions.items()}
    by_content = {
        (name, *texts[id_]): id_
        for image, captions in key.photos.items()
        for id_ in captions
        for place in (image, f"images/{key.names[image]}")
        for name in (place, PurePosixPath(place).name)
    }
    joined, foreign = [], []
    for row in read_labels(path):
        if id_ := row.id if row.id in texts else by_content.get((row.image or "", *(row.caption or "").split())):
            joined.append((id_, row))
        else:
            foreign.append(row.id or row.image or "")
    faults = {
        "are labelled more than once": [id_ for id_, count in Counter(id_ for id_, _ in joined).items() if count > 1],
        "stand beside another caption than in the sheet": [
            id_ for id_, row in joined if row.caption and row.caption.split() != texts[id_]
        ],
    }
    if named := [f"{len(ids)} ids {fault} ({some(ids, 20)})" for fault, ids in faults.items() if ids]:
        raise UserError(f"In {path}, {'; '.join(named)}. A second labelling goes in its own file: labels=[A,B].")
    if not joined:
        raise UserError(f"{path} labels no caption of this sheet: its rows ({some(foreign)}) belong to another.")
    return dict(joined), foreign


def _doubts(rows: dict[str, CaptionLabels], key: Key) -> dict[str, list[str]]:
    """Where the labels break the rules. They still count as they are."""
    unwritten, mixed = [], []
    for image, captions in key.photos.items():
        verdicts: dict[str, set[str | None]] = {}
        for id_ in filter(rows.__contains__, captions):
            for label in rows[id_].objects or ():
                verdicts.setdefault(plain_word(label.word), set()).add(label.verdict)
                if plain_word(label.word) not in plain_word(captions[id_]):
                    unwritten.append(f"{label.word} in {id_}")
            for detail in rows[id_].details or ():
                if plain_word(detail.quote) not in plain_word(captions[id_]):
                    unwritten.append(f"{detail.quote} in {id_}")
        mixed += [f"{word} in {PurePosixPath(image).name}" for word, given in verdicts.items() if len(given) > 1]
    return {
        "objects have different verdicts in the captions of one photo, and count as given": mixed,
        "words are not in their caption, and count all the same": unwritten,
    }


def read_labelling(path: Path, key: Key, labeller: str | None = None) -> Labelling:
    """`labeller` stands in where a row names none."""
    joined, foreign = _join(path, key)
    begun = any(label.verdict for row in joined.values() for label in row.objects or ())
    if not (begun or all(row.complete for row in joined.values())):
        raise UserError(f"{path} has no verdicts yet. Give each object one: present, absent or unsure.")
    rows = {id_: row for id_, row in joined.items() if row.complete}
    doubts = {"rows are not in this sheet, and are left out": foreign, **_doubts(rows, key)}
    notes = [f"In {path.name}, {len(names)} {doubt}: {some(names)}." for doubt, names in doubts.items() if names]
    named = sorted({row.labeller or labeller or "" for row in rows.values() if row.objects or row.labeller})
    return Labelling(path, rows, "; ".join(map(credit, named or [labeller or ""])), tuple(notes))


def read_labellings(paths: Sequence[Path], key: Key, labeller: str | None = None) -> list[Labelling]:
    labellings = [read_labelling(path, key, labeller) for path in paths]
    resolved = [path.resolve() for path in paths]
    if doubled := [path for at, path in enumerate(paths) if resolved[at] in resolved[:at]]:
        raise UserError(f"labels= names {some(doubled)} twice. A file would only agree with itself.")
    return labellings


def copies(labellings: Sequence[Labelling]) -> list[str]:
    digests = [file_digest(each.source) for each in labellings]
    same = [each.source.name for each, content in zip(labellings, digests, strict=True) if digests.count(content) > 1]
    return [f"{some(same)} are copies of one file, so their agreement says nothing."] if same else []
