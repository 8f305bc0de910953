"""Each run's invented rate and false rate, and how far two labellers agree. Intervals resample photos."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from torch import Tensor

from lit_hallu.auditing.labelling import Labelling, copies
from lit_hallu.auditing.sheet import Key
from lit_hallu.claims import DETAILS, KINDS
from lit_hallu.data.labels import DETAIL_VERDICTS, VERDICTS, CaptionLabels, plain_word
from lit_hallu.errors import UserError, some
from lit_hallu.metrics.intervals import Estimate, Measurement

Scores = dict[str, Estimate]


def invented_scores(totals: Tensor) -> dict[str, Tensor]:
    """The invented rate is absent / (absent + present), in percent, pooled over captions."""
    present, absent, unsure, words, captions = totals.unbind(-1)
    return {
        "invented/rate": 100 * absent / (absent + present),
        "invented/present": present,
        "invented/absent": absent,
        "invented/unsure": unsure,
        "invented/length": words / captions,
    }


def false_scores(totals: Tensor) -> dict[str, Tensor]:
    """The false rate is false / (false + true) claims, in percent, pooled over captions; in all, and for each kind.

    `totals` holds the true and the false claims of each of `KINDS` in turn.
    """
    by_kind = totals.unflatten(1, (len(KINDS), 2))
    scores = {}
    for suffix, counts in {"": by_kind.sum(1), **{f"_{kind}": by_kind[:, at] for at, kind in enumerate(KINDS)}}.items():
        true, false = counts.unbind(-1)
        scores[f"false/rate{suffix}"] = 100 * false / (false + true)
        scores |= {f"false/true_claims{suffix}": true, f"false/false_claims{suffix}": false}
    return scores


def _object_counts(row: CaptionLabels, text: str) -> list[int]:
    return [*map(row.count, VERDICTS), len(text.split()), 1]


def _claim_counts(row: CaptionLabels, _: str) -> list[int]:
    details = [(label.kind, label.verdict) for label in row.details or ()]
    of_details = map(details.count, itertools.product(DETAILS, ("true", "false")))
    return [row.count("present"), row.count("absent"), *of_details]


def agreement_scores(totals: Tensor, counted: str) -> dict[str, Tensor]:
    """`totals` holds the 3 x 3 table of two labellers' verdicts, and then the claims that only one listed."""
    table, listed_once = totals[:, :-1].unflatten(1, (len(VERDICTS), -1)), totals[:, -1]
    both = table.sum((1, 2))
    same = table.diagonal(dim1=1, dim2=2).sum(1) / both
    by_chance = (table.sum(1) * table.sum(2)).sum(1) / both**2
    return {
        "agreement/same_verdict": 100 * same,
        "agreement/kappa": (same - by_chance) / (1 - by_chance),
        "agreement/listed_by_both": 100 * both / (both + listed_once),
        f"agreement/{counted}": both,
    }


def _verdicts(labelling: Labelling, texts: dict[str, str], counted: str) -> dict[Hashable, str | None]:
    """On one photo's objects, each once however many captions name it; or on its details, known by their places."""
    rows = {id_: labelling.rows[id_] for id_ in texts}
    if counted == "objects":
        return {plain_word(label.word): label.verdict for row in rows.values() for label in row.objects or ()}
    return {(id_, label.span(texts[id_])): label.verdict for id_, row in rows.items() for label in row.details or ()}


def _agreement(key: Key, first: Labelling, second: Labelling, counted: str) -> Scores:
    """`counted` is "objects" or "details"."""
    tables = {}
    for image, captions in key.photos.items():
        if texts := {id_: text for id_, text in captions.items() if id_ in first.rows and id_ in second.rows}:
            one, other = _verdicts(first, texts, counted), _verdicts(second, texts, counted)
            pairs: list[tuple[Any, ...]] = [(one[claim], other[claim]) for claim in one.keys() & other.keys()]
            cells = map(pairs.count, itertools.product(VERDICTS if counted == "objects" else DETAIL_VERDICTS, repeat=2))
            tables[key.names[image]] = [*cells, len(one.keys() ^ other.keys())]
    scores = partial(agreement_scores, counted=counted)
    return Measurement.of_counts(list(tables), list(tables.values()), scores).estimates() if tables else {}


def _labels_by_caption(key: Key, labellings: Sequence[Labelling]) -> tuple[dict[str, list[CaptionLabels]], list[str]]:
    """The labels of the photos whose captions all have some, and the photos that no one file covers."""
    labels: dict[str, list[CaptionLabels]] = {}
    pieced = []
    for image, captions in key.photos.items():
        # A labeller who did only some of a photo's captions would weigh on some of the runs alone.
        whole = [each for each in labellings if captions.keys() <= each.rows.keys()]
        given = {id_: [each.rows[id_] for each in whole or labellings if id_ in each.rows] for id_ in captions}
        if all(given.values()):
            labels |= given
            pieced += [] if whole else [image]
    return labels, pieced


