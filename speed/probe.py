"""Probing every layer, with a cold cache, against bare forward passes over the same inputs."""

import torch
from torch import Tensor

from lit_hallu.backbone import cache_layers
from lit_hallu.commands.config import build
from lit_hallu.commands.trainer import make_trainer
from lit_hallu.datamodule import HalluDataModule
from lit_hallu.messages import Prompt
from lit_hallu.probing.module import LayerwiseProbes
from lit_hallu.vlm import VLM
from speed import whole_model
from speed.bench import cold, prepare
from speed.ratio import Ratio, timed

DEFAULTS = "probe.max_train=12 probe.min_train=1 probe.min_test=1 data.max_val=12"


def compare(*arguments: str) -> list[Ratio]:
    """One class only, so that no two inputs share an image."""
    settings, backbone, data = prepare(DEFAULTS, [*arguments, "model.dtype=float32"])
    probes = build.part(settings, LayerwiseProbes, "probe", vlm=VLM.of_backbone(backbone))
    task = max(probes.source(data).train(backbone), key=lambda task: len(task.examples))
    prompts = [example.prompt for example in task.examples]
    with cold(backbone, prompts[0].picture) as empty:
        probes = probes.with_options(vlm=VLM.of_backbone(empty), classes=[task.name])
        quiet = {"accelerator": backbone.ranks.device.type, "enable_progress_bar": False}
        trainer = make_trainer(quiet, empty.ranks, [], logger=False, enable_checkpointing=False)
        probes.source(data).train(empty)  # the choice of photos is not timed, on either side
        _, ours = timed(lambda: trainer.fit(probes, datamodule=HalluDataModule.of_dataset(probes.vlm, data, [])))
        logits = backbone.head(torch.stack([empty.store[key]["lens"][-1] for key in cache_layers(empty, prompts)]))
    model = whole_model.load(backbone, prompts[0])

    @torch.no_grad()
    def bare(prompt: Prompt) -> Tensor:
        assert prompt.picture
        inputs = backbone.engine.place(backbone.chat.inputs(prompt.picture.open(), prompt.turns))
        return model(**inputs, use_cache=False, logits_to_keep=1).logits[0, 0].cpu()

    expected, theirs = timed(lambda: torch.stack(list(map(bare, prompts))))
    torch.testing.assert_close(logits, expected, atol=1e-2, rtol=0)
    return [Ratio("probing all layers", "bare forward passes", f"{len(prompts)} inputs", ours, theirs)]
