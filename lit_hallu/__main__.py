"""`lit-hallu COMMAND key=value ...`, or `python -m lit_hallu COMMAND key=value ...`."""

import difflib
import importlib
import sys
from types import ModuleType

from lit_hallu import __version__
from lit_hallu.commands import cli

COMMANDS = (
    "check",
    "caption",
    "fit",
    "evaluate",
    "score",
    "audit",
    "compare",
    "runs",
    "probe",
    "calibrate",
    "export",
    "download",
    "recipes",
)


def _module(name: str) -> ModuleType:
    return importlib.import_module("lit_hallu.recipes.__main__" if name == "recipes" else f"lit_hallu.{name}")


def _overview() -> str:
    summaries = {name: " ".join((_module(name).__doc__ or "").split("\n\n")[0].split()) for name in COMMANDS}
    lines = [f"  {name:<11}{summary}" for name, summary in summaries.items()]
    return "\n".join(["usage: lit-hallu COMMAND [-m] [key=value ...]", "", *lines, "", "Each has a --help."])


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help", "--version"):
        print(__version__ if name == "--version" else _overview())
    elif name not in COMMANDS:
        close = difflib.get_close_matches(name, COMMANDS, 1)
        sys.exit(f"Error: {name} is no command. " + (f"Did you mean {close[0]}?" if close else f"\n{_overview()}"))
    else:
        sys.path.append("")  # as under `python -m`, a user's own class may lie in the working directory
        module = _module(name)
        cli.main(getattr(module, "main", None) or getattr(module, name), module.__doc__, arguments)


if __name__ == "__main__":
    main()
