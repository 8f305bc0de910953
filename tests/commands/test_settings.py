import inspect
import subprocess
import sys
from pathlib import Path

import pytest
from lightning import Trainer

from lit_hallu import recipes
from lit_hallu.__main__ import COMMANDS
from lit_hallu.commands.config import build, keys
from lit_hallu.commands.config.settings import Settings
from lit_hallu.components import find_class, parameters
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.fit import fit
from lit_hallu.recipes.__main__ import recipes as list_or_copy
from tests.conftest import REPOSITORY


def built(group, *arguments):
    settings = Settings(["model=smolvlm256m", *arguments])
    return build.component(settings, group, **({"vlm": build.vlm(settings)} if group == "method" else {}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["data.rot=x"], "Did you mean data.root"),
        (["alpha=0"], "Did you mean unlearn.alpha"),
        (["recipe=demos"], "neither a file nor one of: .* demo,"),
        (["model=llava"], "choose from.*llava15_7b"),
        (["--recipe", "demo"], "key=value"),
        (["recipe=demo", "unlearn.lr=fast"], "unlearn.lr=fast"),
        (["recipe=demo", "unlearn.lr=nan"], "unlearn.lr=nan: it must be a finite number"),
        (["recipe=demo", "data.max_val=0"], "data.max_val=0: it must be greater than or equal to 1"),
        (["model.quantize=4bit"], "'nf4' or 'int8'"),
        (["model.quantize=int8", "strategy=fsdp"], "cannot shard quantised"),
        (["recipe=demo", "model.url=http://me:secret@127.0.0.1/v1"], "^(?!.*secret).*LIT_HALLU_API_KEY"),
        (["recipe=demo", "trainer.max_epoch=2"], "Did you mean trainer.max_epochs"),
        (["recipe=demo", "trainer.precision=16"], "always trains in fp32"),
        (["recipe=demo", "benchmarks=[chairs]", "cache=cache"], "chairs: choose from"),
        (["recipe=demo", "head=x"], "head does not apply"),
        (["recipe=demo", "method=tilt", "unlearn.lr=0.5"], "unlearn.lr does not apply .* with method=tilt"),
        (["recipe=demo", "model.concurrency=2"], "model.concurrency does not apply"),
        (["recipe=demo", "method=no_such.Method"], "Cannot import the method no_such.Method"),
        (["recipe=demo", "method=os.PathLike"], "must be a subclass of lit_hallu.methods.base.Method"),
        (["recipe=obliviate_smolvlm256m"], "Set data.root"),
        ([], "Name a model"),
    ],
)
def test_a_mistake_gets_a_clear_message(arguments, message):
    with pytest.raises(UserError, match=message):
        fit(*arguments)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("benchmark=pope", "Did you mean benchmarks"),
        ("sample.n=5", "sample.n does not apply to this command with decoder=greedy"),
        ("unlearn.alpha=1", "unlearn.alpha does not apply"),
        ("trainer.max_epochs=2", "trainer.max_epochs does not apply"),
        ("pope.parser=official", "pope.parser does not apply"),
        ("judge.name=any", "judge.name does not apply"),
        ("cost_images=2", "cost_images does not apply"),
        ("data.max_train=2", "data.max_train does not apply"),
    ],
)
def test_a_typed_key_that_would_take_no_effect_is_refused(argument, message, arguments, passes):
    with pytest.raises(UserError, match=message):
        evaluate(*arguments(), argument)
    assert passes == {"encode": 0, "read": 0}


def test_a_message_blames_the_right_key(arguments):
    with pytest.raises(UserError, match=r"^trainer\.max_steps=0"):
        fit(*arguments(), "trainer.max_steps=0")


@pytest.mark.parametrize("prompt", ["Say: yes, or ${no}? #1 {a}", "???", "1e3", "[a]"])
def test_text_is_taken_as_typed_and_survives_the_saved_config(prompt, tmp_path):
    path = "C:\\Users\\José\\my data, [v2]=final"
    settings = Settings([f"data.root={path}", f"caption.prompt={prompt}", "data.train=2017", "benchmarks=chair"])
    for _ in range(2):
        data = build.dataset(settings)
        assert (data.root, data.prompt, data.train, settings["benchmarks"]) == (path, prompt, "2017", ["chair"])
        (tmp_path / "saved.yaml").write_text(settings.dump(), encoding="utf-8")
        settings = Settings(["recipe=saved.yaml"])


def test_a_users_recipe_builds_on_a_shipped_one(tmp_path):
    path = tmp_path / "my recipe [1].yml"
    path.write_bytes(b"\xef\xbb\xbfdefaults:\r\n  - obliviate_qwen2vl7b\r\nunlearn:\r\n  lr: 2e-5\r\n")
    method = built("method", f"recipe={path}")
    assert (method.lr, method.options["forget_samples"]) == (2e-5, 2000)
    assert method.backbone.settings.processor == {"do_image_splitting": False}
    assert Settings([f"recipe={path}", "trainer.max_epochs=3"]).peek("trainer") == {
        "max_epochs": 3,
        "gradient_clip_val": 1,
    }
    for content, message in (
        ("unlearn:\n  alfa: 1", r"unlearn\.alfa in .*yml"),
        ("a: [", "Cannot read"),
        ("method: Tilt", "method=Tilt: choose from"),
        ("unlearn:\n  lr: -1", r"\]\.yml: unlearn\.lr=-1"),
        ("unlearn: 3", r"unlearn in .*yml"),
        ("", "key: value"),
    ):
        path.write_text(content)
        with pytest.raises(UserError, match=message):
            built("method", f"recipe={path}")


