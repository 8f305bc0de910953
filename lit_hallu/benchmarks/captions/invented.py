"""How much a set of texts invents, by a checker's confidences."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from lit_hallu.benchmarks.base import Outcome
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.claims import Claim
from lit_hallu.data.pictures import Picture
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.objects.english.language import unread_note

DEFINITIONS = {
    "false_rate": (
        "Estimated false rate",
        "The percentage of all claims that are false, by the checker's confidences.",
        "lower",
    ),
    "claims": ("Claims", "The mean number of distinct claims, of every kind, that a text makes.", ""),
    "invented_rate": (
        "Estimated invented rate",
        "The percentage of the named objects that are not in their photos, by the checker's confidences.",
        "lower",
    ),
    "doubted": ("Doubted objects", "The percentage at or below the threshold. Some of them are there.", "lower"),
    "objects": ("Objects", "The mean number of distinct objects that a text names.", ""),
    "doubted_texts": ("Texts with a doubt", "The percentage of texts with a doubted object.", "lower"),
}


def text_counts(claims: Sequence[Claim], read: bool = True) -> list[float]:
    """What one text adds to the totals from which `scores_of` computes the scores."""
    objects = [claim for claim in claims if claim.names_object]
    doubted = sum(claim.invented for claim in objects)
    of_objects = [sum(claim.risk for claim in objects), doubted, len(objects), bool(doubted)]
    of_all = [sum(claim.weight * claim.risk for claim in claims), sum(claim.weight for claim in claims), len(claims)]
    return [*of_objects, *of_all, read]


def scores_of(totals: Tensor, details: bool) -> dict[str, Tensor]:
    """`totals` is (draws, counts): sums of `text_counts`."""
    absent, doubted, objects, doubted_texts, false, counted, claims, texts = totals.T
    scores = {"false_rate": 100 * false / counted, "claims": claims / texts} if details else {}
    return scores | {
        "invented_rate": 100 * absent / objects,
        "doubted": 100 * doubted / objects,
        "objects": objects / texts,
        "doubted_texts": 100 * doubted_texts / texts,
    }


def rate_notes(verifier: Verifier, details: bool = False) -> list[str]:
    """What a reader of the rates must know."""
    basis = (
        "The rate is a model's estimate. Its interval covers the choice of photos, and not the checker's own error."
        if verifier.is_probability
        else "These confidences are no fitted probabilities, so the invented rate is just the share that is doubted."
    )
    notes, of_details = verifier.notes(), verifier.for_details() if details else None
    on_details = [note for note in of_details.notes() if note not in notes] if of_details else []
    return [*notes, *(f"For details: {note}" for note in on_details), basis]


def invented_outcome(
    pictures: Sequence[Picture],
    claims: Sequence[Sequence[Claim]],
    verifier: Verifier,
    languages: Sequence[str | None] = (),
) -> Outcome:
    """Where confidences are probabilities, the rate is the mean of their complements, and needs no threshold.

    `languages` are those of `Extractor.unknown_languages`: a text that has one was not read, and enters no score.
    """
    counts, languages = [], languages or [None] * len(claims)
    for own, language in zip(claims, languages, strict=True):
        counts.append(text_counts(own, read=language is None))
    records = [
        {
            "row": row,
            "image": str(picture.path),
            "kind": c.kind,
            "word": c.word,
            "confidence": c.confidence,
            "invented": c.invented,
        }
        for row, (picture, own) in enumerate(zip(pictures, claims, strict=True), 1)
        for c in own
    ]
    measurement = Measurement.of_counts(
        [picture.key for picture in pictures], counts, partial(scores_of, details=False)
    )
    unread = unread_note(languages, [picture.path.name for picture in pictures])
    notes = (*rate_notes(verifier), *[f"{unread}, and were not checked."] * bool(unread))
    return Outcome(records, [measurement], notes, (), "Checker", DEFINITIONS)
