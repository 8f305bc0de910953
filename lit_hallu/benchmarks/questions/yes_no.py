"""What the benchmarks of yes/no questions share."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lit_hallu.benchmarks.base import Item
from lit_hallu.messages import Reply
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.metrics.ranking import auroc
from lit_hallu.metrics.yes_no import answer_counts, yes_no_scores

WORDS = {True: "yes", False: "no", None: None}
ONE_WORD = "Answer the question using a single word or phrase."
ACCURACY = ("Accuracy", "The percentage of questions answered rightly.", "higher")
UNPARSED = ("Unparsed", "The percentage of replies with no readable answer. They are wrong.", "lower")


def parser_note(title: str, ours: Sequence[object], official: Sequence[object], parser: str) -> str:
    differ = sum(one != other for one, other in zip(ours, official, strict=True))
    return (
        f"{title}: our parser and the official one differ on {differ} of {len(ours)} answers. "
        f"These scores use {'ours' if parser == 'ours' else 'the official one'}."
    )


def is_yes(item: Item) -> bool:
    return bool(item.facts["label"] == "yes")


def measure_yes_no(answered: Sequence[tuple[Item, Reply, bool | None]]) -> Measurement:
    """Each item with its reply, and what that was parsed as. There is an AUROC if the replies have margins."""
    counts = torch.tensor([answer_counts(parsed, is_yes(item)) for item, _, parsed in answered], dtype=torch.float64)
    labels, margins = (
        torch.tensor([is_yes(item) for item, _, _ in answered]),
        [reply.margin for _, reply, _ in answered],
    )

    def statistic(weights: Tensor) -> dict[str, Tensor]:
        ranked = (
            {} if None in margins else {"auroc": auroc(torch.tensor(margins, dtype=torch.float64), labels, weights)}
        )
        return yes_no_scores(weights @ counts) | ranked

    return Measurement([item.image for item, _, _ in answered], statistic)
