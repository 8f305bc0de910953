"""What the benchmarks of yes/no questions share: reading the replies, and measuring them."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import torch

from lit_hallu import metrics
from lit_hallu.benchmarks.base import Benchmark, Item, Outcome, Record
from lit_hallu.messages import Reply
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.metrics.ranking import auroc
from lit_hallu.objects.answers import parse_yes_no

WORDS = {True: "yes", False: "no", None: None}
ONE_WORD = "Answer the question using a single word or phrase."

Parser = Literal["ours", "official"]


def is_yes(item: Item) -> bool:
    return bool(item.facts["label"] == "yes")


class Answer(NamedTuple):
    """A question, and what its reply was read as: True for yes, False for no, and None for neither."""

    item: Item
    said: bool | None
    margin: float | None = None  # the logit of Yes minus that of No


def measure_yes_no(answers: Sequence[Answer]) -> Measurement:
    """The scores of `YesNo`, and `auroc` if every answer has a margin."""
    images, labels = [each.item.image for each in answers], [is_yes(each.item) for each in answers]
    metric = metrics.YesNo()
    metric.update([each.said for each in answers], labels)
    if any(each.margin is None for each in answers):
        return metric.measurement(images)
    margins, truth = torch.tensor([each.margin for each in answers], dtype=torch.float64), torch.tensor(labels)
    ranking = Measurement(images, lambda weights: {"auroc": auroc(margins, truth, weights)})
    return Measurement.join(metric.measurement(images), ranking)


class YesNoBenchmark(Benchmark):
    """A benchmark whose items have the fact `label`, "yes" or "no". A subclass gives `load` and `measure`.

    Where the authors read replies by a rule of their own, the subclass sets `official_rule` and has the option
    `parser`, which chooses between that rule and ours.
    """

    official_rule: ClassVar[Callable[[str], bool | None] | None] = None
    parser: Parser = "ours"

    def asks_presence(self, item: Item) -> bool:
        """Whether the question is about an object's presence, which "There is no dog" answers."""
        return True

    def read(self, item: Item, reply: Reply, parser: Parser) -> Answer:
        rule = type(self).official_rule
        if parser == "official" and rule:
            return Answer(item, None if reply.details.get("no_answer") else rule(reply.text), reply.margin)
        return Answer(item, parse_yes_no(reply.text, self.asks_presence(item), item.prompt), reply.margin)

    def read_all(self, items: Sequence[Item], replies: Sequence[Reply]) -> tuple[list[Answer], list[Record], list[str]]:
        """The answers by the chosen parser, the fields for their records, and a note on where the parsers differ."""
        ours = [self.read(item, reply, "ours") for item, reply in zip(items, replies, strict=True)]
        if not (type(self).official_rule and items):
            return ours, [{"parsed": WORDS[answer.said]} for answer in ours], []
        official = [self.read(item, reply, "official") for item, reply in zip(items, replies, strict=True)]
        differ = sum(one.said != other.said for one, other in zip(ours, official, strict=True))
        note = (
            f"{self.title}: our parser and the official one differ on {differ} of {len(ours)} answers. "
            f"These scores use {'ours' if self.parser == 'ours' else 'the official one'}."
        )
        return ours if self.parser == "ours" else official, list(map(self.parsed_fields, ours, official)), [note]

    def parsed_fields(self, ours: Answer, official: Answer) -> Record:
        return {"parsed": WORDS[(ours if self.parser == "ours" else official).said]}

    def measure(self, answers: Sequence[Answer]) -> tuple[list[Measurement], list[str]]:
        """The scores of an answer to each item, and the notes on them."""
        raise NotImplementedError

    def score(self, replies: Sequence[Reply]) -> Outcome:
        answers, verdicts, parser_notes = self.read_all(self.items, replies)
        measurements, notes = self.measure(answers)
        return self.outcome(replies, verdicts, measurements, *parser_notes, *notes)

    def describe_items(self) -> dict[str, Any]:
        return super().describe_items() | ({"parser": self.parser} if type(self).official_rule else {})
