"""A data set: the photos that are scored, those that are held back, and the text that is left to train on."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_hallu.components import Component, Count, TokenLimit, Whole
from lit_hallu.data.corpus import Corpus, from_captions, from_instructions, from_released, without_text
from lit_hallu.data.download import locate, obtain
from lit_hallu.data.formats import coco, demo
from lit_hallu.data.formats.layouts import TRAIN, VAL, choose_split, find_splits, is_for_scoring
from lit_hallu.data.formats.references import References, join, listed_images
from lit_hallu.data.near_copies import CopyFinder, is_same_photo
from lit_hallu.data.photos import Photo, PhotoId, Split, Splits, Unlabelled, coco_id, photo_id, stem_of
from lit_hallu.data.pictures import Picture, find_images_counted
from lit_hallu.data.published.word_lists import load_lexicon
from lit_hallu.data.subsets import first_photos, shuffled_photos, sorted_photos
from lit_hallu.errors import UserError, some
from lit_hallu.files import default_cache, digest
from lit_hallu.objects.lexicon import Lexicon

if TYPE_CHECKING:
    from lit_hallu.ranks import Ranks

COCO_URL = "https://s3.amazonaws.com/images.cocodataset.org"
_COCO_2014 = ("val2014", "train2014")  # together they hold every photo that a benchmark names
_SCORED_SHARE = 0.2  # of a data set that has only one split


class Dataset(Component):
    """Annotated photos and training text. No scored photo, and no copy of one, is among the training photos.

    Each part, such as `val_photos`, `train_photos` or `corpus`, is read and checked when it is first asked for.

    Args:
        root: a folder or a label file, in any layout of docs/data.md. Without one, COCO is downloaded.
        train: the name of the split to train on.
        val: the name of the split to score, or a file or URL that lists the photos to score.
        max_train: the most photos to train on.
        max_val: the most photos to score.
        seed: chooses those subsets.
        images: a file, folder or glob of images without annotations, to train on in place of the split.
        demo: whether to use the nine photos of the demo.
        download: the address that COCO is downloaded from; None forbids the download.
        instructions: training text, as files in the format of LLaVA-Instruct-150K.
        released: training text, as the JSON file that Obliviate's authors released.
        exclude: files of questions whose images must not be trained on.
        lexicon: a word list's name or file.
        prompt: the request for a caption.
        max_new_tokens: the most tokens in a caption.
        cache: the folder for downloads; by default, the user's cache directory.
        ranks: the processes of a distributed run, of which the first downloads and checks the files.
        unlabelled: whether photos without labels are "empty", or are to "skip".
    """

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
        self.annotated = bool(root or demo or not images)  # False if the user brought only a folder of images
        self.is_local = bool(root or demo or images)  # False if the photos are COCO's, to be downloaded
        self.bounded = False  # set by a method that takes photos only until it has enough samples
        self._val_is_list = self.val.lower().endswith((".json", ".jsonl", ".csv", ".tsv", ".xlsx"))
        self._read_splits: dict[str, Split] = {}
        self._obtained: set[tuple[Path, tuple[int, int] | None]] = set()
        self._reserved: dict[Path, Picture] = {}
        self._reserved_ids: set[int] = set()
        self._left_out: set[Path] = set()
        self._notes: list[str] = []  # about training

    @cached_property
    def ranks(self) -> "Ranks":
        from lit_hallu.ranks import Ranks  # it imports torch, which reading annotations does not need

        return Ranks()

    def describe(self) -> dict[str, Any]:
        return {name: value for name, value in super().describe().items() if name not in ("cache", "ranks")}

    def source_of(self, given: str | None) -> str:
        """A benchmark's source: the one `given`, or else "built" from the user's own photos, or else "official"."""
        return given or ("built" if self.root or self.demo else "official")

    def obtain(self, pictures: Iterable[Picture]) -> None:
        """Downloads and checks the pictures. Each is decoded once, however many parts of a run ask for it."""
        new = {(picture.path, picture.size): picture for picture in pictures}
        new = {key: picture for key, picture in new.items() if key not in self._obtained}
        self.ranks.first(lambda: obtain(new.values()))
        self._obtained.update(new)

    # The splits and their classes.

    @cached_property
    def _splits(self) -> Splits:
        if self.root:
            return find_splits(Path(self.root).expanduser())
        if self.demo:
            return find_splits(self.ranks.first(lambda: demo.write(self.cache / "demo")))
        if not self.download:
            raise UserError("Set data.root to the folder of your data set.")
        names = [self.train] if self._val_is_list else [self.val, self.train]
        return {name: partial(self._download_split, name) for name in (*names, *_COCO_2014)}

    def _download_split(self, name: str) -> Split:
        url = str(self.download).rstrip("/")
        path = self.ranks.first(lambda: coco.download_annotations(self.cache / "coco", name, url))
        return coco.read_file(path, url)

    def _split(self, name: str) -> Split:
        if name not in self._read_splits:
            self._read_splits[name] = self._splits[name]().resolve_unlabelled(self.unlabelled, f"the split {name}")
        return self._read_splits[name]

    @cached_property
    def val_name(self) -> str:
        return self.val if self._val_is_list else choose_split(self._splits, self.val, VAL, self.root or "the demo")

    @cached_property
    def train_name(self) -> str:
        return choose_split(self._splits, self.train, TRAIN, self.root or "the demo")

    @cached_property
    def val_split(self) -> Split:
        if not self._val_is_list:
            return self._split(self.val_name)
        images = listed_images(self.ranks.first(lambda: locate(self.val, self.cache)))
        try:
            found = self._find(images)
        except UserError as error:
            raise UserError(f"data.val lists the photos to score, in {self.val}. {error}") from None
        return replace(found.classes, photos={photo.id: photo for photo in found.photos.values()})

    @cached_property
    def train_split(self) -> Split:
        return self._split(self.train_name)

    def has_boxes(self, part: str = "val") -> bool:
        """Whether any photo of the `part`, "train" or "val", has a box."""
        if not self.annotated or (part == "train" and self.images):
            return False
        split = self.val_split if part == "val" else self.train_split
        return any(any(photo.boxes.values()) for photo in split.photos.values())

    def _find(self, images: Iterable[Any]) -> References:
        names = self._splits if self.root or self.demo else _COCO_2014
        return join({name: partial(self._split, name) for name in names}, images, self.root or "COCO")

    def find_annotated(self, ids: Iterable[int]) -> tuple[dict[int, Photo], tuple[str, ...]]:
        """The photos with these COCO ids, from whichever split holds them, and those splits' categories."""
        files = {f"{number:012d}.jpg": number for number in sorted(ids)}
        found = self._find(files)
        return {files[file]: photo for file, photo in found.photos.items()}, found.classes.categories

    @cached_property
    def word_list(self) -> Lexicon:
        return load_lexicon(self.lexicon, self.cache)

    @cached_property
    def val_lexicon(self) -> Lexicon:
        return self.val_split.lexicon(self.word_list)

    @cached_property
    def train_lexicon(self) -> Lexicon:
        """Only the classes that the labels list or show, so that no object is unlearnt for want of a label."""
        if self.images:
            return self.word_list
        return self.word_list.covering(self.train_split.categories, self.train_split.synonyms)

    # The photos that are scored, and so must stay out of training.

    @property
    def _is_divided(self) -> bool:
        """Whether the only split must serve training too, so that just a part of it is scored."""
        return len(self._splits) == 1 and self.val == VAL and not is_for_scoring(self.val_name)

    @cached_property
    def val_photos(self) -> list[Photo]:
        """The photos that are scored, downloaded and checked."""
        everything = self.val_split.photos.values()
        default = max(round(_SCORED_SHARE * len(everything)), 1) if self._is_divided else None
        photos = first_photos(everything, self.max_val or default, self.seed, "val")
        self.obtain(photo.picture for photo in photos)
        return photos

    @property
    def _kept_for_scoring(self) -> Iterable[Photo]:
        """The photos that are scored, now or with a larger `max_val`."""
        if not self.annotated:
            return ()
        one_split = len(self._splits) == 1 or self.val_name == (self.train if self.images else self.train_name)
        return self.val_photos if one_split else self.val_split.photos.values()

    def reserve(self, pictures: Iterable[Picture], coco_ids: Iterable[int] = ()) -> None:
        """Keeps what a benchmark scores out of training. Give `coco_ids` only for photos that are COCO's."""
        new = {picture.path: picture for picture in pictures if picture.path not in self._reserved}
        new_ids = set(coco_ids) - self._reserved_ids
        if not (new or new_ids):
            return
        self._reserved |= new
        self._reserved_ids |= new_ids
        for stale in ("_excluded", "scored_ids", "_copy_finder", "allowed"):
            vars(self).pop(stale, None)
        chosen = vars(self).get("train_photos", [])
        if leaked := list(filter(self._is_excluded, chosen)) or self._copies_of_scored(chosen):
            names = some(photo.picture.path.name for photo in leaked)
            raise UserError(f"{names} would be scored, but training has chosen them. Name the benchmarks beforehand.")

    @cached_property
    def _excluded(self) -> set[PhotoId]:
        """The reserved COCO ids, and the images of the files in `exclude`: by COCO id, or else by their stem."""
        excluded: set[PhotoId] = set(self._reserved_ids)
        for place in self.exclude:
            for image in listed_images(locate(place, self.cache), photo_id):
                number = image if isinstance(image, int) else coco_id(image)
                excluded.add(stem_of(str(image)) if number is None else number)
        return excluded

    def _is_excluded(self, photo: Photo) -> bool:
        if not self._excluded:
            return False
        name = photo.picture.path.name
        text_ids = [each for each in (photo.id, photo.named_id) if isinstance(each, str)]  # a number may not be COCO's
        return not self._excluded.isdisjoint([coco_id(name), stem_of(name), *text_ids])

    @cached_property
    def scored_ids(self) -> set[int]:
        """The COCO ids of the photos that are scored or excluded."""
        scored = (coco_id(photo.picture.path.name) for photo in self._kept_for_scoring)
        return {each for each in (*self._excluded, *scored) if isinstance(each, int)}

    def _has_scored_name(self, picture: Picture) -> bool:
        return coco_id(picture.path.name) in self.scored_ids or stem_of(picture.path.name) in self._excluded

    @cached_property
    def _copy_finder(self) -> CopyFinder:
        scored = [photo.picture for photo in self.val_photos] if self.annotated else []
        return CopyFinder([*self._reserved.values(), *scored])

    def _copies_of_scored(self, photos: Sequence[Photo]) -> list[Photo]:
        if not photos:
            return []
        verdicts = self.ranks.first(partial(self._copy_finder.are_scored, [photo.picture for photo in photos]))
        return [photo for photo, is_copy in zip(photos, verdicts, strict=True) if is_copy]

    def is_scored(self, picture: Picture) -> bool:
        """Whether a file from outside the training split is scored, by its name or content. `caveats` counts those."""
        scored = self._has_scored_name(picture) or self._copy_finder.are_scored([picture])[0]
        if scored:
            self._left_out.add(picture.path)
        return scored

    # The photos and the text to train on.

    def require_bounded(self) -> None:
        """Raises if nothing limits the training photos, so that a forgotten data.root does not download all of COCO."""
        if not (self.is_local or self.max_train or self.released or self.bounded):
            raise UserError(
                "Set data.root to the folder of your data set, or data.max_train to download a part of COCO."
            )

    @cached_property
    def allowed(self) -> dict[PhotoId, Photo]:
        """The training split without the scored photos. Pass it through `training_subset`, which drops their copies."""
        self.require_bounded()
        photos, allowed = self.train_split.photos.values(), {}
        scored = {photo.stable_id: photo for photo in self._kept_for_scoring}
        scored_paths = {photo.picture.path for photo in self._kept_for_scoring}
        for photo in photos:
            path, namesake = photo.picture.path, scored.get(photo.stable_id)
            if path in scored_paths and self.train_split is self.val_split:
                continue
            if self._is_excluded(photo) or path in scored_paths or (namesake and is_same_photo(photo, namesake)):
                self._left_out.add(path)
            else:
                allowed[photo.id] = photo
        if self.exclude and not any(map(self._is_excluded, photos)):
            self._notes.append(f"data.exclude names no photo of {self.train_name}. Its numbers are read as COCO's ids.")
        if not allowed:
            raise _none_left(self.train_name)
        return allowed

    def _first_unscored(self, photos: Iterable[Photo], source: object) -> list[Photo]:
        """A seeded subset without copies of scored photos. It stops decoding once it has `max_train`."""
        queue, start = shuffled_photos(photos, self.seed, "train"), 0
        limit = self.max_train or len(queue)
        chosen: list[Photo] = []
        while part := queue[start : start + limit - len(chosen)]:
            start += len(part)
            copies = {photo.picture.path for photo in self._copies_of_scored(part)}
            self._left_out |= copies
            chosen += [photo for photo in part if photo.picture.path not in copies]
        if queue and not chosen:
            raise _none_left(source)
        return sorted_photos(chosen)

    def training_subset(self, photos: Iterable[Photo]) -> list[Photo]:
        """At most `max_train` of these photos of the training split, none of them scored or a copy of a scored one."""
        allowed = self.allowed
        return self._first_unscored((photo for photo in photos if photo.id in allowed), self.train_name)

    @cached_property
    def _whole_corpus(self) -> Corpus:
        photos = self.train_split.photos
        if self.released:
            return from_released(locate(self.released, self.cache), photos)
        if self.instructions:
            return from_instructions([locate(place, self.cache) for place in self.instructions], photos)
        captioned, total = sum(bool(photo.captions) for photo in photos.values()), len(photos)
        if self.train_split.captions_optional and 0 < captioned < total / 2:
            self._notes.append(f"Only {captioned} of {total} training photos have captions, so none is retained.")
            return Corpus()
        if 0 < captioned < total:
            self._notes.append(f"{total - captioned} training photo(s) have no caption, and are not trained on.")
        return from_captions(photos.values(), self.prompt)

    @cached_property
    def train_photos(self) -> list[Photo]:
        """The photos to train on or to hold back. If there is training text, only those that have some."""
        if self.images:
            pictures, notes = find_images_counted(self.images, self.cache)
            self._notes += notes
            self._left_out |= {picture.path for picture in pictures if self._has_scored_name(picture)}
            # A photo's id comes from its bytes, so an exact copy counts once.
            by_id = {int(picture.key[:12], 16): picture for picture in reversed(pictures)}
            photos = [Photo(key, each, {}, ()) for key, each in by_id.items() if each.path not in self._left_out]
            return self._first_unscored(photos, self.images)
        self.require_bounded()
        annotated = self.train_split.photos
        return self.training_subset(annotated[key] for key in self._whole_corpus.image_ids or annotated)

    def held_back(self, share: float, max_images: int) -> list[Photo]:
        """The training photos on which a head is checked. No copy of one stays among the others."""
        count = len(self.train_photos)
        if count < 2:
            raise UserError("Training needs at least two images, since one is held back for the guard.")
        size = min(max(round(share * count), 1), max_images, count - 1)
        queue = shuffled_photos(self.train_photos, self.seed, "held back")
        photos = sorted_photos(queue[at] for at in self.ranks.first(partial(self._copy_finder.hold_back, queue, size)))
        self.obtain(photo.picture for photo in photos)
        return photos

    def corpus(self, held_back: Iterable[Photo]) -> Corpus:
        """The text of the training photos that are not `held_back`, shuffled, so any first part is a fair sample."""
        ids = {photo.id for photo in self.train_photos} - {photo.id for photo in held_back}
        self.obtain(photo.picture for photo in self.train_photos if not photo.picture.url)
        has_text = not self.images and self._whole_corpus.image_ids
        corpus = self._whole_corpus if has_text else without_text(self.train_photos, self.prompt)
        return corpus.only(ids).shuffled(self.seed)

    def corpus_digest(self, held_back: Iterable[Photo]) -> str:
        """Changes with any training photo, label, text or word of the list."""
        text = self.corpus(held_back)
        photos = [(p.id, p.picture.url or p.picture.key, p.boxes, p.captions) for p in self.train_photos]
        asked = [(item.prompt, item.caption, item.mask, item.reference.turns) for item in text.candidates]
        checked = [sorted(photo.absent) for photo in self.train_photos if photo.absent is not None]
        retained = [(item.image_id, item.turns) for item in text.retain]
        return digest(photos, asked, retained, self.train_lexicon.key, *checked)

    @property
    def caveats(self) -> list[str]:
        """What a reader of the results must know about the parts that have been read so far."""
        read = vars(self)  # a cached property is here once it has been asked for
        notes = [demo.CAVEAT] if self.demo and not self.root else []
        if "val_photos" in read and (self._is_divided or ("train_split" in read and len(self._splits) == 1)):
            notes.append(
                f"{self.root} has one split, so it is divided: {len(self.val_photos)} of its "
                f"{len(self.val_split.photos)} photos are scored, and only the others can be trained on. "
                "data.max_val sets that number."
            )
        elif "val_split" in read and self.val_name != self.val:
            notes.append(f"The split {self.val_name} is scored. data.val can name another.")
        if "train_split" in read and self.train_name != self.train and len(self._splits) > 1:
            notes.append(f"The split {self.train_name} is trained on. data.train can name another.")
        notes += [note for split in self._read_splits.values() for note in split.notes]
        if "val_lexicon" in read and not self.val_split.lists_classes:
            notes.append(self.val_split.classes_note)
        lexicons = [read[name] for name in ("val_lexicon", "train_lexicon") if name in read]
        if wordless := {name for each in lexicons for name in each.without_words if name not in self.word_list.classes}:
            notes.append(
                f"The word list has no words for the classes {some(sorted(wordless), 20)}, so only their own names "
                "count as mentions. lexicon= takes a list of your own."
            )
        notes += self._notes
        if self._left_out:
            notes.append(
                f"{len(self._left_out)} training image(s) are scored, or are copies of scored ones, and so are left "
                f"out of training: {some(sorted(path.name for path in self._left_out), 3)}."
            )
        return list(dict.fromkeys(notes))


def _none_left(source: object) -> UserError:
    return UserError(
        f"Every image of {source} is also scored, so none is left to train on. "
        "Name another split with data.train, or score fewer with data.max_val."
    )
