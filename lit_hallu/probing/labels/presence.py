"""The label "is this object in the photo?", tested on counterfactuals and set beside the model's own answer."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone import Backbone, Head, cache_layers
from lit_hallu.backbone.interventions import Site
from lit_hallu.data.counterfactuals import can_be_target, pair_for
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Photo
from lit_hallu.data.subsets import shuffled_photos
from lit_hallu.errors import Unavailable, UserError, some
from lit_hallu.messages import Prompt
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.metrics.ranking import best_threshold
from lit_hallu.objects.answers import question
from lit_hallu.objects.class_names import spoken
from lit_hallu.probing.findings import Findings, rows
from lit_hallu.probing.labels.base import Labels, Tested
from lit_hallu.probing.scoring import means
from lit_hallu.probing.tasks import Example, Target, Task

KINDS = ("original", "counterfactual", "decoy")  # of test examples. Training also has "absent", which is untouched


def _example(photo: Any, kind: str, prompt: Prompt) -> Example:
    return Example(photo, prompt, kind in ("original", "decoy"), kind)


def _layer_keys(backbone: Backbone, tasks: Sequence[Task]) -> list[str]:
    return cache_layers(backbone, [example.prompt for task in tasks for example in task.examples])


def lens_margins(backbone: Backbone, head: Head, tasks: Sequence[Task]) -> Tensor:
    """(examples, layers + 1): the Yes/No margin if the model stopped at each layer. The last is its real margin."""
    yes_no = head.only(backbone.chat.yes_no)
    scores = torch.stack([yes_no(backbone.store[key]["lens"]) for key in _layer_keys(backbone, tasks)])
    return scores[..., 0] - scores[..., 1]


def accuracies(examples: Sequence[Example], margins: Tensor) -> Measurement:
    """Of answers that are yes where `margins` (answers, examples) is positive. Several answers count alike.

    `accuracy` is the mean over originals and counterfactuals, so a constant answer gets 50.
    """
    right = ((margins > 0) == torch.tensor([example.label for example in examples])).double().mean(0)
    kinds = torch.tensor([[example.kind == kind for kind in KINDS] for example in examples], dtype=torch.float64)

    def statistic(weights: Tensor) -> dict[str, Tensor]:
        rates = 100 * (weights @ (kinds * right[:, None])) / (weights @ kinds)
        return {"accuracy": rates[:, :2].mean(1)} | {f"{kind}_accuracy": rates[:, at] for at, kind in enumerate(KINDS)}

    return Measurement([example.image_id for example in examples], statistic)


@dataclass
class Presence(Labels):
    """A task for each class of object. The arguments but `data` are those of `LayerwiseProbes`."""

    data: Dataset
    train_on: str = "untouched"
    max_train: int = 3500
    max_share: float = 0.25
    suffix: str = ""
    classes: Sequence[str] = ()
    min_train: int = 30
    min_test: int = 5

    def __post_init__(self) -> None:
        if not self.data.has_boxes("val"):
            where = f"the split {self.data.val_name}" if self.data.annotated else "a folder of images"
            raise Unavailable(f"Probes are tested by blacking out an object's boxes, and {where} has no boxes.")

    @cached_property
    def training_truths(self) -> list[tuple[Photo, set[str]]]:
        """The training photos in a seeded order, each with the classes that it shows."""
        data = self.data
        photos = shuffled_photos(data.training_subset(data.allowed.values()), data.seed, "probe")
        return [(photo, photo.truth(data.train_lexicon)) for photo in photos]

    def _question(self, name: str) -> str:
        return f"{question(spoken(name))} {self.suffix}".strip()

    def _variants(self, photos: Sequence[Photo], name: str) -> list[Example]:
        pairs, text = (pair_for(photo, name, self.data.seed) for photo in photos), self._question(name)
        return [
            _example(pair.image_id, kind, Prompt(picture, text))
            for pair in pairs
            for kind, picture in pair.pictures.items()
        ]

    def _targets(self, name: str) -> list[Photo]:
        return [photo for photo in self.data.val_photos if can_be_target(photo, name, self.max_share)]

    def pairs(self, name: str) -> Task:
        """The scored photos that show the class, each as it is, with the object blacked out, and as a decoy."""
        return Task(name, self._variants(self._targets(name), name))

    def _training_task(self, name: str) -> Task:
        pool = self.training_truths
        if self.train_on == "pairs":
            present = [photo for photo, _ in pool if can_be_target(photo, name, self.max_share)][: self.max_train]
            return Task(name, [example for example in self._variants(present, name) if example.kind != "decoy"])
        present = [photo for photo, _ in pool if name in photo.boxes][: self.max_train]
        word, text = self.data.train_lexicon.name_of(name), self._question(name)
        checked = (
            photo for photo, truth in pool if word not in truth and (photo.absent is None or name in photo.absent)
        )
        absent = list(checked)[: len(present)]
        sides = {"original": present[: len(absent)], "absent": absent}
        return Task(name, [_example(p.id, kind, Prompt(p.picture, text)) for kind, side in sides.items() for p in side])

    def _known(self, classes: Sequence[str]) -> list[str]:
        known = {name.lower(): name for name in self.data.train_split.categories}
        asked = dict.fromkeys(name.strip().lower() for name in classes)
        if unknown := [name for name in asked if name not in known]:
            raise UserError(f"probe.classes: the data has no class {some(unknown)}. It has {some(known, 80)}.")
        return [known[name] for name in asked or known]

    @cached_property
    def chosen(self) -> tuple[list[Task], dict[str, str]]:
        """The training tasks of the classes that have enough photos; and why each other is skipped."""
        if self.data.images or (self.train_on == "pairs" and not self.data.has_boxes("train")):
            lacking = "data.images has no labels" if self.data.images else f"{self.data.train_name} has no boxes"
            raise Unavailable(f"Probes with probe.train_on={self.train_on} cannot be trained: {lacking}.")
        tasks, skipped = [], {}
        for name in self._known(self.classes):
            task, pairs = self._training_task(name), len(self._targets(name))
            if len(task.examples) // 2 < self.min_train or pairs < self.min_test:
                skipped[name] = f"{len(task.examples) // 2} training photos of each label, {pairs} test pairs"
            else:
                tasks.append(task)
        if not tasks:
            raise UserError(
                f"No class has the {self.min_train} training photos of each label (probe.min_train) and the "
                f"{self.min_test} test pairs (probe.min_test) that a probe needs: "
                + some((f"{name} has {why}" for name, why in skipped.items()), separator="; ")
            )
        self.data.obtain(each.prompt.picture for task in tasks for each in task.examples if each.prompt.picture)
        return tasks, skipped

    def train(self, backbone: Backbone) -> list[Task]:
        tasks, skipped = self.chosen
        self.notes = [f"Classes probed: {', '.join(task.name for task in tasks)}."]
        if skipped and self.classes:
            reasons = (f"{name} ({why})" for name, why in skipped.items())
            self.notes.append(f"Skipped for too little data: {some(reasons, 80)}.")
        elif skipped:
            self.notes.append(f"Skipped for too little data: {some(skipped)}. results.json has each, with its counts.")
        return tasks

    def test(self, backbone: Backbone, names: Collection[str]) -> list[Task]:
        if not (tasks := [task for task in map(self.pairs, names) if task.examples]):
            raise UserError(f"No scored photo can be made a counterfactual of {some(names)}.")
        return tasks

    def content(self, backbone: Backbone) -> Any:
        tasks = self.train(backbone)
        tasks = [*tasks, *self.test(backbone, [task.name for task in tasks])]
        return [example.prompt.key for task in tasks for example in task.examples]

    def parts(self, backbone: Backbone) -> list[str]:
        """Those that the logit lens's pass reads too."""
        has_encoder = "encoder" in backbone.store[_layer_keys(backbone, self.train(backbone))[0]]
        return ["encoder"] * has_encoder + ["projector", "input"]

    def measure(self, target: Target, examples: Sequence[Example], outputs: Tensor, ranked: bool = True) -> Measurement:
        return accuracies(examples, outputs[..., 0])

    def fit_baselines(self, backbone: Backbone, penalties: Sequence[float], folds: int) -> dict[str, Any]:
        """For each class, the Yes/No margin that parts its training photos best."""
        tasks = self.train(backbone)
        margins = lens_margins(backbone, backbone.head, tasks)[:, -1].split([len(task.examples) for task in tasks])
        return {
            task.name: best_threshold(own, torch.tensor([example.label for example in task.examples]))
            for task, own in zip(tasks, margins, strict=True)
        }

    def baselines(self, tested: Tested) -> Findings:
        """The model's own answers, each class's scores, and the logit lens."""
        tasks, examples, sites = tested.tasks, tested.examples, tested.selection.sites
        lenses = {name: lens_margins(tested.backbone, head, tasks) for name, head in tested.lm_heads.items()}
        own, answers = lenses["untouched"][None, :, -1], {"best": tested.best[..., 0]}
        if (read_by_head := Site(lenses["untouched"].shape[1] - 1, "input", "last")) in sites:
            answers["last_state"] = tested.outputs[sites.index(read_by_head), :1, :, 0]
        answers["generation"] = own
        answers["threshold_only"] = own - torch.tensor([tested.baselines[t.name] for t in tasks for _ in t.examples])
        if "trained" in lenses:
            answers["trained_head"] = lenses["trained"][None, :, -1]
        answers["always_no"] = torch.zeros_like(own)
        measured = {name: accuracies(examples, margins) for name, margins in answers.items()}
        findings = Findings(tables={"classes": [], "logit_lens": []})
        for name, measurement in measured.items():
            findings.metrics |= {f"probe/{name}_{key}": value for key, value in measurement.estimates().items()}
        for name, rival in (("best", "generation"), ("last_state", "generation"), ("last_state", "threshold_only")):
            if name in measured:
                lead = measured[name].minus(measured[rival])
                findings.metrics[f"probe/{name}_minus_{rival}"] = lead.estimates()["accuracy"]
        start = 0
        for task in tasks:
            part = slice(start, start := start + len(task.examples))
            for name in ("best", "generation"):
                estimates = accuracies(task.examples, answers[name][:, part]).estimates()
                findings.tables["classes"] += rows(estimates, "measure", name=task.name, answers=name)
        images, kinds = [example.image_id for example in examples], [example.kind for example in examples]
        for name, lens in lenses.items():
            for layer, column in enumerate(lens.T.tolist()):
                estimates = means(images, kinds, column).estimates()
                findings.tables["logit_lens"] += rows(estimates, "kind", head=name, layer=layer)
        return findings
