"""What a report gives away to those who get it."""

from lit_hallu.evaluate import evaluate
from lit_hallu.reporting.report import write_page


def test_a_runs_report_names_no_local_folder(arguments, tmp_path_factory):
    report = evaluate(*arguments(), "benchmarks=[chair]", "data.max_val=2", "out=run").folder / "report.html"
    assert str(tmp_path_factory.getbasetemp()) not in report.read_text()
    assert "…/café, [coco]" in report.read_text()


def test_paths_are_shortened_and_other_text_stays(tmp_path):
    (folder := tmp_path / "Ann's <photos>").mkdir()
    texts = [f"In {folder}/a.jpg and ({tmp_path}/b)", "yes / no, and/or /nowhere/c, http://host/tmp/v1"]
    write_page(tmp_path / "page.html", "page.html", title="", facts=dict(enumerate(texts)))
    page = (tmp_path / "page.html").read_text()
    assert "<dd>In …/a.jpg and (…/b)</dd>" in page and f"<dd>{texts[1]}</dd>" in page
