"""Interventions, patching, gradients and the analyses in two real processes."""

import torch

from tests.commands.test_distributed import run


def test_two_ranks_give_what_one_gives(tiny, coco):
    run("tests.backbone.sharded_interventions_worker", tiny("qwen2_vl"), coco)
    for found in map(torch.load, ("rank0.pt", "rank1.pt")):
        assert found["whole"]["benchmark"] != found["whole"]["untouched"]
        for way in ("sharded", "copies"):
            torch.testing.assert_close(found[way], found["whole"], atol=1e-2, rtol=1e-2)
