"""Does the model favour absent objects that usually come with the present ones? (Obliviate, Figure 3)"""

from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor

from lit_hallu.backbone import Backbone, Head
from lit_hallu.data.photos import PhotoId
from lit_hallu.messages import Exchange
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.probing.findings import Findings, rows
from lit_hallu.probing.scoring import means

_EDGES = torch.tensor([0.02, 0.05, 0.1, 0.2])
_BINS = ("0-2%", "2-5%", "5-10%", "10-20%", "20-100%")


def _presence(truths: Sequence[Collection[str]], classes: Sequence[str]) -> Tensor:
    return torch.tensor([[name in truth for name in classes] for truth in truths], dtype=torch.float64)


def cooccurrence_rates(training: Tensor, present: Tensor) -> Tensor:
    """(images, classes): P(class | a present object) in the training photos, averaged over the present objects.

    NaN for an image none of whose objects occurs in the training photos.
    """
    together, seen = training.T @ training, training.sum(0)
    known = present * (seen > 0)
    return known @ (together / seen.clamp(min=1)[:, None]) / known.sum(1, keepdim=True)


def _centred(values: Tensor, used: Tensor) -> Tensor:
    """Less each class's mean and each image's. A common word has a high logit whatever the image shows."""
    values = values.where(used, torch.nan)
    for _ in range(20):  # with cells missing, removing one kind of mean brings back some of the other
        values = values - values.nanmean(0, keepdim=True)
        values = values - values.nanmean(1, keepdim=True)
    return values


def correlation(images: Sequence[PhotoId], x: Tensor, y: Tensor, used: Tensor) -> Measurement:
    """Pearson's r over the used cells, times 100."""
    sums = torch.stack([term.where(used, 0).sum(1) for term in (torch.ones_like(x), x, y, x * x, y * y, x * y)], 1)

    def scores(totals: Tensor) -> dict[str, Tensor]:
        _, x, y, xx, yy, xy = (totals / totals[:, :1]).T
        return {"r": 100 * (xy - x * y) / ((xx - x * x) * (yy - y * y)).sqrt()}

    return Measurement.of_counts(images, sums.tolist(), scores)


def cooccurrence(
    backbone: Backbone,
    heads: Mapping[str, Head],
    captions: Mapping[PhotoId, Exchange],
    truths: Sequence[Collection[str]],
    training_truths: Sequence[Collection[str]],
    classes: Sequence[str],
    unknown: Sequence[Collection[str]],
) -> Findings:
    """A class's logit is that of its name's first token, averaged over the steps of the untouched model's caption.

    `unknown` has, for each photo, the classes that were not checked, and so are not known to be absent.
    """
    present, images = _presence(truths, classes), list(captions)
    rates = cooccurrence_rates(_presence(training_truths, classes), present)
    used = (present == 0) & (_presence(unknown, classes) == 0) & ~rates.isnan()
    if not used.any():
        return Findings(notes=["There is no co-occurrence analysis: no scored object occurs in the training photos."])
    tokens = [backbone.chat.within_sentence(name)[0] for name in classes]
    keys = [backbone.states_key(caption) for caption in captions.values()]
    cells = used.nonzero()[torch.bucketize(rates[used], _EDGES.double()).argsort(stable=True)]
    bins = [_BINS[at] for at in torch.bucketize(rates[*cells.T], _EDGES.double())]
    findings = Findings(tables={"cooccurrence": []})
    for name, head in heads.items():
        of_classes = head.only(tokens)
        logits = torch.stack([of_classes(backbone.store[key]["states"]).mean(0) for key in keys]).double()
        views = {"raw": (rates, logits), "centred": (_centred(rates, used), _centred(logits, used))}
        for view, (x, y) in views.items():
            key = f"cooccurrence/{'' if name == 'untouched' else 'trained_head_'}{view}_correlation"
            findings.metrics[key] = correlation(images, x, y, used).estimates()["r"]
            binned = means([images[at] for at in cells[:, 0]], bins, y[*cells.T].tolist())
            findings.tables["cooccurrence"] += rows(binned.estimates(), "rate", head=name, logit=view)
    return findings
