"""The hooks that carry out interventions, in any pass of either engine."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone.interventions.attention import visible_keys
from lit_hallu.backbone.interventions.changes import Intervention, KnockOut, StateChange
from lit_hallu.backbone.interventions.hooks import Hooks, PassLayout, Tap
from lit_hallu.backbone.interventions.site import Tokens
from lit_hallu.backbone.interventions.site_map import SiteMap, shared_tokens
from lit_hallu.backbone.rows import Row
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError


def _changed(change: StateChange, columns: slice, chosen: tuple[Tensor, Tensor, Tensor], states: Tensor) -> Tensor:
    """`chosen` holds the line, the column and the rank of each of the site's tokens in this pass."""
    lines, tokens, ranks = chosen
    changed = states.clone()
    with torch.autocast(states.device.type, enabled=False):
        changed[lines, tokens, columns] = change.apply(states[lines, tokens, columns].float(), ranks).to(states.dtype)
    return changed


def _knocked_out(
    lines: slice, blocked: Tensor, itself: Tensor, attend: Callable[..., Any], *arguments: Any, **options: Any
) -> Any:
    module, query, key, value, mask = arguments
    keys = slice(-key.shape[2], None)  # a sliding window's cache holds the last keys only
    visible = visible_keys(query, key, mask).expand(len(query), -1, -1, -1).clone()
    visible[lines] &= ~blocked[..., keys]
    visible[lines] |= itself[..., keys] & ~visible[lines].any(3, keepdim=True)
    return attend(module, query, key, value, visible, **options)


class Intervening(Hooks):
    """Applies the interventions in their order. It refuses a site that the model lacks.

    With `line`, they act on that line of each pass alone.
    """

    def __init__(self, site_map: SiteMap, interventions: Sequence[Intervention], line: int | None = None) -> None:
        self.site_map, self._lines = site_map, slice(0, None) if line is None else slice(line, line + 1)
        changes = [each for each in interventions if isinstance(each, StateChange)]
        for change in changes:
            site_map.require(change.site)
        self._in_tower = [change for change in changes if change.site.part == "vision"]
        self._changes = [change for change in changes if change.site.part != "vision"]
        self._knock_outs = [(each, self._attentions(each)) for each in interventions if isinstance(each, KnockOut)]
        self._token_sets = [change.site.tokens for change in self._changes]
        self._token_sets += [tokens for each, _ in self._knock_outs for tokens in (each.queries, each.keys)]

    def _attentions(self, knock_out: KnockOut) -> list[Any]:
        blocks = map(self.site_map.block, knock_out.layers)
        if not (modules := [block.self_attn for block in blocks if hasattr(block, "self_attn")]):
            raise UserError(f"None of this model's layers {list(knock_out.layers)} has attention.")
        return modules

    def shared_tokens(self, row: Row) -> int:
        return shared_tokens(row, self._token_sets)

    def require(self, row: Row) -> None:
        """Refuses a prompt whose tokens do not fit a change."""
        for change in self._changes:
            count = len(self.site_map.positions(change.site.tokens, row))
            change.require_tokens(count, grows=change.site.tokens in ("all", "generated"))

    def taps(self, layout: PassLayout) -> list[Tap]:
        own = self._lines
        layout = PassLayout(layout.lines[own], layout.queries[own], layout.keys[own], layout.predicts)
        if (layout.queries == 0).any():
            for row in (row for line in layout.lines for row in line):
                self.require(row)
        taps, chosen = [], dict[Tokens, tuple[Tensor, Tensor, Tensor]]()
        for change in self._changes:
            site = change.site
            if site.tokens not in chosen:
                ranks = self.site_map.ranks(site.tokens, layout)
                lines, columns = (ranks >= 0).nonzero().T
                chosen[site.tokens] = own.start + lines, columns, ranks[lines, columns]
            if len(chosen[site.tokens][0]):
                function = partial(_changed, change, self.site_map.columns(site), chosen[site.tokens])
                taps.append(self.site_map.tap(site, function))
        for knock_out, modules in self._knock_outs:
            queries = self.site_map.ranks(knock_out.queries, layout) >= 0
            keys = self.site_map.ranks(knock_out.keys, layout, of_keys=True) >= 0
            itself = layout.queries[:, None, :, None] == layout.keys[:, None, None]
            attend = partial(_knocked_out, own, queries[:, None, :, None] & keys[:, None, None], itself)
            taps += [Tap(module, "attention", attend) for module in modules]
        return taps

    def image_taps(self, picture: Picture) -> list[Tap]:
        return [self.site_map.tap(change.site, partial(self._on_patches, change, picture)) for change in self._in_tower]

    def _on_patches(self, change: StateChange, picture: Picture, states: Tensor) -> Tensor:
        patches = self.site_map.patch_positions(change.site.tokens, picture, states.shape[1]).to(states.device)
        change.require_tokens(len(patches), grows=False)
        ranks = torch.arange(len(patches), device=states.device)
        return _changed(change, slice(None), (torch.zeros_like(patches), patches, ranks), states)
