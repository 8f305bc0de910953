"""The shipped recipes, and the defaults of each model, method and decoder."""

from pathlib import Path
from typing import Any

import yaml

from lit_hallu.errors import UserError

FOLDER = Path(__file__).resolve().parent


def names(group: str = "") -> list[str]:
    return sorted(path.stem for path in (FOLDER / group).glob("*.yaml"))


def summary(name: str, group: str = "") -> str:
    """The comment on the file's first line."""
    return (FOLDER / group / f"{name}.yaml").read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")


def defaults(group: str, name: Any) -> dict[str, Any]:
    """What a model, method or decoder sets."""
    if name not in names(group):
        raise UserError(f"{group}={name}: choose from {', '.join(names(group))}.")
    return yaml.safe_load((FOLDER / group / f"{name}.yaml").read_text(encoding="utf-8")) or {}
