"""The script of `export`."""

from pathlib import Path

from lit_hallu.artifacts import write_checkpoint
from lit_hallu.backbone.loading import ModelSettings, Source
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.errors import UserError
from lit_hallu.files import default_cache


def write_export(settings: Settings) -> Path:
    if not (settings["head"] and settings["out"]):
        raise UserError("export needs head=FILE and out=DIR.")
    file = build.trained(settings)
    assert file
    model = build.call(settings, ModelSettings, ["model.name", "model.revision", "model.processor", "model.dtype"])
    source, out = Source(model, default_cache(settings["cache"])), Path(settings["out"]).expanduser().resolve()
    settings.refuse_unread()
    write_checkpoint(source, file, out)
    return out
