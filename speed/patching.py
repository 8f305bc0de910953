"""A patching sweep over all layers and three token sets, against nnsight and against hand-written hooks."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone import Backbone, Sweep, next_token_measure
from lit_hallu.backbone.interventions import Site
from lit_hallu.data.counterfactuals import Pair
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.probing.analyses import Analyses
from speed import whole_model
from speed.agreement import require_ties
from speed.bench import cold, dtype_name, prepare
from speed.ratio import Ratio, timed

DEFAULTS = "data.max_val=12"
TOKEN_SETS = ("image", "text", "last")
_NNSIGHT_LAYERS = 3  # it runs the whole model for each site, so the layer hardly changes its time


def _ours(backbone: Backbone, pair: Pair, sites: Sequence[Site]) -> dict[Site, float]:
    measure, pictures = next_token_measure(backbone), (pair.original, pair.counterfactual)
    source, twin = (Sweep(backbone, Exchange(Prompt(each, pair.question), ()), measure, sites) for each in pictures)
    return dict(zip(sites, twin.patched(source, sites)[:, 0].tolist(), strict=True))


class _Peer:
    """The plain transformers model, and the processor's inputs for both photos. It gives logits at the last token."""

    def __init__(self, backbone: Backbone, pair: Pair) -> None:
        self.model, chat = whole_model.load(backbone, Prompt(pair.original, "Hello.")), backbone.chat
        self.layers, self.yes_no = self.model.get_decoder().layers, chat.yes_no
        inputs: Any = (
            backbone.engine.place(chat.inputs(picture.open(), [pair.question]))
            | {"use_cache": False, "logits_to_keep": 1}
            for picture in (pair.original, pair.counterfactual)
        )
        self.source, self.twin = inputs
        image = (self.source["input_ids"][0] == chat.image_token).nonzero()[:, 0]
        self.where = {"image": image, "text": slice(int(image[-1]) + 1, None), "last": slice(-1, None)}

    def margin(self, logits: Tensor) -> float:
        return -float(logits[0, -1, self.yes_no].float().diff())

    def given_features(self, inputs: dict[str, Any]) -> dict[str, Any]:
        rest = {name: value for name, value in inputs.items() if name != "pixel_values"}
        return rest | {"mm_encoder_outputs": {"image": self.model(**inputs).image_outputs}}

    def by_hooks(self, source: dict[str, Any], twin: dict[str, Any], sites: Sequence[Site]) -> dict[Site, float]:
        states: list[Tensor] = []

        def patch(site: Site, module: Any, inputs: Any, output: Tensor) -> None:
            output[0, self.where[site.tokens]] = states[site.layer][0, self.where[site.tokens]]

        def patched(site: Site) -> float:
            with self.layers[site.layer].register_forward_hook(partial(patch, site)):
                return self.margin(self.model(**twin).logits)

        with ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_hook(lambda _, __, output: states.append(output)))
            self.model(**source)
        return {site: patched(site) for site in sites}

    def by_nnsight(self) -> Callable[[Site], float]:
        """Reads the source's states, and gives the function that patches one site."""
        import nnsight

        model, states = nnsight.NNsight(self.model), list[Tensor]()
        path = next(name for name, module in self.model.named_modules() if module is self.layers)
        layers = model.get(path)
        with model.trace(**self.source):
            for layer in layers:
                states.append(layer.output)

        def patched(site: Site) -> float:
            where = self.where[site.tokens]
            with model.trace(**self.twin):
                layers[site.layer].output[0, where] = states[site.layer][0, where]
                logits = model.output.logits.save()
            return self.margin(logits)

        return patched


@torch.no_grad()
def compare(*arguments: str) -> list[Ratio]:
    """One POPEv2 pair. Against nnsight our cache is cold. Against the hooks, both sides have the features."""
    _, backbone, data = prepare(DEFAULTS, arguments)
    (pair,) = Analyses(pairs=1).chosen_pairs(data)
    depth = len(backbone.engine.sites.blocks)
    sites = [Site(layer, tokens=tokens) for layer in range(depth) for tokens in TOKEN_SETS]
    with cold(backbone, pair.original) as empty:
        ours, from_photos = timed(lambda: _ours(empty, pair, sites))
        _, from_features = timed(lambda: _ours(empty, pair, sites))

    def size(theirs: dict[Site, float]) -> str:
        gaps = [abs(ours[site] - margin) for site, margin in theirs.items()]
        require_ties(gaps, backbone.dtype, "patched margins")
        spread = max(ours.values()) - min(ours.values())
        agreement = f"margins within {max(gaps):.2g} logits, of a range of {spread:.2g}"
        return f"{len(sites)} sites in {dtype_name(backbone)}; {agreement}"

    peer = _Peer(backbone, pair)
    source, twin = map(peer.given_features, (peer.source, peer.twin))
    hooked, hooks_time = timed(lambda: peer.by_hooks(source, twin, sites))
    layers = {(2 * part + 1) * depth // (2 * _NNSIGHT_LAYERS) for part in range(_NNSIGHT_LAYERS)}
    sample = [site for site in sites if site.layer in layers]
    patched, _ = timed(peer.by_nnsight)  # its imports and its pass over the source are left out, in its favour
    traced, sample_time = timed(lambda: {site: patched(site) for site in sample})
    sampled = f"{size(traced)}; theirs is scaled up from {len(sample)} evenly spaced sites"
    return [
        Ratio("patching, from photos", "nnsight", sampled, from_photos, sample_time * len(sites) / len(sample)),
        Ratio("patching, from features", "hand-written hooks", size(hooked), from_features, hooks_time),
    ]
