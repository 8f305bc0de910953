"""The sites that probes read, and the examples' states at them, which stay in the cache until they are needed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone import Backbone, Row, cache_layers, cache_means
from lit_hallu.backbone.engine import Engine
from lit_hallu.backbone.interventions import Box, Capture, Site
from lit_hallu.components import checked
from lit_hallu.content import content_key
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange
from lit_hallu.probing.tasks import Example

NUMBERS_AT_ONCE = 2**26  # of states in memory, unless a single site has more


def site_from(fields: Mapping[str, Any]) -> Site:
    """The inverse of `dataclasses.asdict`, for a site in a file or on the command line."""
    tokens = fields.get("tokens", "all")
    return checked("sites", Site, {**fields, "tokens": Box(**tokens) if isinstance(tokens, Mapping) else tokens})


def _numbering(backbone: Backbone) -> dict[str, list[int]]:
    """The model's layers and heads. They are cached, so that a second run loads no weights."""
    key = backbone.key("numbering")
    if backbone.ranks.first(lambda: key not in backbone.store):
        sites = backbone.engine.sites
        counts = {"layers": len(sites.blocks), "heads": sites.heads, "vision": len(sites.vision_blocks)}
        entry = {name: torch.arange(count) for name, count in counts.items()}
        backbone.store[key] = entry | {"attention": torch.tensor(sites.attention_layers)}
    return {name: numbers.tolist() for name, numbers in backbone.store[key].items()}


def expand_sites(
    backbone: Backbone, wanted: Sequence[str | Site | Mapping[str, Any]], layers: Sequence[int], tokens: Sequence[str]
) -> list[Site]:
    """The sites that `wanted` stands for.

    Args:
        backbone: The model.
        wanted: Sites, their fields, or names of parts. A part stands for its sites in `layers`, at each of `tokens`.
        layers: By default, all that have the part. `input` then runs from 1 to what enters the final norm.
        tokens: Sets of tokens. The vision side has the image's alone.
    """
    sites = []
    for each in wanted:
        if not isinstance(each, str):
            sites.append(each if isinstance(each, Site) else site_from(each))
        elif each in ("encoder", "projector"):
            sites.append(Site(part=each))
        else:
            numbers = _numbering(backbone)
            usual = numbers["attention" if each in ("attention", "head", "heads") else "layers"]
            usual = {"vision": numbers["vision"], "input": [layer + 1 for layer in usual]}.get(each, usual)
            heads: Sequence[int | None] = numbers["heads"] if each == "head" else [None]
            if not usual:
                raise UserError(f"This model has no layers with the part {each}.")
            for own in ["image"] if each == "vision" else tokens:
                sites += [Site(layer, each, own, head) for layer in layers or usual for head in heads]
    return list(dict.fromkeys(sites))


def _is_beside_lens(site: Site) -> bool:
    """Whether `cache_layers`, which the logit lens needs anyway, holds the site."""
    return site.whole.part in ("encoder", "input") and site.tokens in ("image", "text", "last")


def _beside_lens(entry: Mapping[str, Tensor], site: Site) -> Tensor:
    """A site's state in an entry of `cache_layers`."""
    try:
        return entry["encoder"] if site.part == "encoder" else entry[site.tokens][site.layer]
    except (KeyError, IndexError):
        raise UserError(f"This model has no such site: {site}.") from None


def _cache_before_tokens(backbone: Backbone, wanted: Mapping[Exchange, list[int]], sites: Sequence[Site]) -> list[str]:
    """One pass over each reply keeps the states (tokens, width) that predict its wanted tokens, as `str(site)`."""

    def entries(engine: Engine, rows: list[Row]) -> list[dict[str, Tensor]]:
        capture = Capture(engine.sites, rows, sites)
        engine.answer_states(rows, [capture])
        before = [[token - 1 for token in tokens[row.origin.key, row.answer]] for row in rows]
        kept = {str(site): [own[at] for own, at in zip(capture.result(site), before, strict=True)] for site in sites}
        return [{name: states[at] for name, states in kept.items()} for at in range(len(rows))]

    tokens, chosen = {(each.prompt.key, each.answer): own for each, own in wanted.items()}, content_key(list(sites))
    backbone.refresh()
    keys = [backbone.key("before tokens", chosen, each.prompt.key, each.answer, own) for each, own in wanted.items()]
    backbone.fill(dict(zip(keys, wanted, strict=True)), entries, "Reading replies")
    return keys


