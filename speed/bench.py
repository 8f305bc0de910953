"""What each benchmark starts from."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from lit_hallu.backbone import Backbone
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings, split_arguments
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.messages import Prompt
from speed.ratio import clock_name


def settings_of(defaults: str, arguments: Sequence[str]) -> Settings:
    """A part's own `defaults` lie below the user's keys and recipe. It runs on one device."""
    settings = Settings([*arguments, "trainer.devices=1"])
    settings.values = split_arguments(defaults.split()) | settings.values
    return settings


def prepare(defaults: str, arguments: Sequence[str]) -> tuple[Settings, Backbone, Dataset]:
    settings = settings_of(defaults, arguments)
    backbone = build.vlm(settings).backbone
    return settings, backbone, build.dataset(settings, backbone.ranks)


def dtype_name(backbone: Backbone) -> str:
    return str(backbone.dtype).removeprefix("torch.")


@contextmanager
def cold(backbone: Backbone, warm_up: Picture | None = None) -> Iterator[Backbone]:
    """Loaded weights over an empty cache. A reply about `warm_up` first pays for paging the weights in."""
    with tempfile.TemporaryDirectory() as cache:
        if warm_up:
            backbone.with_cache(Path(cache) / "warm").generate([Prompt(warm_up, "Hello.")], 2)
        yield backbone.with_cache(Path(cache) / "cold")


def run_script(python: str, script: str, folder: Path, job: dict[str, Any]) -> Any:
    """Runs another side in its own process, on our threads and clock. It reads job.json and writes result.json."""
    shared = {"threads": torch.get_num_threads(), "clock": clock_name()}
    (folder / "job.json").write_text(json.dumps(job | shared), encoding="utf-8")
    if subprocess.run([python, "-P", Path(__file__).with_name(script), folder], stdout=sys.stderr).returncode:
        raise UserError(f"speed/{script} failed under {python}. Its message is above.")
    return json.loads((folder / "result.json").read_text(encoding="utf-8"))
