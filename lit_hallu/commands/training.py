"""`fit`: train by the chosen method, and compare before with after."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_hallu.artifacts import open_trained
from lit_hallu.callbacks import EpochEvaluation, TrainingCost
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.planning import plan
from lit_hallu.commands.planning.disk import require_disk
from lit_hallu.commands.runs import run_folder
from lit_hallu.commands.trainer import last_checkpoint, make_trainer, tensorboard_logger, trainer_options
from lit_hallu.components import plain
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Photo
from lit_hallu.data.subsets import shuffled_photos
from lit_hallu.datamodule import HalluDataModule
from lit_hallu.errors import UserError, some
from lit_hallu.methods.base import Method
from lit_hallu.methods.drift import measure_drift
from lit_hallu.methods.head_method import HeadMethod
from lit_hallu.ranks import Ranks
from lit_hallu.reporting.figures.training import publish_training
from lit_hallu.reporting.results import Results, draws_of, scores
from lit_hallu.vlm import VLM

_LISTED_PHOTOS = 12  # a run with more training photos names them in mined.jsonl alone


@dataclass(frozen=True)
class _FitParts:
    """The objects that the settings of a `fit` describe."""

    method: Method
    datamodule: HalluDataModule
    trainer: dict[str, Any]
    drift_images: int
    then: Method | None  # trains a head on top of the method's edit

    @property
    def methods(self) -> list[Method]:
        return [self.method, self.then] if self.then else [self.method]


def _build(settings: Settings, ranks: Ranks) -> _FitParts:
    vlm = build.vlm(settings, ranks, assisted=True)
    method, data = build.component(settings, "method", vlm=vlm), build.dataset(settings, ranks)
    datamodule = HalluDataModule.of_dataset(vlm, data, *build.benchmarks(settings, data.annotated))
    # Without annotations a second method would only learn the same verifier's labels again.
    name = None if data.images else settings["then"]
    then = build.component(settings, "method", name, vlm=vlm, guard=method.guard) if name else None
    if then and (isinstance(method, HeadMethod) or not isinstance(then, HeadMethod)):
        raise UserError("then= must train a head, such as tilt, after a method that edits the model, such as distill.")
    return _FitParts(method, datamodule, trainer_options(settings), settings["drift.images"], then)


def _train(run: _FitParts, method: Method, folder: Path) -> dict[str, Any]:
    """Trains from the folder's last finished epoch. Returns what the provenance says of the training."""
    ranks, data = method.backbone.ranks, run.datamodule.dataset
    logger, cost, checkpoint = tensorboard_logger(folder), TrainingCost(), folder / "last.ckpt"
    callbacks = [EpochEvaluation(logger.experiment), cost, last_checkpoint(folder)]
    trainer = make_trainer(run.trainer, ranks, callbacks, logger=logger, default_root_dir=folder)
    try:
        trainer.fit(method, datamodule=run.datamodule, ckpt_path=checkpoint if ranks.first(checkpoint.exists) else None)
    finally:
        if ranks.rank == 0:
            method.publish(folder)
    method.save_head(folder / method.file_kind.NAME)
    if run.datamodule.suite.benchmarks and not method.history.failing:  # else the last point of the curves is taken
        trainer.test(method, datamodule=run.datamodule, verbose=False)
    training = {"method": method.name, "title": method.title or method.name, **plain(method.options)}
    training |= {**cost.state_dict(), **method.history.details, "delivered_epoch": method.history.delivered_epoch}
    return training | {"verifier": (training.get("verifier") or "checker") if method.uses_verifier(data) else None}


def _train_in_turn(run: _FitParts, folder: Path) -> tuple[list[Method], dict[str, Any]]:
    """Trains the method, and then that of `then=` on top of its edit. The first of two gets the subfolder `first`."""
    method = run.method
    if not run.then:
        return [method], _train(run, method, folder)
    first = _train(run, method, folder / "first")
    method.release()
    then = run.then.with_options(vlm=VLM.of_backbone(method.backbone.changed_by(open_trained(folder / "first"))[0]))
    then.history.trained_on, then.history.model_labelled = method.history.trained_on, method.history.model_labelled
    then.history.look_alikes = method.history.look_alikes
    then.history.earlier = [first["title"]]
    training = _train(run, then, folder)
    return [method, then], training | {
        "title": f"{first['title']}, then {training['title']}",
        "seconds": first["seconds"] + training["seconds"],
        "peak_bytes": max(first["peak_bytes"], training["peak_bytes"]),
        "verifier": first["verifier"] or training["verifier"],
        "first": first,
    }


