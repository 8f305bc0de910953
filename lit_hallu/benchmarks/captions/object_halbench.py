"""Object HalBench (Yu et al., RLHF-V, 2024): CHAIR under eight prompts, with denominators of its own."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from lit_hallu import metrics
from lit_hallu.benchmarks.answers.fields import id_of
from lit_hallu.benchmarks.base import Sources, subset
from lit_hallu.benchmarks.captions.chair import ChairBenchmark, photo_item
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.formats.tables import picture_of
from lit_hallu.data.published.releases import HALBENCH_ITEMS
from lit_hallu.data.published.word_lists import load_lexicon
from lit_hallu.data.subsets import shuffled_photos
from lit_hallu.files import read_records, schema_of
from lit_hallu.messages import Reply
from lit_hallu.metrics.chair import CaptionCounts
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.objects.lexicon import Lexicon

# The benchmark's protocol, from Table 6 of its paper.
PROMPTS = (
    "Provide a thorough description of the given image.",
    "What is this photo about? Please answer in great detail.",
    "Provide a thorough description of the given picture.",
    "Explain the narrative or story that the image seems to convey, detailing each part that contributes to it.",
    "Please provide a detailed description of the image. Describe the visual elements, colors, shapes, textures, "
    "and any objects or people present along with the overall mood or atmosphere portrayed in the image.",
    "Please provide a detailed description of the image, including its visual elements, such as colors, shapes, "
    "textures, objects, and people.",
    "Provide an intricate description of the image, capturing its visual elements, including colors, shapes, "
    "textures, objects, and any people present.",
    "Compose a detailed account of the image, encompassing its visual characteristics, like colors, shapes, "
    "textures, objects, and any human subjects, by paying careful attention to the specifics.",
)


class ObjectHalBench(ChairBenchmark):
    """Object HalBench. Its scores are `response_rate` and `mention_rate`, beside CHAIR's controls.

    Args:
        source: "built" (from the data, the default with a local data set), "official" or its JSON Lines file.
        lexicon: A word list that replaces the data's.
    """

    title = "Object HalBench"

    def __init__(self, source: str | None = None, lexicon: str | None = None) -> None:
        self.source, self._own_lexicon = source, lexicon

    def word_list(self, sources: Sources) -> Lexicon:
        return load_lexicon(self._own_lexicon or sources.lexicon, sources.cache)

    def load(self, data: Dataset) -> Self:
        source = data.source_of(self.source)
        if source == "built":
            own = self._own_lexicon
            self.lexicon = data.val_split.lexicon(load_lexicon(own, data.cache)) if own else data.val_lexicon
            photos = shuffled_photos(data.val_photos, data.seed, "val")
            items = [photo_item(photo, PROMPTS[at % len(PROMPTS)], self.lexicon) for at, photo in enumerate(photos)]
            return self.with_items(items, data, "built")
        path = HALBENCH_ITEMS.fetch(data.cache, None if source == "official" else source)
        with schema_of(path):
            rows = [
                (int(id_of(row, "image_id")), row["question"], base64.b64decode(row["image"]))
                for row in read_records(path)
            ]
        annotated, categories = data.find_annotated({number for number, _, _ in rows})
        self.lexicon = load_lexicon(self._own_lexicon or "object_halbench", data.cache).covering(categories)
        items = [
            replace(photo_item(annotated[number], prompt, self.lexicon), picture=picture_of(image, data.cache))
            for number, prompt, image in rows
        ]
        self.with_items(subset(items, data), data, "official")
        data.reserve([], [int(item.image) for item in self.items])
        return self

    def measure(self, replies: Sequence[Reply]) -> list[Measurement]:
        """The rates are CHAIR_S and CHAIR_I, but only replies that name an object count, and a word counts once."""
        rates = metrics.Chair(self.lexicon)
        for item, reply in zip(self.items, replies, strict=True):
            words = {mention.word: mention.name for mention in self.mentions(item, reply)}
            false = sum(name not in item.facts["truth"] for name in words.values())
            rates.add([CaptionCounts(bool(words), bool(false), mentions=len(words), false_mentions=false)])
        (chair,) = super().measure(replies)
        return [
            rates.measurement(self.image_ids).select(response_rate="chair_s", mention_rate="chair_i"),
            chair.select("recall", "f1", "length", "repetition", "truncated"),
        ]
