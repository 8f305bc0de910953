"""head.safetensors: what training changed in `lm_head.weight`, and in the metadata whose head it is.

A dense change is stored as the whole tensor. A sparse one is stored as `rows` and their `values`, with the untouched
head's first column as `column`. That column lets loading check that the model's other rows are those of training.

The file is made for sharing. Since format 3, thumbnails of the training photos and the base model's folder are in a
`PrivateRecord`. Format 2 held both, and format 1 the folder.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from lit_hallu.artifacts.card import write_card
from lit_hallu.artifacts.photo_hashes import hash_photos, seen_pictures, without_thumbnails
from lit_hallu.artifacts.private_record import PrivateRecord
from lit_hallu.backbone import Backbone, Head
from lit_hallu.backbone.cache import write_tensors
from lit_hallu.backbone.loading import (
    HEAD,
    Fingerprint,
    InMemorySource,
    Source,
    equal_but_for_rounding,
    has_files_of,
    image_settings,
    is_hub_id,
    public_name,
)
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError, some
from lit_hallu.files import default_cache, schema_of

FORMAT = 3
TENSOR = HEAD
APPLIED = "lit_hallu_edit"  # in the config of a model that holds an edit: its key
_SPARSE = ["column", "rows", "values"]


@dataclass(frozen=True)
class HeadFile:
    """A trained head on disk, with the facts that identify its base model and its training photos.

    `HeadFile.of(...).write(...)` makes one, and `open_trained` reads one.
    """

    NAME: ClassVar[str] = "head.safetensors"

    path: Path
    model_name: str  # a hub id or a folder; "" if it is a folder and the private record is not at hand
    model_revision: str | None
    model_weights: str  # a digest of the base model's weights
    model_processor: dict[str, Any]  # the processor's arguments
    epoch: int
    trained_on: list[str]  # a hash of each training photo, from `hash_photos`
    fingerprint: str = field(default="", repr=False)  # a sample of those weights; format 1 has no field from here on
    image_settings: dict[str, Any] = field(default_factory=dict, repr=False)
    card: dict[str, Any] = field(default_factory=dict)
    base_edit: str = ""  # the key of an edit that was merged into the base model, which may be too small to sample
    look_alikes: list[str] = field(default_factory=list)  # see `seen_pictures`
    cache: Path = field(default_factory=default_cache, repr=False, compare=False)  # keeps the private record
    model_label: str = ""  # the base model's `public_name`, as a file states it

    @classmethod
    def of(
        cls,
        backbone: Backbone,
        path: str | Path,
        epoch: int,
        trained_on: Iterable[Picture | str | None],
        look_alikes: Iterable[str] = (),
        **card: Any,
    ) -> Self:
        """`trained_on` holds pictures, or their `hash_photos`. `card` holds facts for the model card."""
        source = backbone.source
        model = (source.pinned_name, source.revision, source.identity, dict(source.settings.processor))
        known_by = (source.fingerprint.dump(), image_settings(source.chat.processor))
        return cls(
            Path(path).expanduser(),
            *model,
            epoch,
            hash_photos(trained_on),
            *known_by,
            card,
            getattr(source.config, APPLIED, ""),
            list(look_alikes),
            backbone.cache,
            public_name(source.pinned_name),
        )

    def write(self, weight: Tensor, untouched: Tensor | Head) -> None:
        """Stores the rows in which `weight` differs from the base model's head, and a model card beside them."""
        weight = weight.detach().float().cpu()
        before = (untouched.weight if isinstance(untouched, Head) else untouched).detach().float().cpu()
        rows = (weight != before).any(1).nonzero()[:, 0]
        sparse = {"rows": rows, "values": weight[rows], "column": before[:, 0]} if 2 * len(rows) < len(weight) else {}
        self._write(sparse or {TENSOR: weight}, "head", changed_rows=len(rows))

    def copy_to(self, path: str | Path) -> None:
        """Writes the same weights in today's format, with a model card. Do so before you share a file of format 2."""
        kind = read_header(self.path)[1].get("kind", "head")
        replace(self, path=Path(path).expanduser())._write(load_file(self.path), kind)

    def _write(self, tensors: dict[str, Tensor], kind: str, **facts: Any) -> None:
        record, on_hub = PrivateRecord(self.model_name, self.trained_on, self.look_alikes), is_hub_id(self.model_name)
        record.write(self.path, self.cache)
        names = {"model_name": self.model_name if on_hub else "", "model_label": self.model_label, "kind": kind}
        names |= {"model_revision": self.model_revision or "", "private_record": record.key}
        digests = {"model_weights": self.model_weights, "fingerprint": self.fingerprint, "base_edit": self.base_edit}
        fields = ("model_processor", "epoch", "image_settings", "card")
        rest = {name: json.dumps(getattr(self, name), default=str) for name in fields}
        rest["trained_on"] = json.dumps(without_thumbnails(self.trained_on))
        write_tensors(self.path, tensors, {"format": str(FORMAT)} | names | digests | rest)
        facts |= {"epoch": self.epoch, "images": len(self.trained_on), "processor": self.model_processor}
        facts |= {"base_model_revision": self.model_revision} if self.model_revision else {}
        write_card(self.path, self.model_label, self.card | facts)

    @classmethod
    def open(cls, path: Path, cache: str | Path | None = None) -> Self:
        """`path` may be the run folder. The private record is looked for beside the file, and in `cache`."""
        path, cache = path.expanduser(), default_cache(cache)
        path = path / cls.NAME if path.is_dir() else path
        names, metadata = read_header(path)
        if not cls._holds(names, metadata) or "model_weights" not in metadata:
            raise UserError(f"{path} is not a head that lit_hallu wrote.")
        with schema_of(path):
            if int(metadata["format"]) > FORMAT:
                raise UserError(f"{path} has format {metadata['format']}, which needs a newer lit_hallu.")
            processor, epoch, marks = (
                json.loads(metadata[name]) for name in ("model_processor", "epoch", "trained_on")
            )
            images, card = (dict(json.loads(metadata.get(name, "{}"))) for name in ("image_settings", "card"))
            found = "private_record" in metadata and PrivateRecord.find(path, cache, metadata["private_record"])
            record = found or PrivateRecord(
                metadata["model_name"], marks, json.loads(metadata.get("look_alikes", "[]"))
            )
            return cls(
                path,
                record.model_name,
                metadata["model_revision"] or None,
                metadata["model_weights"],
                dict(processor),
                epoch,
                record.trained_on,
                metadata.get("fingerprint", ""),
                images,
                card,
                metadata.get("base_edit", ""),
                list(record.look_alikes),
                cache,
                metadata.get("model_label") or public_name(record.model_name),
            )

    @staticmethod
    def _holds(names: list[str], metadata: dict[str, str]) -> bool:
        return sorted(names) in ([TENSOR], _SPARSE)

    def locate_base(self) -> str:
        """The hub id or the folder from which to load the base model."""
        if is_hub_id(self.model_name) or (self.model_name and Path(self.model_name).is_dir()):
            return self.model_name
        raise UserError(
            f"{self.path} was trained on a local model, {self.model_name or self.model_label or 'built in memory'}, "
            "which cannot be found from here. Name its folder with model.name=."
        )

    def require_base(self, base: Source | Any) -> None:
        """Refuses unless `base`, a `Source` or a transformers model, has the weights that this was trained on."""
        model = base.model if isinstance(base, InMemorySource) else None if isinstance(base, Source) else base
        if self.fingerprint:
            try:
                own = Fingerprint.parse(self.fingerprint)
            except (ValueError, SafetensorError) as error:
                raise UserError(f"{self.path} is damaged: {error}") from None
            fits = own.matches(base.fingerprint if model is None else Fingerprint.of_model(model))
        elif model is None:
            fits = base.is_named_by(self.model_weights, self.model_revision)
        else:
            fits = has_files_of(model, self.model_name, self.model_weights, self.model_revision)
        if not fits or getattr((model or base).config, APPLIED, "") != self.base_edit:
            raise UserError(f"{self.path} belongs to another base model: {self.model_label}, with other weights.")

    def load_into(self, backbone: Backbone) -> tuple[Backbone, Head | None]:
        """The backbone and the head with which to run this file."""
        return backbone, backbone.trained(self)

    def weight(self, untouched: Tensor) -> Tensor:
        """The trained head in fp32 on the CPU, given the base model's."""
        stored = load_file(self.path)
        whole = stored[TENSOR].float() if TENSOR in stored else untouched.detach().to("cpu", torch.float32, copy=True)
        shape = whole.shape if TENSOR in stored else (len(stored["column"]), stored["values"].shape[-1])
        if tuple(shape) != tuple(untouched.shape):
            raise UserError(f"{self.path} holds a head of {tuple(shape)}, and the model's is {tuple(untouched.shape)}.")
        if TENSOR not in stored:
            with schema_of(self.path):
                same = equal_but_for_rounding(whole[:, 0], stored["column"]).index_fill(0, stored["rows"], True)
                whole[stored["rows"]] = stored["values"].float()
            if not same.all():
                raise UserError(
                    f"{self.path} belongs to another base model: {int((~same).sum())} rows of this one's head differ "
                    f"from those of {self.model_label}. If it holds another trained head, load it afresh."
                )
        return whole

    def notes(self, backbone: Backbone) -> list[str]:
        """Names each processor setting in which `backbone` differs from the model that was trained."""
        trained, now = self.model_processor, backbone.settings.processor
        if self.image_settings:
            trained, now = self.image_settings, image_settings(backbone.chat.processor)
        changes = [
            f"{name} is {now.get(name, 'the default')} and was {trained.get(name, 'the default')}"
            for name in sorted(trained.keys() | now.keys())
            if trained.get(name) != now.get(name)
        ]
        return (
            [f"{self.path.name} was trained under other processor settings: {'; '.join(changes)}."] if changes else []
        )

    def require_unseen(self, pictures: Iterable[Picture]) -> None:
        """Refuses the training photos' files and, with the private record at hand, near copies of them."""
        if seen := sorted(
            {picture.path.name for picture in seen_pictures(self.trained_on, pictures, self.look_alikes)}
        ):
            raise UserError(f"{self.path} was trained on images that would be scored: {some(seen)}.")


def read_header(path: Path) -> tuple[list[str], dict[str, str]]:
    """The names of the tensors, and the metadata."""
    try:
        with safe_open(path, "pt") as file:
            return list(file.keys()), file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read the head {path}: {error}") from None
