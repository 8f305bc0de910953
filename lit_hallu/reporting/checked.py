"""What `check` writes: each text's objects, and a page with the most doubtful texts first."""

import itertools
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any, TypeVar

from lit_hallu.claims import Claim
from lit_hallu.data.pictures import Picture
from lit_hallu.files import read_json, write_records
from lit_hallu.reporting.examples import thumbnail
from lit_hallu.reporting.glossary import Glossary, by_group
from lit_hallu.reporting.numbers import counted, interval
from lit_hallu.reporting.report import write_page
from lit_hallu.reporting.results import Results
from lit_hallu.reporting.tables.scores import score_table

_SHOWN = 300
_FIELDS = ("word", "start", "end", "confidence", "invented")

Mark = TypeVar("Mark")
Claims = Sequence[Sequence[Claim]]


def write_checked(folder: Path, pictures: Sequence[Picture], texts: Sequence[str], claims: Claims) -> None:
    rows = (
        {"image": str(picture.path), "caption": text, "objects": [{f: getattr(c, f) for f in _FIELDS} for c in own]}
        for picture, text, own in zip(pictures, texts, claims, strict=True)
    )
    write_records(folder / "checked.jsonl", rows)


def pieces(text: str, marks: Sequence[tuple[tuple[int, int], Mark]]) -> list[tuple[str, Mark | None]]:
    """The text in pieces, each with the first of the marks whose span covers it, if any does.

    >>> pieces("on a plate.", [((5, 10), "object"), ((0, 10), "position")])
    [('on a ', 'position'), ('plate', 'object'), ('.', None)]
    """
    owners = (next((mark for (start, end), mark in marks if start <= at < end), None) for at in range(len(text)))
    runs = itertools.groupby(zip(text, owners, strict=True), key=lambda pair: pair[1])
    return [("".join(character for character, _ in run), mark) for mark, run in runs]


def _badness(claims: Sequence[Claim]) -> tuple[float, float]:
    """The expected number of inventions among the doubted objects, and then the weakest object."""
    weakest = min((claim.confidence for claim in claims), default=float("inf"))
    return sum(max(1 - claim.confidence, 1e-6) for claim in claims if claim.invented), -weakest


def _facts(provenance: dict[str, Any]) -> dict[str, str]:
    verifier = provenance["verifier"]
    helpers = (verifier.get(role) for role in ("second_model", "detector", "matcher"))
    facts = {
        "Texts": provenance["answers_file"],
        "Photos": provenance["data"]["root"],
        "Checked by": ", ".join([provenance["model"]["name"], *filter(None, helpers)]),
        "Verifier": f"{verifier['name']}, which doubts a confidence of {verifier['threshold']:.3g} or less",
        "Weights": verifier.get("fitted", {}).get("on"),
    }
    return {label: text for label, text in facts.items() if text}


def write_checked_page(results: Results, pictures: Sequence[Picture], texts: Sequence[str], claims: Claims) -> None:
    """It takes the place of the general report, so `results.write()` comes first."""
    content = read_json(results.folder / "results.json")
    glossary, rate = Glossary(content), results.metrics["check/invented_rate"]
    objects = [claim for own in claims for claim in own]
    sentence = f"{counted(len(texts), 'text')} about {counted(rate['n'])}, with {counted(len(objects), 'object')}."
    if objects:
        sentence += (
            f" The estimated invented rate, in percent, is {interval('check/invented_rate', rate)}."
            f" Marked as doubtful: {counted(sum(claim.invented for claim in objects), 'object')}."
        )
    order = sorted(range(len(texts)), key=lambda row: _badness(claims[row]), reverse=True)
    cards = [
        {
            "row": row + 1,
            "name": pictures[row].path.name,
            "photo": thumbnail(pictures[row]),
            "pieces": pieces(texts[row], [(span, claim) for claim in claims[row] for span in claim.mentions]),
            "doubted": sorted((claim for claim in claims[row] if claim.invented), key=lambda claim: claim.confidence),
            "objects": len(claims[row]),
        }
        for row in order[:_SHOWN]
    ]
    write_page(
        results.folder / "report.html",
        "checked.html",
        title=f"Invented objects in {PurePath(results.provenance['answers_file']).name}",
        facts=_facts(results.provenance),
        sentence=sentence,
        tables={
            glossary.title(name): score_table(content, glossary, keys)
            for name, keys in by_group(results.metrics).items()
        },
        notes=results.notes,
        cards=cards,
        total=len(texts),
    )
