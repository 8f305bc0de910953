import csv
from html.parser import HTMLParser

import pytest

from lit_hallu.caption import caption
from lit_hallu.compare import compare
from lit_hallu.errors import UserError
from lit_hallu.files import read_records
from lit_hallu.fit import fit
from lit_hallu.reporting.comparison import Comparison
from lit_hallu.reporting.glossary import Glossary
from lit_hallu.reporting.tables.table import Cell, Column, Table
from lit_hallu.score import score
from tests.tiny_data import write_lines


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def scored(tmp_path, out, false_until, *more, images=40, extra=""):
    rows = [{"image_id": n, "caption": f"A dog{' and a cat' * (n < false_until)}.{extra}"} for n in range(images)]
    write_lines(tmp_path / "map.json", [{n: ["dog"] for n in range(images)}])
    return score(
        "benchmark=chair",
        f"answers={write_lines(tmp_path / f'{false_until}.jsonl', rows)}",
        "references=map.json",
        f"out={out}",
        *more,
    )


def test_a_fit_report_is_one_offline_file_with_all_its_parts(arguments):
    results = fit(*arguments(), "unlearn.lr=0.03")
    page = Page(results.folder)
    assert all(found["src"].startswith("data:image/") for tag, found in page.tags if "src" in found)
    assert not [tag for tag, found in page.tags if tag in ("script", "link") or "href" in found]
    assert all(part in page.text for part in ("Threshold only", "Training", "most hallucinated", "After"))
    assert page.text.split()[0] == "Obliviate"
    assert {"train/loss", "train/forget_loss", "guard/passed"} <= {
        row["tag"] for row in read_csv(results.folder / "training.csv")
    }
    before, after = (read_records(results.folder / f"answers/popev2{suffix}.jsonl") for suffix in (".baseline", ""))
    flipped = {one["image_id"] for one, other in zip(before, after, strict=True) if one["parsed"] != other["parsed"]}
    assert flipped
    assert f"changed in {len(flipped)} pairs" in page.text
    assert all(row["answer"] in page.text for row in read_records(results.folder / "answers/chair.jsonl"))


def test_model_output_stays_text(tmp_path, arguments, pictures):
    attack = " <script>alert(1)</script> </div><img src=x onerror=alert(1)> {{ 7 * 7 }} &amp;"
    page = Page(scored(tmp_path, "run", 1, extra=attack).folder)
    assert f"A dog and a cat.{attack}" in page.text
    assert not {"script", "img"} & {tag for tag, _ in page.tags}
    assert [found["class"] for tag, found in page.tags if tag == "mark"][2:4] == ["true", "false"]

    (tmp_path / "<b>.png").write_bytes(pictures[0].path.read_bytes())
    captions = caption(
        *(each for each in arguments() if "data.root" not in each), "images=<b>.png", "decoder=filter_aggregate"
    )
    assert all(text in Page(captions.folder).text for text in ("<b>.png", next(iter(captions))[1].text, "Candidate 3"))


def test_a_file_name_that_is_not_utf8_does_not_cost_a_page_or_a_table(tmp_path):
    name = b"caf\xe9".decode(errors="surrogateescape")
    Comparison(tmp_path, Table([name], [Column("Photos", [Cell(1)], "d")])).write(Glossary(), {}, title=name)
    assert all("udce9" in (tmp_path / file).read_text("utf-8") for file in ("report.html", "table.md", "table.csv"))


def test_a_report_opens_with_what_was_run_and_defines_its_scores(tmp_path):
    scored(tmp_path, "plain", 30)
    results = scored(tmp_path, "paired", 10, "baseline=30.jsonl")
    text = Page(results.folder).text
    opening = ["10.jsonl", "30.jsonl", "CHAIR, on 40 photos: CHAIR_I went from 42.9 to 20.0 (better)", "CHAIR_I ↓"]
    places = [text.index(part) for part in [*opening, "CHAIR sees only the classes of the word list", "All scores"]]
    assert places == sorted(places)
    assert "gives no definition" not in text
    assert str(results).endswith(f"Run folder: {results.folder}\nReport: {results.folder / 'report.html'}")
    rows = {row["Score"]: row for row in read_csv(results.folder / "scores.csv")}
    assert rows.keys() == results.metrics.keys()
    assert float(rows["chair/chair_s"]["Change low"]) == results.change["chair/chair_s"]["low"]


