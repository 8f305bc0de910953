"""Runs the named analyses on a data set: on POPEv2's pairs, or on the model's captions."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from lit_hallu.backbone import Backbone, Head
from lit_hallu.benchmarks.questions.popev2 import Popev2Benchmark
from lit_hallu.components import Component, Count, Whole
from lit_hallu.data.counterfactuals import Pair
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Photo
from lit_hallu.data.pictures import Picture
from lit_hallu.data.subsets import shuffled, shuffled_photos
from lit_hallu.errors import UserError
from lit_hallu.probing.analyses.attribution import attribution
from lit_hallu.probing.analyses.base import Analysis
from lit_hallu.probing.analyses.heads import heads
from lit_hallu.probing.analyses.knock_out import knock_out
from lit_hallu.probing.analyses.patch_lens import patch_lens
from lit_hallu.probing.analyses.patching import context, patching
from lit_hallu.probing.labels.invented import MinedCaption, mine_captions

AnalysisName = Literal["patching", "attribution", "knock_out", "context", "heads", "patch_lens"]


@dataclass(eq=False)
class Analyses(Component):
    """Which causal analyses to run on a data set, and on how much of it.

    Args:
        analyses: Their names.
        pairs: The most POPEv2 pairs.
        depths: The most layers at which a curve is measured.
        captions: How many photos are captioned for `heads`.
        source: Where the pairs come from, as in `Popev2Benchmark`.
        suffix: Text that follows each question.

    Example::

        for analysis in Analyses(["patching", "knock_out"], pairs=20).run(vlm.backbone, data.dataset):
            analysis.save("figures")
    """

    analyses: Sequence[AnalysisName] = field(default_factory=list)
    pairs: Count = 50
    depths: Count = 12
    captions: Whole = 100
    source: str | None = None
    suffix: str = ""

    def chosen_pairs(self, data: Dataset) -> list[Pair]:
        """A seeded choice among the pairs that the benchmark `popev2` scores."""
        found = Popev2Benchmark(self.source).load(data).pairs
        chosen = shuffled(found, lambda pair: str(pair.image_id), data.seed, "analyses")[: self.pairs]
        data.obtain(pair.original for pair in chosen)
        return [replace(pair, question=f"{pair.question} {self.suffix}".strip()) for pair in chosen]

    def mined_captions(self, backbone: Backbone, data: Dataset, head: Head | None = None) -> list[MinedCaption]:
        """The model's captions of a seeded choice of the scored photos."""
        photos = shuffled_photos(data.val_photos, data.seed, "captions")[: self.captions]
        data.obtain(photo.picture for photo in photos)
        return mine_captions(backbone, photos, data.val_lexicon, data.prompt, data.max_new_tokens, head)

    def run(self, backbone: Backbone, data: Dataset, head: Head | None = None) -> list[Analysis]:
        """All ranks must call it, and all get the results."""
        pairs = self.chosen_pairs(data) if set(self.analyses) - {"heads"} else []
        unrelated = [_unrelated(pair, data) for pair in pairs] if "context" in self.analyses else []
        data.obtain(unrelated)
        runs = {
            "patching": lambda: patching(backbone, pairs, head, self.depths),
            "attribution": lambda: attribution(backbone, pairs, head),
            "knock_out": lambda: knock_out(backbone, pairs, head, self.depths),
            "context": lambda: context(backbone, pairs, unrelated, head, self.depths),
            "heads": lambda: heads(backbone, self.mined_captions(backbone, data, head), head),
            "patch_lens": lambda: patch_lens(backbone, pairs, head),
        }
        return [runs[name]() for name in dict.fromkeys(self.analyses)]


def _unrelated(pair: Pair, data: Dataset) -> Picture:
    """A random scored photo whose annotations show that it lacks the pair's object."""
    lexicon = data.val_lexicon
    name = lexicon.name_of(pair.target)

    def lacks(photo: Photo) -> bool:
        return name not in photo.truth(lexicon) | photo.unknown(lexicon)

    for photo in filter(lacks, shuffled_photos(data.val_photos, data.seed, f"unrelated to {pair.image_id}")):
        return photo.picture
    raise UserError(f"The analysis context needs a scored photo without any {pair.target}. Raise data.max_val.")
