"""A source of labels, and how probes are scored on its test examples."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from lit_hallu.backbone import Backbone, Head
from lit_hallu.backbone.interventions import Site
from lit_hallu.errors import UserError, some
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.probing.findings import Findings, rows
from lit_hallu.probing.heads import Selection
from lit_hallu.probing.scoring import measure
from lit_hallu.probing.tasks import Example, Target, Task

_FEW_PHOTOS = 30


@dataclass(frozen=True)
class Tested:
    """The probes' outputs on the test examples, with all that a source needs to set its baselines beside them.

    Args:
        backbone: The model that was read.
        lm_heads: Its `untouched` head, and perhaps a `trained` one.
        selection: The sites, and which are best.
        baselines: What `Labels.fit_baselines` gave.
        tasks: The test examples.
        outputs: (sites, probes, examples, outputs), for the tasks one after another. Probe 0 learnt the true labels.
    """

    backbone: Backbone
    lm_heads: Mapping[str, Head]
    selection: Selection
    baselines: dict[str, Any]
    tasks: Sequence[Task]
    outputs: Tensor

    @property
    def examples(self) -> list[Example]:
        return [example for task in self.tasks for example in task.examples]

    @property
    def best(self) -> Tensor:
        """(sites that tie for best, examples, outputs)"""
        return self.outputs[self.selection.best_sites, 0]


class Labels(ABC):
    """A source of labelled examples, with no photo in both `train` and `test`."""

    tokens: ClassVar[tuple[str, ...]] = ("image", "text", "last")  # read by default
    target = Target((False, True))
    notes: Sequence[str] = ()  # for the report, once `train` has been called

    @abstractmethod
    def train(self, backbone: Backbone) -> list[Task]:
        """The tasks that probes learn. All ranks call it."""

    @abstractmethod
    def test(self, backbone: Backbone, names: Collection[str]) -> list[Task]:
        """The test examples of the tasks with these names."""

    @abstractmethod
    def content(self, backbone: Backbone) -> Any:
        """All that identifies the examples, as JSON holds it. The model does not run for this."""

    def parts(self, backbone: Backbone) -> list[str]:
        """The parts of the model that are read by default."""
        return ["projector", "residual"]

    def measure(self, target: Target, examples: Sequence[Example], outputs: Tensor, ranked: bool = True) -> Measurement:
        """The mean scores of some probes' outputs (probes, examples, outputs)."""
        return measure(target, examples, outputs, ranked)

    def fit_baselines(self, backbone: Backbone, penalties: Sequence[float], folds: int) -> dict[str, Any]:
        """What the probes' rivals learn from the training examples, as data that a checkpoint can hold."""
        return {}

    def baselines(self, tested: Tested) -> Findings:
        """The rivals' scores on the test examples."""
        return Findings()

    def findings(self, tested: Tested) -> Findings:
        """The scores of the best probe, its control and its rivals; and each site's, as the table `layers`."""
        selection, examples, target = tested.selection, tested.examples, tested.selection.target

        def scores(sites: list[int]) -> Measurement:
            outputs = tested.outputs[sites]  # several sites count alike
            control = self.measure(target, examples, outputs[:, 1:].flatten(0, 1), ranked=False).select(target.score)
            return Measurement.join(self.measure(target, examples, outputs[:, 0]), control.prefixed("shuffled_"))

        findings = Findings(tables={"layers": []}, best_sites=[str(selection.sites[at]) for at in selection.best_sites])
        for key, estimate in scores(selection.best_sites).estimates().items():
            findings.metrics[f"probe/{'' if key.startswith('shuffled') else 'best_'}{key}"] = estimate
        for at, site in enumerate(selection.sites):
            place = {"site": str(site), "stream": _stream(site), "layer": site.layer, "head": site.head}
            choice = {"penalty": selection.penalties[at], "cross_validation": float(selection.validation[at])}
            findings.tables["layers"] += rows(scores([at]).estimates(), "measure", **place, **choice)
        findings.notes.append(_best_site_note(findings.best_sites, selection))
        if (photos := len({example.image_id for example in examples})) < _FEW_PHOTOS:
            findings.notes.append(f"Only {photos} photo(s) or groups are tested, which is too few for conclusions.")
        findings.add(self.baselines(tested))
        return findings


def _stream(site: Site) -> str:
    """The name of the curve on which a site lies, such as `last` or `mlp, last`."""
    if site.part in ("encoder", "projector", "vision"):
        return site.part
    tokens = site.tokens if isinstance(site.tokens, str) else "chosen"
    return tokens if site.part in ("residual", "input") else f"{site.part}, {tokens}"


def _best_site_note(best: Sequence[str], selection: Selection) -> str:
    score = f"{selection.validation.max():.1f}% by cross-validation on training photos"
    if len(best) == 1:
        return f"The best probe reads the {best[0]}, with {score}."
    mean = "The scores of the best probe are their mean."
    if len(best) == len(selection.sites):
        return f"No site is best: all {len(best)} tie, with {score}. {mean}"
    return f"{len(best)} sites tie for best, with {score}: {some(best, separator='; ')}. {mean}"


def require_enough(target: Target, examples: Sequence[Example], least: int, side: str, advice: str) -> None:
    """Refuses examples that have fewer than `least` photos of a class, or for numbers only one photo or value."""
    photos: dict[Any, set[Any]] = defaultdict(set)
    for example in examples:
        photos[example.label].add(example.image_id)
    if not target.classes and min(len(photos), count := len(set().union(*photos.values()))) < 2:
        raise UserError(f"Too few {side} photos: {count} with {len(photos)} different label(s), and not two. {advice}")
    if rare := [f"{name!r} has {len(photos[name])}" for name in target.classes if len(photos[name]) < least]:
        raise UserError(f"Too few {side} photos: each class needs {least}, and {some(rare)}. {advice}")