def test_a_methods_defaults_lie_below_a_recipe_that_names_it_and_above_any_other():
    Path("own.yaml").write_text("method: hadpo\nunlearn: {lr: 0.5}\ndecoder: vcd\ndecoding: {alpha: 2, noise_step: 9}")
    method, decoder = built("method", "recipe=own.yaml"), built("decoder", "recipe=own.yaml")
    assert (method.lr, method.rank, decoder.alpha, decoder.beta) == (0.5, 128, 2.0, 0.1)
    other = ["recipe=own.yaml", "method=povid", "decoder=vdd"]
    assert (built("method", *other).lr, built("decoder", *other).alpha) == (1e-7, 1.0)
    assert built("method", "recipe=obliviate_qwen2vl7b", "method=tilt").guard.min_recall == 0.97


@pytest.mark.parametrize("group", recipes.GROUPS)
def test_a_listing_names_each_argument_of_its_class(group):
    for name in recipes.names(group):
        listed = [key.rpartition(".")[2] for key in keys.listed_keys(recipes.listing(group, name))]
        arguments = parameters(find_class(group, name, build.base_class(group))).keys() - {
            "vlm",
            "verdicts",
            *build._UNLISTED,
        }
        assert sorted(set(listed) - set(build._UNLISTED)) == sorted(arguments), name


def test_recipes_are_listed_and_copied_out():
    assert all(f"recipe={name} " in list_or_copy() for name in recipes.names())
    list_or_copy("recipe=obliviate_qwen2vl72b", "out=mine.yaml")
    assert "min_length: 0.8" in Path("mine.yaml").read_text()
    assert list_or_copy("recipe=mine.yaml") == list_or_copy("recipe=obliviate_qwen2vl72b")
    with pytest.raises(UserError, match="exists"):
        list_or_copy("recipe=demo", "out=mine.yaml")


def test_out_loses_nothing_of_the_users(arguments):
    Path("videos").mkdir()
    for name in (".video.mp4.part", ".lock"):
        Path("videos", name).write_text("mine")
    evaluate(*arguments(), "out=videos", "data.max_val=1")
    assert [Path("videos", name).read_text() for name in (".video.mp4.part", ".lock")] == ["mine"] * 2
    for content in ("[1, 2]", '{"command": "train.py"}', '{"format": "x"}', "{"):
        Path("videos/run.json").write_text(content)
        with pytest.raises(UserError, match=r"run\.json"):
            evaluate(*arguments(), "out=videos", "data.max_val=1")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_mistyped_keys_are_answered_without_importing_torch(command):
    def run(argument):
        module = [f"lit_hallu.{command}"] if argument == "--help" else ["lit_hallu", command]
        line = [sys.executable, "-X", "importtime", "-m", *module, argument]
        return subprocess.run(line, capture_output=True, text=True, check=False)

    helped, mistyped = run("--help"), run("seeed=1")
    assert (helped.returncode, mistyped.returncode) == (0, 1)
    assert f"lit-hallu {command}" in helped.stdout
    assert mistyped.stderr.endswith("\nError: Unknown setting seeed. Did you mean seed?\n")
    assert " torch" not in helped.stderr + mistyped.stderr


def test_a_mistyped_trainer_key_is_answered_without_importing_torch():
    line = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "lit_hallu.fit",
        "recipe=demo",
        "trainer.max_steps=1",
        "trainer.devises=2",
    ]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert "Unknown setting trainer.devises" in done.stderr
    assert " torch" not in done.stderr


def test_the_trainer_keys_are_lightnings_arguments_but_for_those_that_a_run_sets():
    ours = {"logger", "callbacks", "plugins", "enable_checkpointing", "default_root_dir", "use_distributed_sampler"}
    theirs = {f"trainer.{name}" for name in inspect.signature(Trainer).parameters.keys() - ours}
    assert {*keys.part_keys("trainer"), *keys.REFUSED} == theirs


def test_an_unread_argument_keeps_its_meaning_in_the_saved_config():
    typed = ["caption.prompt=1e3", "probe.classes=[dog,'a, b']", "trainer.devices=[1]", "model.processor={size: 7}"]
    Path("saved.yaml").write_text(Settings(typed).dump())
    saved = Settings(["recipe=saved.yaml"])
    assert (saved.peek("caption.prompt", str), saved.peek("probe.classes", list[str])) == ("1e3", ["dog", "a, b"])
    assert (saved.peek("trainer.devices"), saved.peek("model.processor")) == ([1], {"size": 7})


def test_a_recipes_interpolation_sees_the_arguments():
    Path("own.yaml").write_text("data: {root: '${cache}/coco', seed: '${seed}'}")
    data = build.dataset(Settings(["recipe=own.yaml", "cache=a ${b}", "seed=3"]))
    assert (data.root, data.seed) == ("a ${b}/coco", 3)


def test_the_reference_names_every_setting():
    reference = (REPOSITORY / "docs/settings.md").read_text(encoding="utf-8")
    assert [
        key
        for key in keys.known_keys()
        if f"`{key}`" not in reference and not key.startswith(("decoding.", "trainer."))
    ] == []
    decoders = (REPOSITORY / "docs/decoders.md").read_text(encoding="utf-8")
    options = (key.partition(".")[2] for key in keys.known_keys() if key.startswith("decoding."))
    assert [name for name in options if name not in decoders] == []
