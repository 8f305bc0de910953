"""Run folders that an earlier release wrote. The same command goes on with them, and they keep their meaning."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lit_hallu.commands import format1
from lit_hallu.commands.config.settings import Settings
from lit_hallu.components import plain
from lit_hallu.errors import UserError
from lit_hallu.files import digest, read_json

FORMAT = 3  # of run.json. A release that changes what a run's record covers takes the next number
# What a run did whose record lacks the key, where today's default is another.
_BEFORE_THE_KEY = {"unlearn.average": "batch"}
_MODEL = ("name", "revision", "weights", "dtype", "quantize", "processor", "settings_files", "edit", "url")


def record_in(folder: Path) -> dict[str, Any] | None:
    """The folder's run.json, if an earlier release wrote it."""
    try:
        record = read_json(folder / "run.json")
    except UserError:
        return None
    numbered = isinstance(record, dict) and "command" in record and record.get("format") in range(2, FORMAT)
    return record if numbered else format1.record_in(folder)


def other_settings(folder: Path, settings: Settings, compared: list[str]) -> list[str]:
    """Those of the `compared` keys in which the folder's run differs. The guard may have gained limits since."""
    record = record_in(folder) or {}
    differing = [
        key
        for key, former in _BEFORE_THE_KEY.items()
        if key in compared and key not in record and settings.is_set(key) and settings.read[key] != former
    ]
    compared = [key for key in compared if key in record or key not in _BEFORE_THE_KEY]
    if "format" not in record:
        return differing + format1.other_settings(folder, settings, compared)
    for key in compared:
        if key in record:
            differing += [key] * (record[key] != settings.read[key])
        elif settings.is_set(key) and not key.startswith("guard."):
            differing += [key] * (key not in settings.types or settings.read[key] != plain(settings.types[key][1]))
    return differing + [key for key in record if key.startswith("trainer.") and key not in compared]


def other_inputs(folder: Path, settings: Settings, inputs: Mapping[str, Any]) -> list[str]:
    """Our own code has changed since, and so has what it made: the parts' descriptions, and the scored data's labels.

    A class of the user's, named by its import path, must still have its code.
    """
    record = record_in(folder) or {}
    model = inputs.get("model") and {key: value for key, value in inputs["model"].items() if key in _MODEL}
    digests = {
        f"the {name}": digest(value)
        for name, value in {**inputs, "model": model}.items()
        if name != "scored data" and not (isinstance(value, dict) and "code" in value)
    }
    users = {name: code for name, code in settings.code.items() if "." in name and " lit_hallu." not in name}
    digests |= {f"the code of the {name}": code for name, code in users.items()}
    return [name for name, value in digests.items() if record.get(name, value) != value]


def keep_defaults(settings: Settings, folders: list[Path]) -> bool:
    """Where nothing else is set, do as the earlier runs among these folders did. Returns whether there is one."""
    records = list(filter(None, map(record_in, folders)))
    for record in records:
        settings.values = {key: then for key, then in _BEFORE_THE_KEY.items() if key not in record} | settings.values
        if "format" not in record:
            format1.keep_defaults(settings)
    return bool(records)
