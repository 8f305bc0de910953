"""What a scored audit writes and prints."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lit_hallu import __version__
from lit_hallu.auditing.labelling import Labelling
from lit_hallu.auditing.scores import AuditScores, Scores
from lit_hallu.auditing.sheet import Key
from lit_hallu.claims import KINDS
from lit_hallu.data.labels import CaptionLabels, DetailLabel, ObjectLabel
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.files import file_digest, write_json
from lit_hallu.reporting.checked import pieces
from lit_hallu.reporting.examples import thumbnail
from lit_hallu.reporting.numbers import counted, in_words, interval, number
from lit_hallu.reporting.report import where_to_look, write_page
from lit_hallu.reporting.tables.table import Cell, Column, Table

_WRITTEN = ("results.json", "report.html", "summary.csv")
_PHOTOS_SHOWN = 12
_MARKS = {"present": "true", "absent": "false", "true": "true", "false": "false"}


def _marked(text: str, labels: CaptionLabels) -> list[tuple[str, str | None]]:
    """A caption in pieces, each with its mark: true, false, or none. Where labels overlap, a false one shows."""
    claims: list[ObjectLabel | DetailLabel] = [*(labels.objects or ()), *(labels.details or ())]
    marks = [(span, _MARKS[each.verdict]) for each in claims if each.verdict in _MARKS and (span := each.span(text))]
    return pieces(text, sorted(marks, key=lambda mark: mark[1] == "true"))


def _stacked(tables: dict[str, Table]) -> Table:
    """Tables with the same columns, one below the other. Each one's name stands before the names of its rows."""
    columns = [
        replace(alike[0], cells=[cell for column in alike for cell in column.cells])
        for alike in zip(*(table.columns for table in tables.values()), strict=True)
    ]
    return Table([f"{kind}: {name}" for kind, table in tables.items() for name in table.names], columns, corner="Kind")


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

    def _columns(self, key: str, label: str, better: str = "") -> list[Column]:
        """A score's column. Where one direction is `better`, its paired change and that change's reading follow."""
        is_rate, is_mean = "/rate" in key, any(len(each) > 1 for each in self.scores.labels.values())
        form = "z.1f" if is_rate or is_mean or key.endswith("length") else "z.0f"
        values, changes = ([run[part].get(key) for run in self.runs.values()] for part in ("metrics", "change"))
        readings = [Cell(words or None, verdict=words) for words in (in_words(change, better) for change in changes)]
        columns = [
            Column(label, [Cell.of(value, is_rate) for value in values], form, better, name=key),
            Column("Change", list(map(Cell.of, changes)), f"+{form}", attached=True, name=f"{key} change"),
            Column("Reading", readings, attached=True, name=f"{key} reading"),
        ]
        return columns if better and self._others else columns[:1]

    def _object_table(self) -> Table:
        columns = [
            *self._columns("invented/rate", "Invented rate (%)", "lower"),
            *self._columns("invented/present", "Present objects", "higher"),
            *self._columns("invented/absent", "Absent"),
            *self._columns("invented/unsure", "Unsure"),
            *self._columns("invented/length", "Words"),
        ]
        return Table(list(self.runs), columns)

    def _claim_tables(self) -> dict[str, Table]:
        """For all claims, and for each kind that is labelled. There are none without labels of details."""
        tables = {}
        for kind, suffix in {"all": "", **{kind: f"_{kind}" for kind in KINDS}}.items() if self.scores.detailed else ():
            if any(run["metrics"][f"false/rate{suffix}"]["value"] is not None for run in self.runs.values()):
                columns = [
                    *self._columns(f"false/rate{suffix}", "False rate (%)", "lower"),
                    *self._columns(f"false/true_claims{suffix}", "True claims", "higher"),
                    *self._columns(f"false/false_claims{suffix}", "False claims"),
                ]
                tables[kind] = Table(list(self.runs), columns)
        return tables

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
            between = " and ".join(str(places[source]) for source in pair["labels"])
            for name, scores in (("objects", pair["metrics"]), ("details", pair["details"])):
                if scores:
                    same, kappa, both, count = scores.values()
                    facts[f"Agreement of {between}{' on details' * (name == 'details')}"] = (
                        f"the same verdict on {interval('', same)} percent of the {count['value']:.0f} {name} that both"
                        + (" list" if kappa["value"] is None else f" list (Cohen's kappa {kappa['value']:.2f})")
                        + f"; these are {number('', both)} percent of the {name} that either lists"
                    )
        return facts

    def _sentence(self) -> str:
        openings = {
            "invented/rate": "Of the objects that the captions claim, the share not in the photo is",
            "false/rate": "Of their claims of every kind, the share that is false is",
        }
        sentences = []
        for key, opening in openings.items():
            rates = {name: run["metrics"][key] for name, run in self.runs.items() if key in run["metrics"]}
            if shares := [
                f"{number('', rate)}% in {name}" for name, rate in rates.items() if rate["value"] is not None
            ]:
                sentences.append(f"{opening} {'; '.join(shares)}.")
        return " ".join(sentences)

    def _examples(self) -> list[dict[str, Any]]:
        labels = self.scores.labels | self.scores.detailed
        examples: list[dict[str, Any]] = []
        for at, (image, captions) in enumerate(self.key.photos.items()):
            if len(examples) < _PHOTOS_SHOWN and captions.keys() <= labels.keys():
                ids = {name: each[at] for name, each in self.key.runs.items()}
                marked = {name: _marked(captions[id_], labels[id_][0]) for name, id_ in ids.items()}
                if any(mark == "false" for caption in marked.values() for _, mark in caption):
                    photo = thumbnail(Picture(self.folder / "sheet" / image))
                    examples.append({"name": image, "image": photo, "captions": marked})
        return examples

    def write(self) -> None:
        for each in self.labellings:
            if each.source.resolve() in [self.folder / name for name in _WRITTEN]:
                raise UserError(f"The scores would replace the labels in {each.source}. Give that file another name.")
        table, by_kind = self._object_table(), self._claim_tables()
        columns = [column for each in (table, *by_kind.values()) for column in each.columns]
        replace(table, columns=columns).write_csv(self.folder / "summary.csv")
        tables = {"objects": table, "claims": by_kind.pop("all", None), "kinds": _stacked(by_kind)}
        page = {"facts": self._facts(), "sentence": self._sentence(), "notes": self.notes, "examples": self._examples()}
        title = f"Audit of {'false claims' if by_kind else 'invented objects'}"
        write_page(self.folder / "report.html", "audit.html", title=title, tables=tables, **page)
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
        tables = [self._object_table(), *list(self._claim_tables().values())[:1]]
        return "\n".join(["", *(table.text() for table in tables), *facts, *self.notes, where_to_look(self.folder)])
