"""List run folders with their main figures, the newest last.

usage: lit-hallu runs [folder=DIR]

examples:
  lit-hallu runs
  lit-hallu runs folder=sweep

It looks two levels deep, so from the working directory it finds both checkpoints/NAME and a folder from out=NAME.
"""

from pathlib import Path

from lit_hallu.commands import cli
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.listing import RunList, list_runs


def runs(*arguments: str) -> RunList:
    """Lists run folders. Each entry has `folder`, `command`, `model`, `treatment`, `state`, `changed` and `figures`.

    Args:
        *arguments: `key=value` strings. `folder=` is where to look, by default the working directory.
    """
    settings = Settings(arguments)
    folder = Path(settings["folder"]).expanduser()
    settings.refuse_unread()
    return list_runs(folder)


if __name__ == "__main__":
    cli.main(runs, __doc__)
