"""One prompt under many interventions, each in a pass of its own: activation patching, knock-out, attribution.

A changed pass equals the prompt's own below the first changed layer, and before the first changed token. So those
blocks return what they gave before, those tokens come from the key/value cache, and the passes run side by side.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lit_hallu.backbone.batching import batch_limits
from lit_hallu.backbone.engine.base import Engine
from lit_hallu.backbone.engine.batched_engine import BatchedEngine
from lit_hallu.backbone.engine.kv_cache import KVCache
from lit_hallu.backbone.head import Head
from lit_hallu.backbone.interventions.changes import KnockOut, StateChange, checked_interventions
from lit_hallu.backbone.interventions.hooks import Hooks, PassLayout, Tap, map_first
from lit_hallu.backbone.interventions.intervening import Intervening
from lit_hallu.backbone.interventions.site import Site, Tokens
from lit_hallu.backbone.interventions.site_map import SiteMap
from lit_hallu.backbone.model import Backbone
from lit_hallu.backbone.numerics import own_numerics
from lit_hallu.backbone.rows import Row
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange

# From the logits (vocabulary,) of the next token to a number.
Metric = Callable[[Tensor], Tensor | float]
# From final states (passes, tokens, hidden) to numbers (passes, values).
Measure = Callable[[Tensor], Tensor]

_CPU_TOKENS = 320  # in a pass. More gain nothing, and every row of a pass starts at the layer of its lowest site
_GRIDS = ("positions", "image/image_grid_thw", "image/image_position_ids", "image/spatial_shapes")


class _Recording(Hooks):
    """Keeps the states at some sites, and each block's own output, of a pass over one row."""

    def __init__(self, site_map: SiteMap, sites: Sequence[Site], differentiates: bool = False) -> None:
        for site in sites:
            site_map.require(site)
        self.site_map, self.differentiates = site_map, differentiates
        self.places = list(dict.fromkeys(site.whole for site in sites))
        self.seen: dict[Site, Tensor] = {}
        self.outputs: dict[nn.Module, Any] = {}

    def _keep(self, place: Site, states: Tensor) -> Tensor:
        """The graph for the gradients starts at the lowest site."""
        starts = self.differentiates and not states.requires_grad
        self.seen[place] = states.detach().requires_grad_() if starts else states
        return self.seen[place].clone()  # Qwen3-VL adds to a block's output in place

    def _keep_output(self, block: nn.Module, forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        output = forward(*arguments, **options)
        self.outputs[block] = map_first(output, lambda states: states.detach().clone())
        return output

    def _taps(self, places: Sequence[Site], blocks: Sequence[nn.Module]) -> list[Tap]:
        outputs = [Tap(block, "forward", partial(self._keep_output, block)) for block in blocks]
        return [*(self.site_map.tap(place, partial(self._keep, place)) for place in places), *outputs]

    def taps(self, layout: PassLayout) -> list[Tap]:
        return self._taps([place for place in self.places if place.part != "vision"], self.site_map.blocks)

    def image_taps(self, picture: Picture) -> list[Tap]:
        places = [place for place in self.places if place.part == "vision"]
        return self._taps(places, self.site_map.vision_blocks) if places else []


class _Replay(Hooks):
    """These blocks do no work, and return their recorded outputs: the language model's from the token `start` on."""

    def __init__(self, outputs: dict[nn.Module, Any], blocks: Sequence[nn.Module], start: int | None) -> None:
        self.start = start  # None for blocks of the vision tower
        self.outputs = {
            block: outputs[block]
            for block in blocks  # Gemma's later blocks read the keys of one with store_full_length_kv
            if block in outputs and not getattr(getattr(block, "self_attn", None), "store_full_length_kv", False)
        }

    def _taps(self, expand: Callable[[Tensor], Tensor]) -> list[Tap]:
        def replay(output: Any, *_: Any, **__: Any) -> Any:
            return map_first(output, expand)

        return [Tap(block, "forward", partial(replay, output)) for block, output in self.outputs.items()]

    def taps(self, layout: PassLayout) -> list[Tap]:
        if self.start is None:
            return []
        return self._taps(lambda states: states[..., self.start :, :].repeat_interleave(len(layout.lines), -3))

    def image_taps(self, picture: Picture) -> list[Tap]:
        return self._taps(Tensor.clone) if self.start is None else []


class _OwnPass(NamedTuple):
    recording: _Recording
    final_states: Tensor  # (tokens, hidden)
    cache: KVCache | None  # only our engine has one


class _Trial(NamedTuple):
    """One changed pass. Trials are sorted by the first three fields."""

    in_tower: bool
    start: int  # the first token that runs again
    first_layer: int  # the first block that runs again, of the vision tower if that changes
    number: int
    interventions: Sequence[Any]


@dataclass(frozen=True, eq=False)
class _Copy(StateChange):
    """A `Patch` that reads its states only when it runs, so that many sites take no more memory than a few."""

    source: "Sweep"

    def apply(self, states: Tensor, ranks: Tensor) -> Tensor:
        return self.source.states(self.site)[ranks]


class Sweep:
    """Measures one exchange under many interventions. On sharded weights, all ranks must make the same calls.

    Args:
        backbone: The model.
        exchange: A prompt, and an answer that may be empty.
        measure: From the final states (passes, tokens, hidden) that predict the answer's tokens, or else the reply's
            first token, to numbers (passes, values).
        sites: Those whose states are kept, for `states` and as the source of `patched`.
    """

    def __init__(self, backbone: Backbone, exchange: Exchange, measure: Measure, sites: Sequence[Site] = ()) -> None:
        self.backbone, self.engine, self.measure, self.sites = backbone, backbone.engine, measure, sites
        self.site_map, self.row = self.engine.sites, backbone.row(exchange)
        self._tokens = self.row.image.ids + self.row.text
        self._positions: dict[Tokens, Tensor] = {}

    @contextmanager
    def _running(self, gradients: bool = False) -> Iterator[None]:
        """Afterwards the ranks are in step again, even if their free memory gave them other batches."""
        with own_numerics(self.engine.device), torch.set_grad_enabled(gradients):
            yield
        self.engine.finish()

    def _with(self, *hooks: Hooks) -> tuple[Engine, Row]:
        """The engine with these hooks, and the row. Its image is encoded again if they reach into the vision tower."""
        engine, picture = self.engine.with_hooks(*hooks), self.row.origin.picture
        if picture and any(each.image_taps(picture) for each in hooks):
            return engine, replace(self.row, image=self.backbone.images(engine).get(picture))
        return engine, self.row

    @cached_property
    def _own(self) -> _OwnPass:
        recording = _Recording(self.site_map, self.sites)
        with self._running():
            engine, row = self._with(recording)
            if isinstance(engine, BatchedEngine):
                states, cache = engine.first_pass([row])
                return _OwnPass(recording, states[0], cache)
            return _OwnPass(recording, engine.forward([row])[0], None)

    def _measured(self, final_states: Sequence[Tensor]) -> Tensor:
        return self.measure(torch.stack([self.row.predicting(states) for states in final_states])).float().cpu()

    @cached_property
    def value(self) -> Tensor:
        """(values,): the measure without any intervention."""
        with torch.no_grad():
            return self._measured([self._own.final_states])[0]

    def positions(self, tokens: Tokens) -> Tensor:
        """Those of these tokens in the prompt and its answer."""
        if tokens not in self._positions:
            reply = torch.arange(self.row.reply_start, len(self._tokens))[
                : None if tokens in ("all", "generated") else 0
            ]
            self._positions[tokens] = torch.cat([self.site_map.positions(tokens, self.row), reply])
        if not len(self._positions[tokens]):
            raise UserError(f"This prompt and its answer have no {tokens} tokens.")
        return self._positions[tokens]

    def _at(self, site: Site, whole: Tensor) -> Tensor:
        """The site's part (tokens, width) of a tensor that has the shape of the states at `site.whole`."""
        if site.part == "vision" and (picture := self.row.origin.picture):
            return whole[0, self.site_map.patch_positions(site.tokens, picture, whole.shape[1])].float()
        return whole[0, self.positions(site.tokens), self.site_map.columns(site)].float()

    def states(self, site: Site) -> Tensor:
        """(tokens, width) in fp32, at one of `sites`."""
        return self._at(site, self._own.recording.seen[site.whole])

    def _trial(self, number: int, given: Any) -> _Trial:
        interventions: Sequence[Any] = checked_interventions(given)
        Intervening(self.site_map, interventions).require(self.row)
        changed = [each.site for each in interventions if isinstance(each, StateChange)]
        if in_tower := [site.layer for site in changed if site.part == "vision"]:
            return _Trial(True, 0, min(in_tower) + 1, number, interventions)
        reach = [(site.layer + (site.part == "residual"), site.tokens) for site in changed]
        reach += [(each.layers[0], each.queries) for each in interventions if isinstance(each, KnockOut)]
        first = min((int(self.positions(tokens).min()) for _, tokens in reach), default=len(self._tokens) - 1)
        resumes = self._own.cache is not None and first >= self.positions("text")[0]  # past the image's features
        return _Trial(
            False, first if resumes else 0, min((layer for layer, _ in reach), default=0), number, interventions
        )

    def _batches(self, trials: Sequence[_Trial]) -> Iterator[list[_Trial]]:
        limits, length = batch_limits(self.backbone.loader, self.engine), len(self._tokens)
        tokens = min(limits.pass_tokens, _CPU_TOKENS) if self.engine.device.type == "cpu" else limits.pass_tokens
        for (in_tower, start), group in groupby(sorted(trials), lambda trial: trial[:2]):
            members, size = list(group), max(min(tokens // (length - start), limits.rows_of(length)), 1)
            size = 1 if in_tower or self.engine.runs_alone(self.row) else size
            yield from (members[at : at + size] for at in range(0, len(members), size))

    def _final_states(self, batch: Sequence[_Trial]) -> list[Tensor]:
        (in_tower, start, first_layer, *_), own = batch[0], self._own
        blocks = self.site_map.vision_blocks if in_tower else self.site_map.blocks
        skipped = [] if self.backbone.source.has_custom_code else blocks[:first_layer]  # a user's hook sees real work
        replay = _Replay(own.recording.outputs, skipped, None if in_tower else start)
        changes = (Intervening(self.site_map, trial.interventions, line) for line, trial in enumerate(batch))
        engine, row = self._with(replay, *changes)
        rows = [replace(row) for _ in batch]
        if not (start and own.cache and isinstance(engine, BatchedEngine)):
            return engine.forward(rows)
        cache, rest = own.cache.fork(), self._tokens[start:]
        cache.rewind(len(rest))
        cache.branch(rows, [0] * len(rows), len(rest))
        unchanged = self.row.predicting(own.final_states)[: -len(rest)]
        return [torch.cat([unchanged, states]) for states in engine.feed(cache, [rest] * len(rows))]

    def exact(self, trials: Sequence[Any]) -> Tensor:
        """(trials, values): the measure under each trial, which is an intervention or a list of them."""
        values = self.value.repeat(len(trials), 1)
        planned = [self._trial(number, trial) for number, trial in enumerate(trials)]
        with self._running():
            for batch in self._batches(planned):
                values[[trial.number for trial in batch]] = self._measured(self._final_states(batch))
        return values

    def estimated(self, changes: Sequence[StateChange]) -> Tensor:
        """(changes, values): to first order, how far each change moves the measure. A value takes one backward pass."""
        recording = _Recording(self.site_map, [change.site for change in changes], differentiates=True)
        with self._running(gradients=True):
            engine, row = self._with(recording)
            (values,) = self._measured(engine.forward([row]))
            if not values.requires_grad:
                raise UserError("Attribution needs a metric that is computed with torch, so that it has a gradient.")
            seen = recording.seen
            found = [torch.autograd.grad(each, [*seen.values()], None, True, materialize_grads=True) for each in values]
        gradients = [dict(zip(seen, each, strict=True)) for each in found]

        def effects(change: StateChange) -> Tensor:
            site = change.site
            states = self._at(site, seen[site.whole].detach())
            shift = change.apply(states, torch.arange(len(states), device=states.device)) - states
            return torch.stack([(shift * self._at(site, each[site.whole])).sum() for each in gradients])

        with own_numerics(self.engine.device):
            return torch.stack(list(map(effects, changes))).cpu()

    def patched(self, source: "Sweep", sites: Sequence[Site], attribution: bool = False) -> Tensor:
        """(sites, values): the measure with the source's states at each site alone, or with `attribution` its estimate.

        The source must keep these sites, and its tokens must have the layout of this one's.
        """
        _require_same_layout(source.row, self.row, self.backbone.chat.image_token)
        source.value  # noqa: B018 (its pass cannot run within one of ours)
        copies = [_Copy(site, source) for site in sites]
        return self.value + self.estimated(copies) if attribution and copies else self.exact(copies)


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


def next_token_measure(backbone: Backbone, head: Head | None = None, metric: Metric | None = None) -> Measure:
    """The metric on the logits of the last predicted token. By default it is the logit of Yes minus that of No."""
    chosen = head or backbone.head
    placed = (chosen if metric else chosen.only(backbone.chat.yes_no)).to(backbone.ranks.device)

    def one_number(logits: Tensor) -> Tensor:
        value = torch.as_tensor(metric(logits) if metric else logits[0] - logits[1])
        if value.numel() != 1:
            raise UserError(f"metric must give one number for logits (vocabulary,), and gave {tuple(value.shape)}.")
        return value.reshape(1)

    return lambda states: torch.stack(list(map(one_number, placed(states[:, -1]))))


def patch_effects(
    backbone: Backbone,
    source: Exchange,
    twin: Exchange,
    sites: Sequence[Site],
    metric: Metric | None = None,
    head: Head | None = None,
    attribution: bool = False,
) -> dict[Site, float]:
    """Copy the source's states into the twin's pass, at each site alone. Every rank does all of the work.

    Args:
        backbone: The model.
        source: Whose states are copied. With an answer, the metric is that of its last token.
        twin: The pass that gets them. Its tokens must have the source's layout.
        sites: Where to patch.
        metric: From the logits of the next token to a number. By default, Yes minus No.
        head: A trained head, in place of the model's own.
        attribution: Estimate all effects from one gradient (attribution patching), in place of a pass for each.

    Returns:
        For each site, (patched - twin) / (source - twin) of the metric.
    """
    backbone.refresh()
    measure = next_token_measure(backbone, head, metric)
    giving, taking = (Sweep(backbone, exchange, measure, sites) for exchange in (source, twin))
    patched = taking.patched(giving, sites, attribution)
    if giving.value == taking.value:
        raise UserError(f"The metric is {float(taking.value):g} on both the photo and its twin: nothing can return.")
    return dict(zip(sites, ((patched - taking.value) / (giving.value - taking.value))[:, 0].tolist(), strict=True))