def _measure(
    key: Key,
    ids: Sequence[str],
    labels: dict[str, list[CaptionLabels]],
    count: Callable[[CaptionLabels, str], list[int]],
    scores: Callable[[Tensor], dict[str, Tensor]],
) -> Measurement:
    """`ids` has one run's caption for each photo. `count` takes a caption's labels and text, and `scores` the sums."""
    counts = {
        key.names[image]: list(map(fmean, zip(*(count(row, captions[id_]) for row in labels[id_]), strict=True)))
        for (image, captions), id_ in zip(key.photos.items(), ids, strict=True)
        if id_ in labels
    }
    return Measurement.of_counts(list(counts), list(counts.values()), scores)


@dataclass(frozen=True)
class AuditScores:
    runs: dict[str, dict[str, Scores]]  # a row's name -> its `metrics`, and their paired `change` from `reference`
    reference: str
    agreement: list[dict[str, Any]]
    labels: dict[str, list[CaptionLabels]]  # of the captions that were scored, by id
    detailed: dict[str, list[CaptionLabels]]  # of those among them that enter the false rate
    missing: list[str]
    notes: list[str]


def score_labels(key: Key, labellings: Sequence[Labelling], reference: str | None = None) -> AuditScores:
    """All runs are scored on the same photos. A caption that several files label gets the mean of their counts."""
    reference = reference or next(iter(key.runs))
    texts = {id_: text for captions in key.photos.values() for id_, text in captions.items()}
    times = {id_: sum(id_ in each.rows for each in labellings) for id_ in texts}
    missing, doubled = [id_ for id_ in texts if not times[id_]], [id_ for id_ in texts if times[id_] > 1]
    labels, pieced = _labels_by_caption(key, labellings)
    if not labels:
        raise UserError(f"No photo has all its captions labelled. Missing or unfinished are {some(missing, 20)}.")
    with_details = [each.with_details() for each in labellings]
    detailed, _ = _labels_by_caption(key, with_details)
    groups = [(labels, _object_counts, invented_scores), *[(detailed, _claim_counts, false_scores)] * bool(detailed)]
    measured = {name: [_measure(key, ids, *group) for group in groups] for name, ids in key.runs.items()}
    runs: dict[str, dict[str, Scores]] = {name: {"metrics": {}, "change": {}} for name in key.runs}
    for name, run in runs.items():
        for own, other in zip(measured[name], measured[reference], strict=True):
            run["metrics"] |= own.estimates()
            run["change"] |= {} if name == reference else own.minus(other).estimates()
    agreement = [
        {"labels": [str(first.source), str(second.source)], "metrics": scores}
        | {"details": _agreement(key, first.with_details(), second.with_details(), "details")}
        for first, second in itertools.combinations(labellings, 2)
        if (scores := _agreement(key, first, second, "objects"))
    ]

    notes = [note for each in labellings for note in each.notes] + copies(labellings)
    if missing:
        notes.append(
            f"Labels are missing or unfinished for {len(missing)} captions ({some(missing, 20)}), so all runs are "
            f"scored on {len(measured[reference][0].images)} of the {len(key.photos)} photos."
        )
    if any(label.verdict for rows in labels.values() for row in rows for label in row.details or ()) and (
        undetailed := [id_ for id_ in labels if not any(id_ in each.rows for each in with_details)]
    ):
        photos = sum(captions.keys() <= detailed.keys() for captions in key.photos.values())
        notes.append(
            f"Details are missing or unfinished for {len(undetailed)} captions ({some(undetailed, 20)}), so the false "
            f"rates are of {photos} of the {len(key.photos)} photos."
        )
    if doubled:
        which = (
            "Every caption is" if len(doubled) == len(texts) else f"{len(doubled)} captions ({some(doubled, 20)}) are"
        )
        notes.append(
            f"{which} labelled in more than one file. Counts are the mean of the files that have the whole photo."
        )
    if pieced:
        notes.append(f"The captions of {len(pieced)} photos ({some(pieced)}) are split among files.")
    for name, ids in key.runs.items():
        if empty := sum(not texts[id_] for id_ in ids if id_ in labels):
            notes.append(f"{name} has {empty} empty captions, refusals or replies that ended while thinking.")
    return AuditScores(runs, reference, agreement, labels, detailed, missing, notes)
