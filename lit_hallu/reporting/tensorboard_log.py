"""Scores and samples in TensorBoard. The scalar tags are the keys of results.json."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lit_hallu.benchmarks.base import Benchmark, Outcomes
from lit_hallu.reporting.events import EventWriter

_SAMPLES = 4
_THUMBNAIL = (384, 384)


def log_scores(writer: Any, outcomes: Outcomes, step: int) -> None:
    for name, outcome in outcomes.items():
        for key, value in outcome.values().items():
            if not math.isnan(value):
                writer.add_scalar(f"{name}/{key}", value, step)
        for index, answer in enumerate(outcome.answers[:_SAMPLES]):
            # TensorBoard renders Markdown. In an indented block, a model's text stays text.
            lines = ["", *f"{answer['prompt']}\n\n{answer['answer']}".splitlines()]
            writer.add_text(f"samples/{name}/{index}", "\n    ".join(lines), step)
    writer.flush()


def publish_outcomes(folder: Path, benchmarks: Mapping[str, Benchmark], *sides: Outcomes | None) -> None:
    """Logs the outcomes before, if there are any, as step 0, and those after as the next step."""
    with EventWriter(folder / "tensorboard") as writer:
        log_pictures(writer, benchmarks)
        for step, outcomes in enumerate(filter(None, sides)):
            log_scores(writer, outcomes, step)


def log_pictures(writer: Any, benchmarks: Mapping[str, Benchmark]) -> None:
    for name, benchmark in benchmarks.items():
        for index, picture in enumerate(benchmark.pictures[:_SAMPLES]):
            image = picture.open()
            image.thumbnail(_THUMBNAIL)
            writer.add_image(f"samples/{name}/{index}", np.array(image), 0, dataformats="HWC")
