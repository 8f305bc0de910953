"""The benchmarks at a tiny size. Each fails unless its two sides agree; no test looks at a time."""

import contextlib
import socket
import subprocess
from types import SimpleNamespace

import pytest
import torch

from lit_hallu.__main__ import COMMANDS, _module
from lit_hallu.backbone.engine.scheduler import Limits
from lit_hallu.errors import UserError
from lit_hallu.files import read_json
from lit_hallu.messages import Exchange, Prompt
from speed import calls, captions, mining, pope, whole_model
from speed.__main__ import measure
from speed.agreement import first_gap, require_ties
from speed.stages import STAGES
from tests import tiny_data
from tests.backbone.schedule import schedule
from tests.probing.test_probing import SMALL


@pytest.mark.parametrize(
    ("part", "family", "more", "rows"),
    [
        ("captions", "llava", [], ["cold cache | `generate`", "another head"]),
        ("mixed", "qwen2_vl", ["model.dtype=bfloat16"], ["unequal length"]),
        ("products", "llava", [], ["10 steps"]),
        ("best_of_n", "qwen2_vl", ["sample.n=3"], ["Best-of-3"]),
        ("probe", "llava", SMALL, ["probing all layers"]),
        ("patching", "smolvlm", [], ["nnsight | 12 sites", "hand-written hooks | 12 sites"]),
        ("scale", "llava", ["data.max_train=500"], ["500 samples", "123 images"]),
        (
            "large",
            "qwen2_vl",
            ["data.max_val=3", "model.dtype=bfloat16"],
            [
                *(f"{stage} in bfloat16" for stage in (*STAGES, "peak memory")),
                "the authors' way | 3 samples",
                *(f"{stage} in nf4" for stage in (*STAGES, "peak memory")),
            ],
        ),
    ],
)
def test_a_part_gives_its_rows(part, family, more, rows, arguments):
    lines = measure(part, *arguments(family), *more).splitlines()[2:]
    assert all(row in line for row, line in zip(rows, lines, strict=True))


def test_every_command_is_timed_at_both_sizes(arguments, monkeypatch, tmp_path):
    """In this process, which saves each command its imports."""

    def run(words, cwd, stdout):
        name, *keys = words[3:]
        with contextlib.chdir(cwd):
            (getattr(_module(name), "main", None) or getattr(_module(name), name))(*keys)
        ran.append(name)
        return subprocess.CompletedProcess(words, 0)

    ran = []
    monkeypatch.setattr(calls, "subprocess", SimpleNamespace(run=run))
    tiny_data.write_coco(tmp_path / "more", val=range(101, 136))
    table = measure("calls", *arguments(), f"data.root={tmp_path / 'more'}", "data.max_train=65")
    assert set(ran) == set(COMMANDS)
    assert table.count("lit-hallu export") == table.count("VLM.patch") == 2


def test_the_gpu_command_runs_shrunk_and_offline_on_a_cpu_and_projects_the_recipe(monkeypatch, tmp_path):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: 1 / 0)
    table, result = measure("gpu", "trainer.accelerator=cpu"), read_json(tmp_path / "speed_gpu.json")
    assert "shrunk" in table
    assert (result["shrunk"], result["tests"], list(result["runs"])) == (True, None, ["bfloat16", "nf4"])
    for run in result["runs"].values():
        stages = run["stages"]
        assert tuple(stages) == STAGES
        assert stages["training"]["recipe_units"] == 10_000
        assert stages["images"]["recipe_units"] > 20_000
        expected = sum(each["seconds"] / each["units"] * each["recipe_units"] for each in stages.values())
        assert run["projected_minutes"] == pytest.approx(expected / 60)


def test_popes_18_questions_share_one_encoding_and_equal_plain_generate(arguments, tmp_path, passes):
    tiny_data.write_split(tmp_path / "three", "val2017", range(1, 7), classes=3)
    (ratio,) = pope.compare(*arguments("qwen2_vl"), "data.root=three", "data.max_val=6", "pope.max_new_tokens=3")
    assert ratio.size.startswith("6 images, 108 questions")
    assert passes["encode"] == 6 + 2 + 1  # two images check the model when it is first loaded, and one warms it


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_sides_that_disagree_fail(dtype, arguments, monkeypatch):
    """The other side is shown each caption's neighbouring image."""
    generate = whole_model.generate

    def shifted(model, chat, prompts, *more, **options):
        return generate(model, chat, [*prompts[1:], prompts[0]], *more, **options)

    monkeypatch.setattr(whole_model, "generate", shifted)
    with pytest.raises(AssertionError, match=r"The captions differ: by .* logits"):
        captions.compare(*arguments(), f"model.dtype={dtype}")


def test_only_a_near_tie_excuses_replies_that_part(backbone_of, pictures):
    backbone, prompt = backbone_of("llava"), Prompt(pictures[0], "Describe it.")
    ours = backbone.generate([prompt], 6)[0].tokens
    (key,) = backbone.cache_states([Exchange(prompt, ours)])
    logits, tokens = backbone.head(backbone.store[key]["states"][1]).sort(descending=True)
    assert require_ties([first_gap(backbone, prompt, ours, ours)], torch.float32, "captions") == "all equal"
    assert first_gap(backbone, prompt, ours, [ours[0], int(tokens[1])]) == pytest.approx(float(logits[0] - logits[1]))
    for theirs in ([ours[0], int(tokens[-1])], ours[:-1]):
        with pytest.raises(AssertionError, match="The captions differ"):
            require_ties([0.0, first_gap(backbone, prompt, ours, theirs)], torch.bfloat16, "captions")


def test_the_release_must_be_a_checkout_of_it(arguments, tmp_path):
    with pytest.raises(UserError, match="baseline=FOLDER"):
        measure("release", *arguments(), f"baseline={tmp_path}")


def test_mining_steps_are_counted_as_the_plan_schedules_them():
    (row,) = mining.compare("data.forget_samples=2", "caption.max_new_tokens=300")
    lengths = mining.reply_lengths(12, 256, 300)
    steps = schedule([(347, length) for length in lengths], 300, Limits(512, 10**9, 16384)).steps
    assert f"| {steps} steps | {max(lengths)} steps |" in row
    assert "(512 rows) | static batches (12 rows)" in row
    assert mining.static_steps([5, 1, 2, 7, 3], rows=2) == 5 + 7 + 3
