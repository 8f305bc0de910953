"""Run by test_launch: two ranks meet and end. The last thing that each does is to list its threads."""

import atexit
import sys
from pathlib import Path


def list_threads():
    names = [path.read_text().strip() for path in Path("/proc/self/task").glob("*/comm")]
    sys.stdout.write(f"{len(seen)} ranks; gloo threads at the end: {sum('gloo' in name for name in names)}\n")


if __name__ == "__main__":
    atexit.register(list_threads)  # before the package's own handlers, so that it runs after them

    from lit_hallu.ranks import Ranks

    seen = Ranks.launch({"accelerator": "cpu", "devices": 2}, "ddp").gather(None)
