"""Each benchmark, from files in its real schema to scores; and those answers scored again without the model."""

import base64
import functools
import shutil
import zipfile
from pathlib import Path

import pytest

from lit_hallu.backbone.model import Backbone
from lit_hallu.benchmarks.captions import object_halbench
from lit_hallu.benchmarks.questions.mme import SUBTASKS
from lit_hallu.benchmarks.questions.popev2 import Popev2Benchmark
from lit_hallu.benchmarks.questions.rope import RopeBenchmark
from lit_hallu.benchmarks.suite import Suite
from lit_hallu.commands import evaluation
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Photo
from lit_hallu.data.pictures import Picture
from lit_hallu.data.published import pope, rope
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.files import read_records
from lit_hallu.fit import fit
from lit_hallu.messages import Reply
from lit_hallu.score import score
from tests import tiny_data
from tests.tiny_data import jpeg, write_lines, write_parquet


def write_pope(folder, coco):
    for sampler in pope.SAMPLERS:
        rows = [
            {
                "question_id": at + 1,
                "image": f"COCO_val2014_{at // 2 + 1:012d}.jpg",
                "text": f"Is there a {name} in the image?",
                "label": ("yes", "no")[at % 2],
            }
            for at, name in enumerate(["dog", sampler, "cat", "bus"])
        ]
        write_lines(folder / f"coco_pope_{sampler}.json", rows)
        for row in rows:
            shutil.copyfile(coco / "train2017" / row["image"][-16:], folder / row["image"])
    return [f"pope.source={folder}", f"pope.images={folder}"]


def write_halbench(folder, coco):
    rows = [
        {"image_id": n, "question": object_halbench.PROMPTS[n % 8], "image": base64.b64encode(jpeg(n)).decode()}
        for n in (3, 101)
    ]
    return [f"object_halbench.source={write_lines(folder / 'items.jsonl', rows)}", "object_halbench.lexicon=builtin"]


def write_mme_release(folder, coco):
    for at, subtask in enumerate(SUBTASKS):
        images, texts = (
            folder / subtask / name if at % 2 else folder / subtask for name in ("images", "questions_answers_YN")
        )
        for place in (images, texts):
            place.mkdir(parents=True, exist_ok=True)
        (images / "1.jpg").write_bytes(jpeg(at))
        (texts / "1.txt").write_text(
            "Is it a dog? Please answer yes or no.\tYes\nIs it a cat? Please answer yes or no.\tNo\n"
        )
    return [f"mme.source={folder}"]


def write_mme_table(folder, coco):
    rows = [
        {
            "question_id": f"{subtask}/1.png",
            "image": at,
            "question": f"Is it {label}?",
            "answer": label,
            "category": subtask,
        }
        for at, subtask in enumerate(SUBTASKS)
        for label in ("Yes", "No")
    ]
    return [f"mme.source={write_parquet(folder / 'test.parquet', rows, ['image'])}"]


def write_rope(folder, coco):
    """The validation split as a folder, and the training split as its archive, with its differently named folder."""
    for split, images in (("train", "images"), ("validation", "image")):
        (folder / split / images / "bbox").mkdir(parents=True)
        tiny_data.noise(0, (40, 40)).save(folder / split / images / "bbox/1.png")
        objects = [{"name": name} for name in ("Dog", "dog", "wine glass", "cat", "bus")]
        for file in rope.SUBSETS.values():
            write_lines(
                folder / split / file,
                [[{"folder": f"/{split}/image/bbox/1.jpg", "data_source": "COCO", "objects": objects}]],
            )
    shutil.make_archive(folder / "train", "zip", folder, "train")
    shutil.rmtree(folder / "train")
    (folder / "constant.py").write_text(
        'TRAIN_CLASSES = {"COCO": ["dog", "cat"]}\nVALIDATION_CLASSES = {"COCO": ["bus"]}\n'
    )
    (folder / "evaluation.py").write_text(
        'a = f"Name {obj_num} of {class_list}."\nb = "Of <50 classes>, name all.".replace("<50 classes>", c)\n'
    )
    return [f"rope.source={folder}", f"rope.code={folder}", "rope.max_new_tokens=3"]


