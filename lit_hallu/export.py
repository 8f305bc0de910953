"""Write the base model with a trained head as a standard checkpoint, for plain transformers or a server.

usage: lit-hallu export head=FILE|FOLDER|HUB_ID out=DIR [model.dtype=bfloat16] [model.name=ID|FOLDER]

example:
  lit-hallu export head=checkpoints/RUN/head.safetensors out=my-model

The head names its base model. Set model.name only if that model has moved. Without model.dtype, the checkpoint
loads in float32, which keeps what was trained. Its README.md gives the commands that serve it.
"""

from pathlib import Path

from lit_hallu.commands import cli
from lit_hallu.commands.config.settings import Settings


def export(*arguments: str) -> Path:
    """Writes the checkpoint, and returns its folder.

    Args:
        *arguments: `key=value` strings, as on the command line, such as `"head=run"` and `"out=my-model"`.
    """
    settings = Settings(arguments)

    from lit_hallu.commands.exporting import write_export

    return write_export(settings)


if __name__ == "__main__":
    cli.main(export, __doc__)
