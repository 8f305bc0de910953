"""The probes beside the model's own answer, and the logit lens."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from lit_hallu.backbone import Backbone, Head
from lit_hallu.errors import some
from lit_hallu.probing.findings import Findings, rows
from lit_hallu.probing.probes import FittedProbes, layer_keys, lens_margins
from lit_hallu.probing.scoring import accuracies, means
from lit_hallu.probing.sites import features
from lit_hallu.probing.tasks import Example, Task


def _curves(
    probes: FittedProbes, examples: Sequence[Example], answers: Tensor, shuffled: Tensor
) -> list[dict[str, object]]:
    table = []
    for at, site in enumerate(probes.sites):
        estimates = accuracies(examples, answers[at]).estimates()
        estimates["shuffled_accuracy"] = accuracies(examples, shuffled[at]).estimates()["accuracy"]
        choice = {"penalty": probes.penalties[at], "cross_validation": float(probes.validation[at])}
        table += rows(estimates, "measure", **site._asdict(), **choice)
    return table


def _best_site_note(best: Sequence[str], probes: FittedProbes) -> str:
    score = f"{probes.validation.max():.1f}% by cross-validation on training photos"
    if len(best) == 1:
        return f"The best probe reads {best[0]}, with {score}."
    if len(best) == len(probes.sites):
        return f"No site is best: all {len(best)} tie, with {score}. The scores of the best probe are their mean."
    return f"{len(best)} sites tie for best, with {score}: {some(best)}. The scores of the best probe are their mean."


def layerwise(backbone: Backbone, heads: Mapping[str, Head], probes: FittedProbes, tasks: Sequence[Task]) -> Findings:
    """`heads` has the `untouched` one, and may have a `trained` one. `tasks` hold the test examples."""
    keys, examples = layer_keys(backbone, tasks), [example for task in tasks for example in task.examples]
    predicted = torch.cat(
        [probes.predict(task.name, features(backbone.store, own)) for task, own in zip(tasks, keys, strict=True)], 1
    )
    by_site, shuffled = predicted[..., 0], predicted[..., 1:].double().mean(2)
    lenses = {name: lens_margins(backbone, head, [key for own in keys for key in own]) for name, head in heads.items()}
    margins = lenses["untouched"][:, -1]
    answers = {
        "best": by_site[probes.best_sites].double().mean(0),  # sites that tie count alike
        "last_state": by_site[-1],  # the very state that the head reads
        "generation": margins > 0,
        "threshold_only": margins > torch.tensor([probes.thresholds[t.name] for t in tasks for _ in t.examples]),
        **({"trained_head": lenses["trained"][:, -1] > 0} if "trained" in lenses else {}),
        "always_no": torch.zeros(len(examples)),
    }
    measured = {name: accuracies(examples, own) for name, own in answers.items()}
    findings = Findings(best_sites=[str(probes.sites[at]) for at in probes.best_sites])
    for name, measurement in measured.items():
        findings.metrics |= {f"probe/{name}_{key}": value for key, value in measurement.estimates().items()}
    summaries = {
        "shuffled_accuracy": accuracies(examples, shuffled[probes.best_sites].mean(0)),
        "best_minus_generation": measured["best"].minus(measured["generation"]),
        "last_state_minus_generation": measured["last_state"].minus(measured["generation"]),
        "last_state_minus_threshold_only": measured["last_state"].minus(measured["threshold_only"]),
    }
    findings.metrics |= {f"probe/{name}": summary.estimates()["accuracy"] for name, summary in summaries.items()}

    findings.tables = {"layers": _curves(probes, examples, by_site, shuffled), "classes": [], "logit_lens": []}
    start = 0
    for task in tasks:
        part = slice(start, start := start + len(task.examples))
        for name in ("best", "generation"):
            estimates = accuracies(task.examples, answers[name][part]).estimates()
            findings.tables["classes"] += rows(estimates, "measure", name=task.name, answers=name)
    images, kinds = [example.image_id for example in examples], [example.kind for example in examples]
    for name, lens in lenses.items():
        for layer, column in enumerate(lens.T.tolist()):
            findings.tables["logit_lens"] += rows(
                means(images, kinds, column).estimates(), "kind", head=name, layer=layer
            )
    findings.notes.append(_best_site_note(findings.best_sites, probes))
    return findings
