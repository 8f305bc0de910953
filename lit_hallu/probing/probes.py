"""Train the probes, and choose penalty and site by cross-validation on the training photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lit_hallu.backbone import Backbone, Head, cache_layers
from lit_hallu.metrics.ranking import best_threshold
from lit_hallu.metrics.regression import Problem, solve
from lit_hallu.probing.sites import Site, by_site, features
from lit_hallu.probing.tasks import Task
from lit_hallu.progress import progress

_NUMBERS_AT_ONCE = 2**26


@dataclass(frozen=True)
class FittedProbes:
    """Plain data, as a checkpoint holds it. A class's heads are its probe, and then those of shuffled labels."""

    places: list[tuple[str, int]]
    penalties: list[float]  # the one chosen for each site
    validation: Tensor  # (sites,): accuracy in percent on the left-out folds
    weights: dict[str, Tensor]  # by class: (sites, width + 1, heads), with the bias last
    thresholds: dict[str, float]  # by class: the Yes/No margin that parts its training photos best

    @property
    def sites(self) -> list[Site]:
        return [Site(*place) for place in self.places]

    @property
    def best_sites(self) -> list[int]:
        """The positions of all sites with the highest accuracy by cross-validation."""
        return (self.validation == self.validation.max()).nonzero()[:, 0].tolist()

    def predict(self, name: str, inputs: Tensor) -> Tensor:
        """(sites, examples, heads): whether each head says that the class is there."""
        return logits(self.weights[name], inputs) > 0


def logits(weights: Tensor, inputs: Tensor) -> Tensor:
    """(sites, examples, heads)"""
    return torch.stack([site.double() @ own[:-1] + own[-1] for site, own in zip(inputs, weights, strict=True)])


def solve_heads(problem: Problem, penalties: Sequence[float], device: torch.device) -> Tensor:
    """(sites, width + 1, penalties * heads), on the CPU. A large model's features go a few sites at a time."""
    device = device if device.type == "cuda" else torch.device("cpu")  # other accelerators may have no float64
    labels, used = problem.labels.to(device), problem.used.to(device)
    strengths = torch.tensor(penalties, dtype=torch.float64, device=device)
    parts = problem.features.split(max(_NUMBERS_AT_ONCE // problem.features[0].numel(), 1))
    return torch.cat([torch.cat(solve(Problem(part.to(device), labels, used), strengths), 1).cpu() for part in parts])


def layer_keys(backbone: Backbone, tasks: Sequence[Task]) -> list[list[str]]:
    """Of each task's examples. They are cached together, so that an image is encoded once for all classes."""
    keys = iter(cache_layers(backbone, [example.prompt for task in tasks for example in task.examples]))
    return [[next(keys) for _ in task.examples] for task in tasks]


def lens_margins(backbone: Backbone, head: Head, keys: Sequence[str]) -> Tensor:
    """(examples, layers + 1): the Yes/No margin if the model stopped at each layer. The last is its real margin."""
    yes_no = head.only(backbone.chat.yes_no)
    scores = torch.stack([yes_no(backbone.store[key]["lens"]) for key in keys])
    return scores[..., 0] - scores[..., 1]


class _Solved(NamedTuple):
    right: Tensor  # (sites, penalties): examples that the heads which left them out get right
    weights: Tensor  # (sites, width + 1, penalties, 1 + shuffles)


def _solve_task(
    task: Task, inputs: Tensor, penalties: Sequence[float], folds: int, shuffles: int, seed: int, device: torch.device
) -> _Solved:
    """The heads are one on all examples, one without each fold, and those with shuffled labels."""
    labels, generator = torch.tensor([example.label for example in task.examples]), torch.Generator().manual_seed(seed)
    shuffled = [labels[torch.randperm(len(labels), generator=generator)] for _ in range(shuffles)]
    columns = torch.stack([labels] * (1 + folds) + shuffled, 1)
    used = torch.ones_like(columns)
    used[range(len(labels)), 1 + torch.tensor(task.folds(folds))] = False
    weights = solve_heads(Problem(inputs, columns, used), penalties, device)
    left_out = (logits(weights, inputs).unflatten(2, (len(penalties), -1)) * ~used[:, None]).sum(3)
    kept = [0, *range(1 + folds, columns.shape[1])]
    return _Solved(((left_out > 0) == labels[:, None]).sum(1), weights.unflatten(2, (len(penalties), -1))[..., kept])


def fit_probes(
    backbone: Backbone, tasks: Sequence[Task], penalties: Sequence[float], folds: int, shuffles: int, seed: int
) -> FittedProbes:
    """The ranks share the classes out, and all get the result."""
    ranks, keys = backbone.ranks, layer_keys(backbone, tasks)
    mine = list(zip(tasks, keys, strict=True))[ranks.rank :: ranks.size]
    solved = {
        task.name: _solve_task(task, features(backbone.store, own), penalties, folds, shuffles, seed, ranks.device)
        for task, own in progress("Fitting probes", mine, unit="class")
    }
    right = torch.stack([count for part in ranks.gather([each.right for each in solved.values()]) for count in part])
    validation, chosen = (100 * (right.sum(0).double() / sum(map(len, keys)))).max(1)
    own_weights = {name: each.weights[range(len(chosen)), :, chosen] for name, each in solved.items()}
    weights = {name: value for part in ranks.gather(own_weights) for name, value in part.items()}
    thresholds = {
        task.name: best_threshold(
            lens_margins(backbone, backbone.head, own)[:, -1], torch.tensor([each.label for each in task.examples])
        )
        for task, own in zip(tasks, keys, strict=True)
    }
    return FittedProbes(
        [(site.stream, site.layer) for site in by_site(backbone.store[keys[0][0]])],
        [float(penalties[at]) for at in chosen],
        validation,
        {task.name: weights[task.name] for task in tasks},
        thresholds,
    )
