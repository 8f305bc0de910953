"""Methods that change no weight, and deliver interventions: a steering direction, or zeroed attention heads."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lit_hallu.artifacts import intervention_tensors
from lit_hallu.backbone import cache_means
from lit_hallu.backbone.interventions import Ablate, Intervention, Site, Steer, pack, unpack
from lit_hallu.components import Count, Share
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.datamodule.mining import Mined, mine
from lit_hallu.methods.baselines.editing import Editing
from lit_hallu.methods.baselines.pairs import OnPairs
from lit_hallu.methods.optimization import SolvedAtOnce
from lit_hallu.methods.workload import Workload, mined_captions
from lit_hallu.probing.analyses import head_influences, random_heads, ranked_heads
from lit_hallu.probing.labels.invented import marked_caption
from lit_hallu.vlm import VLM


class ByInterventions(SolvedAtOnce, Editing):
    """A method whose edit is a list of interventions. They work on quantised and on sharded weights too."""

    def __init__(self, vlm: VLM, **options: Any) -> None:
        super().__init__(vlm, **options)
        self._found: list[Any] = []
        self.register_buffer("share", torch.zeros(()))  # 1 once solved, unless the guard lowers it

    def check_model(self) -> None:
        self.backbone.loader.require_merged()

    def find(self) -> list[Any]:
        """The interventions at their full strength."""
        raise NotImplementedError

    def weakened(self, found: list[Any], share: float) -> list[Intervention]:
        """That share of what `find` gave."""
        raise NotImplementedError

    def solve(self) -> None:
        self._found = self.find()
        self.get_buffer("share").fill_(1)

    @property
    def interventions(self) -> list[Intervention]:
        """What the method delivers, for `interventions=` of `VLM.caption` and the like."""
        return self.weakened(self._found, float(self.get_buffer("share")))

    def changes(self) -> dict[str, Tensor]:
        return intervention_tensors(self.interventions)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["lit_hallu"]["interventions"] = pack(self._found)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._found = unpack(*checkpoint["lit_hallu"]["interventions"])


class Steering(ByInterventions, OnPairs):
    """Contrastive activation addition (Rimsky et al., 2024): adds one direction to each generated token's state.

    The direction is the mean state of the truthful answers minus that of the hallucinating ones.

    Args:
        vlm: the frozen model.
        strength: the factor on that difference.
        layer: the share of the depth at which it is read and added.
        control: take a random direction of the same length in its place.
        **options: the arguments of `OnPairs`, which say where the pairs come from, and `guard` and `seed`.
    """

    title = "Steering"
    main_option = ("strength", (1.0, 2.0, 4.0))
    advice = "Lower tune.strength"

    def __init__(
        self, vlm: VLM, strength: float = 2.0, layer: Share = 0.5, control: bool = False, **options: Any
    ) -> None:
        super().__init__(vlm, **options)
        self.strength, self.layer, self.control = strength, layer, control

    def workload(self, photos: int, answer_tokens: float) -> Workload:
        return replace(super().workload(photos, answer_tokens), trained_examples=0)

    def prepare(self, data: Dataset) -> Iterable[Picture | None]:
        self._pairs = self.pairs(data)
        return [pair.chosen.prompt.picture for pair in self._pairs]

    def find(self) -> list[Steer]:
        backbone, depth = self.backbone, self.backbone.source.config.get_text_config().num_hidden_layers
        site = Site(min(round(self.layer * depth), depth - 1), tokens="generated")
        keys = cache_means(backbone, [each for pair in self._pairs for each in (pair.chosen, pair.rejected)], [site])
        means = torch.stack([backbone.store[key][str(site)].clone() for key in keys])
        vector = (means[::2] - means[1::2]).mean(0)
        if self.control:
            drawn = torch.randn(len(vector), generator=torch.Generator().manual_seed(self.seed))
            vector = drawn * vector.norm() / drawn.norm()
        self.history.details |= {"layers": [site.layer], "examples": len(self._pairs)}
        return [Steer(site, vector, self.strength)]

    def weakened(self, found: list[Steer], share: float) -> list[Intervention]:
        return [replace(each, strength=share * each.strength) for each in found]


class HeadAblation(ByInterventions):
    """Zeroes the hallucination heads (Yang et al., 2025) at every generated token.

    They are ranked on the model's own captions of the training photos, by `head_influences`.

    Args:
        vlm: the frozen model.
        heads: how many are zeroed. A share of the update, under the guard, is that share of them.
        control: take as many random heads of the same layers in their place.
        forget_samples: mining stops at this many hallucinating captions.
        **options: `guard` and `seed`.
    """

    title = "Head ablation"
    main_option = ("heads", (1, 3, 10))
    advice = "Lower tune.heads"

    def __init__(
        self, vlm: VLM, heads: Count = 3, control: bool = False, forget_samples: Count | None = None, **options: Any
    ) -> None:
        super().__init__(vlm, **options)
        self.heads, self.control, self.forget_samples = heads, control, forget_samples
        self.mined: list[Mined] = []

    def workload(self, photos: int, answer_tokens: float) -> Workload:
        return Workload(mined_captions(photos, self.forget_samples))

    def prepare(self, data: Dataset) -> Iterable[Picture | None]:
        self.mined = mine(self.vlm.writer, data, data.corpus(self.held_back(data)).candidates, self.forget_samples)
        chat, lexicon = self.backbone.chat, data.train_lexicon
        false = [item for item in self.mined if item.spans]
        self._captions = [marked_caption(m.candidate.reference.photo, m.exchange, chat, lexicon) for m in false]
        return [caption.photo.picture for caption in self._captions]

    def find(self) -> list[Ablate]:
        influences = head_influences(self.backbone, self._captions)
        sites = ranked_heads(influences)[: self.heads]
        sites = random_heads(sites, influences.shape[1], self.seed) if self.control else sites
        self.history.details |= {
            "zeroed_heads": [[site.layer, site.head] for site in sites],
            "examples": len(self._captions),
        }
        return list(map(Ablate, sites))

    def weakened(self, found: list[Ablate], share: float) -> list[Intervention]:
        return [*found[: math.ceil(share * len(found))]]

    def records(self) -> list[dict[str, Any]]:
        return [item.record() for item in self.mined]
