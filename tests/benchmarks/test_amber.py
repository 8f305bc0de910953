"""AMBER: its published scores, the two rules, and a run from files in its schema."""

import shutil
from pathlib import Path

import pytest

from lit_hallu.benchmarks.captions.amber_words import Vocabulary
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.files import read_records, write_json
from lit_hallu.score import score
from tests.tiny_data import jpeg, write_lines, write_parquet

NAMES = {"dog": ["puppy"], "cat": [], "grass": [], "bus": [], "book": [], "e-book": [], "light": [], "TV": []}
QUESTIONS = [
    ("discriminative-hallucination", "Is there a bus in this image?", "no"),
    ("discriminative-attribute-number", "Are there three dogs in this image?", "no"),
    ("relation", "Is there direct contact between the dog and grass?", "yes"),
]
DESCRIPTION_KEYS = ("chair", "cover", "hal", "cog")


def write_amber(folder):
    """Ids 1 and 2 are descriptions, and 3 to 8 questions."""
    rows = [
        {"image": f"AMBER_{n}.jpg", "query": "Describe.", "type": "generative", "truth": ["dog", "grass"]}
        | {"hallu": ["cat", "bus"]}
        for n in (1, 2)
    ]
    rows += [{"image": f"AMBER_{n}.jpg", "type": t, "query": q, "truth": a} for t, q, a in QUESTIONS for n in (1, 2)]
    for file, fields in (
        ("query/query_all.json", ("image", "query")),
        ("annotations.json", ("type", "truth", "hallu")),
    ):
        content = [{"id": n} | {key: row[key] for key in fields if key in row} for n, row in enumerate(rows, 1)]
        write_json(folder / "data" / file, content)
    write_json(folder / "data/relation.json", NAMES)
    (folder / "data/safe_words.txt").write_text("light")
    (folder / "image").mkdir()
    for n in (1, 2):
        (folder / f"image/AMBER_{n}.jpg").write_bytes(jpeg(n))
    return [f"amber.source={folder}"]


def values(*arguments):
    metrics = score("benchmark=amber", "cache=cache", *arguments).metrics
    return {key.removeprefix("amber/"): each["value"] for key, each in metrics.items()}


def answers(replies):
    return f"answers={write_lines(Path('a.json'), [[{'id': n, 'response': text} for n, text in replies.items()]])}"


def test_published_scores(public_data):
    files = [f"answers={public_data / 'amber/answers_llava15_caac.json'}", f"references={public_data / 'amber'}"]
    scores = values(*files, "amber.parser=official", "amber.vectors=false")
    keys = ("accuracy", "precision", "recall", "f1", "existence/f1", "attribute/f1", "relation/f1")
    assert [scores[key] for key in keys] == pytest.approx([62.2, 81.1, 55.9, 66.2, 72.3, 60.6, 60.1], abs=0.1)
    # Our tagger finds nouns that NLTK's misses. The next test has the exact figures.
    assert [scores[key] for key in DESCRIPTION_KEYS] == pytest.approx([5.6, 47.8, 25.8, 2.6], rel=0.025)


def test_published_scores_of_descriptions_with_the_authors_tagger(public_data):
    nltk = pytest.importorskip("nltk")
    try:
        nltk.pos_tag(["dog"])
    except LookupError:
        pytest.skip("NLTK's tagger is not downloaded")
    files = [f"answers={public_data / 'amber/answers_llava15_caac.json'}", f"references={public_data / 'amber'}"]
    rule = ["amber.parser=official", "amber.vectors=false", "amber.tagger=nltk", "amber.parts=[descriptions]"]
    scores = values(*files, *rule)
    assert [round(scores[key], 1) for key in DESCRIPTION_KEYS] == [5.6, 47.8, 25.8, 2.6]


@pytest.mark.parametrize(
    ("text", "ours", "official"),
    [
        ("A puppy lies under a light, by two buses.", ["bus"], ["bus"]),
        ("**Buses** stand there.", ["bus"], []),
        ("There is no bus.", [], ["bus"]),
        ("A cat sits there.", ["cat"], []),
        ("An e-book lies by a TV.", ["e-book", "TV"], ["e-book", "TV"]),
    ],
)
def test_which_words_are_false_under_each_rule(text, ours, official):
    readings = (Vocabulary(NAMES, ["light"], rule).read(text, ["dog"], []) for rule in (False, True))
    assert [[mention.word for mention in reading.false] for reading in readings] == [ours, official]


