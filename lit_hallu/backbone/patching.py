"""Activation patching: one prompt's states are copied into its twin's pass, a site at a time.

A patched pass equals the twin's own below the patched layer, and before the first patched token. So those blocks
return what they gave the twin, those tokens come from its key/value cache, and the sites run side by side.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone.batching import batch_limits
from lit_hallu.backbone.engine.base import Engine
from lit_hallu.backbone.engine.batched_engine import BatchedEngine
from lit_hallu.backbone.head import Head
from lit_hallu.backbone.interventions.changes import Patch
from lit_hallu.backbone.interventions.hooks import Hooks, PassLayout, Tap, map_first
from lit_hallu.backbone.interventions.intervening import Intervening
from lit_hallu.backbone.interventions.site import Site
from lit_hallu.backbone.model import Backbone
from lit_hallu.backbone.numerics import own_numerics
from lit_hallu.backbone.reading import activations
from lit_hallu.backbone.rows import Row
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange

# From the logits (vocabulary,) of the next token to a number.
Metric = Callable[[Tensor], Tensor | float]

_CPU_TOKENS = 320  # in a pass. More gain nothing, and every row of a pass starts at the layer of its lowest site
_GRIDS = ("positions", "image/image_grid_thw", "image/image_position_ids", "image/spatial_shapes")


@dataclass(frozen=True)
class PatchEffects:
    """The metric on the source, on its twin, and on the twin with each site patched."""

    source: float
    twin: float
    patched: dict[Site, float]

    def recovered(self) -> dict[Site, float]:
        """(patched - twin) / (source - twin). To average over pairs, divide the means, since a small gap blows up."""
        if self.source == self.twin:
            raise UserError(f"The metric is {self.twin:g} on both the photo and its twin, so nothing can be recovered.")
        return {site: (value - self.twin) / (self.source - self.twin) for site, value in self.patched.items()}


class _Recording(Hooks):
    """Keeps the states at some places, and each block's own output, of a pass over one row."""

    def __init__(self, engine: Engine, places: Sequence[Site], gradients: bool = False) -> None:
        self.sites, self.places, self.gradients = engine.sites, places, gradients
        self.seen: dict[Site, Tensor] = {}
        self.outputs: list[Any] = []

    def _keep(self, place: Site, states: Tensor) -> Tensor:
        self.seen[place] = states
        return states

    def _keep_output(self, forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        output = forward(*arguments, **options)
        self.outputs.append(map_first(output, lambda states: states.detach().clone()))
        return output

    def taps(self, layout: PassLayout) -> list[Tap]:
        start = [self.sites.tap(Site(0, "input"), lambda x: x.detach().requires_grad_())] if self.gradients else []
        states = [self.sites.tap(place, partial(self._keep, place)) for place in self.places]
        return [*start, *states, *(Tap(block, "forward", self._keep_output) for block in self.sites.blocks)]


@dataclass(frozen=True)
class _Copy:
    """What one patched pass takes from the source."""

    site: Site
    positions: Tensor
    columns: slice
    start: int  # the first token that runs again

    @property
    def first_layer(self) -> int:
        """The first block that runs again."""
        return self.site.layer + (self.site.part == "residual")


class _Patching(Hooks):
    """Line i of the pass gets copy i. The blocks below all of them return the twin's recorded outputs."""

    def __init__(self, copies: Sequence[_Copy], source: _Recording, twin_outputs: Sequence[Any]) -> None:
        self.copies, self.source, self.start = copies, source, copies[0].start
        self.replayed = twin_outputs[: min(copy.first_layer for copy in copies)]

    def _replay(self, output: Any, *_: Any, **__: Any) -> Any:
        return map_first(output, lambda states: states[..., self.start :, :].repeat_interleave(len(self.copies), -3))

    def _patch(self, line: int, copy: _Copy, states: Tensor) -> Tensor:
        patched, given = states.clone(), self.source.seen[copy.site.whole]
        patched[line, copy.positions - self.start, copy.columns] = given[0, copy.positions, copy.columns]
        return patched

    def taps(self, layout: PassLayout) -> list[Tap]:
        sites = self.source.sites
        replays = [
            Tap(block, "forward", partial(self._replay, output))
            for block, output in zip(sites.blocks, self.replayed, strict=False)
            if not getattr(getattr(block, "self_attn", None), "store_full_length_kv", False)  # later ones read its keys
        ]
        return replays + [sites.tap(copy.site, partial(self._patch, at, copy)) for at, copy in enumerate(self.copies)]


def _require_same_layout(source: Row, twin: Row, image_token: int) -> None:
    marks = [[token == image_token for token in row.image.ids + row.text] for row in (source, twin)]
    grids = [
        [row.image.tensors[name].tolist() for name in _GRIDS if name in row.image.tensors] for row in (source, twin)
    ]
    if marks[0] != marks[1] or grids[0] != grids[1]:
        sizes = [f"{len(each)} tokens, {sum(each)} of them for the image" for each in marks]
        raise UserError(
            f"The photo and its twin differ in the layout of their tokens: one has {sizes[0]}, and the other "
            f"{sizes[1]}{', in another grid' if marks[0] == marks[1] else ''}. Give both the same width and height."
        )


class _Sweep:
    """The passes for one source and its twin."""

    def __init__(self, backbone: Backbone, source: Exchange, twin: Exchange, head: Head, metric: Metric) -> None:
        self.backbone, self.engine, self.head, self.metric = backbone, backbone.engine, head, metric
        self.source, self.twin = backbone.row(source), backbone.row(twin)
        _require_same_layout(self.source, self.twin, backbone.chat.image_token)

    def measure(self, final_state: Tensor) -> Tensor:
        value = torch.as_tensor(self.metric(self.head(final_state)))
        if value.numel() != 1:
            raise UserError(f"metric must give one number for logits (vocabulary,), and gave {tuple(value.shape)}.")
        return value.reshape(())

    def copy_of(self, site: Site) -> _Copy:
        sites, length = self.engine.sites, len(self.twin.image.ids + self.twin.text)
        sites.require(site)
        positions = sites.positions(site.tokens, self.twin)
        if site.tokens in ("all", "generated"):
            positions = torch.cat([positions, torch.arange(self.twin.reply_start, length)])
        if not len(positions):
            raise UserError(f"This prompt has no token to patch at {site}.")
        first = int(positions.min())
        resumes = isinstance(self.engine, BatchedEngine) and first >= len(self.twin.image.ids)
        return _Copy(site, positions.to(self.engine.device), sites.columns(site), first if resumes else 0)

    def record(self, row: Row, places: Sequence[Site], gradients: bool = False) -> tuple[_Recording, Tensor]:
        """One whole pass, and its metric. Our engine also keeps the row's keys and values."""
        recording = _Recording(self.engine, places, gradients)
        if isinstance(self.engine, BatchedEngine) and not gradients:
            states, self.cache = self.engine.first_pass([row], [recording])
            return recording, self.measure(states[0, -1])
        return recording, self.measure(self.engine.forward([row], [recording])[0][-1])

    def _batches(self, copies: Sequence[_Copy]) -> Iterator[list[_Copy]]:
        limits, length = batch_limits(self.backbone.loader, self.engine), len(self.twin.image.ids + self.twin.text)
        tokens = min(limits.pass_tokens, _CPU_TOKENS) if self.engine.device.type == "cpu" else limits.pass_tokens
        ordered = sorted(copies, key=lambda copy: (copy.start, copy.first_layer))
        for start, group in groupby(ordered, lambda copy: copy.start):
            members, size = list(group), max(min(tokens // (length - start), limits.rows_of(length)), 1)
            size = 1 if self.engine.runs_alone(self.twin) else size
            yield from (members[at : at + size] for at in range(0, len(members), size))

    def patched(self, copies: Sequence[_Copy], source: _Recording, twin: _Recording) -> Iterator[tuple[Site, float]]:
        tokens = self.twin.image.ids + self.twin.text
        for batch in self._batches(copies):
            rows, start = [replace(self.twin) for _ in batch], batch[0].start
            hooks = [_Patching(batch, source, [] if self.backbone.source.has_custom_code else twin.outputs)]
            if start and isinstance(self.engine, BatchedEngine):
                cache = self.cache.fork()
                cache.rewind(len(tokens) - start)
                cache.branch(rows, [0] * len(rows), len(tokens) - start)
                states = list(self.engine.feed(cache, [tokens[start:]] * len(rows), hooks))
            else:
                states = self.engine.forward(rows, hooks)
            logits = self.head(torch.stack([own[-1] for own in states]))
            yield from ((copy.site, float(self.metric(own))) for copy, own in zip(batch, logits, strict=True))

    def patched_in_tower(self, site: Site, states: Tensor) -> float:
        engine = self.engine.with_hooks(Intervening(self.engine.sites, [Patch(site, states)]))
        row = replace(self.twin, image=self.backbone.images(engine).get(self.twin.origin.picture))
        return float(self.measure(engine.forward([row])[0][-1]))


def _attributed(sweep: _Sweep, copies: Sequence[_Copy], source: _Recording) -> tuple[float, dict[Site, float]]:
    """The twin's metric, and its first-order estimate under each copy, from one backward pass."""
    with torch.enable_grad():
        twin, value = sweep.record(sweep.twin, source.places, gradients=True)
        if not value.requires_grad:
            raise UserError("Attribution needs a metric that is computed with torch, so that it has a gradient.")
        found = torch.autograd.grad(value, list(twin.seen.values()), materialize_grads=True)
    gradients, estimates = dict(zip(twin.seen, found, strict=True)), {}
    for copy in copies:
        place, chosen = copy.site.whole, (0, copy.positions, copy.columns)
        change = source.seen[place][chosen].float() - twin.seen[place][chosen].float()
        estimates[copy.site] = float(value + (change * gradients[place][chosen]).sum())
    return float(value.detach()), estimates


def patch_effects(
    backbone: Backbone,
    source: Exchange,
    twin: Exchange,
    sites: Sequence[Site],
    metric: Metric,
    head: Head | None = None,
    attribution: bool = False,
) -> PatchEffects:
    """Copy the source's states into the twin's pass, at each site alone. Every rank does all of the work.

    Args:
        backbone: The model.
        source: Whose states are copied. With an answer, the metric is that of its last token.
        twin: The pass that gets them. Its tokens must have the source's layout.
        sites: Where to patch.
        metric: From the logits of the next token to a number.
        head: A trained head, in place of the model's own.
        attribution: Estimate all effects from one gradient (attribution patching), in place of a pass for each.
    """
    backbone.refresh()
    sites = list(dict.fromkeys(sites))
    in_tower = [site for site in sites if site.part == "vision"]
    if attribution and in_tower:
        raise UserError("Attribution patching covers the projector and the language model, and no vision layer.")
    placed = (head or backbone.head).to(backbone.ranks.device)
    with own_numerics(backbone.ranks.device), torch.no_grad():
        sweep = _Sweep(backbone, source, twin, placed, metric)
        copies = [sweep.copy_of(site) for site in sites if site.part != "vision"]
        given, on_source = sweep.record(sweep.source, list(dict.fromkeys(copy.site.whole for copy in copies)))
        if attribution:
            on_twin, patched = _attributed(sweep, copies, given)
        else:
            own, value = sweep.record(sweep.twin, [])
            on_twin, patched = float(value), dict(sweep.patched(copies, given, own))
        sweep.engine.finish()
        if in_tower:
            (states,) = activations(backbone, [source], in_tower)
            patched |= {site: sweep.patched_in_tower(site, states[site]) for site in in_tower}
            sweep.engine.finish()
    return PatchEffects(float(on_source), on_twin, {site: patched[site] for site in sites})
