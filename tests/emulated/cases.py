"""Everything that ships, on the emulated device. test_emulated.py runs these in a process of their own."""

import json

import pytest
import torch

from lit_hallu import recipes
from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.model import Backbone
from lit_hallu.checking.verifiers import Query, Verifier
from lit_hallu.components import find_class, parameters
from lit_hallu.decoding import Decoder
from lit_hallu.fit import fit
from lit_hallu.messages import Prompt, Reply
from lit_hallu.objects.open_vocabulary import find_objects
from lit_hallu.probe import probe
from lit_hallu.ranks import Ranks
from tests import tiny_helpers
from tests.conftest import tiny_arguments
from tests.emulated.device import DEVICE, NAME, counts

FAMILY = "qwen2_vl"
QUICK = ["data.max_val=2", "trainer.max_epochs=1", "caption.max_new_tokens=6", "popev2.max_new_tokens=1"]
QUICK += ["drift.images=1"]
SMALL = {"n": 2, "beams": 2, "candidates": 2, "patience": 2, "rollbacks": 2}
HELPERS = {"match_model": "clip", "clip_model": "clip", "matcher": "clip"}
HELPERS |= {"detect_model": "owlvit", "detector": "owlvit"}


@pytest.fixture
def uses_the_device():
    before = counts.operations
    yield
    assert counts.operations > before


@pytest.fixture(scope="module")
def command(tiny, coco, tmp_path_factory):
    """All runs share a cache, so the captions are written once."""
    arguments = tiny_arguments(tiny(FAMILY), coco, tmp_path_factory.mktemp("cache"))
    return [*arguments, f"trainer.accelerator={NAME}"]


@pytest.fixture(scope="module")
def make(tiny, tmp_path_factory):
    """A shipped decoder or verifier, with small sizes and tiny helper models."""
    saved = {name: str(tiny_helpers.SAVERS[name](tmp_path_factory.mktemp(name))) for name in set(HELPERS.values())}
    options = SMALL | {option: saved[name] for option, name in HELPERS.items()} | {"second_model": str(tiny("llava"))}

    def build(group, name, base):
        kind = find_class(group, name, base)
        return kind(**{option: value for option, value in options.items() if option in parameters(kind)})

    return build


@pytest.fixture
def backbones(tiny, tmp_path):
    """On the device, and on the CPU."""
    return lambda family=FAMILY: [
        Backbone(ModelSettings(str(tiny(family)), dtype="float32"), tmp_path / device.type, Ranks(device=device))
        for device in (DEVICE, torch.device("cpu"))
    ]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: x + torch.ones(3), "same device"),
        (lambda x: torch.cat([torch.ones(3), x]), "same device"),
        (lambda x: torch.ones(3)[x.long()], "same device"),
        (lambda x: torch.zeros(()).add_(x.sum()), "same device"),
        (lambda x: torch.nn.Linear(3, 1)(x), "same device"),
        (lambda x: x.double(), "no float64"),
        (lambda x: x.sum(dtype=torch.float64), "no float64"),
        (lambda x: torch.zeros(1, dtype=torch.float64).to(x.device), "no float64"),
        (lambda x: torch.tensor([1.0], dtype=torch.float64, device=x.device), "no float64"),
    ],
)
def test_the_device_refuses(fault, message):
    fault(torch.ones(3))
    with pytest.raises((RuntimeError, TypeError), match=message):
        fault(torch.ones(3, device=DEVICE))


@pytest.mark.parametrize("name", recipes.names("method"))
def test_method(name, command, coco, tmp_path, uses_the_device):
    def turns(answer):
        return [{"from": "human", "value": "<image>\nWhat is here?"}, {"from": "gpt", "value": answer}]

    data = ["data.max_train=8", "tilt.strengths=[1]", "guard.min_recall=0"] if name == "tilt" else ["data.max_train=4"]
    if "preferences" in parameters(find_class("method", name, object)):
        answers = {"conversations": turns("There is a cat."), "rejected_conversations": turns("a bus and a dog")}
        pairs = [{"id": number, "image": f"train2017/{number:012d}.jpg", **answers} for number in (1, 2)]
        (tmp_path / "pairs.json").write_text(json.dumps(pairs))
        data = ["data.preferences=pairs.json", f"data.preference_images={coco}"]
    results = fit(*command, f"method={name}", *data, *QUICK)
    assert list(results.folder.glob("*.safetensors"))


@pytest.mark.parametrize(
    ("name", "family"), [*((name, FAMILY) for name in recipes.names("decoder")), ("vdd", "lfm2_vl")]
)
def test_decoder(name, family, make, backbones, pictures, tmp_path, uses_the_device):
    prompts = [Prompt(picture, "Describe it.") for picture in pictures[:2]]
    replies = []
    for backbone in backbones(family):
        decoder = make("decoder", name, Decoder).bind(backbone)
        decoder.prepare(tmp_path, list)
        replies.append([reply.text for reply in decoder.generate(prompts, 8)])
    assert replies[0] == replies[1]


WITHOUT_A_MODEL = {"position", "served", "wording"}


@pytest.mark.parametrize("name", sorted(set(recipes.names("verifier")) - WITHOUT_A_MODEL))
def test_verifier(name, make, backbones, pictures, uses_the_device):
    reply = Reply("There is a dog near a bus.", False)
    queries = [Query(Prompt(pictures[0], "Describe it."), reply, mention) for mention in find_objects(reply.text)]
    confidences = [make("verifier", name, Verifier).bind(backbone)(queries) for backbone in backbones()]
    assert len(confidences[0]) == 2
    assert confidences[0] == pytest.approx(confidences[1], abs=1e-3)


def test_probes(command, uses_the_device):
    small = ["min_train=1", "min_test=1", "penalties=[10]", "folds=2", "shuffles=1", "captions=2"]
    assert "probe/best_accuracy" in probe(*command, *(f"probe.{each}" for each in small)).metrics


def test_analyses(command, uses_the_device):
    names = "patching,attribution,knock_out,context,heads,patch_lens"
    results = probe(*command, "labels=none", f"probe.analyses=[{names}]", "probe.pairs=1", "probe.depths=2")
    assert {key.partition("/")[0] for key in results.metrics} == set(names.split(","))
