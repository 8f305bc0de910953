"""`calibrate`: fit verifiers to labelled claims, or the checker to photos alone, and write a recipe that uses them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from lit_hallu.backbone import Backbone
from lit_hallu.benchmarks.captions.chair import ChairBenchmark
from lit_hallu.benchmarks.captions.labelled import read_labelled
from lit_hallu.benchmarks.captions.verification import COMPARED, aurocs, first_mentions
from lit_hallu.checking.calibration import Examples, calibrate_verifier
from lit_hallu.checking.fits import Fit, write_fits
from lit_hallu.checking.regressions import Fitted
from lit_hallu.checking.self_calibration import FEWEST_PHOTOS, calibration_photos, self_calibrated
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.commands.checking.command import verifying_model
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.runs import run_folder
from lit_hallu.components import Share, find_class, parameters
from lit_hallu.data import pictures
from lit_hallu.errors import UserError
from lit_hallu.files import write_bytes
from lit_hallu.reporting.results import Results

_OUTPUTS: dict[str, Any] = {"threshold": None, "fit": None, "weights": {}}  # the options that calibration sets


@dataclass(frozen=True)
class _Truth:
    backbone: Backbone
    examples: Callable[[], tuple[Examples, Examples]]  # of objects, and of details
    source: str
    identity: Any
    place: dict[str, Any]
    notes: Callable[[], list[str]]


def _from_labels(settings: Settings) -> _Truth:
    backbone, paths, images = verifying_model(settings), settings["labels"], settings["images"]
    settings.refuse_unread()
    labelled = read_labelled(paths, images, backbone.cache)
    pictures.check(caption.picture for caption in labelled.captions)
    notes = [*labelled.notes, "Do not score a decoder that uses this verifier on these photos."]
    return _Truth(
        backbone,
        labelled.for_calibration,
        labelled.source,
        labelled.key,
        {"root": images, "labels": ", ".join(paths)},
        lambda: notes,
    )


def _from_annotations(settings: Settings) -> _Truth:
    """The captions are those of the model as it will run: with its edit, or its head."""
    file = build.trained(settings)
    plain = build.vlm(settings).backbone
    data = build.dataset(settings, plain.ranks)
    settings.refuse_unread()
    photos = data.training_subset(data.allowed.values())
    data.obtain(photo.picture for photo in photos)
    chair = ChairBenchmark.of_photos(photos, data.train_lexicon, data.prompt, data.max_new_tokens)
    backbone, head = plain.changed_by(file)
    note = "Annotations cover their own classes only. For other objects, calibrate on an audit's labels."
    return _Truth(
        backbone,
        lambda: (first_mentions(chair, chair.items, chair.ask(chair.items, backbone, head)), Examples([], [], [])),
        f"the annotations of {len(photos)} training photos",
        chair.describe_items() | {"head": head and head.key},
        {"root": data.root and str(data.root), "train": data.train_name, "training_photos": len(photos)},
        lambda: [note, *data.caveats],
    )


def _verifiers(settings: Settings) -> dict[str, Verifier]:
    """A typed `verify.method` is the only one, unless `verify.compare` is typed too."""
    method = [settings["verify.method"]]
    if "verify.method" in settings.typed:
        names = method + (settings.get("verify.compare", list[str], []) if "verify.compare" in settings.typed else [])
    else:
        names = settings.get("verify.compare", list[str], list(COMPARED)) or method
    verifiers = {}
    for name in names:
        kind: Any = find_class("verifier", name, Verifier)
        own = parameters(kind)
        verifiers[name] = build.component(settings, "verifier", name, **{k: v for k, v in _OUTPUTS.items() if k in own})
    return verifiers


def best_verifier(aurocs: Mapping[str, float]) -> tuple[str, str]:
    """The name with the highest AUROC, or the first of several, and a sentence that says which."""
    first, *tied = (name for name, value in aurocs.items() if math.isclose(value, max(aurocs.values())))
    if tied:
        return first, f"{' and '.join([first, *tied])} tie for the best verifier, and the recipe takes {first}."
    return first, f"The best verifier is {first}."


def _write(settings: Settings, results: Results, fits: Sequence[Fit], method: str, threshold: float | None) -> None:
    """The fits, the results, and a recipe that uses that method."""
    folder = results.folder
    settings.values = {key: value for key, value in settings.values.items() if not key.startswith("verify.weights")}
    chosen = {"method": method, "threshold": threshold, "fit": str(folder / "fits.json") if fits else None}
    recipe = settings.dump(labels=[], images=None, **{f"verify.{key}": value for key, value in chosen.items()})
    if fits:
        write_fits(folder / "fits.json", fits)
    write_bytes(folder / "calibrated.yaml", recipe.encode())
    results.notes.append(f"Use it with recipe={folder / 'calibrated.yaml'}")
    results.write()


def _from_photos(settings: Settings) -> Results:
    checker = build.component(settings, "verifier", "checker", threshold=None, fit=None)
    backbone, images = verifying_model(settings), settings["images"]
    settings.refuse_unread()
    checker, photos = checker.bind(backbone), calibration_photos(pictures.find_images(images, backbone.cache))
    pictures.check(photos)
    provenance = {"model": backbone.describe(), "training data": [photo.key for photo in photos]}
    with run_folder("calibrate", settings, provenance, backbone.ranks) as folder:
        fits = [fit for each in ("objects", "details") if (fit := self_calibrated(checker.about(each), photos))]
        if not fits:
            raise UserError(
                f"The {len(photos)} photos in {images} cannot calibrate the checker. It needs at least {FEWEST_PHOTOS} "
                "that differ, and a model that tells them apart. Add photos, or give labels=FILE."
            )
        notes = [f"The checker has calibrated itself for {' and '.join(fit.claims for fit in fits)}, without labels."]
        results = Results(folder, {}, {"command": "calibrate", "data": {"root": images}, **provenance}, notes=notes)
        backbone.ranks.first(lambda: _write(settings, results, fits, "checker", None))
    return results


def fit_verifier(settings: Settings) -> Results:
    if not settings["labels"] and "images" in settings.typed:
        return _from_photos(settings)
    verifiers, from_labels = _verifiers(settings), bool(settings["labels"])
    keep_true = settings.get("verify.keep_true", Share, 0.9 if from_labels else 0.8)
    truth = _from_labels(settings) if from_labels else _from_annotations(settings)
    backbone, ranks = truth.backbone, truth.backbone.ranks
    verifiers = {name: verifier.bind(backbone) for name, verifier in verifiers.items()}
    provenance = {"model": backbone.describe(), "training data": truth.identity}
    with run_folder("calibrate", settings, provenance, ranks) as folder:
        examples, details = truth.examples()
        done = {name: calibrate_verifier(each, examples, keep_true, truth.source) for name, each in verifiers.items()}
        present, confidences = torch.tensor(examples.present), {name: each.confidences for name, each in done.items()}
        estimates = aurocs(examples.images, examples.images, confidences, present).estimates()
        best, verdict = best_verifier({name: estimates[name]["value"] or 0 for name in done})
        threshold, fits = done[best].threshold, [fit for each in done.values() for fit in each.fits]
        metrics = {f"calibration/auroc_{verifiers[name].name}": estimate for name, estimate in estimates.items()}
        for verifier in verifiers.values() if len(set(details.present)) == 2 else ():
            if isinstance(of_details := verifier.for_details(), Fitted):
                calibration = calibrate_verifier(of_details, details, keep_true, truth.source)
                column = {f"calibration/auroc_{verifier.name}_details": calibration.confidences}
                metrics |= aurocs(details.images, details.images, column, torch.tensor(details.present)).estimates()
                fits += calibration.fits
        dropped = 100 * float((confidences[best][~present] <= threshold).double().mean())
        notes = [
            f"These figures are from training images, cross-validated by photo. {verdict} Its "
            f"threshold {threshold:.3g} keeps {keep_true:.0%} of the true objects and drops {dropped:.0f}% of the "
            "hallucinated ones.",
            *truth.notes(),
        ]
        chosen = {"method": best, "threshold": threshold, "fit": str(folder / "fits.json") if fits else None}
        results = Results(
            folder, metrics, {"command": "calibrate", "data": truth.place, **provenance, "verify": chosen}, notes=notes
        )
        ranks.first(lambda: _write(settings, results, fits, best, None if done[best].fits else threshold))
    return results
