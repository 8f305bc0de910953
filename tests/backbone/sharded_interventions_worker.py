"""Run by test_sharded_interventions: on two ranks, the same calls on sharded, shared-out and whole weights."""

import sys
from pathlib import Path

import torch

from lit_hallu import VLM, Ablate, KnockOut, Site, Steer
from lit_hallu.backbone import Backbone
from lit_hallu.backbone.loading import ModelSettings
from lit_hallu.benchmarks.captions.chair import ChairBenchmark
from lit_hallu.checking.internal import InternalConfidence, Svar
from lit_hallu.checking.signals import query_of
from lit_hallu.data.dataset import Dataset
from lit_hallu.objects.lexicon import Mention
from lit_hallu.probing.analyses import Analyses
from lit_hallu.ranks import Ranks

SITES = [Site(0, "vision"), Site(0, tokens="image"), Site(1, "head", "text", 2), Site(2, "mlp", "last")]
CHANGES = [
    Steer(Site(1, tokens="generated"), torch.linspace(-2, 2, 64)),
    Steer(SITES[0], torch.linspace(-1, 1, 32)),
    Ablate(Site(3, "head", head=1)),
    KnockOut([1, 2]),
]


def results(backbone, data):
    """Three photos, so that the ranks have unequal work."""
    vlm, pairs = VLM.of_backbone(backbone), Analyses(pairs=3).chosen_pairs(data)
    photos, twin = [pair.original for pair in pairs], pairs[0].counterfactual
    queries = [query_of(photo, "a dog", Mention(2, 5, "dog", "dog")) for photo in photos]
    found = Analyses(["knock_out", "heads"], pairs=3, depths=2).run(backbone, data)
    return {
        "logits": vlm.logits(photos, "A dog?", interventions=CHANGES),
        "states": [[*each.values()] for each in vlm.activations(photos, "A dog?", SITES)],
        "patched": [
            [*vlm.patch(photos[0], twin, "A dog?", SITES, attribution=each).values()] for each in (False, True)
        ],
        "benchmark": ChairBenchmark().load(data).run(backbone.with_interventions(CHANGES), None).values(),
        "untouched": ChairBenchmark().load(data).run(backbone, None).values(),
        "verified": [each.bind(backbone)(queries) for each in (Svar(), InternalConfidence())],
        "analyses": [[row["value"] for row in each.table] for each in found],
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    ranks = Ranks.launch({"accelerator": "cpu", "devices": 2}, "fsdp")
    data, found = Dataset(sys.argv[2], max_new_tokens=20), {}
    ways = {"sharded": ranks, "copies": Ranks(ranks.rank, ranks.size), f"whole{ranks.rank}": Ranks()}
    for name, own in ways.items():
        # Each rank has other batches, as when their free memory differs.
        settings = ModelSettings(sys.argv[1], dtype="float32", batch_size=2 + ranks.rank)
        found[name.rstrip("01")] = results(Backbone(settings, Path(name), own), data)
    torch.save(found, f"rank{ranks.rank}.pt")
    ranks.barrier()
