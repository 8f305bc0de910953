"""Run by test_two_nodes: four ranks, as two nodes of two, each report their shard and what the model says."""

import sys
import threading
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import AutoModelForImageTextToText, AutoProcessor

from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.model import Backbone
from lit_hallu.data.pictures import Picture
from lit_hallu.decoding import Rescoring
from lit_hallu.files import write_json
from lit_hallu.messages import Prompt
from lit_hallu.ranks import Ranks


class Unkeyable(Rescoring):
    lock = threading.Lock()

    def score(self, logits):
        return logits[:, 0]


def uncached_replies(ranks):
    """Of a hooked model and a decoder that no key covers. The ranks must still find each other's results."""
    model = AutoModelForImageTextToText.from_pretrained(SETTINGS.name)
    model.model.register_forward_hook(lambda *_: None)
    backbone = Backbone.of_loaded(model, AutoProcessor.from_pretrained(SETTINGS.name), Path("hooked")).bind(ranks)
    replies = Unkeyable().bind(backbone).generate(PROMPTS, 4)
    ranks.barrier()
    return [reply.tokens for reply in replies]


def run(rank):
    torch.set_num_threads(1)  # renews torch's thread pool after the fork, before the loader's threads race to do so
    dist.init_process_group("gloo", Path("rendezvous").resolve().as_uri(), world_size=4, rank=rank)
    backbone = Backbone(SETTINGS, Path("sharded"), Ranks(rank, 4, sharded=True, nodes=2))
    replies = backbone.generate(PROMPTS, 4)
    weight = backbone.engine.sites.language.layers[0].mlp.up_proj.weight
    report = {
        "replies": [reply.tokens for reply in replies],
        "uncached": uncached_replies(Ranks(rank, 4)),
        "share": weight.to_local().numel() / weight.numel(),
        "gathers_from": dist.get_process_group_ranks(weight.device_mesh.get_group("fsdp")),
    }
    write_json(Path(f"rank{rank}.json"), report)
    dist.destroy_process_group()


if __name__ == "__main__":
    SETTINGS = ModelSettings(sys.argv[1], dtype="float32")
    PROMPTS = [Prompt(Picture(Path(path)), "Describe it.") for path in sys.argv[2:]]
    torch.set_num_threads(1)
    whole = Backbone(SETTINGS, Path("whole")).generate(PROMPTS, 4)
    write_json(Path("whole.json"), [reply.tokens for reply in whole])
    torch.multiprocessing.start_processes(run, nprocs=4, start_method="fork")  # spares three imports of transformers
