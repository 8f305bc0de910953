"""What a scored audit writes and prints."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_hallu import __version__
from lit_hallu.auditing.labelling import Labelling
from lit_hallu.auditing.scores import AuditScores, Scores
from lit_hallu.auditing.sheet import Key
from lit_hallu.data.labels import CaptionLabels
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.files import file_digest, write_json
from lit_hallu.reporting.examples import thumbnail
from lit_hallu.reporting.numbers import counted, in_words, interval, number
from lit_hallu.reporting.report import where_to_look, write_page
from lit_hallu.reporting.tables.table import Cell, Column, Table

_WRITTEN = ("results.json", "report.html", "summary.csv")
_PHOTOS_SHOWN = 12
_MARKS = {"present": "true", "absent": "false"}


def _marked(text: str, labels: CaptionLabels) -> list[tuple[str, str]]:
    """A caption in pieces, each with its mark: true, false, or none."""
    spans = [(label.span(text), _MARKS.get(label.verdict or "", "")) for label in labels.objects or ()]
    pieces, at = [], 0
    for (start, end), mark in sorted((span, mark) for span, mark in spans if span):
        if start >= at:
            pieces += [(text[at:start], ""), (text[start:end], mark)]
            at = end
    return [*pieces, (text[at:], "")]


@dataclass(frozen=True)
class AuditResults:
    """`runs[name]` has a row's `metrics`, and their paired `change` from the reference row.

    As in other commands' results, `metrics` and `change` are the last row's, and `baseline` is the reference's.
    """

    folder: Path
    key: Key
    scores: AuditScores
    labellings: list[Labelling]
    judge: dict[str, Any] | None = None

    @property
    def runs(self) -> dict[str, dict[str, Scores]]:
        return self.scores.runs

    @property
    def _others(self) -> list[str]:
        return [name for name in self.runs if name != self.scores.reference]

    @property
    def _last(self) -> dict[str, Scores]:
        return self.runs[[self.scores.reference, *self._others][-1]]

    @property
    def metrics(self) -> Scores:
        return self._last["metrics"]

    @property
    def change(self) -> Scores:
        return self._last["change"]

    @property
    def baseline(self) -> Scores:
        return self.runs[self.scores.reference]["metrics"] if self._others else {}

    @property
    def notes(self) -> list[str]:
        return [*self.key.notes, *self.scores.notes]

    def _table(self) -> Table:
        def column(label: str, part: str, key: str, form: str = "z.1f", better: str = "", **more: Any) -> Column:
            cells = [Cell.of(run[part].get(f"invented/{key}"), part == "change" or key == "rate") for run in rows]
            return Column(label, cells, form, better, name=f"invented/{key}{' change' * (part == 'change')}", **more)

        def reading(key: str, better: str) -> Column:
            words = [in_words(run["change"].get(f"invented/{key}"), better) for run in rows]
            cells = [Cell(each or None, verdict=each) for each in words]
            return Column("Reading", cells, attached=True, name=f"invented/{key} reading")

        rows = list(self.runs.values())
        count = "z.1f" if any(len(each) > 1 for each in self.scores.labels.values()) else "z.0f"  # a mean of labellers
        columns = [
            column("Invented rate (%)", "metrics", "rate", better="lower"),
            column("Change", "change", "rate", "+z.1f", attached=True),
            reading("rate", "lower"),
            column("Present objects", "metrics", "present", count, "higher"),
            column("Change", "change", "present", f"+{count}", attached=True),
            reading("present", "higher"),
            column("Absent", "metrics", "absent", count),
            column("Unsure", "metrics", "unsure", count),
            column("Words", "metrics", "length"),
        ]
        return Table(list(self.runs), [each for each in columns if self._others or not each.attached])

    def _facts(self) -> dict[str, str]:
        photos = self.metrics["invented/rate"]["n"]
        facts = {"Scored": f"{counted(photos)}, {counted(len(self.scores.labels), 'distinct caption')}"}
        facts |= {"Changes": f"paired, from {self.scores.reference}"} if self._others else {}
        places = {str(each.source): place for place, each in enumerate(self.labellings, 1)}
        for place, each in enumerate(self.labellings, 1):
            label = f"Labels {place}" if len(places) > 1 else "Labels"
            facts[label] = f"{each.credit}: {counted(len(each.rows), 'caption')} in {each.source.name}"
        facts |= {"Judge": f"{self.judge['name']} at {self.judge['url']}"} if self.judge else {}
        for pair in self.scores.agreement:
            same, kappa, both, objects = pair["metrics"].values()
            facts[f"Agreement of {' and '.join(str(places[source]) for source in pair['labels'])}"] = (
                f"the same verdict on {interval('', same)} percent of the {objects['value']:.0f} objects that both list"
                + ("" if kappa["value"] is None else f" (Cohen's kappa {kappa['value']:.2f})")
                + f"; these are {number('', both)} percent of the objects that either lists"
            )
        return facts

    def _sentence(self) -> str:
        rates = {name: run["metrics"]["invented/rate"] for name, run in self.runs.items()}
        shares = [f"{number('', rate)}% in {name}" for name, rate in rates.items() if rate["value"] is not None]
        return f"Of the objects that the captions claim, the share not in the photo is {'; '.join(shares)}." * bool(
            shares
        )

    def _examples(self) -> list[dict[str, Any]]:
        labels = self.scores.labels
        examples: list[dict[str, Any]] = []
        for at, (image, captions) in enumerate(self.key.photos.items()):
            if len(examples) < _PHOTOS_SHOWN and any(
                labels[id_][0].count("absent") for id_ in captions.keys() & labels
            ):
                ids = {name: each[at] for name, each in self.key.runs.items()}
                marked = {name: _marked(captions[id_], labels[id_][0]) for name, id_ in ids.items()}
                examples.append(
                    {"name": image, "image": thumbnail(Picture(self.folder / "sheet" / image)), "captions": marked}
                )
        return examples

    def write(self) -> None:
        for each in self.labellings:
            if each.source.resolve() in [self.folder / name for name in _WRITTEN]:
                raise UserError(f"The scores would replace the labels in {each.source}. Give that file another name.")
        table = self._table()
        table.write_csv(self.folder / "summary.csv")
        page = {"facts": self._facts(), "sentence": self._sentence(), "notes": self.notes, "examples": self._examples()}
        write_page(self.folder / "report.html", "audit.html", title="Audit of invented objects", table=table, **page)
        labels = [
            {
                "file": str(each.source),
                "sha256": file_digest(each.source),
                "labeller": each.credit,
                "captions": len(each.rows),
            }
            for each in self.labellings
        ]
        provenance: dict[str, Any] = {
            "command": "audit",
            "versions": {"lit_hallu": __version__},
            "runs": self.key.sources,
        }
        provenance |= {"seed": self.key.seed, "labels": labels, "judge": self.judge}
        sections = {name: getattr(self, name) for name in ("metrics", "baseline", "change", "runs", "notes")}
        sections |= {name: getattr(self.scores, name) for name in ("reference", "agreement", "missing")}
        write_json(self.folder / "results.json", {"format": 1, **sections, "provenance": provenance})

    def __str__(self) -> str:
        facts = [f"{label}: {text}" for label, text in self._facts().items()]
        return "\n".join(["", self._table().text(), *facts, *self.notes, where_to_look(self.folder)])
