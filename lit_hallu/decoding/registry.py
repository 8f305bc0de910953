"""From settings to a decoder."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from lit_hallu.backbone.frozen import Backbone
from lit_hallu.config import Config
from lit_hallu.data.module import HalluDataModule
from lit_hallu.data.subsets import shuffled
from lit_hallu.data.word_lists import load_lexicon
from lit_hallu.decoding.base import Decoder, Sample
from lit_hallu.decoding.baselines.cgd import Cgd
from lit_hallu.decoding.baselines.deco import Deco
from lit_hallu.decoding.baselines.halc import Halc
from lit_hallu.decoding.baselines.opera import Opera
from lit_hallu.decoding.baselines.vcd import Vcd
from lit_hallu.decoding.baselines.vdd import Vdd
from lit_hallu.decoding.best_of_n import BestOfN
from lit_hallu.decoding.extraction import Extractor, Listed, Online, build_lexicon, save_lexicon
from lit_hallu.decoding.filter_aggregate import FilterAggregate
from lit_hallu.objects.lexicon import Lexicon

log = logging.getLogger(__name__)

DECODERS: dict[str, type[Decoder]] = {
    "greedy": Decoder,
    "sample": Sample,
    "best_of_n": BestOfN,
    "filter_aggregate": FilterAggregate,
    "vcd": Vcd,
    "vdd": Vdd,
    "deco": Deco,
    "opera": Opera,
    "cgd": Cgd,
    "halc": Halc,
}


def word_list(config: Config) -> Lexicon:
    """The filter's, which need not be the metric's."""
    return load_lexicon(config.extract.lexicon, config.cache_folder)


def training_captions(data: HalluDataModule) -> list[str]:
    photos = shuffled(data.training_subset(data.allowed.values()), lambda photo: photo.id, data.config.seed, "extract")
    return [caption for photo in photos for caption in photo.captions[:1]]


def make_extractor(
    backbone: Backbone, config: Config, folder: Path, captions: Callable[[], Sequence[str]]
) -> Extractor:
    """`captions` gives the text from which the offline mode builds its list."""
    settings = config.extract
    if settings.mode != "offline":
        return Online(backbone, word_list(config)) if settings.mode == "online" else Listed(word_list(config))
    texts, path = captions()[: settings.captions], folder / "objects.txt"
    lexicon, unparsed = build_lexicon(backbone, texts, settings.words)
    backbone.ranks.first(lambda: save_lexicon(lexicon, path))
    log.info(
        "Found %d objects in %d captions; %d replies could not be parsed.", len(lexicon.classes), len(texts), unparsed
    )
    log.info("To use this list again: extract.lexicon=%s", path)
    return Listed(lexicon)
