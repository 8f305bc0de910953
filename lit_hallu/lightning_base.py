"""What every LightningModule around a frozen model needs, to be safe in any Trainer."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy

from lit_hallu import recipes
from lit_hallu.backbone import Backbone
from lit_hallu.backbone.loading import Fingerprint
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.components import Component, find_class, parameters, plain
from lit_hallu.datamodule import HalluDataModule
from lit_hallu.errors import UserError
from lit_hallu.vlm import VLM

CHECKPOINT_FORMAT = 2


def read_checkpoint(path: Any) -> dict[str, Any]:
    """Read a checkpoint as plain data, so that the file can run no code."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file raises whatever the unpickler meets first
        raise UserError(f"Cannot read {path}: {error}. Remove it to train again from the cache.") from None


class FrozenModule(LightningModule, Component):
    """A LightningModule around a `VLM`, which stays out of its module tree, and so out of its checkpoints.

    The constructor's other arguments are its hyperparameters.
    """

    def __init__(self, vlm: VLM) -> None:
        super().__init__()
        if not isinstance(vlm, VLM):
            raise UserError(f"{type(self).__name__} takes a lit_hallu.VLM, such as VLM(model, processor).")
        self.vlm = vlm
        self.save_hyperparameters(plain(self.options))

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in super().options.items() if name != "vlm"}

    def with_options(self, **changes: Any) -> Self:
        return super().with_options(**{"vlm": self.vlm} | changes)

    @property
    def backbone(self) -> Backbone:
        return self.vlm.backbone

    @property
    def datamodule(self) -> HalluDataModule:
        datamodule = getattr(self.trainer, "datamodule", None)
        if not isinstance(datamodule, HalluDataModule):
            raise UserError(f"{type(self).__name__} needs datamodule=HalluDataModule(vlm, ...).")
        return datamodule

    def full_precision(self) -> torch.autocast:
        """A context outside the Trainer's autocast."""
        return torch.autocast(self.device.type, enabled=False)

    def log_scores(self, scores: Mapping[str, float], prefix: str = "") -> None:
        """Log an epoch's scores, which are the same on every rank, for loggers and callbacks."""
        named = {prefix + key: value for key, value in scores.items()}
        self.log_dict(named, on_step=False, on_epoch=True, batch_size=1, sync_dist=True, reduce_fx="max")

    def write_scores(self, scores: Mapping[str, float], prefix: str = "") -> None:
        """Write scores to the loggers alone, so that no callback can choose a checkpoint by them."""
        named = {prefix + key: value for key, value in scores.items() if not math.isnan(value)}
        for logger in self.loggers:
            logger.log_metrics(named, self.global_step)

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        if isinstance(trainer.strategy, FSDPStrategy | DeepSpeedStrategy | ModelParallelStrategy):
            raise UserError(
                f"{type(trainer.strategy).__name__} would shard the head, and not the backbone. Use strategy='ddp', "
                "and shard the backbone with VLM.from_pretrained(..., shard=True)."
            )
        if trainer.precision not in ("32-true", "16-mixed", "bf16-mixed"):
            raise UserError(
                f"precision='{trainer.precision}' cannot be used, since what trains is in fp32. "
                "The backbone's precision is set by VLM.from_pretrained(..., dtype=)."
            )
        self.datamodule.bind(self.vlm)

    def build(self) -> None:
        """Make the parameters, if they are not there yet. Not in the constructor, where the rank is still unknown."""

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        self.build()
        return super().load_state_dict(state_dict, strict, assign)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["lit_hallu"] = {
            "format": CHECKPOINT_FORMAT,
            "module": self.name,
            "model": self.backbone.spec(),
            "fingerprint": self.backbone.source.fingerprint.dump(),
            "cache": str(self.vlm.cache.resolve()),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        about = checkpoint.get("lit_hallu")
        if not about:
            raise UserError("This is not a checkpoint that lit_hallu wrote.")
        if about["format"] > CHECKPOINT_FORMAT:
            raise UserError(f"The checkpoint has format {about['format']}, which needs a newer lit_hallu.")
        if about["module"] != self.name:
            raise UserError(f"The checkpoint is of {about['module']}, and not of {self.name}.")
        source = self.backbone.source
        if not (
            Fingerprint.parse(about["fingerprint"]).matches(source.fingerprint)
            if "fingerprint" in about
            else source.is_named_by(about["model_weights"], None)
        ):
            raise UserError("The checkpoint belongs to another base model.")

    @staticmethod
    def upgrade(checkpoint: dict[str, Any], path: Path) -> None:
        """Bring a checkpoint of an earlier format to this one, in place."""

    @classmethod
    def restore_option(cls, name: str, value: Any) -> Any:
        """An option from its form in a checkpoint, which may name a shipped verifier, but never code to import."""
        if not (isinstance(value, dict) and {"name", "code"} <= value.keys()):
            return value
        if value["name"] not in recipes.names("verifier"):
            raise UserError(f"The checkpoint was made with a {name} of your own. Pass it again, as {name}=.")
        kind = find_class("verifier", value["name"], Verifier)
        return kind(**{key: each for key, each in value.items() if key in parameters(kind)})

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, map_location: Any = None, vlm: VLM | None = None, **options: Any
    ) -> Self:
        """The module with its trained weights.

        Args:
            checkpoint_path: a checkpoint of any release. After an epoch that failed the guard, a method gets the
                last weights that passed.
            map_location: the device to move the module to.
            vlm: the base model. By default it is loaded by the name in the checkpoint.
            **options: take the place of the stored hyperparameters.
        """
        checkpoint = read_checkpoint(checkpoint_path)
        cls.upgrade(checkpoint, Path(checkpoint_path))
        about = checkpoint.get("lit_hallu", {})
        if vlm is None:
            if not about.get("model"):
                raise UserError(f"{checkpoint_path} does not name its model. Pass vlm=VLM(model, processor).")
            if (folder := Path(about["model"]["name"])).is_absolute() and not folder.is_dir():
                raise UserError(f"The checkpoint's model is no longer in {folder}. Pass vlm=VLM.from_pretrained(...).")
            cache = about.get("cache") if Path(about.get("cache") or "").is_dir() else None
            vlm = VLM.from_pretrained(cache=cache, **about["model"])
        strict = options.pop("strict", None) is not False
        options.pop("weights_only", None)  # it is always read so
        stored = checkpoint.get("hyper_parameters", {}).items()
        known = parameters(cls).keys() - options.keys()
        module = cls(
            vlm, **{name: cls.restore_option(name, value) for name, value in stored if name in known}, **options
        )
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"], strict)
        return module.to(map_location) if isinstance(map_location, str | torch.device) else module
