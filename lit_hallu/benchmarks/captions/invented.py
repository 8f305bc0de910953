"""How much a set of texts invents, by a checker's confidences."""

from collections.abc import Sequence

from torch import Tensor

from lit_hallu.benchmarks.base import Outcome
from lit_hallu.checking.checker import Claim
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.data.pictures import Picture
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.objects.english.language import unread_note

DEFINITIONS = {
    "invented_rate": (
        "Estimated invented rate",
        "The percentage of the named objects that are not in their photos, by the checker's confidences.",
        "lower",
    ),
    "doubted": ("Doubted objects", "The percentage at or below the threshold. Some of them are there.", "lower"),
    "objects": ("Objects", "The mean number of distinct objects that a text names.", ""),
    "doubted_texts": ("Texts with a doubt", "The percentage of texts with a doubted object.", "lower"),
}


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
        doubted = sum(claim.invented for claim in own)
        expected = sum(1 - claim.confidence for claim in own) if verifier.is_probability else doubted
        counts.append([expected, doubted, len(own), bool(doubted), language is None])

    def scores(totals: Tensor) -> dict[str, Tensor]:
        expected, doubted, objects, doubted_texts, texts = totals.T
        return {
            "invented_rate": 100 * expected / objects,
            "doubted": 100 * doubted / objects,
            "objects": objects / texts,
            "doubted_texts": 100 * doubted_texts / texts,
        }

    records = [
        {"row": row, "image": str(picture.path), "word": c.word, "confidence": c.confidence, "invented": c.invented}
        for row, (picture, own) in enumerate(zip(pictures, claims, strict=True), 1)
        for c in own
    ]
    basis = (
        "The rate is a model's estimate. Its interval covers the choice of photos, and not the checker's own error."
        if verifier.is_probability
        else "These confidences are no fitted probabilities, so the invented rate is just the share that is doubted."
    )
    measurement = Measurement.of_counts([picture.key for picture in pictures], counts, scores)
    unread = unread_note(languages, [picture.path.name for picture in pictures])
    notes = (*verifier.notes(), basis, *[f"{unread}, and were not checked."] * bool(unread))
    return Outcome(records, [measurement], notes, (), "Checker", DEFINITIONS)
