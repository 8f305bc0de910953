"""Replayed decoding steps and batched images. Without a GPU, a recorder of torch's operations stands in for a graph."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lit_hallu.backbone import batching, loader
from lit_hallu.backbone.engine import cuda_graphs, kv_cache, vision_batches
from lit_hallu.backbone.engine.scheduler import Job, Limits, Scheduler
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.ranks import Ranks
from tests.tiny_models import FAMILIES

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


class Recording(TorchDispatchMode):
    """As in a CUDA graph, a replay runs no Python of the model, and reads and writes the tensors that it recorded."""

    def __init__(self, step, device):
        super().__init__()
        self.operations = []
        with self:
            self.output = step()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.operations.append((func, args, kwargs or {}, output := func(*args, **(kwargs or {}))))
        return output

    def __call__(self):
        for func, args, kwargs, output in self.operations:
            for old, new in zip(tree_leaves(output), tree_leaves(func(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)
        return self.output


@pytest.fixture
def prompts(pictures):
    return [
        Prompt(picture, text) for text in ("Describe it.", "Is there a dog near the bench?") for picture in pictures
    ]


@pytest.fixture
def both_ways(backbone_of, prompts, monkeypatch):
    """Checks that the fast paths give the usual replies and states, and returns the engine that took them."""

    def replies(backbone):
        written = zip(prompts, backbone.generate(prompts, 30), strict=True)
        return [backbone.store[backbone.states_key(Exchange(prompt, reply.tokens))] for prompt, reply in written]

    def run(family, device="cpu", recorder=Recording, **settings):
        expected = replies(backbone_of(family, "usual", **settings))
        monkeypatch.setitem(cuda_graphs.RECORDERS, "cpu", recorder)
        monkeypatch.setitem(batching._VISION_SHARE, "cpu", 0.25)
        monkeypatch.setitem(kv_cache.SPARE_COLUMNS, "cpu", 12)
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
        backbone = backbone_of(family, "fast", batch_size=6, **settings).bind(Ranks(device=torch.device(device)))
        torch.testing.assert_close(replies(backbone), expected, atol=1e-3, rtol=1e-3)
        return backbone.engine

    return run


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
def test_replayed_steps_and_batched_images_give_the_same_replies(family, device, both_ways):
    engine = both_ways(family, device)
    assert (engine.graphs.fault, engine.vision_batches.fault) == ("", "")
    assert engine.graphs.replays > 10
    assert engine.vision_batches.batches


@pytest.mark.gpu
@pytest.mark.parametrize("quantize", [None, "nf4"])
def test_half_precision_keeps_both_fast_paths(quantize, backbone_of, prompts):
    backbone = backbone_of("qwen2_vl", dtype="bfloat16", quantize=quantize).bind(Ranks(device=torch.device("cuda")))
    backbone.generate(prompts, 30)
    assert (backbone.engine.graphs.fault, backbone.engine.vision_batches.fault) == ("", "")
    assert backbone.engine.graphs.replays


def test_a_step_compiles_as_one_graph(both_ways, monkeypatch):
    monkeypatch.setattr(loader, "accelerate", lambda _: None)  # a GPU has none of the CPU's kernels

    def compiled(step, device):
        torch.compiler.reset()
        return torch.compile(step, fullgraph=True, backend="eager")

    engine = both_ways("qwen2_vl", recorder=compiled)
    assert engine.graphs.replays > 10


def test_a_sliding_window_is_not_replayed(both_ways):
    assert not both_ways("gemma3").graphs.replays


def test_a_graph_that_misses_new_inputs_is_given_up_before_it_does_harm(both_ways):
    def stale(step, device):
        output = step()
        return lambda: output

    graphs = both_ways("llava", recorder=stale).graphs
    assert (graphs.replays, graphs.fault) == (2, "a replay gave other states than the usual pass")


def test_a_step_that_waits_for_the_host_is_never_recorded(both_ways, monkeypatch):
    monkeypatch.setattr(torch, "rsqrt", lambda squares: squares**-0.5 if squares.sum() else squares)
    assert "waits for the host" in both_ways("llava", recorder=None).graphs.fault


def test_features_that_a_batch_mixes_up_are_never_used(both_ways, monkeypatch):
    together = vision_batches._together
    monkeypatch.setattr(vision_batches, "_together", lambda *arguments: together(*arguments)[::-1])
    assert "other features" in both_ways("llava").vision_batches.fault


def test_a_full_batch_is_refilled_in_waves():
    scheduler = Scheduler([[Job(str(at), 1, 2)] for at in range(99)], Limits(rows=64, tokens=999, pass_tokens=999))
    started, waves = scheduler.admit(), []
    for job in started[:8]:
        assert not scheduler.admit()
        scheduler.release(job.key)
        waves.append(len(scheduler.admit()))
    assert waves == [0, 0, 0, 4] * 2
