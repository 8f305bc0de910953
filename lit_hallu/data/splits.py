"""Where a data set's splits come from, and which photos of them are scored."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_hallu.components import Component, Count, TokenLimit, Whole
from lit_hallu.data import demo
from lit_hallu.data.download import locate, obtain
from lit_hallu.data.formats import coco
from lit_hallu.data.formats.layouts import TRAIN, VAL, choose_split, find_splits, is_for_scoring
from lit_hallu.data.formats.references import References, join
from lit_hallu.data.photos import Photo, Split, Splits, Unlabelled
from lit_hallu.data.pictures import Picture
from lit_hallu.data.published.word_lists import load_lexicon
from lit_hallu.data.subsets import first_photos
from lit_hallu.errors import UserError, some
from lit_hallu.files import default_cache, read_rows, schema_of
from lit_hallu.objects.lexicon import Lexicon

if TYPE_CHECKING:
    from lit_hallu.ranks import Ranks

COCO_URL = "https://s3.amazonaws.com/images.cocodataset.org"
_LISTS = (".json", ".jsonl", ".csv", ".tsv", ".xlsx")
SCORED_SHARE = 0.2  # of a data set that has only one split


class ScoredSplits(Component):
    """The half of `Dataset` that scoring needs. Each part is read and checked when it is first asked for."""

    def __init__(
        self,
        root: str | Path | None = None,
        train: str = TRAIN,
        val: str | Path = VAL,
        max_train: Count | None = None,
        max_val: Count | None = None,
        seed: Whole = 0,
        images: str | Path | None = None,
        demo: bool = False,
        download: str | None = COCO_URL,
        instructions: Sequence[str | Path] = (),
        released: str | Path | None = None,
        exclude: Sequence[str | Path] = (),
        lexicon: str | Path = "builtin",
        prompt: str = "Please describe this image in detail.",
        max_new_tokens: TokenLimit = 512,
        cache: str | Path | None = None,
        ranks: Any = None,
        unlabelled: Unlabelled = None,
    ) -> None:
        self.root, self.train, self.val = root, str(train), str(val)
        self.max_train, self.max_val, self.seed = max_train, max_val, seed
        self.images, self.demo, self.download = images, demo, download
        self.instructions, self.released, self.exclude = tuple(instructions), released, tuple(exclude)
        self.lexicon, self.prompt, self.max_new_tokens = lexicon, prompt, max_new_tokens
        self.cache, self.unlabelled = default_cache(cache), unlabelled
        if ranks is not None:
            self.ranks = ranks
        self._read: dict[str, Split] = {}
        self._obtained: set[tuple[Path, tuple[int, int] | None]] = set()

    @cached_property
    def ranks(self) -> "Ranks":
        from lit_hallu.ranks import Ranks  # it imports torch, which reading annotations does not need

        return Ranks()

    def describe(self) -> dict[str, Any]:
        return {name: value for name, value in super().describe().items() if name not in ("cache", "ranks")}

    @property
    def annotated(self) -> bool:
        """False if all that the user brought is a folder of images."""
        return bool(self.root or self.demo or not self.images)

    @property
    def is_local(self) -> bool:
        """False if the photos are COCO's, to be downloaded."""
        return bool(self.root or self.demo or self.images)

    def source_of(self, given: str | None) -> str:
        """Unless told otherwise, a benchmark is built from the user's own folder, or else is the official one."""
        return given or ("built" if self.root or self.demo else "official")

    def obtain(self, pictures: Iterable[Picture]) -> None:
        """Download and check these. Several parts of a run ask for the same images, and each is decoded once."""
        new = {(picture.path, picture.size): picture for picture in pictures}
        new = {key: picture for key, picture in new.items() if key not in self._obtained}
        self.ranks.first(lambda: obtain(new.values()))
        self._obtained.update(new)

    def _downloaded(self, name: str) -> Split:
        url = str(self.download).rstrip("/")
        self.ranks.first(lambda: coco.download_annotations(self.cache / "coco", name, url))
        return coco.read_split(self.cache / "coco", name, url)

    @cached_property
    def _splits(self) -> Splits:
        if self.root:
            return find_splits(Path(self.root).expanduser())
        if self.demo:
            return find_splits(self.ranks.first(lambda: demo.write(self.cache / "demo")))
        if not self.download:
            raise UserError("Set data.root to the folder of your data set.")
        names = [self.val] * (not self._listed) + [self.train, "val2014", "train2014"]
        return {name: partial(self._downloaded, name) for name in names}

    @property
    def _listed(self) -> bool:
        """Whether `val` is a file or URL that lists photos, in place of a split's name."""
        return self.val.lower().endswith(_LISTS)

    def _split(self, name: str) -> Split:
        if name not in self._read:
            self._read[name] = self._splits[name]().settled(self.unlabelled, f"the split {name}")
        return self._read[name]

    @cached_property
    def val_name(self) -> str:
        return self.val if self._listed else choose_split(self._splits, self.val, VAL, self.root or "the demo")

    @cached_property
    def train_name(self) -> str:
        return choose_split(self._splits, self.train, TRAIN, self.root or "the demo")

    @cached_property
    def val_split(self) -> Split:
        if not self._listed:
            return self._split(self.val_name)
        path = self.ranks.first(lambda: locate(self.val, self.cache))
        with schema_of(path):
            listed = [row.get("image") or row.get("file_name") or row["image_id"] for row in read_rows(path)]
        try:
            found = self._find(listed)
        except UserError as error:
            raise UserError(f"data.val lists the photos to score, in {self.val}. {error}") from None
        return replace(found.classes, photos={photo.id: photo for photo in found.photos.values()})

    @cached_property
    def train_split(self) -> Split:
        return self._split(self.train_name)

    def has_boxes(self, split: Split | str = "val") -> bool:
        """Of "train", of "val", or of a split that has been read."""
        if not self.annotated or (split == "train" and self.images):
            return False
        if isinstance(split, str):
            split = self.val_split if split in ("val", self.val) else self.train_split
        return any(boxes for photo in split.photos.values() for boxes in photo.boxes.values())

    def _find(self, files: Iterable[Any]) -> References:
        names = list(self._splits) if self.root or self.demo else ["val2014", "train2014"]
        return join({name: partial(self._split, name) for name in names}, files, self.root or "COCO")

    def find_annotated(self, ids: Iterable[int]) -> tuple[dict[int, Photo], tuple[str, ...]]:
        """These COCO images' annotations, from whichever split holds them; and the categories."""
        files = {f"{number:012d}.jpg": number for number in sorted(ids)}
        references = self._find(files)
        return {files[file]: photo for file, photo in references.photos.items()}, references.categories

    @cached_property
    def word_list(self) -> Lexicon:
        return load_lexicon(str(self.lexicon), self.cache)

    @cached_property
    def val_lexicon(self) -> Lexicon:
        return self.val_split.lexicon(self.word_list)

    @cached_property
    def train_lexicon(self) -> Lexicon:
        """Only the classes that the labels list or show, so that no object is unlearnt for want of a label."""
        if self.images:
            return self.word_list
        return self.word_list.covering(self.train_split.categories, self.train_split.synonyms)

    @property
    def _divided(self) -> bool:
        """Whether the only split must serve training too, so that just a part of it is scored."""
        return len(self._splits) == 1 and self.val == VAL and not is_for_scoring(self.val_name)

    @cached_property
    def val_photos(self) -> list[Photo]:
        everything = self.val_split.photos.values()
        limit = self.max_val or (max(round(SCORED_SHARE * len(everything)), 1) if self._divided else None)
        photos = first_photos(everything, limit, self.seed, "val")
        self.obtain(photo.picture for photo in photos)
        return photos

    @property
    def caveats(self) -> list[str]:
        """What a reader of the results must know about the parts that have been read so far."""
        notes = [demo.CAVEAT] if self.demo and not self.root else []
        trained_on = "train_split" in vars(self) and len(self._splits) == 1
        if "val_photos" in vars(self) and (self._divided or trained_on):
            notes.append(
                f"{self.root} has one split, so it is divided: {len(self.val_photos)} of its "
                f"{len(self.val_split.photos)} photos are scored, and only the others can be trained on. "
                "data.max_val sets that number."
            )
        elif "val_split" in vars(self) and self.val_name != self.val:
            notes.append(f"The split {self.val_name} is scored. data.val can name another.")
        if "train_split" in vars(self) and self.train_name != self.train and len(self._splits) > 1:
            notes.append(f"The split {self.train_name} is trained on. data.train can name another.")
        notes += dict.fromkeys(note for split in self._read.values() for note in split.notes)
        if "val_lexicon" in vars(self) and not self.val_split.lists_classes:
            notes.append(self.val_split.classes_note)
        lexicons = [vars(self)[name] for name in ("val_lexicon", "train_lexicon") if name in vars(self)]
        if bare := sorted(
            {name for each in lexicons for name in each.without_words if name not in self.word_list.classes}
        ):
            notes.append(
                f"The word list has no words for the classes {some(bare, 20)}, so only their own names count as "
                "mentions. lexicon= takes a list of your own."
            )
        return notes
