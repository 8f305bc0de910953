"""Small files in the shapes that other tools write, each with its right scores. docs/development.md lists them."""

import shlex

import pytest

from lit_hallu.errors import UserError
from lit_hallu.files import read_json
from lit_hallu.score import score
from tests.conftest import REPOSITORY

FOLDER = REPOSITORY.parent / "shared" / "cases"
CASES = [case for file in sorted(FOLDER.glob("*cases.json")) for case in read_json(file)]


@pytest.mark.usefixtures("public_data")  # without the files, it skips the one stand-in case, or fails it in CI
@pytest.mark.parametrize("case", CASES or [{"folder": "absent"}], ids=lambda case: case["folder"])
def test_an_awkward_file_gets_its_right_scores(case, tmp_path, monkeypatch):
    monkeypatch.chdir(FOLDER / case["folder"])
    try:
        results = score(*shlex.split(case["arguments"]), f"out={tmp_path / 'run'}", f"cache={tmp_path / 'cache'}")
    except UserError as error:
        if "or_refusal_naming" in case and case["or_refusal_naming"] in str(error):
            return
        raise
    metrics = read_json(results.folder / "results.json")["metrics"]
    assert {key: metrics[key]["value"] for key in case["right"]} == pytest.approx(case["right"]), case