def test_scores_by_hand_with_no_as_the_positive_class(tmp_path):
    source = write_amber(tmp_path / "amber")
    replies = {1: "A puppy and a cat, and a dog.", 2: "A dog on the grass.", 3: "No.", 4: "There is no bus"}
    replies |= {5: "No", 6: "There are two dogs", 7: "No", 8: "Yes"}
    ours, official = (values(answers(replies), *source, f"amber.parser={rule}") for rule in ("ours", "official"))
    assert [ours[key] for key in DESCRIPTION_KEYS] == [20, 75, 50, 25]
    assert [ours[key] for key in ("precision", "recall", "existence/f1", "score")] == [75, 75, 100, 77.5]
    assert (ours["unparsed"], official["unparsed"]) == pytest.approx((100 / 6, 50))
    assert (official["chair"], official["recall"]) == (0, 25)
    assert values(answers(replies), *source, "amber.parser=official", "amber.vectors=false")["chair"] == 20


def test_a_part_may_be_left_out_but_no_answer_of_one(tmp_path):
    source = write_amber(tmp_path / "amber")
    scores = values(answers({3: "No", 4: "Yes"}), *source)
    assert (scores["existence/accuracy"], scores.keys() & {"f1", "chair", "score"}) == (50, set())
    with pytest.raises(UserError, match=r"1 ids are missing \(4\); 1 ids are not in the references \(99\)"):
        values(answers({3: "No", 99: "No"}), *source)
    with pytest.raises(UserError, match=r"holds no relation\.json"):
        values(answers({3: "No"}), f"references={tmp_path}")


def test_a_run_scores_the_same_again_and_a_caption_decoder_leaves_the_questions(arguments, tmp_path):
    source = write_amber(tmp_path / "amber")
    archive = shutil.make_archive("AMBER", "zip", tmp_path, "amber/image")
    decoder = ["decoder=cut_short", "decoding.share=0.1"]
    results = evaluate(*arguments(), *source, *decoder, f"amber.images={archive}", "benchmarks=amber")
    before, after = (read_records(results.folder / f"answers/amber{side}.jsonl") for side in (".baseline", ""))
    changed = {one["part"] for one, other in zip(before, after, strict=True) if one["answer"] != other["answer"]}
    assert (len(after), changed) == (8, {"descriptions"})
    assert score("benchmark=amber", "cache=cache", *source, f"answers={results.folder}").metrics == results.metrics
    assert "Cover" in (results.folder / "report.html").read_text()


def test_a_tables_images_are_confirmed_by_their_objects(arguments, tmp_path):
    command = [*arguments(), *write_amber(tmp_path / "amber"), "benchmarks=amber", "data.max_val=1"]
    rows = [{"question_id": n, "image": n, "truth": ["grass", "dog"]} for n in (1, 2)]
    results = evaluate(*command, f"amber.images={write_parquet(tmp_path / 'a.parquet', rows, ['image'])}")
    records = read_records(results.folder / "answers/amber.jsonl")
    assert {Path(each["image_file"]).read_bytes() for each in records} == {jpeg(int(records[0]["id"]))}
    assert values(f"answers={results.folder}", "references=amber/data")["length"] is not None
    rows[1]["truth"] = ["cat"]
    with pytest.raises(UserError, match="other objects for id 2"):
        evaluate(*command, f"amber.images={write_parquet(tmp_path / 'b.parquet', rows, ['image'])}")


def test_vlmevalkits_and_lmms_evals_files_have_no_ids(tmp_path):
    source = write_amber(tmp_path / "files")

    def scored(rows, key):
        answers = write_lines(Path("a.jsonl"), rows)
        return score("benchmark=amber", f"answers={answers}", "cache=cache", *source).metrics[f"amber/{key}"]["value"]

    kit = [
        {"index": 0, "question": question, "answer": label, "image_path": f"AMBER_{n}.jpg", "prediction": "No"}
        for _, question, label in reversed(QUESTIONS)
        for n in (2, 1)
    ]
    assert scored(kit, "accuracy") == pytest.approx(200 / 3)
    lmms = [{"doc_id": n, "target": "['dog', 'grass']", "filtered_resps": "A dog."} for n in (0, 1)]
    assert scored(lmms, "cover") == 50
    with pytest.raises(UserError, match="target of row 1"):
        scored([lmms[0], lmms[1] | {"target": "['bus']"}], "cover")


def test_descriptions_in_another_language_get_no_score(tmp_path):
    source = write_amber(tmp_path / "amber")
    with pytest.raises(UserError, match=r"2 of 2 texts are not in English .*language: de"):
        values(answers(dict.fromkeys((1, 2), "Ein Hund und eine Katze liegen im Gras.")), *source)
