"""The states at any sites: in full for a few prompts, or as cached means for many."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from lit_hallu.backbone.batching import Admit
from lit_hallu.backbone.engine.base import Engine
from lit_hallu.backbone.head import Head
from lit_hallu.backbone.interventions.capture import Capture, VisionCapture
from lit_hallu.backbone.interventions.hooks import Hooks, PassLayout, Tap
from lit_hallu.backbone.interventions.site import Site
from lit_hallu.backbone.interventions.site_map import SiteMap
from lit_hallu.backbone.model import Backbone, Entry
from lit_hallu.backbone.rows import Row
from lit_hallu.content import content_key
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange

T = TypeVar("T")


def map_rows(
    backbone: Backbone,
    exchanges: Sequence[Exchange],
    compute: Callable[[Engine, list[Row]], Sequence[T]],
    label: str,
    **options: Any,
) -> list[T]:
    """As `Backbone.fill`, for results that are not worth the disk. Every rank gets all of them."""
    results: dict[str, T] = {}

    def work(engine: Engine, admit: Admit) -> Iterator[str]:
        while rows := admit():
            results.update(zip(rows, compute(engine, list(rows.values())), strict=True))
            yield from rows

    backbone.refresh()
    call = backbone.ranks.first(lambda: uuid.uuid4().hex)  # so that no key is in the cache
    keys = [f"{call}-{number}" for number in range(len(exchanges))]
    backbone.run(dict(zip(keys, exchanges, strict=True)), work, label, **options)
    gathered = {key: value for part in backbone.ranks.gather(results) for key, value in part.items()}
    return [gathered[key] for key in keys]


class _Reader:
    """Reads sites of both the vision tower and the language model, for each batch of a run."""

    def __init__(self, backbone: Backbone, sites: Sequence[Site], mean: bool) -> None:
        self.backbone, self.sites, self.mean = backbone, list(dict.fromkeys(sites)), mean

    def engine(self) -> Engine:
        engine = self.backbone.engine
        self.tower = VisionCapture(engine.sites, [site for site in self.sites if site.part == "vision"], self.mean)
        return engine.with_hooks(self.tower)

    def __call__(self, engine: Engine, rows: list[Row]) -> list[dict[Site, Tensor]]:
        sites = [site for site in self.sites if site.part not in ("vision", "encoder")]
        capture = Capture(engine.sites, rows, sites, self.mean)
        engine.answer_states(rows, [capture] if sites else [])
        by_site = {site: capture.result(site) for site in sites}
        for site in self.tower.sites:
            if not all(pictures := [row.origin.picture for row in rows]):
                raise UserError(f"A prompt without an image has no states at {site}.")
            by_site[site] = [self.tower.results[picture.key][site] for picture in pictures if picture]
        if (encoder := Site(part="encoder")) in self.sites:
            if not all("encoder" in row.image.tensors for row in rows):
                raise UserError(f"This model, or a prompt without an image, has no state at {encoder}.")
            by_site[encoder] = [row.image.tensors["encoder"].cpu()[... if self.mean else None] for row in rows]
        return [{site: by_site[site][at] for site in self.sites} for at in range(len(rows))]


def activations(backbone: Backbone, exchanges: Sequence[Exchange], sites: Sequence[Site]) -> list[dict[Site, Tensor]]:
    """For each exchange and site, the states (tokens, width) on the CPU. An answer's last token is not read."""
    reader = _Reader(backbone, sites, mean=False)
    return map_rows(backbone, exchanges, reader, "Reading states", engine=reader.engine)


def cache_means(backbone: Backbone, exchanges: Sequence[Exchange], sites: Sequence[Site]) -> list[str]:
    """The keys under which `backbone.store` holds, for each exchange, the mean state of each site as `str(site)`."""
    reader, wanted = _Reader(backbone, sites, mean=True), content_key(list(sites))

    def entries(engine: Engine, rows: list[Row]) -> list[Entry]:
        return [{str(site): mean.clone() for site, mean in means.items()} for means in reader(engine, rows)]

    backbone.refresh()
    keys = [backbone.key("means", wanted, exchange.prompt.key, exchange.answer) for exchange in exchanges]
    backbone.fill(dict(zip(keys, exchanges, strict=True)), entries, "Reading states", engine=reader.engine)
    return keys


class _ImageLens(Hooks):
    """Keeps the image tokens' states after each layer, and puts them through the final norm. For a pass of one row."""

    def __init__(self, site_map: SiteMap) -> None:
        self.site_map, self.by_layer = site_map, list[Tensor]()

    def taps(self, layout: PassLayout) -> list[Tap]:
        of_image, norm = self.site_map.ranks("image", layout)[0] >= 0, self.site_map.final_norm

        def keep(states: Tensor) -> None:
            self.by_layer.append(states[0, of_image])

        def apply_norm(_: Tensor) -> None:  # within the pass, since a sharded norm has its weights only then
            self.by_layer = list(map(norm.forward, self.by_layer))

        depths = range(1, len(self.site_map.blocks) + 1)
        return [*(self.site_map.tap(Site(depth, "input"), keep) for depth in depths), Tap(norm, "input", apply_norm)]


@torch.no_grad()
def image_lens(engine: Engine, row: Row, head: Head) -> Iterator[Tensor]:
    """The logit lens over the image: layer by layer, each token's log-probabilities (image tokens, vocabulary)."""
    lens = _ImageLens(engine.sites)
    engine.forward([row], [lens])
    for states in lens.by_layer:
        yield head(states).log_softmax(1)
