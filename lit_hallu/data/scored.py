"""The splits and word lists of a run, and the images that it scores."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from lightning.pytorch import LightningDataModule

from lit_hallu.config import Config
from lit_hallu.data import demo, popev2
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
from lit_hallu.data.pictures import Picture
from lit_hallu.data.subsets import shuffled
from lit_hallu.data.word_lists import load_lexicon
from lit_hallu.errors import UserError
from lit_hallu.files import read_records, schema_of
from lit_hallu.objects.lexicon import Lexicon
from lit_hallu.ranks import Ranks


class ScoredData(LightningDataModule):
    """Each part is read, downloaded and checked when it is first asked for."""

    def __init__(self, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__()
        self.config = config
        self.ranks = ranks or Ranks()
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
