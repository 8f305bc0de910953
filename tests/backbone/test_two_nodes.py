"""Sharding within a node, and a copy on each node."""

import os
import subprocess
import sys

import pytest

from lit_hallu.backbone.loading.weights import shard_size
from lit_hallu.files import read_json


@pytest.mark.parametrize(
    ("memory", "ranks", "nodes", "expected"),
    [(80, 8, 1, 8), (80, 16, 2, 8), (80, 32, 4, 8), (40, 16, 4, 8), (24, 16, 2, 16), (999, 2, 2, 2), (1, 6, 3, 6)],
)
def test_a_72b_model_spans_the_fewest_nodes_that_hold_it(memory, ranks, nodes, expected):
    assert shard_size(146, memory, ranks, nodes) == expected


def test_weights_are_gathered_within_a_node_and_the_replies_match_one_process(tiny, pictures, tmp_path):
    command = [
        sys.executable,
        "-m",
        "tests.backbone.two_nodes_worker",
        tiny("llava"),
        *(each.path for each in pictures[:3]),
    ]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400, check=False)
    assert done.returncode == 0, done.stderr[-5000:]
    for rank, node in enumerate([[0, 1], [0, 1], [2, 3], [2, 3]]):
        whole = read_json(tmp_path / "whole.json")
        expected = {"replies": whole, "uncached": whole, "share": 0.5, "gathers_from": node}
        assert read_json(tmp_path / f"rank{rank}.json") == expected
