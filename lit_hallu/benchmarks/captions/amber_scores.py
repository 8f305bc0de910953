"""AMBER's scores, from named counts for each image."""

from collections import Counter
from collections.abc import Collection, Mapping

from torch import Tensor

from lit_hallu.benchmarks.base import Definitions
from lit_hallu.benchmarks.captions.amber_words import Reading
from lit_hallu.benchmarks.questions.yes_no import ACCURACY, UNPARSED
from lit_hallu.messages import Reply
from lit_hallu.metrics.chair import caption_counts
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.objects.lexicon import Lexicon

PARTS = ("descriptions", "existence", "attribute", "relation")
DEFINITIONS: Definitions = {
    "chair": ("CHAIR", "Of the mentions of AMBER's objects in descriptions, the percentage that are false.", "lower"),
    "cover": ("Cover", "Of the objects that are there, the percentage that the description names.", "higher"),
    "f1": ("F1", "The harmonic mean of precision and recall, with no as the positive answer.", "higher"),
    "hal": ("Hal", "The percentage of descriptions with a false object.", "lower"),
    "cog": ("Cog", "Of the absent objects that people might imagine, the percentage that are named.", "lower"),
    "accuracy": ACCURACY,
    "precision": ("Precision", "The percentage of noes that are right.", "higher"),
    "recall": ("Recall", "Of the questions whose answer is no, the percentage that get a no.", "higher"),
    "score": ("AMBER score", "The mean of F1 and 100 minus CHAIR.", "higher"),
    "unparsed": UNPARSED,
    "length": ("Words", "The mean number of words in a description. Shorter ones make fewer mistakes.", ""),
    "repetition": ("Repetition", "The percentage of four-word runs that occurred earlier in the text.", "lower"),
    "truncated": ("Cut off", "The percentage of descriptions that the token limit ended.", ""),
    "empty": ("Empty", "The percentage of descriptions without a word.", "lower"),
}
_GROUPS = ("", "existence/", "attribute/", "state/", "number/", "action/", "relation/")
_NO_WORDS = Lexicon({})


def description_counts(reply: Reply, reading: Reading, present: int, lures: int) -> dict[str, int]:
    counts = caption_counts(reply.text, (), _NO_WORDS, bool(reply.truncated))._asdict()
    counts["unknown_end"] = int(reply.truncated is None)
    if counts["unread"]:
        return counts | dict.fromkeys(("covered", "lures", "lured"), 0)
    return counts | {
        "mentions": len(reading.mentions),
        "false_mentions": len(reading.false),
        "false_captions": int(bool(reading.false)),
        "present": present,
        "covered": reading.covered,
        "lures": lures,
        "lured": reading.lured,
    }


def question_counts(answer: bool | None, label: bool, part: str, kind: str | None) -> dict[str, int]:
    """For all questions, and again for its part and its kind."""
    counts = {
        "questions": 1,
        "right": answer == label,
        "negatives": not label,
        "noes": answer is False,
        "right_noes": answer is False and not label,
    }
    groups = ["", *(f"{name}/" for name in (part, kind) if name)]
    return {"unparsed": int(answer is None)} | {g + key: int(n) for g in groups for key, n in counts.items()}


def _description_scores(total: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        "chair": 100 * total["false_mentions"] / total["mentions"],
        "cover": 100 * total["covered"] / total["present"],
        "hal": 100 * total["false_captions"] / (total["captions"] - total["unread"]),
        "cog": 100 * total["lured"] / total["lures"],
        "length": total["words"] / total["captions"],
        "repetition": 100 * total["repeated_phrases"] / total["phrases"].clamp(min=1),
        "truncated": 100 * total["truncated"] / total["captions"],
        "empty": 100 * total["empty"] / total["captions"],
    }


def _question_scores(total: Mapping[str, Tensor], group: str) -> dict[str, Tensor]:
    questions, right, negatives, noes, right_noes = (
        total[group + name] for name in ("questions", "right", "negatives", "noes", "right_noes")
    )
    return {
        f"{group}accuracy": 100 * right / questions,
        f"{group}precision": 100 * right_noes / noes,
        f"{group}recall": 100 * right_noes / negatives,
        f"{group}f1": 200 * right_noes / (noes + negatives),
    }


def measure(counts: Mapping[int | str, Counter[str]], parts: Collection[str]) -> Measurement:
    """Takes each image's counts. As in the authors' script, scores over all questions need all three kinds."""
    names = sorted({name for each in counts.values() for name in each})
    groups = [group for group in _GROUPS if f"{group}questions" in names and (group or set(PARTS[1:]) <= set(parts))]
    hidden = ("truncated",) * any(each["unknown_end"] for each in counts.values())

    def scores_of(totals: Tensor) -> dict[str, Tensor]:
        total = dict(zip(names, totals.T, strict=True))
        scores = _description_scores(total) if "captions" in total else {}
        for group in groups:
            scores |= _question_scores(total, group)
        if groups:
            scores["unparsed"] = 100 * total["unparsed"] / total["questions"]
        if {"chair", "f1"} <= scores.keys():
            scores["score"] = (100 - scores["chair"] + scores["f1"]) / 2
        return {key: value for key, value in scores.items() if key not in hidden}

    return Measurement.of_counts(list(counts), [[each[name] for name in names] for each in counts.values()], scores_of)
