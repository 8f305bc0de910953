"""Hallucination heads (Yang et al., 2025): the attention heads that raise invented objects more than present ones."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone import Backbone, Head, Sweep
from lit_hallu.backbone.interventions import Ablate, Site
from lit_hallu.errors import UserError
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.probing.analyses.base import Analysis, cached, table_of
from lit_hallu.probing.labels.invented import MinedCaption
from lit_hallu.reporting.figures import analyses as figures

_KINDS = ("invented", "present")


def _places(caption: MinedCaption) -> list[list[int]]:
    """For each of `_KINDS`, the index of the first token of each such name."""
    return [[each.token for each in caption.objects if each.invented == invented] for invented in (True, False)]


def _key(caption: MinedCaption) -> Any:
    return caption.exchange.prompt.key, caption.exchange.answer, *map(tuple, _places(caption))


def _sweep(backbone: Backbone, caption: MinedCaption, head: Head) -> Sweep:
    """It measures, for each of `_KINDS`, the summed log-probabilities of the names' first tokens."""
    (invented, present), answer = _places(caption), caption.exchange.answer
    places = invented + present

    def measure(states: Tensor) -> Tensor:
        own = head(states[:, places]).log_softmax(2)[:, range(len(places)), [answer[at] for at in places]]
        return torch.stack([part.sum(1) for part in own.split([len(invented), len(present)], 1)], 1)

    return Sweep(backbone, replace(caption.exchange, answer=answer[: max(places) + 1]), measure)


def _head_site(layer: int, head: int) -> Site:
    return Site(layer, "head", "generated", head)


def _hallucinating(captions: Sequence[MinedCaption], least: int) -> list[MinedCaption]:
    """As in the paper, present objects come from the same captions as invented ones."""
    found = [caption for caption in captions if _places(caption)[0]]
    if len(found) < least:
        raise UserError(
            f"Hallucination heads need at least {least} captions that name an absent object, and these "
            f"{len(captions)} have {len(found)}. Use more photos."
        )
    return found


def head_influences(backbone: Backbone, captions: Sequence[MinedCaption], head: Head | None = None) -> Tensor:
    """(layers, heads): by how many nats more a head raises an invented name than a present one.

    It is the first-order effect of zeroing the head at all generated tokens, so a caption takes one forward pass and
    two backward ones for all heads. A layer without attention has NaN.

    Args:
        backbone: The model.
        captions: Only those that name an absent object count.
        head: A trained output head, in place of the model's own.
    """
    captions, placed = _hallucinating(captions, 1), (head or backbone.head).to(backbone.ranks.device)
    head_key = (head or backbone.head).key

    def compute(caption: MinedCaption) -> dict[str, Tensor]:
        sweep = _sweep(backbone, caption, placed)
        layers, count = sweep.site_map.attention_layers, sweep.site_map.heads
        effects = torch.full((len(sweep.site_map.blocks), count, len(_KINDS)), torch.nan)
        ablations = [Ablate(_head_site(layer, number)) for layer in layers for number in range(count)]
        effects[layers] = sweep.estimated(ablations).view(len(layers), count, -1)
        return {"effects": effects}

    entries = cached(backbone, "Ranking heads", captions, lambda caption: (_key(caption), head_key), compute)
    counts = torch.tensor([list(map(len, _places(caption))) for caption in captions]).sum(0)
    invented, present = (torch.stack([entry["effects"] for entry in entries]).sum(0) / counts.clamp(min=1)).unbind(2)
    return present - invented


def ranked_heads(influences: Tensor) -> list[Site]:
    """The heads at the generated tokens, from the one that favours invented objects most."""
    order = influences.flatten().nan_to_num(-torch.inf).argsort(descending=True, stable=True)
    return [_head_site(*divmod(at, influences.shape[1])) for at in order[: influences.isfinite().sum()].tolist()]


def random_heads(sites: Sequence[Site], heads_in_layer: int, seed: Any) -> list[Site]:
    """The control for these heads: for each, a random other head of its layer, as far as the layer has others."""
    generator, drawn = random.Random(seed), {}
    for layer in dict.fromkeys(site.layer for site in sites):
        shuffled = [_head_site(layer, head) for head in generator.sample(range(heads_in_layer), heads_in_layer)]
        drawn[layer] = iter(sorted(shuffled, key=lambda site: site in sites))
    return [next(drawn[site.layer]) for site in sites]


def heads(
    backbone: Backbone, captions: Sequence[MinedCaption], head: Head | None = None, counts: Sequence[int] = (3, 10, 20)
) -> Analysis:
    """Rank the heads on every other hallucinating caption, and zero the top ones, exactly, on the remaining captions.

    The control is as many other heads of the same layers, drawn anew for each caption.

    Args:
        backbone: The model, such as `vlm.backbone`.
        captions: The model's own, as `Analyses.mined_captions` gives them. Only those that name an absent object count.
        head: A trained output head, in place of the model's own.
        counts: How many heads are zeroed together. The scores are of the last.
    """
    captions, placed = _hallucinating(captions, 2), (head or backbone.head).to(backbone.ranks.device)
    ranking, tested, head_key = captions[::2], captions[1::2], (head or backbone.head).key
    influences = head_influences(backbone, ranking, head)
    top = ranked_heads(influences)[: max(counts)]
    counts = sorted({min(count, len(top)) for count in counts})

    def compute(caption: MinedCaption) -> dict[str, Tensor]:
        choices = {"top": top, "random": random_heads(top, influences.shape[1], str(_key(caption)))}
        trials = {f"{name}/{n}": list(map(Ablate, sites[:n])) for name, sites in choices.items() for n in counts}
        sweep = _sweep(backbone, caption, placed)
        return dict(zip(trials, map(Tensor.clone, sweep.exact([*trials.values()]) - sweep.value), strict=True))

    options = (list(map(str, top)), counts, head_key)
    entries = cached(backbone, "Testing heads", tested, lambda caption: (_key(caption), options), compute)
    sums = [
        {
            f"{kind}/{trial}": (float(entry[trial][at]), len(_places(caption)[at]))
            for trial in sorted(entry)
            for at, kind in enumerate(_KINDS)
        }
        for caption, entry in zip(tested, entries, strict=True)
    ]
    changes = Measurement.of_means([caption.photo.id for caption in tested], sums)

    def summary(scores: dict[str, Tensor]) -> dict[str, Tensor]:
        (invented, present), (random_invented, random_present) = (
            [scores[f"{kind}/{name}/{counts[-1]}"] for kind in _KINDS] for name in ("top", "random")
        )
        contrasts = {"contrast": invented - present, "control": random_invented - random_present}
        return {"invented": invented, "present": present, **contrasts}

    table = sorted(table_of(changes.estimates(), "objects", "heads", "count"), key=lambda row: row["count"])
    named = ", ".join(f"{site.layer}.{site.head}" for site in top)
    notes = [
        f"Hallucination heads, as layer.head, ranked on {len(ranking)} captions and tested on {len(tested)}: {named}."
    ]
    return Analysis(
        "heads", changes.map(summary).estimates(), table, figures.heads(influences.numpy(), top, table), notes
    )
