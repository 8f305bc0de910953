"""The time and the peak memory of `check` on many rows, with a verifier that runs no model.

usage: python -m speed.check_rows FOLDER ROWS [ROWS ...]

Each row has a photo of its own and a caption with five claims. FOLDER gets the photos and the runs.
"""

import os
import random
import subprocess
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from PIL import Image

from lit_hallu.checking.signals import Query
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.files import write_records

COLOURS = ("red", "green", "blue", "white", "black")
THINGS = ("dog", "cat", "bus", "bench", "lamp", "horse", "truck", "vase", "chair", "boat")


class Trivial(Verifier):
    def for_details(self) -> Self:
        return self

    def confidences(self, queries: Sequence[Query]) -> list[float]:
        return [0.4 + zlib.crc32(query.question.encode()) % 60 / 100 for query in queries]


def row(folder: Path, number: int) -> dict[str, object]:
    name, chance = f"{number // 1000}/{number}.png", random.Random(number)
    if not (path := folder / "photos" / name).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.frombytes("RGB", (8, 8), chance.randbytes(192)).save(path)
    (one, other), (first, second) = chance.sample(COLOURS, 2), chance.sample(THINGS, 2)
    return {"id": number, "image": name, "caption": f"A {one} {first} is next to a {other} {second}."}


def main(folder: Path, sizes: Sequence[int]) -> None:
    for size in sizes:
        write_records(rows := folder / f"{size}.jsonl", (row(folder, number) for number in range(size)))
        keys = [f"answers={rows}", f"images={folder / 'photos'}", f"out={folder / str(size)}", "min_confidence=0.1"]
        keys += ["model=smolvlm256m", "verify.method=speed.check_rows.Trivial"]
        process = subprocess.Popen([sys.executable, "-m", "lit_hallu.check", *keys], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000
        print(f"{size} rows: {seconds:.0f} CPU seconds, {megabytes:.0f} MB at the peak, exit status {status}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(map(int, sys.argv[2:])))