def _roles(data: Dataset, held_back: list[Photo]) -> str:
    """Which photos were trained on, and which were not."""
    kept = {photo.id for photo in held_back}
    roles = {"Trained on": [photo for photo in data.train_photos if photo.id not in kept], "Held back": held_back}
    roles |= {"Scored": data.val_photos} if data.annotated else {}
    names = {
        role: some([photo.picture.path.name for photo in photos], _LISTED_PHOTOS) for role, photos in roles.items()
    }
    return " ".join(f"{role}: {listed}." for role, listed in names.items())


def _compare(run: _FitParts, folder: Path, methods: list[Method], training: dict[str, Any], subset: str) -> Results:
    method, data, suite = run.method, run.datamodule.dataset, run.datamodule.suite
    backbone, (changed, head) = method.backbone, methods[-1].current()
    before, after = suite.run(folder, backbone, head, changed)
    provenance = {
        "command": "fit",
        "model": method.vlm.writer.describe(),
        "data": build.data_provenance(data)
        | {"train": data.images or data.train_name, "training_photos": len(data.train_photos)},
        "benchmarks": suite.provenance(),
        "decoding": {"decoder": "greedy"},
        "lexicon": data.lexicon,
        "seed": method.seed,
        "training": training | {"subset": subset},
    }
    results = Results.of(folder, after, before, provenance)
    unseen = shuffled_photos(data.val_photos if data.annotated else method.held_back(data), data.seed, "val")
    pictures = [photo.picture for photo in unseen[: run.drift_images]]
    results.drift, agreement = measure_drift(backbone, changed, head, pictures, data.max_new_tokens, folder)
    results.notes.append(agreement)
    results.example = methods[-1].example(data)
    if len(data.train_photos) <= _LISTED_PHOTOS:
        results.notes.append(_roles(data, method.held_back(data)))
    for name, benchmark in suite.benchmarks.items():
        outcomes, details, notes = benchmark.controls(backbone, data)
        for control, outcome in outcomes.items():
            results.controls.setdefault(control, {}).update(scores(draws_of({name: outcome})))
        results.provenance |= details
        results.notes += notes
    results.notes += [*(note for each in methods for note in each.summary(data)), *suite.notes, *data.caveats]
    if not suite.benchmarks:
        results.notes.append("Nothing was scored. That needs benchmarks, and annotated images in data.root.")
    return results


def _dry_run(settings: Settings) -> plan.Plan | str:
    ranks = plan.planned_ranks(settings)
    run = _build(settings, Ranks(device=ranks.device))  # this process builds the parts by itself
    settings.refuse_unread()
    epochs = run.trainer["max_epochs"]
    plans = [plan.dry_run(method, run.datamodule, ranks, epochs, run.drift_images) for method in run.methods]
    return f"{plans[0]}\n\nAnd then, as if alone:\n\n{plans[1]}" if run.then else plans[0]


def fit(settings: Settings) -> Results | plan.Plan | str:
    if settings["dry_run"]:
        return _dry_run(settings)
    ranks = build.ranks(settings)
    run = _build(settings, ranks)
    settings.refuse_unread()
    run.method.require_bounded(run.datamodule.declared[0])
    methods, epochs = run.methods, run.trainer["max_epochs"]
    require_disk(methods, run.datamodule, Path(settings.peek("out") or "checkpoints").expanduser(), epochs, read=False)
    method, data, suite = run.method, run.datamodule.dataset, run.datamodule.suite
    for each in methods:
        each.check(data)
    subset = method.data_digest(data)
    inputs = {"training data": subset, "scored data": suite.describe(), "model": method.vlm.writer.describe()}
    if run.then:
        inputs["training data of then="] = run.then.data_digest(data)
    with run_folder("fit", settings, inputs, ranks) as folder:
        require_disk(methods, run.datamodule, folder, epochs)
        results = _compare(run, folder, *_train_in_turn(run, folder), subset)
        results.notes += method.backbone.notes
        if ranks.rank == 0:
            publish_training(folder)
            results.write()
        ranks.barrier()
    return results
