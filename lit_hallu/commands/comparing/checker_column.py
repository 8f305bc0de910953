"""The checker's estimate of each row's invented objects, which unlike CHAIR needs no word list and no labels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lit_hallu.backbone import Backbone
from lit_hallu.benchmarks.base import Outcome
from lit_hallu.benchmarks.captions.invented import invented_outcome
from lit_hallu.checking.extraction import Extractor
from lit_hallu.checking.texts import check_texts
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import some
from lit_hallu.ranks import Ranks
from lit_hallu.reporting.finished import Run
from lit_hallu.reporting.results import draws_of, scores


def one_device_backbone(settings: Settings) -> Backbone:
    """The comparison's model, on the first of the devices that its rows use."""
    devices = settings.get("trainer.devices", Any, 1)
    hardware = {"accelerator": settings.get("trainer.accelerator", Any, "auto")}
    hardware["devices"] = devices[:1] if isinstance(devices, list) else 1
    return build.vlm(settings, Ranks.launch(hardware, "auto")).backbone


def _checked(answers: Sequence[dict[str, Any]], backbone: Backbone, verifier: Verifier) -> Outcome:
    """Measured by the photos' ids, so that its draws are paired wherever CHAIR's are."""
    pictures = [Picture(Path(answer["image_file"])) for answer in answers]
    texts, ids = [answer["answer"] for answer in answers], [answer["image_id"] for answer in answers]
    claims = check_texts(backbone, pictures, texts, verifier, skip_unread=True, kinds=["object"])
    outcome = invented_outcome(pictures, claims, verifier, Extractor(mode="open").unknown_languages(texts))
    return replace(outcome, measurements=[replace(each, images=ids) for each in outcome.measurements])


def add_checker(runs: Sequence[Run], backbone: Backbone, verifier: Verifier) -> list[str]:
    """Gives each run with captions the scores `checker/*`, and returns the notes for the table."""
    verifier, notes, unseen = verifier.bind(backbone), [], []
    for run in runs:
        if not (answers := run.captions()):
            continue
        if not all(answer.get("image_file") and Path(answer["image_file"]).is_file() for answer in answers):
            unseen.append(run.name)
            continue
        outcome = _checked(answers, backbone, verifier)
        run.draws |= (draws := draws_of({"checker": outcome}))
        run.metrics.update(scores(draws))
        run.content.setdefault("definitions", {})["checker"] = {"title": outcome.title, "scores": outcome.definitions}
        if not run.has_photos_of(runs[0], "chair/chair_i") and (before := run.captions(baseline=True)):
            run.baseline_draws |= draws_of({"checker": _checked(before, backbone, verifier)})
        model = Path(backbone.describe()["name"]).name
        notes = [f"The checker's figures are model-labelled (verifier: {verifier.name}; model: {model})."]
        run.content["notes"] += outcome.notes
    return notes + [f"The checker could not see the photos of {some(unseen, 30)}."] * bool(unseen)
