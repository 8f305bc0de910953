"""The shipped recipes, and the defaults of each model, method and decoder."""

from pathlib import Path

FOLDER = Path(__file__).resolve().parent


def names(group: str = "") -> list[str]:
    return sorted(path.stem for path in (FOLDER / group).glob("*.yaml"))


def summary(name: str, group: str = "") -> str:
    """The comment on the file's first line."""
    return (FOLDER / group / f"{name}.yaml").read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
