"""The audit's details: suggested on the sheet, labelled in a file or by a judge, and scored as the false rate."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

from lit_hallu.audit import audit
from lit_hallu.errors import UserError
from lit_hallu.files import read_json, read_records, write_records
from tests.auditing.test_audit import COMMAND, PHOTOS, scored, write_captions  # noqa: F401
from tests.servers.mock_servers import completion, server, text_of  # noqa: F401
from tests.tiny_data import noise

# ruff: noqa: F811

FALSE = {"cat", "red", "Two"}


def verdict(words, true, false):
    return false if words in FALSE else true


@pytest.fixture
def labelled(tmp_path):
    """The sheet's rows, filled in by a labeller who also judges what is said of the absent cat.

    A caption of `plain` has 1 true claim and 3 false ones. Half of `tuned`'s are the same, and the rest have 4 and 0.
    """
    (tmp_path / "photos").mkdir()
    for at in range(PHOTOS):
        noise(at, (64, 48)).save(tmp_path / f"photos/p{at}.png")
    wrong, right = "Two red buses and a black cat.", "A blue bus is next to a tree."
    write_captions(tmp_path / "plain.jsonl", [wrong] * PHOTOS)
    write_captions(tmp_path / "tuned.jsonl", [wrong, right] * (PHOTOS // 2))
    audit(*COMMAND)
    rows = read_records(tmp_path / "audit/sheet/sheet.jsonl")
    for row in rows:
        row["objects"] = [each | {"verdict": verdict(each["word"], "present", "absent")} for each in row["objects"]]
        row["details"] = [each | {"verdict": verdict(each["quote"], "true", "false")} for each in row["details"]]
    return rows


def values(results, key, part="metrics"):
    return [run[part][f"false/{key}"]["value"] for run in results.runs.values() if run[part]]


def test_the_false_rate_counts_every_kind_and_skips_the_details_of_an_absent_object(labelled, scored, tmp_path):
    results = scored(labelled)
    assert (values(results, "rate"), values(results, "true_claims")) == ([75, 37.5], [12, 30])
    assert (values(results, "rate_colour"), values(results, "true_claims_colour")) == ([100, 50], [0, 6])
    assert (values(results, "rate_position"), values(results, "rate_text")) == ([None, 0], [None, None])
    assert values(results, "rate_object") == [run["metrics"]["invented/rate"]["value"] for run in results.runs.values()]
    for key, expected in (("false/rate", -37.5), ("false/rate_colour", -50)):
        change = read_json(tmp_path / "audit/results.json")["change"][key]
        assert change["low"] < change["value"] == expected < change["high"] < 0
    page = (tmp_path / "audit/report.html").read_text()
    assert '<mark class="false">Two</mark>' in page and "colour: tuned.jsonl" in page and ">black<" not in page
    assert list(pd.read_csv(tmp_path / "audit/summary.csv")["false/rate_colour"]) == [100, 50]
    assert "False rate" in str(results)

    for each in (each for row in labelled for each in row["details"] if each["quote"] == "black"):
        each["verdict"] = None
    assert scored(labelled).runs == results.runs


@pytest.mark.parametrize("layout", ["own words", "table of captions", "table of claims"])
def test_details_give_the_same_scores_in_every_layout(labelled, scored, layout):
    expected = scored(labelled).runs
    for row in labelled:
        row["details"] = [
            {
                "quote": each["quote"],
                "kind": each["kind"].replace("colour", "Color"),
                "verdict": each["verdict"] == "true",
            }
            for each in row["details"]
            if each["quote"] != "black"
        ]
    if layout == "own words":
        write_records(path := Path("own.jsonl"), labelled)
    elif layout == "table of captions":
        pd.DataFrame(labelled).to_csv(path := Path("captions.csv"))
    else:
        claims = [
            {
                "id": row["id"],
                "word": each.get("word") or each["quote"],
                "kind": each.get("kind"),
                "verdict": each["verdict"],
            }
            for row in labelled
            for each in row["objects"] + row["details"]
        ]
        pd.DataFrame(claims).to_excel(path := Path("claims.xlsx"))
    assert audit("out=audit", f"labels={path}").runs == expected


def test_labels_of_objects_alone_give_no_false_rate(labelled, scored):
    untouched = [row | {"details": [each | {"verdict": None} for each in row["details"]]} for row in labelled]
    for details in (None, []):
        for rows in (untouched, [row | {"details": details} for row in labelled]):
            results = scored(rows)
            assert {key.partition("/")[0] for key in results.metrics} == {"invented"}
            assert not results.scores.notes
    audit(*COMMAND, "details=false", "out=objects")
    assert not [name for name in ("sheet.jsonl", "rules.txt") if "detail" in Path("objects/sheet", name).read_text()]


def test_an_unfinished_detail_takes_its_photo_out_of_the_false_rate_alone(labelled, scored):
    row = next(row for row in labelled if "blue" in row["caption"])
    row["details"][0]["verdict"] = None
    results = scored(labelled)
    assert [results.metrics[key]["n"] for key in ("invented/rate", "false/rate")] == [12, 11]
    assert values(results, "true_claims") == [11, 26]
    assert row["id"] in str(results)


def test_two_labellers_give_the_mean_and_their_agreement_on_details(labelled, scored):
    second = json.loads(json.dumps(labelled))
    for each in (each for row in second for each in row["details"] if each["quote"] == "blue"):
        each["verdict"] = "unsure"
    results = scored(labelled, second, [row | {"details": None} for row in labelled])
    assert values(results, "true_claims") == [12, 27]
    assert [bool(pair["details"]) for pair in results.scores.agreement] == [True, False, False]
    assert results.scores.agreement[0]["details"]["agreement/same_verdict"]["value"] == pytest.approx(100 * 30 / 36)
    assert "Agreement of 1 and 2 on details" in str(results)


@pytest.mark.parametrize(
    ("detail", "message"),
    [
        ({"kind": "mood"}, "must be one of colour"),
        ({"verdict": "present"}, "true, false or unsure"),
        ({"verdict": "unsure"}, "listed twice"),
    ],
)
def test_faulty_details_are_refused_by_row(labelled, scored, detail, message):
    labelled[0]["details"].append(labelled[0]["details"][0] | detail)
    with pytest.raises(UserError, match=f"row 1 .*{message}"):
        scored(labelled)


def test_a_judge_labels_the_suggested_details_and_adds_its_own(labelled, server):
    def respond(request):
        captions = json.loads(re.search(r"^\[.*\]$", text_of(request), re.MULTILINE)[0])
        for caption in captions:
            caption["objects"] = [{"word": w, "verdict": verdict(w, "present", "absent")} for w in caption["marked"]]
            caption["details"] = [
                {"suggestion": each["suggestion"], "verdict": verdict(each["quote"], "true", "false")}
                for each in caption["suggested_details"]
            ] + [{"quote": "bus", "kind": "attribute", "verdict": "true"}] * ("blue" in caption["text"])
        if len(server.requests) == 1:
            captions[0]["details"][0]["suggestion"] = 99
        return completion(json.dumps({"captions": captions}))

    server.respond = respond
    results = audit("out=audit", "cache=cache", "judge.name=seer", f"judge.url={server.url}", "judge.concurrency=1")
    assert (values(results, "true_claims"), values(results, "false_claims")) == ([12, 36], [36, 18])
    assert len(server.requests) == PHOTOS + 1
    assert "Kinds of detail" in text_of(server.requests[0])