def write_mmhal(folder, coco):
    row = {
        "question_topic": "outdoor",
        "image_content": ["Dog"],
        "question": "Who?",
        "gt_answer": "A dog.",
        "model_answer": "",
    }
    rows = [
        row | {"question_type": kind, "image_id": kind[:3], "image_src": f"https://photos.example/7/{kind}.jpg"}
        for kind in ("attribute", "counting")
    ]
    with zipfile.ZipFile(folder / "test_data.zip", "w") as archive:
        archive.write(write_lines(folder / "template", [rows]), "response_template.json")
        archive.writestr("../../../escaped", "")
        for at, row in enumerate(rows):
            archive.writestr(f"images/{row['question_type']}.jpg", jpeg(at))
    (folder / "prompt.txt").write_text("Rate {} {} {} {}")
    return [f"mmhal.source={folder / 'test_data.zip'}", f"mmhal.prompt={folder / 'prompt.txt'}"]


def rules(folder):
    content = {f"llava_bench_{kind}": {"role": "Assistant", "prompt": "Compare."} for kind in ("conv", "detail")}
    return f"llava_bench.rules={write_lines(folder / 'rules.json', [content])}"


def write_llava_bench(folder, coco):
    write_lines(
        folder / "questions.jsonl",
        [
            {"image": "1.jpg", "text": kind, "category": kind, "question_id": n}
            for n, kind in enumerate(("conv", "detail"))
        ],
    )
    write_lines(folder / "context.jsonl", [{"id": "1", "image": "1.jpg", "caption": "A dog."}])
    write_lines(folder / "answers_gpt4.jsonl", [{"question_id": n, "text": "A dog."} for n in (1, 0)])
    (folder / "images").mkdir()
    (folder / "images/1.jpg").write_bytes(jpeg(1))
    return [f"llava_bench.source={folder}", rules(folder)]


def write_llava_table(folder, coco):
    rows = [
        {
            "question_id": n,
            "question": "What?",
            "image": n,
            "gpt_answer": "A dog.",
            "caption": "A dog.",
            "category": "conv",
        }
        for n in (0, 1)
    ]
    return [f"llava_bench.source={write_parquet(folder / 'train.parquet', rows, ['image'])}", rules(folder)]


CASES = [
    ("chair", lambda *_: [], "chair_i", 7),
    (
        "popev2",
        lambda folder, _: [f"popev2.source={tiny_data.write_popev2(folder / 'test.parquet', [1, 2])}"],
        "auroc",
        4,
    ),
    ("pope", write_pope, "popular/accuracy", 12),
    ("object_halbench", lambda *_: [], "mention_rate", 7),
    ("object_halbench", write_halbench, "response_rate", 2),
    ("mme", write_mme_release, "perception", 28),
    ("mme", write_mme_table, "cognition", 28),
    ("rope", write_rope, "train/baaaa/teacher", 40),
    ("mmhal", write_mmhal, "score", 2),
    ("llava_bench", write_llava_bench, "score", 2),
    ("llava_bench", write_llava_table, "score", 2),
]


@pytest.fixture
def judge(endpoint):
    endpoint.reply = staticmethod(lambda text: "8 6\nRating: 4\nAccuracy: 3 4\nRelevancy: 5 6")
    return [f"judge.url={endpoint.url}", "judge.name=j"]


@pytest.mark.parametrize(("name", "write", "key", "items"), CASES)
def test_a_benchmark_runs_and_its_answers_score_the_same_again(
    name, write, key, items, arguments, coco, judge, tmp_path
):
    (tmp_path / "files").mkdir()
    files, judge = write(tmp_path / "files", coco), judge * (name in ("mmhal", "llava_bench"))
    results = evaluate(*arguments(), *files, *judge, f"benchmarks={name}")
    assert results.metrics[f"{name}/{key}"]["value"] is not None
    assert len(read_records(results.folder / f"answers/{name}.jsonl")) == items
    references = [f"references={coco}"] * (name in ("chair", "object_halbench"))
    again = score(*files, *judge, *references, "cache=cache", f"benchmark={name}", f"answers={results.folder}")
    assert again.metrics == results.metrics
    assert all(path.with_name("images").is_dir() for path in tmp_path.rglob("escaped"))


