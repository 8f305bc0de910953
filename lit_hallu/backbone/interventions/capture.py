"""Reading the states at sites, however the engine batches the prompts and cuts them up."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from lit_hallu.backbone.interventions.hooks import Hooks, PassLayout, Tap
from lit_hallu.backbone.interventions.site import Site, Tokens
from lit_hallu.backbone.interventions.site_map import SiteMap, shared_tokens
from lit_hallu.backbone.rows import Row
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError


class Capture(Hooks):
    """Keeps the states at sites of the language model, for these rows. `result` gives them after the passes.

    With `mean`, only the mean over each site's tokens is kept, in fp32, so memory does not grow with the prompts.
    """

    def __init__(self, site_map: SiteMap, rows: Sequence[Row], sites: Sequence[Site], mean: bool = False) -> None:
        for site in sites:
            site_map.require(site)
        self.site_map, self.mean = site_map, mean
        self._numbers = {row: number for number, row in enumerate(rows)}
        self._token_sets = list(dict.fromkeys(site.tokens for site in sites))
        self._wanted: dict[Site, list[Tokens]] = defaultdict(list)
        for whole, tokens in dict.fromkeys((site.whole, site.tokens) for site in sites):
            self._wanted[whole].append(tokens)
        self._sums: dict[Site, Tensor] = {}  # (rows, token sets, width)
        self._counts = torch.zeros(len(rows), len(self._token_sets))
        self._pieces: dict[tuple[Site, Tokens, Row], list[tuple[Tensor, Tensor]]] = defaultdict(list)

    def shared_tokens(self, row: Row) -> int:
        return shared_tokens(row, self._token_sets)

    def taps(self, layout: PassLayout) -> list[Tap]:
        ranks = {tokens: self.site_map.ranks(tokens, layout) for tokens in self._token_sets}
        if not self.mean:
            return [self.site_map.tap(whole, partial(self._keep, whole, layout, ranks)) for whole in self._wanted]
        masks = (torch.stack(list(ranks.values()), 1) >= 0).float()  # (lines, token sets, tokens)
        pairs = [(line, self._numbers[row]) for line, rows in enumerate(layout.lines) for row in rows]
        lines, numbers = torch.tensor(pairs, device=masks.device).T
        self._counts.index_add_(0, numbers.cpu(), masks.sum(2)[lines].cpu())
        return [self.site_map.tap(whole, partial(self._add, whole, masks, lines, numbers)) for whole in self._wanted]

    def _keep(self, whole: Site, layout: PassLayout, ranks: dict[Tokens, Tensor], states: Tensor) -> None:
        for tokens in self._wanted[whole]:
            for rows, own_ranks, own_states in zip(layout.lines, ranks[tokens], states, strict=True):
                piece = own_ranks[own_ranks >= 0].cpu(), own_states[own_ranks >= 0].cpu()
                for row in rows:
                    self._pieces[whole, tokens, row].append(piece)

    def _add(self, whole: Site, masks: Tensor, lines: Tensor, numbers: Tensor, states: Tensor) -> None:
        sums = masks @ states.float()
        if whole not in self._sums:
            self._sums[whole] = sums.new_zeros(len(self._numbers), *sums.shape[1:])
        self._sums[whole].index_add_(0, numbers, sums[lines])

    def means(self, site: Site) -> Tensor:
        """(rows, width), on the model's device. A row that has none of the site's tokens gets NaN."""
        at = self._token_sets.index(site.tokens)
        sums = self._sums[site.whole][:, at, self.site_map.columns(site)]
        return sums / self._counts[:, at, None].to(sums.device)

    def result(self, site: Site) -> Sequence[Tensor]:
        """For each row, on the CPU: the states (tokens, width), or their mean (width,)."""
        if self.mean:
            if not self._counts[:, self._token_sets.index(site.tokens)].all():
                raise UserError(f"A prompt has no token at this site, so there is no mean: {site}.")
            return list(self.means(site).cpu())
        results = []
        for row in self._numbers:
            ranks, states = map(torch.cat, zip(*self._pieces[site.whole, site.tokens, row], strict=True))
            results.append(states[ranks.argsort(), self.site_map.columns(site)])
        return results


class VisionCapture(Hooks):
    """Keeps the states at sites of the vision tower, or their means, in `results[picture.key][site]`."""

    def __init__(self, site_map: SiteMap, sites: Sequence[Site], mean: bool = False) -> None:
        for site in sites:
            site_map.require(site)
        self.site_map, self.sites, self.mean = site_map, sites, mean
        self.results: dict[str, dict[Site, Tensor]] = defaultdict(dict)

    def image_taps(self, picture: Picture) -> list[Tap]:
        return [self.site_map.tap(site, partial(self._keep, site, picture)) for site in self.sites]

    def _keep(self, site: Site, picture: Picture, states: Tensor) -> None:
        chosen = states[0, self.site_map.patch_positions(site.tokens, picture, states.shape[1]).to(states.device)]
        self.results[picture.key][site] = (chosen.float().mean(0) if self.mean else chosen).cpu()
