"""Weights for a model that has none, from photos alone.

The model describes some photos. Each claim is then put to it twice: about its own photo, where it is mostly true, and
about another, where it is mostly false. That shows how much a Yes of this model is worth. What the claim's words alone
say of its truth is the same for every model, and comes from the shipped `wording` verifier.
"""

from collections.abc import Sequence

import torch

from lit_hallu.checking.calibration import fit_weights, threshold_keeping
from lit_hallu.checking.fits import Fit
from lit_hallu.checking.regressions import AllKinds, Wording
from lit_hallu.checking.signals import DESCRIBE, query_of
from lit_hallu.claims import find_claims
from lit_hallu.data.pictures import Picture
from lit_hallu.messages import Prompt
from lit_hallu.metrics.ranking import auroc

FEWEST_PHOTOS, _MOST_PHOTOS = 8, 32
_CAPTION_TOKENS = 128
_FEWEST_CLAIMS = 30
_LEAST_AUROC = 60  # own photo against another. Below it the photos are too alike, or the model does not see
_UNDOUBTED = 0.85  # of the model's own claims. So at most about 15% of the true ones are doubted, however few are false


def calibration_photos(pictures: Sequence[Picture]) -> list[Picture]:
    """A sample of distinct photos, which their order and their names do not change."""
    distinct = {picture.key: picture for picture in pictures}
    return [distinct[key] for key in sorted(distinct)[:_MOST_PHOTOS]]


def self_calibrated(verifier: AllKinds, pictures: Sequence[Picture]) -> Fit | None:
    """A fit on the verifier's `plain_signals`. None if these photos cannot give one."""
    photos = calibration_photos(pictures)
    if len(photos) < FEWEST_PHOTOS:
        return None
    prompts = [Prompt(picture, DESCRIBE) for picture in photos]
    replies = verifier.backbone.generate(prompts, _CAPTION_TOKENS, label="Calibrating")
    own, elsewhere, keys = [], [], []
    for picture, other, reply in zip(photos, [*photos[1:], photos[0]], replies, strict=True):
        for claim in find_claims(reply.text):
            if not claim.denied and claim.names_object == (verifier.subject == "objects"):
                own.append(query_of(picture, reply.text, claim))
                elsewhere.append(query_of(other, reply.text, claim))
                keys.append(picture.key)
    if len(own) < _FEWEST_CLAIMS:
        return None
    is_own = torch.arange(2 * len(own)) < len(own)
    answers = verifier.signals(own + elsewhere, verifier.plain_signals())
    weights, bias, confidences = fit_weights(answers, is_own, keys * 2)
    if auroc(confidences, is_own) < _LEAST_AUROC:
        return None
    prior = Wording().bind(verifier.backbone).about(verifier.subject).fitted
    fit = Fit(
        verifier=verifier.name,
        claims=verifier.subject,
        models=verifier.models(full=True),
        fitted_on=f"{len(photos)} photos without labels",
        has_labels=False,
        bias=bias + prior.bias,
        weights={**weights, **prior.weights},
    )
    fit.threshold = threshold_keeping(fit(verifier.signals(own, fit.weights.keys())), _UNDOUBTED)
    return fit
