"""The statistics and the formats of tables."""

import math
import os
import re
import shutil
import statistics
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from lit_hallu.reporting.comparison import write_comparison
from lit_hallu.reporting.figures.decoding import publish_roc
from lit_hallu.reporting.finished import Run
from lit_hallu.reporting.numbers import p_value
from lit_hallu.reporting.results import Draws, scores
from lit_hallu.reporting.tables.equal_recall import at_equal_recall, cut_curve
from lit_hallu.reporting.tables.latex import latex
from lit_hallu.reporting.tables.runs import RunTables
from lit_hallu.reporting.tables.sweep import write_sweep
from lit_hallu.reporting.tables.table import Cell, Column, Table
from tests.reporting.test_report import Page, read_csv

CHAIR = [f"chair/{name}" for name in ("chair_i", "chair_s", "recall", "length", "repetition", "truncated")]
PREAMBLE = r"\documentclass{article}\usepackage{booktabs}\begin{document}"


def caption(photo, text, truth=("dog", "cat")):
    mentions = [(*word.span(), word[0]) for word in re.finditer("dog|cat|cow", text)]
    false = sorted({name for *_, name in mentions} - set(truth))
    return {"image_id": photo, "answer": text, "mentions": mentions, "hallucinated": false, "truth": list(truth)}


def test_saying_less_gains_nothing_at_equal_recall():
    whole = [caption(photo, "dog then cat then cow") for photo in range(3)]
    assert sorted(set(zip(*cut_curve(whole), strict=True))) == [(50, 0), (100, 0), (100, pytest.approx(100 / 3))]
    short = at_equal_recall([caption(photo, "dog then") for photo in range(3)], whole).values()
    assert short["change"] == 0 and math.isnan(short["chair_i"])
    clean = at_equal_recall([caption(photo, "cat and dog") for photo in range(3)], whole).values()
    assert clean == {"chair_i": 0, "change": pytest.approx(-100 / 3)}


def test_captions_with_more_recall_are_cut_to_that_of_the_reference():
    """The reference names three true objects of four. Ours name two in two words, and four in three."""
    ours = [caption("a", "cow dog cat cow cow"), caption("b", "cow dog cat cow cow")]
    reference = [caption("b", "dog cat"), caption("a", "dog")]
    assert at_equal_recall(ours, reference).values() == pytest.approx({"chair_i": 100 * 2 / 5, "change": 100 * 2 / 5})


def run_of(name, shift, keys=CHAIR, photos=100, **provenance):
    """Its draws are a normal's quantiles about 50 + shift, so its p-value against a shift of None is known."""
    spread = torch.distributions.Normal(0, 1).icdf((torch.arange(2000) + 0.5) / 2000)
    values = 50 + (torch.zeros(2001) if shift is None else shift + torch.cat([torch.zeros(1), spread])).double()
    draws = {key: Draws(values, "the same photos", photos) for key in keys}
    return Run(name, Path("absent"), {"metrics": scores(draws), "provenance": provenance}, draws, {})


def changes_of(*shifts, **options):
    table = RunTables([run_of("first", None, **options), *(run_of(str(s), s, **options) for s in shifts)]).main
    return next(column for column in table.columns if column.name == "chair/chair_i change").cells[1:]


def test_a_change_that_stands_alone_may_fall_among_many_rows():
    assert p_value(run_of("", -2.2).draws["chair/chair_i"].values[1:] - 50) == pytest.approx(0.028, abs=0.002)
    (alone,) = changes_of(-2.2)
    among, clear, *_ = changes_of(-2.2, 4, 0.1, 0.2)
    assert (alone.marks, alone.verdict) == ("*", "better")
    assert (among.marks, among.p) == ("", pytest.approx(3 * alone.p))
    assert (clear.marks, clear.verdict) == ("*", "worse")
    assert changes_of(4, photos=9)[0].p is None


def test_a_change_that_has_no_interval_is_not_tested():
    """The score is on a part of the items, all of one photo, which a third of the resamples lack."""
    first, other = run_of("first", None), run_of("other", -9)
    other.draws["chair/chair_i"].values[1::3] = torch.nan
    change = next(c for c in RunTables([first, other]).main.columns if c.name == "chair/chair_i change").cells[1]
    assert (change.value, change.interval, change.p, change.marks) == (-9, None, None, "")


