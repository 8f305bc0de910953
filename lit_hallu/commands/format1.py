"""Run folders whose run.json has no `format`. It lists the settings that differed from the defaults of that time."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from lit_hallu.commands.config.settings import Settings
from lit_hallu.components import plain
from lit_hallu.data.published.word_lists import PUBLISHED
from lit_hallu.errors import UserError
from lit_hallu.files import read_json

_COMMANDS = ("fit", "evaluate", "score", "compare", "probe", "caption", "calibrate")
# What such a run did, where today's default is another.
_THEN = {"data.retain": "references", "verify.method": "combined"}


def record_in(folder: Path) -> dict[str, Any] | None:
    """None unless the folder holds a run of format 1."""
    try:
        record = read_json(folder / "run.json")
    except UserError:
        return None
    ours = isinstance(record, dict) and record.get("command") in _COMMANDS and (folder / "config.yaml").is_file()
    return record if ours and "format" not in record else None


def is_involved(settings: Settings) -> bool:
    """Whether the command goes on with such a run, or takes its settings or its head."""
    places = [Path(place).expanduser() for key in ("out", "recipe", "head") if (place := settings.peek(key))]
    if any(record_in(place.parent if place.is_file() else place) for place in places):
        return True
    try:
        with safe_open(Path(settings.peek("head") or "").expanduser(), "pt") as file:
            return (file.metadata() or {}).get("format") == "1" and "kind" not in file.metadata()
    except (OSError, SafetensorError):
        return False


def keep_defaults(settings: Settings) -> None:
    """Where nothing else is set, do as that run did."""
    settings.of_format_1 = True
    if any(record_in(Path(place).expanduser().parent) for place in [settings.recipe] if place):
        settings.values.setdefault("data.seed", settings.values.get("seed", 0))
    settings.values.setdefault("data.retain", _THEN["data.retain"])
    if "lexicon" not in settings.typed:
        settings.values["lexicon"] = _list_of(settings.values.get("lexicon") or "builtin") + PUBLISHED


def _list_of(lexicon: Any) -> str:
    return str(lexicon).removesuffix(PUBLISHED)


def notes(settings: Settings) -> list[str]:
    """For the report of a command that `keep_defaults` has changed."""
    kept = settings.of_format_1 and str(settings.read.get("lexicon")).endswith(PUBLISHED)
    return [
        "The run or head is from lit_hallu 0.2, so mentions are counted as they were there, denied objects included. "
        "Set lexicon= to count them by today's rule."
    ] * kept


def other_settings(folder: Path, settings: Settings, compared: Collection[str]) -> list[str]:
    """Those of the `compared` keys in which the folder's run differs. There, `seed` also chose the photos."""
    earlier, record = Settings([f"recipe={folder / 'config.yaml'}"]), record_in(folder) or {}
    earlier.values = _THEN | earlier.values | {"data.seed": earlier.values["seed"]}
    if _list_of(settings.read.get("lexicon")) == earlier.values["lexicon"]:
        earlier.values["lexicon"] = settings.read["lexicon"]
    defaulted = [
        name
        for name in ("verify", "benchmarks", "data.retain")
        if not any(key == name or key.startswith(f"{name}.") for key in record)
    ]
    compared = [
        key for key in compared if settings.is_set(key) or not f"{key}.".startswith(tuple(f"{n}." for n in defaulted))
    ]
    differing = [key for key in compared if plain(earlier.peek(key, *settings.types[key])) != settings.read[key]]
    return differing + [
        key
        for key in record
        if key.startswith("trainer.") and key not in settings.read and "trainer.max_epochs" in settings.read
    ]
