"""Run folders that earlier releases wrote on a tiny model, without their figures and reports.

| archive | written by | holds |
|---|---|---|
| format1 | 0.2.0 | `model`, `coco`, the runs `plain`, `obliviate`, `tilt`, `lora`, and a stopped one in `checkpoints` |
| format2 | 0.3.0 | the same runs, with `calibration`, `audit` and its `labels.jsonl` |
| distill | 0.4.0 | the edit and the checkpoint of `distill`, with its gain of 1.6 |

The stopped run is `obliviate`'s command without `out=`, killed after the first of its two epochs.
"""

import tarfile
from pathlib import Path

SHARED = """model.name=model data.root=coco cache=cache caption.max_new_tokens=20 popev2.max_new_tokens=4
    trainer.accelerator=cpu trainer.enable_progress_bar=false""".split()  # noqa: SIM905
FLOORS = ["drift.images=2", "guard.min_length=0", "guard.max_empty_rise=100", "guard.max_repetition_rise=100"]
STEPS = ["unlearn.lr=3e-3", "unlearn.alpha=0.3", "unlearn.batch_size=7", "data.retain_ratio=2", "trainer.max_epochs=2"]
# Each run was made by `fit(*SHARED, *FLOORS, *COMMANDS[run], f"out={run}")`.
COMMANDS = {
    "obliviate": STEPS,
    "tilt": ["method=tilt", "guard.min_recall=0", "tilt.strengths=[4]"],
    "lora": [*STEPS, "method=lora", "tune.rank=2"],
}


def unpack(name, folder):
    """Extracts an archive's runs into `folder`, with the model and the photos that all archives share."""
    with tarfile.open(Path(__file__).with_name("format1.tar.xz")) as archive:
        inputs = [member for member in archive if member.name.partition("/")[0] in ("model", "coco")]
        archive.extractall(folder, inputs, filter="data")
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