def test_a_change_from_a_rows_own_baseline_is_not_put_down_to_the_first_row(tmp_path):
    first, other = run_of("First", None), run_of("Other", -9, [*CHAIR, "pope/f1"])
    other.baseline_draws = run_of("", None, list(other.draws)).draws
    for run in (first, other):
        run.content["notes"] = []
    assert "Where First lacks a score, Δ is from" in str(write_comparison(tmp_path, [first, other]))
    assert "better for Other (-9.0), after" in Page(tmp_path).text
    first.draws = {key: replace(each, images="other photos") for key, each in first.draws.items()}
    write_comparison(tmp_path, [first, other])
    assert "better for Other (-9.0 from its own baseline), after" in Page(tmp_path).text


def compiled(table, folder):
    if not shutil.which("pdflatex"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("pdflatex is absent")
    floats = (rf"\begin{{table}}[p]\caption{{Methods}}{part}\end{{table}}" for part in latex(table))
    (folder / "paper.tex").write_text(PREAMBLE + "\n".join(floats) + r"\end{document}", encoding="ascii")
    line = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.parametrize(("rows", "parts"), [(3, 1), (10, 1), (24, 2)])
def test_the_latex_compiles_and_fits_a_page(tmp_path, rows, parts):
    keys = [*CHAIR, "checker/invented_rate", "checker/objects", "popev2/tnr", "popev2/auroc", "popev2/recall"]
    costs = {
        "cost": {"seconds": 3, "greedy_seconds": 1},
        "training": {"seconds": 900, "peak_bytes": 5e9, "verifier": 1},
    }
    names = ["Greedy", "Greedy cut short", "Self-Validation", *(f"Method {number}" for number in range(rows - 3))]
    tables = RunTables([run_of(name, -12 - at if at else None, keys, **costs) for at, name in enumerate(names)])
    table = Table(tables.main.names, tables.main.columns, tables.legend())
    log = compiled(table, tmp_path)
    assert "Overfull" not in log and "Float too large" not in log
    assert len(latex(table)) == parts
    source = "".join(latex(table))
    assert source.count(r"$\Delta$ ") >= 6 and ("{[}" in source) == (rows == 3)
    assert all(part in source for part in (r"\toprule", r"\textbf{", r"CHAIR\_I $\downarrow$", r"Recall $\uparrow$"))


def test_any_name_stays_text_in_every_format(tmp_path):
    names = [
        r"\input{absent} $x^2_~ #1 & 5% {",
        "[1] *\u03b1* Café 猫 \x07",
        "/a/long/path" * 9,
        "=SUM(A1)",
        "\t@cmd",
        "<b>_i_\n|",
    ]
    table = Table(names, [Column("-1+1", [Cell(-1.5)] * 6), Column("Text", list(map(Cell, names)))], names)
    log = compiled(table, tmp_path)
    assert "Overfull" not in log
    table.write_csv(tmp_path / "table.csv")
    rows = read_csv(tmp_path / "table.csv")
    assert [row["Run"] for row in rows[3:5]] == ["'=SUM(A1)", "'\t@cmd"] and rows[0]["'-1+1"] == "-1.5"
    assert r"| \<b>\_i\_ \| | -1.5 |" in table.markdown()


def test_a_sweep_has_the_mean_and_spread_over_seeds(tmp_path):
    def content(value):
        own = {"value": value / 100, "low": None, "high": None, "n": 7}
        return {"metrics": {"chair/chair_i": own | {"value": value}, "mine/rate": own}, "provenance": {}}

    jobs = [({"seed": str(seed), "lr": "1"}, content(value)) for seed, value in enumerate((4.0, 6.0, 11.0))]
    jobs += [
        ({"seed": "0", "lr": "2"}, content(5.0)),
        ({"seed": "1", "lr": "2"}, None),
        ({"seed": "0", "lr": "3"}, None),
    ]
    sweep = write_sweep(tmp_path, jobs)
    assert sweep.rows[1:] == [
        ["lr=1", "3", "7", "7.0", f"{statistics.stdev([4, 6, 11]):.1f}", "7", "0.070", "0.036"],
        ["lr=2", "1", "7", "5.0", "", "7", "0.050", ""],
        ["lr=3", "0", "", "", "", "", "", ""],
    ]
    assert "failed, and enter no mean: seed=1, lr=2; seed=0, lr=3" in (tmp_path / "table.md").read_text()
    assert "The best mean CHAIR_I is 5.0, with lr=2" in Page(tmp_path).text
    assert "Report: " in str(write_sweep(tmp_path, jobs[-1:]))


def test_every_verifier_gets_a_curve(tmp_path):
    answers = [{"present": true, "confidence": dict.fromkeys("abcdefg", float(true))} for true in (True, False)]
    publish_roc(tmp_path, answers, None)
    assert {row["verifier"] for row in read_csv(tmp_path / "roc.csv")} == set("abcdefg")
