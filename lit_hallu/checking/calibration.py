"""Fitting a verifier's weights and threshold to labelled claims."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_hallu.checking.fits import Fit, photo_mark, shifted
from lit_hallu.checking.regressions import Fitted
from lit_hallu.checking.signals import Query
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.errors import UserError
from lit_hallu.metrics.regression import Problem, solve

_FOLDS = 5
_PROBE_PENALTIES = (30.0, 100.0, 300.0, 1000.0, 3000.0, 10000.0)


@dataclass(frozen=True)
class Examples:
    """Claims whose truth is known, each with the id of its photo. `present` is True for a true one.

    `extracted` are all the claims that `check` finds in the same texts, which include some that labellers skip.
    """

    queries: list[Query]
    present: list[bool]
    images: list[Hashable]
    extracted: list[Query] = field(default_factory=list)


def require_both(present: Sequence[bool]) -> None:
    if len(set(present)) < 2:
        raise UserError(
            f"Verifiers need true and false claims, and these {len(present)} do not have both. Use more photos."
        )


@dataclass(frozen=True)
class Calibration:
    """For a fitted verifier, each confidence is by weights that were fitted without the object's photo."""

    confidences: Tensor
    threshold: float
    fits: tuple[Fit, ...] = ()


def _regress(
    features: Tensor, present: Tensor, folds: Tensor, penalties: Sequence[float]
) -> tuple[Tensor, Tensor, Tensor]:
    """Weights and bias from all items, and each item's logit without its fold, at the penalty where those are best."""
    used = folds[:, None] != torch.arange(1 + _FOLDS)  # no item is in fold 0
    problem = Problem(features[None], present[:, None].expand_as(used), used)
    weights, biases = (
        each[0].unflatten(1, (len(penalties), -1)) for each in solve(problem, torch.tensor(penalties).double())
    )
    logits = (torch.einsum("iw,wpf->ipf", features, weights) + biases)[
        range(len(folds)), :, folds
    ]  # (items, penalties)
    losses = F.binary_cross_entropy_with_logits(logits, present[:, None].expand_as(logits).double(), reduction="none")
    best = int(losses.sum(0).argmin())
    return weights[:, best, 0], biases[0, best, 0], logits[:, best]


def fit_weights(
    signals: Mapping[str, Tensor], present: Tensor, images: Sequence[Hashable]
) -> tuple[dict[str, float | list[float]], float, Tensor]:
    """A logistic regression's weights and bias, and each item's confidence by a fit that lacked its photo's fold.

    A state first gets a probe of its own. The regression weighs that probe by its logits on photos that it had not
    seen, or else it would trust what the probe had learnt by heart.
    """
    places = {image: place for place, image in enumerate(dict.fromkeys(images))}
    folds = 1 + torch.tensor([places[image] % _FOLDS for image in images])
    first = {
        name: _regress(values.double(), present, folds, _PROBE_PENALTIES)
        if values.ndim == 2
        else (torch.tensor(1.0), torch.tensor(0.0), values.double())
        for name, values in signals.items()
    }
    outer, bias, logits = _regress(torch.stack([column for _, _, column in first.values()], 1), present, folds, [1.0])
    weights = {}
    for factor, (name, (weight, offset, _)) in zip(outer, first.items(), strict=True):
        weights[name], bias = (factor * weight).round(decimals=7).tolist(), bias + factor * offset
    return weights, float(bias), logits.sigmoid()


def threshold_keeping(confidences: Tensor, share: float) -> float:
    """The highest threshold above which at least that share of the confidences lie."""
    kept = confidences.sort(descending=True).values[max(math.ceil(share * len(confidences)) - 1, 0)]
    return math.nextafter(float(kept), -math.inf)


def shift_to_rate(risks: Sequence[float], rate: float) -> float:
    """The shift of their log-odds at which the risks have that mean, by bisection."""
    low, high = -8.0, 8.0
    while high - low > 1e-4:
        middle = (low + high) / 2
        low, high = (middle, high) if fmean(shifted(risk, middle) for risk in risks) < rate else (low, middle)
    return round(low, 3)


def calibrate_verifier(verifier: Verifier, examples: Examples, keep_true: float, fitted_on: str) -> Calibration:
    """Fits a bound verifier's weights, if it has any, and the threshold that keeps that share of the true claims."""
    require_both(examples.present)
    present = torch.tensor(examples.present)
    if not isinstance(verifier, Fitted):
        confidences = torch.tensor(verifier(examples.queries), dtype=torch.float64)
        return Calibration(confidences, threshold_keeping(confidences[present], keep_true))
    signals, calibrations = verifier.signals(examples.queries), []
    photos = sorted({photo_mark(picture) for query in examples.queries if (picture := query.prompt.picture)})
    origin = {
        "verifier": verifier.name,
        "claims": verifier.subject,
        "models": verifier.models(full=True),
        "fitted_on": fitted_on,
    }
    of_extracted = verifier.signals(examples.extracted) if examples.extracted else None
    for names in verifier.variants(list(signals)):
        weights, bias, confidences = fit_weights({name: signals[name] for name in names}, present, examples.images)
        threshold = threshold_keeping(confidences[present], keep_true)
        numbers = {"photos": " ".join(photos), "threshold": threshold, "bias": bias, "weights": weights}
        fit = Fit.model_validate(origin | numbers)
        if of_extracted:
            fit.rate_shift = shift_to_rate((1 - fit(of_extracted)).tolist(), 1 - fmean(examples.present))
        calibrations.append((confidences, fit))
    confidences, main = calibrations[0]
    return Calibration(confidences, main.threshold, tuple(fit for _, fit in calibrations))