def test_a_missing_judge_stops_the_run_before_generation_and_can_come_later(arguments, coco, judge, passes, tmp_path):
    files = [*write_mmhal(tmp_path, coco), "cache=cache"]
    command = [*arguments(), *files]
    with pytest.raises(UserError, match="needs a judge"):
        evaluate(*command, "benchmarks=[chair,mmhal]")
    assert passes["read"] == 0
    saved = evaluate(*command, "benchmarks=[mmhal,judged]", "decoder=sample", "judge.later=true")
    assert saved.metrics == {}
    assert score(*files, *judge, "benchmark=mmhal", f"answers={saved.folder}").metrics["mmhal/score"]["value"] == 4
    files = ["cache=cache", f"answers={saved.folder}", f"baseline={saved.folder / 'answers/judged.baseline.jsonl'}"]
    later, at_once = (
        score(*judge, "benchmark=judged", *files),
        evaluate(*arguments(), *judge, "benchmarks=judged", "decoder=sample"),
    )
    assert later.metrics == at_once.metrics
    assert later.metrics["judged/accuracy"]["value"] == 3.5


def test_popes_samplers():
    """A cup comes with dogs; a bus is the most frequent class that is absent from the first photo."""
    classes = [
        ("dog", "cat", "bed", "tv"),
        ("dog", "cup", "car"),
        ("bus", "kite", "car"),
        ("bus", "vase", "tie"),
        ("bus", "oven", "sink"),
    ]
    photos = [Photo(n, Picture(Path("1.jpg")), dict.fromkeys(names, ()), ()) for n, names in enumerate(classes)]
    asked = {sampler: pope.build_questions(photos, sampler, 0) for sampler in pope.SAMPLERS}
    words = {sampler: [question.text.split()[3] for question in found[:6]] for sampler, found in asked.items()}
    assert words["popular"] == ["dog", "bus", "cat", "car", "bed", "cup"]
    assert words["adversarial"][:2] == ["dog", "cup"]
    assert asked["random"] != pope.build_questions(photos, "random", 1)
    for found in asked.values():
        assert len({(question.image_id, question.text) for question in found}) == 30
        assert all((question.text.split()[3] in classes[question.image_id]) == question.label for question in found)


def test_ropes_modes(coco, tmp_path):
    class Model:
        def generate(self, prompts, *_):
            asked.extend(prompt.text for prompt in prompts)
            return [
                Reply("Dog." if p.text.startswith("Name") else "obj1: dog, obj2: cat, obj3: wine glass", False)
                for p in prompts
            ]

    write_rope(tmp_path, coco)
    asked, benchmark = [], RopeBenchmark(str(tmp_path), str(tmp_path), ["train"])
    scores = benchmark.load(Dataset(coco, cache="cache")).run(Model()).values()
    assert [scores[f"train/wild/{mode}"] for mode in benchmark.modes] == [40, 40, 40, 40]
    assert (scores["object_1"], scores["object_2"], scores["unparsed"]) == pytest.approx((100, 25, 30))
    whole = "Of dog, cat, name all."
    assert {
        whole,
        "Name 5 of dog, cat.",
        f"{whole} obj1: dog, obj2: cat, obj3:",
        f"{whole} obj1: dog, obj2: dog, obj3:",
    } <= set(asked)


def test_fit_does_not_train_on_another_benchmarks_images(arguments, coco, tmp_path):
    results = fit(*arguments(), *write_pope(tmp_path, coco), "benchmarks=pope", "trainer.max_epochs=1")
    assert {row["image_id"] for row in read_records(results.folder / "mined.jsonl")} <= set(range(3, 14))


def test_answers_are_written_as_they_come_and_a_stopped_run_resumes(arguments, tmp_path, monkeypatch, passes):
    monkeypatch.setattr(evaluation, "Suite", functools.partial(Suite, chunk=4))
    command = [*arguments(), "benchmarks=chair", "model.batch_size=1"]
    expected, generate, calls = evaluate(*command, "cache=other"), Backbone.generate, iter([1, 0])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Backbone, "generate", lambda *given: 1 / next(calls) and generate(*given))
        evaluate(*command, "out=run")
    assert len(read_records(tmp_path / "run/answers/chair.baseline.partial")) == 4
    passes.update(encode=0)
    assert evaluate(*command, "out=run").metrics == expected.metrics
    assert passes["encode"] == 3
    assert [path.name for path in (tmp_path / "run/answers").iterdir()] == ["chair.jsonl"]


def test_popev2_reads_what_is_said_of_the_object_that_it_asked_for(coco):
    benchmark = Popev2Benchmark().load(Dataset(coco, cache="cache"))
    texts = [
        f"There is a rug. There is {'a' if item.facts['label'] == 'yes' else 'no'} {item.facts['target']}."
        for item in benchmark.items
    ]
    assert benchmark.score([Reply(text, False) for text in texts]).values()["accuracy"] == 100