def test_one_photo_gives_no_interval(tmp_path):
    scored(tmp_path, "plain", 1, images=1)
    results = scored(tmp_path, "one", 0, "baseline=1.jsonl", images=1)
    page = Page(results.folder)
    assert not [tag for tag, found in page.tags if found.get("class") == "bounds"]
    assert "on 1 photo:" in page.text and "too few photos to tell" in page.text
    assert "[" not in "".join(row[3] for row in compare("runs=[plain,one]").rows)


def test_a_change_is_put_in_plain_words_and_compare_pairs_as_one_run_does(tmp_path):
    runs = [scored(tmp_path, out, false) for out, false in (("plain", 30), ("a|b_1 & 100%", 10), ("slight", 29))]
    paired = scored(tmp_path, "paired", 29, "baseline=30.jsonl")
    assert "within noise" in Page(paired.folder).text

    comparison = compare(f"runs=[plain,'{runs[1].folder}',slight]")
    at = comparison.rows[0].index("CHAIR_S ↓")
    (_, none), (_, big), (score, small) = (row[at : at + 2] for row in comparison.rows[1:])
    change = paired.change["chair/chair_s"]
    assert (none, score, small) == ("", "72.5", f"-2.5 [{change['low']:+.1f}, {change['high']:+.1f}]")
    assert big.startswith("-50.0* [")
    assert r"| a\|b_1 & 100% |" in (comparison.folder / "table.md").read_text()
    assert "| **25.0** |" in (comparison.folder / "table.md").read_text()
    assert r"a$|$b\_1 \& 100\%" in (comparison.folder / "table.tex").read_text()
    assert "is better for a|b_1 & 100% (" in Page(comparison.folder).text
    assert (comparison.folder / "tradeoff.pdf").read_bytes().startswith(b"%PDF")


def test_a_run_is_added_to_a_table(tmp_path):
    for out, false in (("plain", 30), ("second", 10), ("third", 20)):
        scored(tmp_path, out, false)
    compare("runs=[plain,second]", "names=[Greedy,'=1+1']", "out=table")
    assert [row["Run"] for row in read_csv(tmp_path / "table" / "table.csv")] == ["Greedy", "'=1+1"]
    for _ in range(2):
        assert [row[0] for row in compare("runs=[table,third]", "out=table").rows[1:]] == ["Greedy", "=1+1", "third"]


def test_the_table_names_a_setting_that_differs(tmp_path):
    scored(tmp_path, "plain", 30)
    scored(tmp_path, "same", 20)
    assert "differ in" not in str(compare("runs=[plain,same]"))
    (tmp_path / "words.txt").write_text("dog, puppy\ncat\n")
    scored(tmp_path, "other", 10, "lexicon=words.txt")
    assert "differ in word list: builtin in plain, same; words.txt in other" in str(compare("runs=[plain,same,other]"))
    with pytest.raises(UserError, match="jobs does not apply"):
        compare("runs=[plain,same]", "jobs=2")


def test_runs_on_different_items_are_not_paired(tmp_path):
    scored(tmp_path, "forty", 30)
    with pytest.raises(UserError, match="different items"):
        scored(tmp_path, "mixed", 20, "baseline=30.jsonl", images=41)
    scored(tmp_path, "more", 20, images=41)
    with pytest.raises(UserError, match="forty and more cannot be paired"):
        compare("runs=[forty,more]")
    with pytest.raises(UserError, match="not a finished run"):
        compare("runs=[forty,absent]")
