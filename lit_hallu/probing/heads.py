"""The probes' weights, and the cross-validation that chooses their penalties and the best site."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lit_hallu.backbone.interventions import Site
from lit_hallu.metrics.regression import Problem, solve
from lit_hallu.probing.scoring import main_score
from lit_hallu.probing.tasks import Target, Task


class ProbeHeads(nn.Module):
    """One task's linear probes at a run of equally wide sites. A site has the true probe, and then its controls.

    Args:
        task: The task's name.
        start: The index of the first of these sites among all that are probed.
        stop: The index after the last.
        width: The width of their states.
        probes: How many a site has: one, and one for each shuffle of the labels.
        outputs: How many outputs a probe has.
    """

    mean: Tensor  # of the training examples' states
    direction: Tensor  # (sites, outputs, width): how the mean state changes with each output's label
    trained: Tensor

    def __init__(self, task: str, start: int, stop: int, width: int, probes: int, outputs: int) -> None:
        super().__init__()
        self.arguments = (task, start, stop, width, probes, outputs)
        self.task, self.start, self.stop, self.outputs = task, start, stop, outputs
        self.weight = nn.Parameter(torch.zeros(stop - start, width, probes * outputs))
        self.bias = nn.Parameter(torch.zeros(stop - start, 1, probes * outputs))
        self.register_buffer("mean", torch.zeros(stop - start, 1, width))
        self.register_buffer("direction", torch.zeros(stop - start, outputs, width))
        self.register_buffer("trained", torch.tensor(False))

    def forward(self, states: Tensor) -> Tensor:
        """From states (sites, examples, width) to outputs (sites, probes, examples, outputs)."""
        centred = states[..., : self.mean.shape[2]].to(self.mean.device) - self.mean
        return (centred @ self.weight + self.bias).unflatten(2, (-1, self.outputs)).transpose(1, 2)


@dataclass(frozen=True)
class Selection:
    """What cross-validation on the training photos has found, for all tasks together.

    Args:
        sites: All that are probed.
        target: What is predicted.
        penalties: The best one for each site.
        validation: (sites,): the score on the left-out folds under that penalty, in percent.
    """

    sites: list[Site]
    target: Target
    penalties: list[float]
    validation: Tensor

    @property
    def best_sites(self) -> list[int]:
        """The indices of all sites with the highest score."""
        return (self.validation == self.validation.max()).nonzero()[:, 0].tolist()


def problem_of(
    states: Tensor, target: Target, labellings: Sequence[Tensor], device: torch.device, used: Tensor | None = None
) -> Problem:
    """A probe for each labelling of the examples. `used` (examples, labellings) says on which examples each trains."""
    device = device if device.type == "cuda" else torch.device("cpu")  # other accelerators may have no float64
    columns = torch.cat([target.columns(labels) for labels in labellings], 1)
    weights = torch.stack([target.weights(labels) for labels in labellings], 1) * (1 if used is None else used)
    weights = weights.repeat_interleave(target.outputs, 1)
    return Problem(states.to(device), columns.to(device), weights.to(device), numeric=not target.classes)


def cross_validate(
    task: Task, states: Tensor, target: Target, penalties: Sequence[float], folds: int, device: torch.device
) -> Tensor:
    """(sites, penalties): the score, in percent, of each example's prediction by the probe that left its fold out."""
    labels, fold = target.encode(task.examples), torch.tensor(task.folds(folds))
    problem = problem_of(states, target, [labels] * folds, device, fold[:, None] != torch.arange(folds))
    weight, bias = solve(problem, problem.labels.new_tensor(penalties))
    outputs = (problem.features.double() @ weight + bias).cpu().unflatten(2, (len(penalties), folds, -1))
    left_out = outputs.movedim(2, 1)[:, :, range(len(labels)), fold]  # (sites, penalties, examples, outputs)
    return main_score(target, labels, target.choose(left_out), torch.ones(1, len(labels), dtype=torch.float64))[..., 0]


def directions(states: Tensor, columns: Tensor) -> Tensor:
    """(sites, outputs, width): the states' slope against each column. For a class, its mean less the others'."""
    centred = columns - columns.mean(0)
    return (centred / centred.square().sum(0)).T.float() @ (states - states.mean(1, keepdim=True))
