"""The torchmetrics classes, from which the benchmarks take their yes/no and CHAIR scores."""

from collections.abc import Collection, Hashable, Sequence
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from lit_hallu.metrics.chair import CaptionCounts, caption_counts, chair_scores
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.metrics.ranking import auroc
from lit_hallu.metrics.yes_no import AnswerCounts, answer_counts, yes_no_scores
from lit_hallu.objects.answers import parse_yes_no
from lit_hallu.objects.lexicon import BUILTIN, Lexicon
from lit_hallu.objects.replies import unfinished_thoughts

Answers = Sequence[str | bool | None] | Tensor


class CountingMetric(Metric):
    """A metric whose scores are formulas over summed counts. It keeps each item's counts, for the bootstrap.

    `compute` gives a dict of all scores or, in a subclass that sets `key`, that one score.
    """

    is_differentiable = False
    full_state_update = False
    key: ClassVar[str | None] = None
    width: ClassVar[int]  # the number of counts of one item
    counts: list[Tensor]  # flat, since torchmetrics sends a flat empty tensor for a rank without items

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("counts", [], dist_reduce_fx="cat")

    @staticmethod
    def scores(counts: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def add(self, rows: Sequence[Sequence[int]]) -> None:
        """Takes each item's counts. A benchmark with a rule of its own for counting calls this, and not `update`."""
        self.counts.append(torch.tensor(rows, dtype=torch.float32, device=self.device).flatten())

    def _rows(self) -> Tensor:
        return (dim_zero_cat(self.counts) if len(self.counts) else torch.zeros(0)).view(-1, self.width)

    def compute(self) -> Any:
        scores = self.scores(self._rows().sum(0))
        return scores[self.key] if self.key else scores

    def measurement(self, images: Sequence[Hashable]) -> Measurement:
        """All scores of this process's items, ready to be resampled. `images` has each item's image."""
        return Measurement.of_counts(images, self._rows().cpu(), self.scores)


def _verdicts(answers: Answers) -> list[bool | None]:
    values = answers.tolist() if isinstance(answers, Tensor) else list(answers)
    if any(not isinstance(value, str) and value not in (None, 0, 1) for value in values):
        raise ValueError("Answers and labels must be text, booleans, or 0 and 1.")
    return [parse_yes_no(v) if isinstance(v, str) else None if v is None else bool(v) for v in values]


def _labels(labels: Answers) -> list[bool]:
    parsed = _verdicts(labels)
    if None in parsed:
        raise ValueError(f"Label {parsed.index(None)} is neither yes nor no.")
    return [bool(label) for label in parsed]


class YesNo(CountingMetric):
    """All yes/no scores at once. Yes is the positive class, and an answer that says neither is wrong.

    `update` takes the answers and the labels, as text or as booleans.

    Args:
        kwargs: Those of `torchmetrics.Metric`.

    >>> scores = YesNo()(["Yes.", "There is no dog.", "maybe", "Yes"], ["yes", "no", "no", "no"])
    >>> {key: round(float(scores[key])) for key in ("accuracy", "tnr", "pbo", "unparsed")}
    {'accuracy': 50, 'tnr': 33, 'pbo': 0, 'unparsed': 25}
    """

    width = len(AnswerCounts._fields)
    scores = staticmethod(yes_no_scores)

    def update(self, answers: Answers, labels: Answers) -> None:
        self.add([answer_counts(*both) for both in zip(_verdicts(answers), _labels(labels), strict=True)])


class Accuracy(YesNo):
    """100 * right answers / all answers.

    >>> float(Accuracy()(["Yes.", "There is no dog."], ["no", "no"]))
    50.0
    """

    key = "accuracy"
    higher_is_better = True


class Precision(YesNo):
    """100 * right yeses / all yeses.

    >>> float(Precision()(["Yes", "Yes", "No"], ["yes", "no", "yes"]))
    50.0
    """

    key = "precision"
    higher_is_better = True


class Recall(YesNo):
    """100 * right yeses / questions whose label is yes.

    >>> float(Recall()(["Yes", "maybe"], ["yes", "yes"]))
    50.0
    """

    key = "recall"
    higher_is_better = True


class F1(YesNo):
    """2 * precision * recall / (precision + recall).

    >>> float(F1()(["Yes", "Yes", "Yes", "No"], ["yes", "no", "no", "no"]))
    50.0
    """

    key = "f1"
    higher_is_better = True


class TNR(YesNo):
    """True negative rate: 100 * right noes / questions whose label is no.

    >>> float(TNR()(["Yes.", "There is no dog."], ["no", "no"]))
    50.0
    """

    key = "tnr"
    higher_is_better = True


class PBO(YesNo):
    """Prediction balance offset: 100 * yeses / all answers - 50. Zero is best.

    >>> float(PBO()(["Yes", "Yes", "Yes", "No"], ["yes", "no", "no", "no"]))
    25.0
    """

    key = "pbo"


class AUROC(Metric):
    """The area under the ROC curve of the Yes/No margin, in percent. `update` takes margins and labels.

    Args:
        kwargs: Those of `torchmetrics.Metric`.

    >>> float(AUROC()([3.0, -1.0, 0.5, 1.0], ["yes", "no", "yes", "no"]))
    75.0
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = False
    margins: list[Tensor]
    labels: list[Tensor]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("margins", [], dist_reduce_fx="cat")
        self.add_state("labels", [], dist_reduce_fx="cat")

    def update(self, margins: Sequence[float] | Tensor, labels: Answers) -> None:
        if len(margins) != len(labels):
            raise ValueError(f"{len(margins)} margins came with {len(labels)} labels.")
        self.margins.append(torch.as_tensor(margins, dtype=torch.float32, device=self.device))
        self.labels.append(torch.tensor(_labels(labels), dtype=torch.float32, device=self.device))

    def compute(self) -> Tensor:
        return auroc(dim_zero_cat(self.margins), dim_zero_cat(self.labels).bool())


class Chair(CountingMetric):
    """All caption scores at once, from captions and the classes that are truly in each image.

    Args:
        lexicon: The word list, which maps words to classes. The default is the built-in one for COCO.
        kwargs: Those of `torchmetrics.Metric`.

    >>> scores = Chair()(["A man and his dog on a sofa.", "Two cats."], [{"person", "dog"}, {"cat"}])
    >>> float(scores["chair_s"]), float(scores["chair_i"]), float(scores["recall"])
    (50.0, 25.0, 100.0)
    """

    width = len(CaptionCounts._fields)
    scores = staticmethod(chair_scores)

    def __init__(self, lexicon: Lexicon | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.lexicon = lexicon or Lexicon.read(BUILTIN)

    def update(
        self,
        captions: Sequence[str],
        truths: Sequence[Collection[str]],
        truncated: Sequence[bool] | None = None,
        unknown: Sequence[Collection[str]] | None = None,
    ) -> None:
        """Adds captions, each with the classes in its image.

        `truncated` says whether the token limit ended a caption. `unknown` gives the classes that nobody checked in
        its image, whose mentions are neither true nor false.
        """
        truncated = [False] * len(captions) if truncated is None else truncated
        unknown = [()] * len(captions) if unknown is None else unknown
        if isinstance(captions, str) or any(isinstance(names, str) for names in (*truths, *unknown)):
            raise ValueError("Give a list of captions, and for each a collection of class names.")
        name_of, unfinished = cache(self.lexicon.name_of), unfinished_thoughts(captions)
        truncated = [cut or caption in unfinished for caption, cut in zip(captions, truncated, strict=True)]
        captions = ["" if caption in unfinished else caption for caption in captions]
        self.add(
            [
                caption_counts(caption, set(map(name_of, truth)), self.lexicon, cut, set(map(name_of, unchecked)))
                for caption, truth, cut, unchecked in zip(captions, truths, truncated, unknown, strict=True)
            ]
        )


class ChairS(Chair):
    """CHAIR_S: 100 * captions that mention an absent object / all captions.

    >>> float(ChairS()(["A dog.", "A cat."], [{"dog"}, {"dog"}]))
    50.0
    """

    key = "chair_s"
    higher_is_better = False


class ChairI(Chair):
    """CHAIR_I: 100 * mentions of absent objects / all mentions. A repeated mention counts again.

    >>> float(ChairI()(["A dog, a dog and a cat by a bus."], [{"dog"}]))
    50.0
    """

    key = "chair_i"
    higher_is_better = False


class ObjectPrecision(Chair):
    """100 * named classes that are present / named classes. A class counts once, so this is not 100 - CHAIR_I.

    >>> float(ObjectPrecision()(["A dog, a dog and a cat."], [{"dog"}]))
    50.0
    """

    key = "precision"
    higher_is_better = True


class ObjectRecall(Chair):
    """100 * present classes that are named / present classes.

    >>> float(ObjectRecall()(["A dog."], [{"dog", "cat"}]))
    50.0
    """

    key = "recall"
    higher_is_better = True


class ObjectF1(Chair):
    """2 * precision * recall / (precision + recall), of the classes.

    >>> float(ObjectF1()(["A dog, a dog and a cat by a bus."], [{"dog"}]))
    50.0
    """

    key = "f1"
    higher_is_better = True


class CaptionLength(Chair):
    """Words / captions.

    >>> float(CaptionLength()(["A dog sleeps."], [{"dog"}]))
    3.0
    """

    key = "length"


class Repetition(Chair):
    """100 * runs of four words that already occurred in their caption / all such runs.

    >>> float(Repetition()(["go go go go go"], [[]]))
    50.0
    """

    key = "repetition"
    higher_is_better = False
