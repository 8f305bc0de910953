"""Measure each speed ratio, with both sides on the same model, inputs and threads. It fails if they disagree.

usage: python -m speed [PART ...] [peer=PYTHON] [baseline=FOLDER] model=NAME data.root=DIR [key=value ...]

parts: mixed, release, pope, mining, captions, epoch, products, best_of_n, probe, patching (the default is all of these,
and release only with baseline=); mitigv; llama_cpp; calls; scale; large; gpu.
peer= is the Python of an environment with lmms-eval. Without it, POPE runs against a batched generate loop.
For llama_cpp, peer= is its source folder, with llama-server built in build/.
gpu needs no other key and no network, and writes speed_gpu.json, or the file in out=.
baseline= is a checkout of commit bf02113.
Each part has a size that suits one core, which your own keys and recipe override.
"""

import importlib
import sys

from lit_hallu.commands import cli
from lit_hallu.errors import UserError

USUAL = ("mixed", "release", "pope", "mining", "captions", "epoch", "products", "best_of_n", "probe", "patching")
OTHERS = ("mitigv", "llama_cpp", "calls", "scale", "large", "gpu")


def measure(*arguments: str) -> str:
    from speed.ratio import clock_name

    typed = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    parts = [argument for argument in arguments if "=" not in argument]
    if unknown := set(parts) - {*USUAL, *OTHERS}:
        raise UserError(f"There is no part {min(unknown)}. See --help.")
    peer, lines = typed.pop("peer", None), []
    for part in parts or [each for each in USUAL if each != "release" or "baseline" in typed]:
        compare, options = (
            importlib.import_module(f"speed.{part}").compare,
            {"peer": peer} if part in ("pope", "mitigv", "llama_cpp") else {},
        )
        rows = list(map(str, compare(*map("=".join, typed.items()), **options)))
        print(*rows, sep="\n", file=sys.stderr)
        lines += rows
    clock = "CPU time" if clock_name() == "process_time" else "wall time"
    return "\n".join([f"| work | against | size | ours ({clock}) | theirs | ratio |", "|---" * 6 + "|", *lines])


if __name__ == "__main__":
    cli.main(measure, __doc__)
