"""llama.cpp's real converter and server, on a tiny SmolVLM. `.ci/run` installs both."""

import os
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

from lit_hallu import VLM
from lit_hallu.artifacts import EditFile
from lit_hallu.checking.served import Served
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.export import export
from lit_hallu.files import read_records
from lit_hallu.score import score
from speed.serving import running, to_gguf
from tests.tiny_data import write_lines

pytestmark = pytest.mark.real  # the converter takes only tokenizers that it knows

REAL = "HuggingFaceTB/SmolVLM-256M-Instruct"
SAYING = ": Yes, a {}. rating:** 5<end_of_utterance>"  # after the prompt's colon, each token leads to the next
SAID = "Yes, a cat. rating:** 5"


def write_parrot(folder):
    """Its layers do little, so the head alone decides what follows a token."""
    images = {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 64}}
    processor, config = AutoProcessor.from_pretrained(REAL, image_seq_len=1, **images), AutoConfig.from_pretrained(REAL)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    config.text_config.update(sizes | {"num_key_value_heads": 1, "head_dim": 32})
    config.vision_config.update(sizes | {"image_size": 64})
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config, dtype=torch.float32).requires_grad_(False)
    embedding, head = model.get_input_embeddings().weight.normal_(), model.lm_head.weight.zero_()
    dog, cat = (processor.tokenizer.encode(SAYING.format(word), add_special_tokens=False) for word in ("dog", "cat"))
    for token, following in {*pairwise(dog), *pairwise(cat)}:
        head[following] += embedding[token] * (0.4 if following in set(cat) - set(dog) else 0.5)
    model.generation_config.update(eos_token_id=dog[-1], repetition_penalty=50.0)  # which the converter carries over
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return dog, cat


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds `base`, which says "dog", and `exported`, whose edit makes it say "cat"."""
    if not (shutil.which("llama-server") and os.environ.get("LLAMA_CPP_SOURCE")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs llama-server and $LLAMA_CPP_SOURCE")
    folder = tmp_path_factory.mktemp("llama_cpp")
    dog, cat = write_parrot(folder / "base")
    backbone = VLM.from_pretrained(folder / "base", dtype="float32", cache=folder / "cache").backbone
    (row,), weight = set(cat) - set(dog), backbone.head.weight
    changes = {"lm_head.weight.up": torch.eye(len(weight), 1).roll(row, 0), "lm_head.weight.down": weight[[row]]}
    EditFile.of(backbone, folder / "edit.safetensors", 1, []).write_changes(changes)
    export(f"head={folder / 'edit.safetensors'}", f"out={folder / 'exported'}", f"cache={folder / 'cache'}")
    return folder


@pytest.fixture(scope="module")
def url(folder):
    files = to_gguf(Path(os.environ["LLAMA_CPP_SOURCE"]), folder / "exported", folder, "f32")
    line = ["llama-server", *files, "--threads", "1", "--parallel", "2", "--ctx-size", "1024"]
    with running(line, folder / "server.log") as (url, _):
        yield url


def test_an_export_is_served_with_its_edit_and_evaluated(url, folder, coco):
    command = [f"data.root={coco}", "data.max_val=2", "benchmarks=[chair]", "cache=cache"]
    local = evaluate(*command, f"model.name={folder / 'exported'}")
    served = evaluate(*command, "model.name=served", f"model.url={url}")
    assert {row["answer"] for row in read_records(served.folder / "answers/chair.jsonl")} == {SAID}
    assert served.metrics == local.metrics


def test_it_mines_for_the_same_weights_and_no_others(url, folder, pictures, steps):
    paths = [picture.path for picture in pictures]
    assert set(VLM.from_pretrained(folder / "exported", url=url, cache="cache").caption(paths, 20)) == {SAID}
    assert not steps
    with pytest.raises(UserError, match="are the local model's choice"):
        VLM.from_pretrained(folder / "base", url=url, cache="cache").caption(paths, 20)


def test_it_checks_claims_by_its_log_probabilities(url, folder, pictures):
    vlm = VLM.from_pretrained(folder / "base", cache="cache")
    claims = vlm.check(pictures[0].path, "A red bus.", verifier=Served(served_model="served", url=url))
    assert [claim.kind for claim in claims] == ["colour", "object"]
    assert all(claim.confidence > 0.99 for claim in claims)  # a bare Yes would give 0.95


def test_it_judges(url, tmp_path):
    item = {"question_type": "counting", "image_id": "i", "image_content": ["Dog"], "question": "How many?"}
    write_lines(tmp_path / "answers.json", [item | {"gt_answer": "Two", "model_answer": "Two"}])
    (tmp_path / "release.py").write_text("template = '''Judge {} / {} / {} / {}'''\n")
    judge = ["judge.name=served", f"judge.url={url}", "mmhal.prompt=release.py"]
    metrics = score("benchmark=mmhal", "answers=answers.json", *judge, "cache=cache").metrics
    assert (metrics["mmhal/score"]["value"], metrics["mmhal/unjudged"]["value"]) == (5, 0)