class States:
    """Runs the examples that the cache lacks, all together, so that a photo is encoded once. `read` then gives a part.

    A state is the mean over the site's tokens.

    Args:
        backbone: The model.
        examples: What it reads.
        sites: Where the states are taken.
    """

    def __init__(self, backbone: Backbone, examples: Sequence[Example], sites: Sequence[Site]) -> None:
        self.backbone, self.sites, self._first = backbone, list(sites), examples[0]
        in_prompt, prompts = [site for site in sites if site.tokens != "generated"], [e.prompt for e in examples]
        keys: list[str] = []
        if in_prompt and all(map(_is_beside_lens, in_prompt)):
            keys = cache_layers(backbone, prompts)
        elif in_prompt:
            keys = cache_means(backbone, [Exchange(prompt, ()) for prompt in prompts], in_prompt)
        self._prompt_keys = dict(zip(prompts, keys, strict=False))
        self._tokens: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        self._reply_keys = {}
        if in_reply := [site for site in sites if site.tokens == "generated"]:
            if not all(example.reply for example in examples):
                raise UserError(f"These labels are of prompts without a reply, so there is no state at {in_reply[0]}.")
            for example in examples:
                if example.token not in (own := self._tokens[example.prompt.key, example.reply]):
                    own.append(example.token)
            wanted = {Exchange(e.prompt, e.reply): self._tokens[e.prompt.key, e.reply] for e in examples}
            self._reply_keys = dict(zip(wanted, _cache_before_tokens(backbone, wanted, in_reply), strict=True))

    def _of(self, example: Example, sites: Sequence[Site]) -> list[Tensor]:
        store, states = self.backbone.store, []
        for in_reply, own in groupby(sites, lambda site: site.tokens == "generated"):
            if in_reply:
                entry = store[self._reply_keys[Exchange(example.prompt, example.reply)]]
                at = self._tokens[example.prompt.key, example.reply].index(example.token)
                states += [entry[str(site)][at] for site in own]
                continue
            entry = store[self._prompt_keys[example.prompt]]
            states += [_beside_lens(entry, site) if "lens" in entry else entry[str(site)] for site in own]
        return states

    def runs(self, examples: int, heads: int) -> list[tuple[int, int, int]]:
        """The start, stop and width of runs of equally wide sites, each small enough to train so many heads at once."""
        runs, start = [], 0
        for width, same in groupby(map(len, self._of(self._first, self.sites))):
            stop = start + len(list(same))
            # L-BFGS keeps about 30 copies of the weights.
            size = max(NUMBERS_AT_ONCE // (examples * (width + heads) + 30 * min(examples, width) * heads), 1)
            runs += [(at, min(at + size, stop), width) for at in range(start, stop, size)]
            start = stop
        return runs

    def read(self, examples: Sequence[Example], start: int = 0, stop: int | None = None) -> Tensor:
        """(sites, examples, width) in fp32, at the equally wide `sites[start:stop]`."""
        sites = self.sites[start:stop]
        table = torch.empty(len(sites), len(examples), len(self._of(examples[0], sites[:1])[0]))
        for index, example in enumerate(examples):
            table[:, index] = torch.stack([state.float() for state in self._of(example, sites)])
        if not table.isfinite().all():
            raise UserError(f"The model overflows in {self.backbone.dtype}. Use model.dtype=bfloat16 or float32.")
        return table
