"""What all commands share: help, one message for a mistake, and the result at the end."""

import atexit
import gc
import inspect
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

from lit_hallu.errors import UserError
from lit_hallu.processes import end_with_parent

# Warnings from our libraries on which a user cannot act.
_NOISE = (
    ".*`max_pixels` to a processor call.*",
    ".*Checkpoint directory .* exists and is not empty.*",
    ".*module.s. in eval mode at the start of training.*",
    ".*configure_optimizers. returned .None.*",
    ".*does not have many workers.*",
    ".*smaller than the logging interval.*",
    ".*LeafSpec.*is deprecated.*",
)
_MULTIRUN = {"-m", "--multirun"}


def main(command: Callable[..., object], usage: str | None, arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if {"-h", "--help"} & set(arguments):
        print((usage or "").strip())
        return
    end_with_parent()
    # torch and transformers make a million lasting objects. Scanning them during import and at exit takes seconds.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    if not sys.stderr.isatty():  # the hub and transformers read this when they are imported
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # What Lightning, torchrun and SLURM set in the processes that they start.
    speaks = all(os.environ.get(name, "0") == "0" for name in ("LOCAL_RANK", "RANK", "SLURM_PROCID"))
    logger = logging.getLogger("lit_hallu")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO if speaks else logging.ERROR)
    logger.propagate = False
    logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.WARNING)
    for message in _NOISE:
        warnings.filterwarnings("ignore", message)
    try:
        if not _MULTIRUN & set(arguments):
            result = command(*arguments)
        else:
            from lit_hallu.commands.multirun import multirun

            result = multirun(
                Path(inspect.getfile(command)).stem, [argument for argument in arguments if argument not in _MULTIRUN]
            )
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command continues from here.")
    if speaks:
        print(result)
