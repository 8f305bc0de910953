"""A verifier's fitted weights, as data: which models they belong to, and their file."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_serializer
from torch import Tensor

from lit_hallu.artifacts import public_name
from lit_hallu.backbone import Backbone
from lit_hallu.backbone.loading import Fingerprint
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.files import digest, read_json, write_json

SHIPPED = Path(__file__).with_name("fitted")

Rated = Literal["objects", "details"]  # each has weights and a threshold of its own


def photo_mark(picture: Picture) -> str:
    return picture.key[:10]


def shifted(probability: float, shift: float) -> float:
    """The probability whose log-odds are greater by `shift`."""
    scaled = probability * math.exp(shift)
    return scaled / (scaled + 1 - probability)


class OtherModel(UserError):
    """A file of fits has none for this model."""


class ModelId(BaseModel):
    """A model is known by its `weights`, whatever its name. An edited model is another model."""

    name: str
    weights: str
    processor: dict[str, Any] = {}
    # A model that the user has loaded has no files to digest, and is known by these.
    fingerprint: str = ""
    answer_gap: float = 0.0  # |Yes - No| in the head, which the fingerprint leaves out

    @field_serializer("name")
    def _without_folder(self, name: str) -> str:
        return public_name(name)

    @classmethod
    def of(cls, backbone: Backbone, full: bool = False) -> "ModelId":
        """`full` is for a file, which may later meet a loaded model."""
        described = backbone.describe()
        known = cls(**{name: described[name] for name in ("name", "weights", "processor")})
        if edit := described.get("edit"):
            known.name, known.weights = f"{known.name} with an edit", digest(known.weights, edit)
        elif full or backbone.borrowed:
            known.fingerprint = backbone.source.fingerprint.dump()
            known.answer_gap = float(backbone.head.weight[backbone.chat.yes_no].diff(dim=0).norm())
        return known

    def same_as(self, other: "ModelId") -> bool:
        return self.weights == other.weights or (
            bool(self.fingerprint and other.fingerprint)
            and math.isclose(self.answer_gap, other.answer_gap, rel_tol=2e-3)
            and Fingerprint.parse(self.fingerprint).matches(Fingerprint.parse(other.fingerprint))
        )


class Fit(BaseModel):
    """confidence = sigmoid(bias + SUM weights[name] . signals[name]). A state has a list of weights."""

    model_config = ConfigDict(allow_inf_nan=False)

    verifier: str
    claims: Rated = "objects"
    models: dict[str, ModelId] = {}  # by role: "model", and any helpers
    fitted_on: str = ""
    has_labels: bool = True
    photos: str = ""  # the start of the key of each, to tell when the fit is measured on its own photos
    threshold: float = 0.5
    rate_shift: float = 0.0  # added to the log-odds that a claim is false, so that estimated rates match labelled ones
    bias: float = 0.0
    weights: Mapping[str, float | list[float]] = Field(min_length=1)

    def has_seen(self, picture: Picture) -> bool:
        return photo_mark(picture) in self.photos.split()

    def suits(self, models: Mapping[str, ModelId]) -> bool:
        return self.models.keys() == models.keys() and all(self.models[role].same_as(models[role]) for role in models)

    def __call__(self, signals: Mapping[str, Tensor]) -> Tensor:
        """In float64 on the CPU, so that large margins do not become ties."""
        total = torch.tensor(self.bias, dtype=torch.float64)
        for name, numbers in self.weights.items():
            weight = torch.tensor(numbers, dtype=torch.float64)
            if name not in signals or signals[name].shape[1:] != weight.shape:
                raise UserError(f"The fit's weights for {name!r} match no signal of {self.verifier}. Calibrate again.")
            total = total + torch.inner(signals[name].double(), weight)
        return total.sigmoid()


def read_fits(path: Path) -> list[Fit]:
    try:
        return TypeAdapter(list[Fit]).validate_python(read_json(path))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its top level"
        raise UserError(f"{path} is not a fits.json that calibrate wrote. At {place}: {first['msg']}.") from None


def write_fits(path: Path, fits: Sequence[Fit]) -> None:
    write_json(path, [fit.model_dump() for fit in fits])


@cache
def shipped_fits() -> list[Fit]:
    return [fit for path in sorted(SHIPPED.glob("*.json")) for fit in read_fits(path)]


def _named(models: Mapping[str, ModelId]) -> str:
    return ", ".join(f"{role} {each.name} ({each.weights[:8]})" for role, each in models.items())


def find_fits(verifier: str, models: Mapping[str, ModelId], path: str | Path | None = None) -> list[Fit]:
    """Those for exactly these models: from `path`, which must hold one, or else of those that are shipped."""
    fits = [fit for fit in (read_fits(Path(path).expanduser()) if path else shipped_fits()) if fit.verifier == verifier]
    suited = [fit for fit in fits if fit.suits(models)]
    if path and not suited:
        held = f"its {verifier} was fitted for {_named(fits[0].models)}" if fits else f"it has none for {verifier}"
        raise OtherModel(
            f"verify.fit={path} has no weights for {_named(models)}: {held}. Calibrate again, or use verify.fit=null."
        )
    return suited
