"""RePOPE: its published scores, and answers to POPE in each form that they come in."""

from pathlib import Path

import pytest

from lit_hallu.benchmarks.questions.repope import RepopeBenchmark
from lit_hallu.data.dataset import Dataset
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.files import read_records
from lit_hallu.score import score
from tests.benchmarks.test_benchmarks import write_pope
from tests.tiny_data import write_lines

PUBLISHED = {"popular": (2727, 91.79, 90.24), "adversarial": (2684, 90.35, 88.89)}


def rescore(*arguments):
    return score("benchmark=repope", "cache=cache", *arguments)


def assert_published(results, samplers=PUBLISHED):
    records = results.after["repope"].answers
    for sampler in samplers:
        scores = (round(results.metrics[f"repope/{sampler}/{key}"]["value"], 2) for key in ("accuracy", "f1"))
        assert (sum(each["sampler"] == sampler for each in records), *scores) == PUBLISHED[sampler]


@pytest.fixture
def answered(public_data):
    """POPE's questions, each with LLaVA-1.5-13B's reply."""

    def rows(sampler):
        replies = read_records(public_data / f"repope/answers_llava-v1.5-13b_{sampler}.jsonl")
        questions = read_records(public_data / f"pope/coco_pope_{sampler}.json")
        return [question | {"reply": reply["text"]} for question, reply in zip(questions, replies, strict=True)]

    return rows


@pytest.mark.parametrize("sampler", PUBLISHED)
def test_published_scores(sampler, public_data):
    folder = public_data / "repope"
    answers = f"answers={folder / f'answers_llava-v1.5-13b_{sampler}.jsonl'}"
    assert_published(rescore(answers, f"references={folder}"), [sampler])


def test_llavas_answers_to_the_older_edition(public_data):
    folder = public_data / "pope/older_edition"
    command = [f"answers={folder / 'answers_llava-v1.5-13b.jsonl'}", f"repope.source={public_data / 'repope'}"]
    assert_published(results := rescore(*command, f"references={folder}"))
    assert any("87 of RePOPE's 8,185 questions were not asked" in note for note in results.notes)
    with pytest.raises(UserError, match="give those as references="):
        rescore(*command)


def test_lmms_evals_one_file_is_split_by_its_questions_and_its_labels_are_not_used(answered, public_data):
    rows = [
        {"doc_id": n, "input": f"{row['text']}\nOne word.", "target": row["label"], "filtered_resps": [row["reply"]]}
        | {"pope_accuracy": {"question_id": str(row["question_id"])}}
        for n, row in enumerate([*answered("adversarial"), *answered("popular")])
    ]
    write_lines(Path("logs/0_samples_pope.jsonl"), rows)
    assert_published(rescore("answers=logs", f"references={public_data / 'repope'}"))


def test_answers_without_ids_must_be_in_order_or_name_their_images(answered, public_data):
    rows = [{"question": row["text"], "answer": row["reply"], "image": row["image"]} for row in answered("popular")]
    bare = [{key: row[key] for key in ("question", "answer")} for row in rows]

    def run(rows):
        return rescore(f"answers={write_lines(Path('popular.jsonl'), rows)}", f"references={public_data / 'repope'}")

    assert_published(run(rows[::-1]), ["popular"])
    assert_published(run(bare), ["popular"])
    with pytest.raises(UserError, match="but RePOPE asks"):
        run(bare[::-1])
    with pytest.raises(UserError, match=r"1 ids are missing \(popular/1\)"):
        run(rows[1:])


def write_repope(folder):
    """Each sampler's first label is corrected, and its last question dropped."""
    for path in list(folder.glob("coco_pope_*.json")):
        first, *others, _ = read_records(path)
        write_lines(path.with_name(path.name.replace("pope", "repope")), [first | {"label": "no"}, *others])
    return f"repope.source={folder}"


@pytest.mark.parametrize("images", [1, 2])
def test_a_finished_pope_run_scores_as_a_run_of_repope(images, arguments, coco, passes, tmp_path):
    (folder := tmp_path / "files").mkdir()
    command = [*arguments(), f"data.max_val={images}"]
    finished = evaluate(*command, *write_pope(folder, coco), "benchmarks=pope")
    source, before = write_repope(folder), dict(passes)
    asked = evaluate(*command, source, f"repope.images={folder}", "benchmarks=repope")
    assert passes == before
    assert rescore(f"answers={finished.folder}", source).metrics == asked.metrics
    assert rescore(f"answers={asked.folder}").metrics == asked.metrics
    labels = {"1": "no", "2": "no", "3": "yes"}
    assert all(each["label"] == labels[each["id"][-1]] for each in asked.after["repope"].answers)


def test_built_questions_and_popes_own_labels_are_refused(arguments, public_data):
    photos = [f"data.root={public_data / 'coco'}", "data.train=train", "data.val=val", "data.max_val=4"]
    built = evaluate(*arguments(), *photos, "benchmarks=pope")
    with pytest.raises(UserError, match=r"pope\.source=official"):
        rescore(f"answers={built.folder}", f"references={public_data / 'repope'}")
    with pytest.raises(UserError, match=r"no file like coco_repope_random\.json"):
        rescore(f"answers={built.folder}", f"repope.source={public_data / 'pope/coco_pope_random.json'}")


def test_its_photos_are_kept_out_of_training(coco, tmp_path):
    write_pope(tmp_path, coco)
    write_repope(tmp_path)
    data = Dataset(root=coco, cache=tmp_path / "cache")
    RepopeBenchmark(source=str(tmp_path), images=str(tmp_path)).load(data)
    assert {photo.id for photo in data.train_photos} & {1, 2, 3} == {3}
