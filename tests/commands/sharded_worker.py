"""Run by test_distributed: on two ranks, what each holds of each model, and what the model then says."""

import sys
from pathlib import Path

import torch
from torch.distributed.tensor import DTensor
from transformers import core_model_loading

from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.model import Backbone
from lit_hallu.data.pictures import Picture
from lit_hallu.files import write_json
from lit_hallu.messages import Prompt
from lit_hallu.ranks import Ranks


def local(tensor):
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def examine(folder, pictures, ranks):
    prompts = [Prompt(picture, "Describe it.") for picture in pictures[:3]]
    whole = Backbone(ModelSettings(folder, dtype="float32"), Path(f"whole{ranks.rank}"))
    sharded = Backbone(ModelSettings(folder, dtype="float32", batch_size=1), Path("sharded"), ranks)
    sizes, place = {}, core_model_loading.set_param_for_module

    def watched(model, name, value, *more, **options):
        sizes[name] = local(value).numel()
        return place(model, name, value, *more, **options)

    core_model_loading.set_param_for_module = watched
    _ = whole.engine
    everything = sum(sizes.values())
    sizes.clear()
    replies = sharded.generate(prompts, 12)
    core_model_loading.set_param_for_module = place
    parameters = list(sharded.engine.model.base_model.parameters())
    return {
        "model": folder,
        "whole": [reply.tokens for reply in whole.generate(prompts, 12)],
        "sharded": [reply.tokens for reply in replies],
        "share_read": sum(sizes.values()) / everything,
        "share_held": sum(local(p).numel() for p in parameters) / sum(p.numel() for p in parameters),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    ranks = Ranks.launch({"accelerator": "cpu", "devices": 2}, "fsdp")
    pictures = [Picture(path) for path in sorted(Path(sys.argv[1]).iterdir())]
    write_json(Path(f"rank{ranks.rank}.json"), [examine(folder, pictures, ranks) for folder in sys.argv[2:]])
    ranks.barrier()
