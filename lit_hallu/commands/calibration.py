"""`calibrate`: fit each verifier to labelled objects, and write a recipe with the best."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from lit_hallu.backbone import Backbone
from lit_hallu.benchmarks.captions.chair import ChairBenchmark
from lit_hallu.benchmarks.captions.labelled import read_labelled
from lit_hallu.benchmarks.captions.verification import COMPARED, aurocs, first_mentions
from lit_hallu.checking.calibration import Examples, calibrate_verifier
from lit_hallu.checking.fits import write_fits
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.commands.checking.command import verifying_model
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.runs import run_folder
from lit_hallu.components import Share, find_class, parameters
from lit_hallu.data import pictures
from lit_hallu.files import write_bytes
from lit_hallu.reporting.results import Results

_OUTPUTS: dict[str, Any] = {"threshold": None, "fit": None, "weights": {}}  # the options that calibration sets


@dataclass(frozen=True)
class _Truth:
    backbone: Backbone
    examples: Callable[[], Examples]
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
        lambda: labelled.examples,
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
        lambda: first_mentions(chair, chair.items, chair.ask(chair.items, backbone, head)),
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


def fit_verifier(settings: Settings) -> Results:
    verifiers, from_labels = _verifiers(settings), bool(settings["labels"])
    keep_true = settings.get("verify.keep_true", Share, 0.9 if from_labels else 0.8)
    truth = _from_labels(settings) if from_labels else _from_annotations(settings)
    backbone, ranks = truth.backbone, truth.backbone.ranks
    verifiers = {name: verifier.bind(backbone) for name, verifier in verifiers.items()}
    provenance = {"model": backbone.describe(), "training data": truth.identity}
    with run_folder("calibrate", settings, provenance, ranks) as folder:
        examples = truth.examples()
        done = {name: calibrate_verifier(each, examples, keep_true, truth.source) for name, each in verifiers.items()}
        present, confidences = torch.tensor(examples.present), {name: each.confidences for name, each in done.items()}
        estimates = aurocs(examples.images, examples.images, confidences, present).estimates()
        best, verdict = best_verifier({name: estimates[name]["value"] or 0 for name in done})
        threshold, fits = done[best].threshold, [fit for each in done.values() for fit in each.fits]
        dropped = 100 * float((confidences[best][~present] <= threshold).double().mean())
        notes = [
            f"These figures are from training images, cross-validated by photo. {verdict} Its "
            f"threshold {threshold:.3g} keeps {keep_true:.0%} of the true objects and drops {dropped:.0f}% of the "
            "hallucinated ones.",
            *truth.notes(),
            f"Use it with recipe={folder / 'calibrated.yaml'}",
        ]
        chosen = {"method": best, "threshold": threshold, "fit": str(folder / "fits.json") if fits else None}
        settings.values = {key: value for key, value in settings.values.items() if not key.startswith("verify.weights")}
        keys = chosen | ({"threshold": None} if done[best].fits else {})  # each fit holds its own
        recipe = settings.dump(labels=[], images=None, **{f"verify.{key}": value for key, value in keys.items()})
        metrics = {f"calibration/auroc_{verifiers[name].name}": estimate for name, estimate in estimates.items()}
        results = Results(
            folder, metrics, {"command": "calibrate", "data": truth.place, **provenance, "verify": chosen}, notes=notes
        )
        if ranks.rank == 0:
            if fits:
                write_fits(folder / "fits.json", fits)
            write_bytes(folder / "calibrated.yaml", recipe.encode())
            results.write()
        ranks.barrier()
    return results
