"""The code of docs/tutorial.md, on the real SmolVLM-256M."""

import re

import pytest

from lit_hallu import Site
from tests.conftest import REPOSITORY


@pytest.mark.real
def test_the_tutorial_goes_from_a_table_to_probes_a_patching_map_and_a_steered_caption(tmp_path, monkeypatch):
    monkeypatch.setattr("lit_hallu.files.user_cache_path", lambda _: tmp_path / "cache")
    page, made = (REPOSITORY / "docs" / "tutorial.md").read_text(encoding="utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, made)
    assert made["scores"]["probe/best_accuracy"] >= 75 > made["scores"]["probe/shuffled_accuracy"]
    assert made["predicted"] == ["colour", "grey"]
    effects = made["effects"]
    assert effects[Site(20, tokens="image")] > 0.8 > 0.2 > effects[Site(20, tokens="last")]
    assert effects[Site(25, tokens="last")] > 0.7 > 0.3 > effects[Site(25, tokens="image")]
    assert (tmp_path / "patching.png").read_bytes().startswith(b"\x89PNG")
    assert [name for name, text in made["captions"].items() if "black and white" in text] == ["grey"]
