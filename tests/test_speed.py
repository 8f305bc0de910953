"""The benchmarks at a tiny size. Each fails unless its two sides agree; no test looks at a time."""

import pytest

from speed import captions, pope, whole_model
from speed.__main__ import measure
from tests import tiny_data
from tests.test_probing import SMALL


@pytest.mark.parametrize(
    ("part", "family", "more", "rows"),
    [
        ("captions", "llava", [], ["cold cache | `generate`", "another head"]),
        ("products", "llava", [], ["10 steps"]),
        ("best_of_n", "qwen2_vl", ["sample.n=3"], ["Best-of-3"]),
        ("probe", "llava", SMALL, ["probing all layers"]),
        ("scale", "llava", ["data.max_train=500"], ["500 samples", "123 images"]),
        (
            "large",
            "qwen2_vl",
            ["data.max_val=3"],
            ["peak FLOPs", "memory in bfloat16", "3 samples", "caching in nf4", "memory in nf4"],
        ),
    ],
)
def test_a_part_gives_its_rows(part, family, more, rows, arguments):
    lines = measure(part, *arguments(family), *more).splitlines()[2:]
    assert all(row in line for row, line in zip(rows, lines, strict=True))


def test_popes_18_questions_share_one_encoding_and_equal_plain_generate(arguments, tmp_path, passes):
    tiny_data.write_split(tmp_path / "three", "val2017", range(1, 7), classes=3)
    (ratio,) = pope.compare(*arguments("qwen2_vl"), "data.root=three", "data.max_val=6", "pope.max_new_tokens=3")
    assert ratio.size.startswith("6 images, 108 questions")
    assert passes["encode"] == 6 + 2  # two images check the model when it is first loaded


def test_sides_that_disagree_fail(arguments, monkeypatch):
    generate = whole_model.generate
    monkeypatch.setattr(whole_model, "generate", lambda *given: generate(*given)[::-1])
    with pytest.raises(AssertionError, match="The captions differ"):
        captions.compare(*arguments())
