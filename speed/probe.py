"""Probing every layer, with a cold cache, against bare forward passes over the same inputs."""

import torch
from torch import Tensor

from lit_hallu.commands.config import build
from lit_hallu.messages import Prompt
from lit_hallu.probing.module import LayerwiseProbes
from lit_hallu.probing.probes import fit_probes, layer_keys
from lit_hallu.vlm import VLM
from speed import whole_model
from speed.bench import cold, prepare
from speed.ratio import Ratio, timed

DEFAULTS = "probe.max_train=12 probe.min_train=1 probe.min_test=1 data.max_val=12"


def compare(*arguments: str) -> list[Ratio]:
    """One class only, so that no two inputs share an image."""
    settings, backbone, data = prepare(DEFAULTS, [*arguments, "model.dtype=float32"])
    probes = build.part(settings, LayerwiseProbes, "probe", vlm=VLM.of_backbone(backbone))
    task = max(probes.training_tasks(data)[0], key=lambda task: len(task.examples))
    prompts = [example.prompt for example in task.examples]
    with cold(backbone, prompts[0].picture) as empty:
        _, ours = timed(lambda: fit_probes(empty, [task], probes.penalties, probes.folds, probes.shuffles, probes.seed))
        logits = backbone.head(torch.stack([empty.store[key]["lens"][-1] for key in layer_keys(empty, [task])[0]]))
    model = whole_model.load(backbone, prompts[0])

    @torch.no_grad()
    def bare(prompt: Prompt) -> Tensor:
        assert prompt.picture
        inputs = backbone.engine.place(backbone.chat.inputs(prompt.picture.open(), prompt.turns))
        return model(**inputs, use_cache=False, logits_to_keep=1).logits[0, 0].cpu()

    expected, theirs = timed(lambda: torch.stack(list(map(bare, prompts))))
    torch.testing.assert_close(logits, expected, atol=1e-2, rtol=0)
    return [Ratio("probing all layers", "bare forward passes", f"{len(prompts)} inputs", ours, theirs)]
