"""The LightningDataModule: what is scored, what is held back, and what is left to train on."""

import logging
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader

from lit_hallu.config import Config
from lit_hallu.data import corpus, demo, popev2
from lit_hallu.data.coco import (
    COCO_NAME,
    Photo,
    Split,
    download_annotations,
    find_photos,
    image_id,
    read_split,
    splits_in,
)
from lit_hallu.data.counterfactuals import Pair, build_pairs
from lit_hallu.data.download import locate, obtain
from lit_hallu.data.mix import Mix, MixSampler, Sample, States, Step
from lit_hallu.data.pictures import Picture, find_images
from lit_hallu.data.subsets import shuffled
from lit_hallu.data.word_lists import load_lexicon
from lit_hallu.errors import UserError
from lit_hallu.files import digest, read_records, schema_of
from lit_hallu.objects.lexicon import Lexicon
from lit_hallu.ranks import Ranks

log = logging.getLogger(__name__)


class HalluDataModule(LightningDataModule):
    """Each part is read, downloaded and checked when it is first asked for."""

    def __init__(self, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__()
        self.config = config
        self.ranks = ranks or Ranks()
        self._mix: Mix | None = None
        self._obtained: set[tuple[Path, tuple[int, int] | None]] = set()
        self.scored: set[int] = set()  # COCO ids that benchmarks add before anything asks for training images
        self.scored_pictures: list[Picture] = []

    def obtain(self, pictures: Iterable[Picture]) -> None:
        """Several parts of a run ask for the same images, and each is decoded once."""
        new = {(picture.path, picture.size): picture for picture in pictures}
        new = {key: picture for key, picture in new.items() if key not in self._obtained}
        self.ranks.first(lambda: obtain(new.values()))
        self._obtained.update(new)

    def _first(self, photos: Iterable[Photo], limit: int | None, purpose: str) -> list[Photo]:
        chosen = shuffled(photos, lambda photo: photo.id, self.config.seed, purpose)[:limit]
        return sorted(chosen, key=lambda photo: photo.id)

    def _split(self, name: str) -> Split:
        data, cache = self.config.data, self.config.cache_folder
        if data.root:
            return read_split(Path(data.root).expanduser(), name)
        if data.demo:
            return read_split(self.ranks.first(lambda: demo.write(cache / "demo")), name)
        if not data.download:
            raise UserError("Set data.root to a folder in COCO's layout, with data.train and data.val as its splits.")
        url = data.download.rstrip("/")
        self.ranks.first(lambda: download_annotations(cache / "coco", name, url))
        return read_split(cache / "coco", name, url)

    def require_bounded(self) -> None:
        """A forgotten data.root must not start a download of all of COCO."""
        data = self.config.data
        if not (data.root or data.demo or data.max_train or data.forget_samples or data.released or data.images):
            raise UserError("Set data.root to a folder in COCO's layout, or data.max_train to download a part of COCO.")

    @property
    def caveats(self) -> list[str]:
        """What a reader of the results must know about the data."""
        return [demo.CAVEAT] if self.config.data.demo and not self.config.data.root else []

    @cached_property
    def val_split(self) -> Split:
        return self._split(self.config.data.val)

    @cached_property
    def train_split(self) -> Split:
        return self._split(self.config.data.train)

    def annotated(self, ids: set[int]) -> tuple[dict[int, Photo], tuple[str, ...]]:
        """These COCO images' annotations, from whichever split holds them; and the categories."""
        data = self.config.data
        names = (
            list(dict.fromkeys([data.val, "val2014", data.train, "train2014"]))
            if data.root
            else ["val2014", "train2014"]
        )
        root = Path(data.root or "").expanduser()
        return find_photos((self._split(name) for name in names if not data.root or name in splits_in(root)), ids)

    @cached_property
    def _word_list(self) -> Lexicon:
        return load_lexicon(self.config.lexicon, self.config.cache_folder)

    @cached_property
    def val_lexicon(self) -> Lexicon:
        return self._word_list.covering(self.val_split.categories)

    @cached_property
    def train_lexicon(self) -> Lexicon:
        return self._word_list if self.config.data.images else self._word_list.covering(self.train_split.categories)

    @cached_property
    def val_photos(self) -> list[Photo]:
        photos = self._first(self.val_split.photos.values(), self.config.data.max_val, "val")
        self.obtain(photo.picture for photo in photos)
        return photos

    @cached_property
    def _official_pairs(self) -> list[Pair]:
        source = self.config.source_of(self.config.popev2.source)
        if source == "built" or not (self.config.popev2.source or "popev2" in self.config.benchmarks):
            return []
        return self.ranks.first(lambda: popev2.read_pairs(source, self.config.cache_folder))

    @cached_property
    def pairs(self) -> list[Pair]:
        if self.config.source_of(self.config.popev2.source) == "built":
            pairs = build_pairs(self.val_photos, self.config.seed)
        else:
            pairs = shuffled(self._official_pairs, lambda pair: pair.image_id, self.config.seed, "val")
            pairs = sorted(pairs[: self.config.data.max_val], key=lambda pair: pair.image_id)
            self.obtain(picture for pair in pairs for picture in pair.pictures.values())
        if not pairs:
            raise UserError("No scored image has a class that covers 5% to 25% of it. Leave popev2 out of benchmarks.")
        return pairs

    @cached_property
    def scored_ids(self) -> set[int]:
        """Of the images that are scored, now or with a larger data.max_val."""
        data = self.config.data
        scored = self.scored | {pair.image_id for pair in self._official_pairs}
        if self.config.annotated:
            scored |= {photo.id for photo in self.val_photos} if data.train == data.val else set(self.val_split.photos)
        for place in data.exclude:
            with schema_of(place):
                for record in read_records(locate(place, self.config.cache_folder)):
                    scored.add(image_id(record["image_id"] if "image_id" in record else record["image"]))
        return scored

    @cached_property
    def _scored_files(self) -> set[str]:
        val = [photo.picture for photo in self.val_photos] if self.config.annotated else []
        return {Picture(picture.path).key for picture in (*self.scored_pictures, *val)}

    def is_scored(self, picture: Picture) -> bool:
        """For a file from outside the training split: by its bytes, or by the id in a name like COCO's."""
        name = COCO_NAME.fullmatch(picture.path.stem)
        return bool(name and int(name[1]) in self.scored_ids) or picture.key in self._scored_files

    @cached_property
    def allowed(self) -> dict[int, Photo]:
        """The training split without any image that is scored."""
        data = self.config.data
        self.require_bounded()
        scored = self.scored_ids | self._copies_of_scored()
        photos = self.train_split.photos
        if left_out := len(photos.keys() & scored):
            log.info("%d images of %s are scored, and so are not trained on.", left_out, data.train)
        if left_out == len(photos):
            raise UserError(f"Every image of {data.train} is also scored, so none is left to train on.")
        return {number: photo for number, photo in photos.items() if number not in scored}

    def _copies_of_scored(self) -> set[int]:
        """The same file under another id."""
        keys = {photo.picture.key for photo in self.val_photos}
        sizes = {photo.picture.path.stat().st_size for photo in self.val_photos}
        pictures = {number: photo.picture for number, photo in self.train_split.photos.items()}
        return {
            number
            for number, picture in pictures.items()
            if not picture.url
            and picture.path.exists()
            and picture.path.stat().st_size in sizes
            and picture.key in keys
        }

    @cached_property
    def _whole_corpus(self) -> corpus.Corpus:
        data, photos, cache = self.config.data, self.train_split.photos, self.config.cache_folder
        if data.released:
            return corpus.from_released(locate(data.released, cache), photos)
        if data.instructions:
            return corpus.from_instructions([locate(place, cache) for place in data.instructions], photos)
        return corpus.from_captions(photos.values(), self.config.caption.prompt)

    def training_subset(self, photos: Iterable[Photo]) -> list[Photo]:
        return self._first((photo for photo in photos if photo.id in self.allowed), self.config.data.max_train, "train")

    @cached_property
    def train_photos(self) -> list[Photo]:
        """The held-back ones included. If there is training text, only photos that have some."""
        if place := self.config.data.images:
            # A photo's id comes from its bytes, so a copy counts once and cannot lie on both sides of a split.
            found = {int(picture.key[:12], 16): picture for picture in reversed(find_images(place))}
            photos = [
                Photo(number, picture, {}, ()) for number, picture in found.items() if not self.is_scored(picture)
            ]
            if len(photos) < len(found):
                log.info("%d images of %s are scored, and so are not trained on.", len(found) - len(photos), place)
            return self._first(photos, self.config.data.max_train, "train")
        ids = self._whole_corpus.image_ids or self.train_split.photos
        return self.training_subset(self.train_split.photos[number] for number in ids)

    @cached_property
    def held_back(self) -> list[Photo]:
        if len(self.train_photos) < 2:
            raise UserError("Training needs at least two images, since one is held back for the guard.")
        guard = self.config.guard
        size = min(max(round(guard.share * len(self.train_photos)), 1), guard.max_images, len(self.train_photos) - 1)
        photos = self._first(self.train_photos, size, "held back")
        self.obtain(photo.picture for photo in photos)
        return photos

    @cached_property
    def corpus(self) -> corpus.Corpus:
        """In a seeded order, so that any first part is a fair sample."""
        if not self._whole_corpus.image_ids:
            raise UserError(
                "The training split has no captions to retain. Add its captions file, or data.instructions."
            )
        ids = {photo.id for photo in self.train_photos} - {photo.id for photo in self.held_back}
        self.obtain(photo.picture for photo in self.train_photos if not photo.picture.url)
        part, seed = self._whole_corpus.only(ids), self.config.seed
        return corpus.Corpus(
            shuffled(part.candidates, lambda item: (item.reference.image_id, item.prompt), seed, "candidates"),
            shuffled(part.retain, lambda item: (item.image_id, item.turns), seed, "retain"),
        )

    def corpus_digest(self) -> str:
        photos = [(p.id, p.picture.url or p.picture.key, p.boxes, p.captions) for p in self.train_photos]
        asked = [(item.prompt, item.caption, item.mask, item.reference.turns) for item in self.corpus.candidates]
        return digest(
            photos, asked, [(item.image_id, item.turns) for item in self.corpus.retain], self.train_lexicon.key
        )

    @cached_property
    def train_pairs(self) -> list[Pair]:
        """Built from training images, for fitting a yes/no threshold."""
        pairs = build_pairs(self.train_photos, self.config.seed, self.config.popev2.threshold_pairs)
        self.obtain(pair.original for pair in pairs)
        return pairs

    def serve(self, samples: Sequence[Sample], states: States) -> None:
        """Set what `train_dataloader` reads."""
        self._mix = Mix(samples, states, self.ranks)

    def train_dataloader(self) -> DataLoader[Step]:
        if self._mix is None:
            raise RuntimeError("Call serve() first, with the samples from lit_hallu.unlearning.samples.")
        kinds = [bool(sample.forget) for sample in self._mix.samples]
        sampler = MixSampler(kinds, self.config.unlearn.batch_size, self.config.seed)
        return DataLoader(self._mix, sampler=sampler, batch_size=None, pin_memory=self.ranks.device.type == "cuda")

    def test_dataloader(self) -> dict[str, DataLoader[Any]]:
        """Batches of POPEv2's pairs and of CHAIR's photos, for loops of your own."""
        items: dict[str, Any] = {"popev2": self.pairs, "chair": self.val_photos}
        return {name: DataLoader(found, self.config.model.batch_size, collate_fn=list) for name, found in items.items()}
