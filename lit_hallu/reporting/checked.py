"""The page that `check` writes, with the most doubtful texts first."""

import heapq
import itertools
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, TypeVar

from lit_hallu.claims import Claim, repair, text_confidence
from lit_hallu.data.pictures import Picture
from lit_hallu.files import read_json
from lit_hallu.reporting.examples import thumbnail
from lit_hallu.reporting.glossary import Glossary, by_group
from lit_hallu.reporting.numbers import counted, interval
from lit_hallu.reporting.report import write_page
from lit_hallu.reporting.results import Results
from lit_hallu.reporting.tables.scores import score_table

_SHOWN = 300

Mark = TypeVar("Mark")


def pieces(text: str, marks: Sequence[tuple[tuple[int, int], Mark]]) -> list[tuple[str, Mark | None]]:
    """The text in pieces, each with the first of the marks whose span covers it, if any does.

    >>> pieces("on a plate.", [((5, 10), "object"), ((0, 10), "position")])
    [('on a ', 'position'), ('plate', 'object'), ('.', None)]
    """
    owners = (next((mark for (start, end), mark in marks if start <= at < end), None) for at in range(len(text)))
    runs = itertools.groupby(zip(text, owners, strict=True), key=lambda pair: pair[1])
    return [("".join(character for character, _ in run), mark) for mark, run in runs]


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


def _card(row: int, picture: Picture, text: str, claims: Sequence[Claim]) -> dict[str, Any]:
    """Where claims overlap, the words show a doubted one, and else the shortest."""
    ordered = sorted(claims, key=lambda claim: (not claim.invented, claim.end - claim.start))
    return {
        "row": row,
        "name": picture.path.name,
        "photo": thumbnail(picture),
        "pieces": pieces(text, [(span, claim) for claim in ordered for span in claim.mentions]),
        "doubted": sorted((claim for claim in claims if claim.invented), key=lambda claim: claim.confidence),
        "claims": len(claims),
        "repaired": repair(text, claims),
    }


class CheckedPage:
    """Takes the checked texts one by one, and holds only the worst of them."""

    def __init__(self) -> None:
        self.texts = self.claims = self.doubted = 0
        self._worst: list[tuple[tuple[float, float, int], tuple[int, Picture, str, Sequence[Claim]]]] = []

    def add(self, row: int, picture: Picture, text: str, claims: Sequence[Claim]) -> None:
        """The worst text has the most false claims to be expected among its doubted ones. `row` counts from 1."""
        doubts = [max(1 - claim.confidence, 1e-6) for claim in claims if claim.invented]
        self.texts, self.claims, self.doubted = self.texts + 1, self.claims + len(claims), self.doubted + len(doubts)
        entry = (sum(doubts), -text_confidence(claims), -self.texts), (row, picture, text, claims)
        (heapq.heappush if len(self._worst) < _SHOWN else heapq.heappushpop)(self._worst, entry)

    def write(self, results: Results) -> None:
        """It takes the place of the general report, so `results.write()` comes first."""
        content = read_json(results.folder / "results.json")
        glossary, photos = Glossary(content), results.metrics["check/invented_rate"]["n"]
        sentence = f"{counted(self.texts, 'text')} about {counted(photos)}, with {counted(self.claims, 'claim')}."
        for key, what in {"check/false_rate": "false claims", "check/invented_rate": "invented objects"}.items():
            if (rate := results.metrics.get(key)) and rate["value"] is not None:
                sentence += f" The estimated percentage of {what} is {interval(key, rate)}."
        write_page(
            results.folder / "report.html",
            "checked.html",
            title=f"False claims in {PurePath(results.provenance['answers_file']).name}",
            facts=_facts(results.provenance) | {"Kinds of claim": ", ".join(results.provenance["kinds"])},
            sentence=f"{sentence} Marked as doubtful: {counted(self.doubted, 'claim')}.",
            tables={
                glossary.title(name): score_table(content, glossary, keys)
                for name, keys in by_group(results.metrics).items()
            },
            notes=results.notes,
            cards=[_card(*text) for _, text in sorted(self._worst, reverse=True)],
            total=self.texts,
        )
