"""Checkpoints of probes from releases up to 0.4.0, in which the weights were no parameters."""

from dataclasses import asdict
from typing import Any

import torch

from lit_hallu.backbone.interventions import Site
from lit_hallu.probing.heads import ProbeHeads


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Brings a checkpoint to today's form, in place. It held neither prompts nor directions, which become NaN."""
    if not (fitted := checkpoint["probes"].get("fitted")):
        return
    sites = [Site(layer, "input", stream) if layer else Site(part=stream) for stream, layer in fitted["places"]]
    heads = torch.nn.ModuleList()
    for name, weights in fitted["weights"].items():  # (sites, width + 1, probes), with the bias last
        for at, own in enumerate(weights):
            width = max(own[:-1].any(1).nonzero()[:, 0].tolist(), default=0) + 1  # narrow sites were padded with zeros
            heads.append(each := ProbeHeads(name, at, at + 1, width, own.shape[1], 1))
            known = {"weight": own[None, :width], "bias": own[None, -1:], "trained": torch.tensor(True)}
            each.load_state_dict(each.state_dict() | known | {"direction": each.direction + torch.nan})
    selection = {"sites": list(map(asdict, sites)), "target": {"classes": (False, True)}}
    checkpoint["state_dict"] = heads.state_dict(prefix="heads.")
    checkpoint["probes"] = {
        "selection": selection | {name: fitted[name] for name in ("penalties", "validation")},
        "heads": [each.arguments for each in heads],
        "trained_on": checkpoint["probes"]["trained_on"],
        "baselines": fitted["thresholds"],
        "prompts": {},
        "length": None,
        "edit": None,
    }
