"""What is made for sharing holds no thumbnail of a training photo and no path. Those stay in a private record."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from lit_hallu.artifacts.head_file import HeadFile
from lit_hallu.artifacts.locating import open_trained
from lit_hallu.backbone.loading import public_name
from lit_hallu.checking.fits import Fit, ModelId, read_fits, write_fits
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.data.near_copies import signatures_of
from lit_hallu.data.pictures import Picture, find_images
from lit_hallu.errors import UserError
from lit_hallu.export import export
from lit_hallu.fit import fit
from tests.data.exports import saved_again


def holding(secrets, files):
    return [file.name for file in files if any(secret.encode() in file.read_bytes() for secret in secrets)]


def base_model(*arguments):
    build.trained(settings := Settings(arguments))
    return settings.peek("model.name")


@pytest.mark.parametrize("method", ["obliviate", "lora"])
def test_a_runs_shared_files_hold_nothing_private_and_its_folder_keeps_the_protection(method, arguments, tiny, coco):
    quick = ["trainer.max_epochs=1", "benchmarks=[]", "drift.images=1", "data.max_train=5"]
    fit(*arguments(), f"method={method}", *quick, "out=run")
    export("head=run", "out=exported", "cache=another")
    file, photos = open_trained("run", "another"), find_images(coco / "train2017")
    shared = [file.path, Path("run/README.md"), *Path("run").glob("adapter/*"), *Path("exported").iterdir()]
    assert holding([str(tiny("llava").parent), *signatures_of(photos)], shared) == []

    trained = next(photo for photo in photos if any(mark[:12] == photo.key[:12] for mark in file.trained_on))
    with pytest.raises(UserError, match=r"would be scored: copy\.jpg"):
        file.require_unseen([Picture(saved_again(trained.path, Path("copy.jpg")))])


def test_a_head_saved_outside_a_run_leaves_its_record_in_the_cache(backbone_of, tiny, pictures):
    backbone, blacked_out = backbone_of("llava"), replace(pictures[0], blackout=((0, 0, 8, 8),))
    HeadFile.of(backbone, "upload/head.safetensors", 1, [blacked_out]).write(backbone.head.weight + 1, backbone.head)
    assert sorted(path.name for path in Path("upload").iterdir()) == ["README.md", "head.safetensors"]
    assert holding([str(tiny("llava").parent), *signatures_of(pictures)], Path("upload").iterdir()) == []
    assert base_model("head=upload", "cache=cache") == str(tiny("llava"))

    shutil.rmtree("cache")  # as on another machine
    with pytest.raises(UserError, match=rf"a local model, {tiny('llava').name}, .* model\.name="):
        base_model("head=upload", "cache=cache")
    received = open_trained("upload", "cache")
    assert backbone_of("llava").trained(received).weight.equal(backbone.head.weight + 1)
    received.require_unseen(pictures[1:])
    with pytest.raises(UserError, match=r"would be scored: 0\.png"):
        received.require_unseen(pictures)


def test_a_head_takes_no_other_heads_record_and_a_hub_id_needs_none(backbone_of, pictures):
    backbone = backbone_of("llava")
    Path("last.ckpt").touch()
    first = replace(HeadFile.of(backbone, "head.safetensors", 1, pictures[:1]), model_name="me/model")
    first.write(backbone.head.weight, backbone.head)
    content = first.path.read_bytes()
    HeadFile.of(backbone, "head.safetensors", 1, pictures[1:]).write(backbone.head.weight, backbone.head)
    first.path.write_bytes(content)
    file = open_trained(".", "another")
    assert (file.locate_base(), file.trained_on) == ("me/model", [pictures[0].key[:12]])


@pytest.mark.parametrize("folder", ["/srv/ada/tuned", "~/tuned", "../tuned", "a/b/tuned", "exists/tuned", "./tuned"])
def test_only_a_folders_own_name_is_public(folder):
    Path("exists/tuned").mkdir(parents=True)
    assert public_name(folder) == "tuned"
    model = ModelId(name=folder, weights="0")
    write_fits(Path("fits.json"), [Fit(verifier="checker", models={"model": model}, weights={"margin": 1})])
    assert read_fits(Path("fits.json"))[0].models["model"].name == "tuned"
