"""Photos with what the model said of them, for a report."""

import base64
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from lit_hallu.benchmarks.base import Outcome
from lit_hallu.data.pictures import Picture
from lit_hallu.reporting.tables.table import Cell, Column, Table

_PHOTOS, _OBJECTS, _THUMBNAIL = 12, 10, (360, 360)
CAPTION_FIELDS = {"answer", "mentions", "hallucinated", "truth"}
PAIR_FIELDS = {"image_id", "kind", "parsed", "label"}


def inline(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def thumbnail(picture: Picture | None) -> str | None:
    if picture is None or not picture.path.exists():
        return None
    image, file = picture.open(), io.BytesIO()
    image.thumbnail(_THUMBNAIL)
    image.save(file, "JPEG", quality=80)
    return inline(file.getvalue(), "jpeg")


def holds(answers: Sequence[Mapping[str, Any]], fields: set[str]) -> bool:
    return bool(answers) and all(fields <= answer.keys() for answer in answers)


def _photo(outcome: Outcome, at: int) -> str | None:
    return thumbnail(outcome.pictures[at]) if outcome.pictures else None


def marked(answer: Mapping[str, Any]) -> list[tuple[str, str]]:
    """A caption in pieces, each with its mark: true, false, or none."""
    pieces, at, text = [], 0, answer["answer"]
    for start, end, name in answer["mentions"]:
        mark = "false" if name in answer["hallucinated"] else "true" if name in answer["truth"] else ""
        pieces += [(text[at:start], ""), (text[start:end], mark)]
        at = end
    return [*pieces, (text[at:], "")]


def false_objects(sides: Sequence[Outcome]) -> Table:
    """The classes that most captions name falsely."""
    counts = [Counter(name for answer in side.answers for name in answer["hallucinated"]) for side in sides]
    names = [name for name, _ in sum(counts, Counter()).most_common(_OBJECTS)]
    labels = ["Captions before", "Captions after"] if len(sides) > 1 else ["Captions"]
    columns = [
        Column(label, [Cell(count[name]) for name in names], "d") for label, count in zip(labels, counts, strict=True)
    ]
    return Table(names, columns, corner="Object")


def marked_captions(sides: Sequence[Outcome]) -> list[dict[str, Any]]:
    """The captions to show. They are the first with a hallucination on either side, and not the most improved."""
    rows = list(zip(*(side.answers for side in sides), strict=True))
    shown = sorted(range(len(rows)), key=lambda at: not any(row["hallucinated"] for row in rows[at]))[:_PHOTOS]
    return [
        {"image": _photo(sides[-1], at), "row": rows[at][-1], "captions": list(map(marked, rows[at]))} for at in shown
    ]


def flips(before: Outcome, after: Outcome) -> dict[str, Any]:
    """The pairs of an original and a counterfactual in which an answer changed."""
    pairs: dict[int | str, list[int]] = {}
    for at, row in enumerate(after.answers):
        pairs.setdefault(row["image_id"], []).append(at)
    changed = {at for at, row in enumerate(after.answers) if row["parsed"] != before.answers[at]["parsed"]}
    flipped = [places for places in pairs.values() if changed.intersection(places)]
    right = [sum(side.answers[at]["parsed"] == side.answers[at]["label"] for at in changed) for side in (before, after)]
    shown = [
        [{"image": _photo(after, at), "before": before.answers[at], "after": after.answers[at]} for at in places]
        for places in flipped[:_PHOTOS]
    ]
    return {"count": len(flipped), "broken": right[0], "mended": right[1], "pairs": shown}
