"""The first run on a GPU, without a network: the GPU tests, and each stage of the headline recipe on random weights.

The stages' times are scaled to the work that the recipe's plan counts. Without a GPU the model is shrunk, which tests
this command and says nothing about speed.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from lit_hallu.backbone import Backbone
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.planning.work import CAPTION_TOKENS, FitCounts
from lit_hallu.commands.trainer import trainer_options
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.datamodule import HalluDataModule
from lit_hallu.files import write_json
from speed.bench import settings_of
from speed.epoch import obliviate_of
from speed.qwen2vl7b import write_outline
from speed.stages import STAGES, Timings, random_backbones, time_stages

RECIPE = "obliviate_qwen2vl7b"
_PHOTOS, _SHRUNK_PHOTOS = 1024, 3  # twice a batch, so that replies also join a running one
_SHRUNK_TOKENS = 12
_LOADS = 2  # the weights make room for training, and return for the scores


def _write_photos(folder: Path, count: int) -> list[Picture]:
    """JPEG files of COCO's commonest size, all different."""
    for at in range(count):
        Image.effect_noise((160, 120), 64).resize((640, 480)).convert("RGB").save(folder / f"{at}.jpg")
    return [Picture(folder / f"{at}.jpg") for at in range(count)]


def _recipe_units(settings: Settings, outline: Backbone, data: Dataset) -> dict[str, float]:
    """The recipe's work for each stage, as `fit dry_run=true` assumes it."""
    method = obliviate_of(settings, outline)
    method.require_bounded(data)
    datamodule = HalluDataModule.of_dataset(method.vlm, data, *build.benchmarks(settings, data.annotated))
    counts = FitCounts.of(method, datamodule, False, trainer_options(settings)["max_epochs"], settings["drift.images"])
    lengths = [(min(each.mean_tokens, each.limit), each.replies * (1 + each.repeats)) for each in counts.stages]
    tokens = sum(length * replies for length, replies in lengths if length == CAPTION_TOKENS)
    short = sum(replies for length, replies in lengths if length != CAPTION_TOKENS)
    work = counts.work
    units = (_LOADS, counts.images, tokens, short, work.given_answers, work.trained_samples * counts.epochs)
    return dict(zip(STAGES, units, strict=True))


def _projected(timings: Timings, recipe: dict[str, float]) -> dict[str, Any]:
    stages = {
        stage: {
            "units": units,
            "seconds": seconds,
            "recipe_units": recipe[stage],
            "minutes": recipe[stage] * seconds / units / 60,
        }
        for stage, (units, seconds) in timings.stages.items()
    }
    return {"projected_minutes": sum(each["minutes"] for each in stages.values()), "stages": stages} | timings.facts


def _gpu_tests() -> dict[str, Any]:
    """Only the files that have such tests are read, so that the others' packages need not be installed."""
    root = Path(__file__).parent.parent
    files = [path for path in sorted(root.glob("tests/**/test_*.py")) if "mark.gpu" in path.read_text(encoding="utf-8")]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "gpu", *files], cwd=root, stdout=subprocess.PIPE, text=True
    )
    return {"passed": done.returncode == 0, "output": done.stdout.splitlines()[-40:]}


def compare(*arguments: str) -> list[str]:
    """The result file is written again after each step, so a run that is stopped keeps what it has measured."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        given = [f"recipe={RECIPE}", f"model.name={folder / 'outline'}", f"cache={folder / 'cache'}", *arguments]
        settings = settings_of("model.dtype=bfloat16", given)
        ranks, out = build.ranks(settings), Path(settings["out"] or "speed_gpu.json")
        shrunk = ranks.device.type != "cuda"
        write_outline(folder / "outline", shrunk)
        outline, data = build.vlm(settings, ranks).backbone, build.dataset(settings, ranks)
        device = "a CPU, with a shrunk model" if shrunk else torch.cuda.get_device_name(ranks.device)
        result: dict[str, Any] = {"recipe": RECIPE, "device": device, "shrunk": shrunk, "torch": str(torch.__version__)}
        result |= {"tests": None if shrunk else _gpu_tests(), "runs": {}}
        write_json(out, result)
        lines = [] if shrunk else [f"| GPU tests | | | {'passed' if result['tests']['passed'] else 'FAILED'} | | |"]
        recipe, pictures = (
            _recipe_units(settings, outline, data),
            _write_photos(folder, _SHRUNK_PHOTOS if shrunk else _PHOTOS),
        )
        for backbone in random_backbones(outline, folder):
            timings = time_stages(
                settings, backbone, pictures, data.prompt, _SHRUNK_TOKENS if shrunk else data.max_new_tokens
            )
            run = result["runs"][timings.kind] = _projected(timings, recipe)
            write_json(out, result)
            total = (
                f"| {RECIPE} in {timings.kind}, projected | | on {device} | {run['projected_minutes']:.1f} min | | |"
            )
            lines += [*timings.lines(), total]
    return lines
