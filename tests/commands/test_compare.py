"""`compare` on rows of methods."""

import importlib
import shutil
from pathlib import Path
from statistics import fmean

import pytest

from lit_hallu import recipes
from lit_hallu.artifacts import open_trained
from lit_hallu.caption import caption
from lit_hallu.check import check
from lit_hallu.commands.comparing.rows import plan_rows
from lit_hallu.commands.comparing.tuning import choose
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.jobs import JobRunner
from lit_hallu.commands.multirun import multirun
from lit_hallu.compare import compare
from lit_hallu.errors import UserError
from lit_hallu.files import read_json, read_records
from lit_hallu.reporting.finished import Trial
from tests.benchmarks.test_benchmarks import write_pope
from tests.reporting.test_report import Page, read_csv

OWN = """
from dataclasses import dataclass, replace

from lit_hallu import Obliviate
from lit_hallu.benchmarks.base import Benchmark, Item
from lit_hallu.decoding import Decoder


class Mine(Obliviate):
    main_option = ("lr", (1e-4, 1e-3, 1e-2))


@dataclass
class Adding(Decoder):
    main_option = ("words", ("a dog and a dog", "nothing", "a dog"))
    captions_only = False

    words: str = ""

    def generate(self, prompts, max_new_tokens, head=None, label=""):
        replies = self.backbone.generate(prompts, max_new_tokens, head, label)
        return [replace(reply, text=f"{reply.text}. Also {self.words}.") for reply in replies]


@dataclass
class Brevity(Benchmark):
    question: str = "What?"
    definitions = {"words": ("Reply length", "Words in a reply.", "lower")}

    def load(self, data):
        return self.with_items([Item(str(p.id), p.id, self.question, p.picture) for p in data.val_photos], data)

    def score(self, replies):
        return self.means(replies, [{"words": len(reply.text.split())} for reply in replies])
"""


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    (tmp_path / "compared.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.fixture
def in_process(monkeypatch):
    """Spares each run its process."""

    def run(runner, command, arguments):
        getattr(importlib.import_module(f"lit_hallu.{command}"), command)(*arguments)
        return True

    monkeypatch.setattr(JobRunner, "run", run)


def table_of(comparison):
    return {row["Run"]: row for row in read_csv(comparison.folder / "table.csv")}


def test_the_shipped_comparison_has_a_sound_row_for_every_baseline():
    shared = Settings(["recipe=baselines_smolvlm256m", "data.root=coco", "data.max_val=12", "rows.VDD=null"])
    rows = {row.name: row for row in plan_rows(shared)}
    assert {row.settings["method"] for row in rows.values() if row.command == "fit"} == set(recipes.names("method"))
    assert {row.decoder for row in rows.values()} == set(recipes.names("decoder")) - {"best_of_n", "vdd"}
    assert [rows[name].settings.read["data.max_val"] for name in ("DeCo", "VCD", "OPERA")] == [12, 12, 5]
    assert len({row.slug for row in rows.values()}) == len(rows)
    assert {len(row.values) for row in rows.values() if row.key} == {3}
    assert (rows["POVID"].key, rows["POVID"].values) == ("unlearn.lr", [5e-6, 2e-5, 5e-5])
    assert [name for name, row in rows.items() if not row.key] == [
        "Greedy",
        "Head, 160 samples",
        "OPERA",
        "CGD",
        "HALC",
    ]


def test_rows_run_two_at_a_time_and_a_failing_one_spares_the_others(arguments, own_code):
    rows = [
        "rows.<V|DD>=decoder=vdd data.max_val=3",
        "rows.broken=decoder=vdd data.val=absent",
        "rows.own=decoder=compared.Adding",
        "rows.trained=method=obliviate trainer.max_epochs=1 benchmarks=[]",
    ]
    with pytest.raises(UserError, match="These rows failed, for the reasons above: broken"):
        compare(*arguments(), *rows, "cost_images=1", "tuning.images=0", "jobs=2", "out=table")
    table = {row["Run"]: row for row in read_csv(Path("table/table.csv"))}
    assert list(table) == ["Greedy", "Greedy cut short", "<V|DD>", "own", "trained"]
    assert float(table["trained"]["Memory (GB)"]) > 0 and not table["trained"]["chair photos"]
    (results,) = map(read_json, Path("table").glob("v-dd-*/results.json"))
    cost, change, row = results["provenance"]["cost"], results["change"]["chair/recall"], table["<V|DD>"]
    assert (row["chair photos"], row["chair photos marks"]) == ("3", "‡")
    assert [float(row[f"chair/recall change{end}"]) for end in ("", " low", " high")] == list(change.values())[:3]
    assert float(row["Time / greedy"]) == cost["seconds"] / cost["greedy_seconds"]
    markdown = Path("table/table.md").read_text()
    assert r"| \<V\|DD> | 3‡ | " in markdown
    assert "‡ Not scored on the same photos" in markdown and "These rows failed: broken" in markdown
    assert "&lt;V|DD&gt;" in Path("table/report.html").read_text()


def test_each_row_is_tuned_on_photos_that_are_neither_scored_nor_trained_on(arguments, own_code, in_process):
    rows = [
        "rows.Own=decoder=compared.Adding",
        "rows.Trained=method=compared.Mine trainer.max_epochs=1",
        "rows.Checked=decoder=best_of_n sample.n=2",
    ]
    comparison = compare(*arguments(), *rows, "tuning.images=3", "out=table")
    listed = {row["name"]: row for row in read_json(Path("table/rows.json"))}
    assert [len(row["trials"]) for row in listed.values()] == [0, 3, 3, 3, 0]

    def files(pattern):
        return [{row["image_file"] for row in read_records(path)} for path in Path("table").glob(pattern)]

    tuned, *others = files("trials/*/answers/tuning.jsonl")
    assert len(tuned) == 3 and others == [tuned] * 8
    assert all("train2017" in file for file in tuned)
    assert not any(tuned & scored for scored in files("*/answers/chair.jsonl"))
    assert not files("trials/*/answers/chair.jsonl")
    photos = set(read_json(Path("table/tuning_photos.json"))["photos"])
    mined = [{row["image_id"] for row in read_records(path)} for path in Path("table").glob("trials/*/mined.jsonl")]
    assert len(mined) == 3 and all(each and not each & photos for each in mined)

    table = table_of(comparison)
    (own,) = (trial["value"] for trial in listed["Own"]["trials"] if trial["chosen"])
    assert own == "nothing" and table["Own"]["Chosen"] == "words = nothing"
    scored = read_records(Path("table", listed["Own"]["folder"], "answers/chair.jsonl"))
    assert all(row["answer"].endswith("Also nothing.") for row in scored)
    assert float(table["Trained"]["Memory (GB)"]) > 0
    assert [name for name, row in table.items() if row["checker/invented_rate marks"]] == ["Checked"]
    assert table["Greedy"]["equal_recall/chair_i"] == table["Greedy"]["chair/chair_i"]
    assert "Not tuned: Checked" in str(comparison) and "differ in" not in str(comparison)
    assert all((comparison.folder / name).exists() for name in ("tuning.pdf", "tuning.csv", "tradeoff.csv"))

    shutil.copytree(Path("table", listed["Own"]["folder"]), "earlier")
    again = compare(*arguments(), *rows, "rows.Trained=null", "runs=[earlier]", "tuning.images=3", "out=table")
    assert list(table_of(again)) == ["Greedy", "Greedy cut short", "Own", "Checked", "earlier"]


def test_the_added_rows_fit_a_paired_benchmark_and_a_users_own(arguments, own_code):
    shared = [*arguments(), "rows.VCD=decoder=vcd", "judge.later=true"]
    judged = plan_rows(Settings([*shared, "benchmarks=[chair,judged]"]))
    assert [[each.name for each in row.benchmarks] for row in judged] == [["chair"], ["chair"], ["chair", "judged"]]
    own = plan_rows(Settings([*shared, "benchmarks=[chair,compared.Brevity]", "benchmarking.question=Why?"]))
    assert [row.benchmarks[1].question for row in own] == ["Why?"] * 3


def test_runs_of_caption_and_check_are_compared(arguments, pictures):
    model, _, *shared = arguments()
    images = f"images={shutil.copytree(pictures[0].path.parent, 'photos')}"
    whole = caption(model, *shared, images)
    short = caption(model, *shared, images, "caption.max_new_tokens=3", "out=short")
    table = table_of(comparison := compare(f"runs=[{whole.folder},short]", model, *shared))
    words = [fmean(len(reply.text.split()) for _, reply in run) for run in (whole, short)]
    assert [float(table[name]["texts/length"]) for name in ("Greedy", "short")] == pytest.approx(words)
    assert float(table["short"]["texts/length change"]) == pytest.approx(words[1] - words[0])
    assert "token limit: 20 in Greedy; 3 in short" in str(comparison)

    checked = check(model, *shared, f"answers={whole.folder}", "out=checked")
    check(model, *shared, "answers=short", "verify.threshold=0.123", "out=stricter")
    assert table["Greedy"]["checker/objects"] and checked.metrics["check/objects"]["value"]
    Path("short/provenance.json").unlink()  # as earlier releases left the folder
    table = table_of(comparison := compare("runs=[checked,stricter,short]"))
    assert float(table["checked"]["check/invented_rate"]) == checked.metrics["check/invented_rate"]["value"]
    assert table["short"]["texts/length change"] == table["stricter"]["texts/length change"] != ""
    assert "0.123 in stricter" in str(comparison)

    caption(model, *shared, f"images={pictures[0].path}", "out=one")
    with pytest.raises(UserError, match="cannot be paired"):
        compare("runs=[short,one]")


def test_a_job_of_a_sweep_that_scores_nothing_has_not_failed(monkeypatch):
    monkeypatch.setattr(JobRunner, "run", lambda *_: True)
    sweep = multirun("caption", ["images=photos", "decoder=vcd,pai", "out=sweep"])
    assert sweep.rows[1:] == [["decoder=vcd", "1"], ["decoder=pai", "1"]]
    assert "failed" not in str(sweep)


def test_the_best_trial_keeps_greedys_recall():
    def best(*points):
        return choose([Trial("x", 0, False, 9, *point, 50) if point else Trial("x", 0) for point in points], 0.97)

    assert best((50, 8), (49, 6), (30, 1)) == 1
    assert best((40, 1), (45, 9), None) == 1
    assert best((50, None), (50, 9)) == 1
    assert best(None, None) is None


def test_the_columns_follow_the_benchmarks_and_differences_are_named(arguments, coco, own_code, in_process, tmp_path):
    (tmp_path / "pope").mkdir()
    questions = write_pope(tmp_path / "pope", coco)
    rows = ["rows.Own=decoder=compared.Adding decoding.words=more", "rows.Brief=pope.max_new_tokens=2"]
    comparison = compare(*arguments(), "benchmarks=[pope,compared.Brevity]", *questions, "rows.Plain=", *rows)
    table = table_of(comparison)
    assert list(table) == ["Plain", "Own", "Brief"]
    assert all(row["pope/accuracy"] for row in table.values())
    assert float(table["Own"]["brevity/words change"]) == 2
    assert "Reply length ↓" in comparison.rows[0] and not [cell for cell in comparison.rows[0] if "CHAIR" in cell]
    assert "Words in a reply. Lower is better." in Page(comparison.folder).text
    assert "differ in POPE's token limit: 16 in Plain, Own; 2 in Brief." in str(comparison)


def test_a_rows_seed_keeps_the_photos_and_its_data_seed_is_marked(arguments, in_process):
    rows = ["rows.Plain=", "rows.Seed=seed=1", "rows.Other=data.seed=1", "rows.Asked='caption.prompt=Say more.'"]
    comparison = compare(*arguments(), *rows, "benchmarks=[chair]", "data.max_val=4", "tuning.images=0", "checker=null")
    assert [name for name, row in table_of(comparison).items() if row["chair photos marks"]] == ["Other"]
    assert all(part in str(comparison) for part in ("differ in data seed", "CHAIR's prompt", '"Say more." in Asked'))


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("rows.late=decoder=vcd decoding.alfa=1", r"The row late: Unknown setting decoding\.alfa"),
        ("rows.late=decoder=vcd unlearn.lr=1", r"The row late: unlearn\.lr does not apply"),
        ("rows.late=decoder=vcd out=elsewhere", "The row late: out applies to the whole comparison"),
        ("rows.late=decoder=vcd tuning.values=[1,2,x]", r"The row late: decoding\.alpha=x"),
        ("rows.late=decoder=vcd tuning.values=[1,2]", "same number of tuning.values.* late has 2"),
        ("rows.late=decoder=vcd tuning.key=unlearn.lr tuning.values=[1,2,3]", "must be a setting that applies"),
        ("unlearn.lr=1", r"unlearn\.lr does not apply"),
    ],
)
def test_a_mistake_is_named_before_any_row_runs(arguments, argument, message):
    with pytest.raises(UserError, match=message):
        compare(*arguments(), "rows.first=", argument, "out=table")
    assert not Path("table").exists()


def test_steering_and_head_ablation_are_rows_also_on_quantised_weights(arguments, in_process):
    rows = ["rows.Steer=method=steer tune.strength=8", "rows.Heads=method=ablate_heads tune.heads=4"]
    table = table_of(compare(*arguments(), "model.quantize=nf4", "benchmarks=[chair]", *rows, "out=table"))
    assert {"Steer", "Heads"} < set(table)
    for row in read_json(Path("table/rows.json"))[-2:]:
        assert open_trained(Path("table", row["folder"])).interventions()
