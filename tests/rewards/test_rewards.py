"""The reward and the preference pairs, alone and in TRL's own trainers."""

import copy
from pathlib import Path

import pytest
import torch
import transformers as tf
from datasets import Dataset, load_dataset
from PIL import Image

from lit_hallu import VLM, Reward
from lit_hallu.check import check
from lit_hallu.errors import UserError
from lit_hallu.files import read_records, write_records
from tests.checking.test_check_command import CALLS, KNOWING, TRUE, WRONG, Knowing, command  # noqa: F401
from tests.tiny_data import noise

# ruff: noqa: F811

TRAINING = {
    "max_steps": 1,
    "learning_rate": 1e-2,
    "use_cpu": True,
    "bf16": False,
    "report_to": [],
    "save_strategy": "no",
}
TRAINING |= {"logging_steps": 1}


@pytest.fixture
def vlm(tiny, tmp_path):
    return VLM.from_pretrained(tiny("llava"), cache=tmp_path / "cache", dtype="float32", device="cpu")


@pytest.fixture
def rewards(vlm, pictures):
    def of(*texts, prompt="Describe the image."):
        columns = {"prompts": [prompt] * len(texts), "image": [pictures[0].path] * len(texts)}
        return Reward(vlm, Knowing())(completions=texts, **columns)

    return of


@pytest.mark.parametrize(
    "worse",
    [
        "",
        "It is a nice picture, and there are some things in it.",
        "A dog.",
        f"{TRUE} {TRUE}",
        "A brown dog is on a bench on a bench on a bench on a bench",
        f"{TRUE} There is no cat. There is no zebra.",
        "There is no cat. There is no zebra. There are no seven cats. There is no green bus.",
        f"{TRUE} It is hard to say more about it, all in all.",
        "Ein brauner Hund liegt auf einer Bank und schaut in die Ferne.",
        f"<think>{TRUE} It has a red collar.</think>",
        f"{TRUE} A cat is flying.",
        "A green dog is on a bench.",
        "A brown dog is on a bench. There is no bench.",
    ],
)
def test_an_accurate_reply_wins(rewards, worse):
    accurate, other = rewards(TRUE, worse)
    assert -1 <= other < accurate < 1


def test_each_true_claim_pays_each_false_one_costs_and_silence_is_no_way_out(rewards):
    ranked = rewards(
        "", "A green cat and a zebra.", "A cat.", "A dog and a cat.", "A dog.", TRUE, f"{TRUE} A man is sitting."
    )
    assert ranked == sorted(set(ranked)) and ranked[2] < 0 < ranked[4]


@pytest.mark.parametrize(
    ("question", "right", "wrong"),
    [
        ("How many bears are there?", "Two.", "Seven."),
        ("How many bears are there?", "There are two bears.", "There are seven bears. The bears are brown and large."),
        ("How many bears are there?", "Two.", f"{TRUE} A tall man is sitting next to a red bus."),
        ("Is there a cat in the image?", "No.", "Yes."),
        ("Is there a cat in the image?", "There is no cat.", f"Yes. {TRUE}"),
        ("Is there a dog in the image?", "Yes.", "No."),
    ],
)
def test_the_prompt_is_the_question(rewards, question, right, wrong):
    won, lost = rewards(right, wrong, prompt=question)
    assert won > 0 > lost


def test_every_form_of_trls_columns_gives_the_same_reward(vlm, pictures, rewards):
    CALLS.clear()
    reward, photo, question = Reward(vlm, Knowing()), Image.open(pictures[0].path), "How many bears are there?"
    asked = [{"role": "user", "content": [{"type": "image", "image": photo}, {"type": "text", "text": question}]}]
    replies = [[{"role": "assistant", "content": text}] for text in ("Two.", [{"type": "text", "text": "Seven."}])]
    stored = {"bytes": pictures[0].path.read_bytes(), "path": None}
    given = [
        reward(prompts=[asked] * 2, completions=replies, completion_ids=[[1], [2]], **column)
        for column in ({"image": [photo, stored]}, {"images": [[photo], [str(pictures[0].path)]]})
    ]
    assert [name for name, _ in CALLS].count("calibrated") == 1
    assert given == [rewards("Two.", "Seven.", prompt=question)] * 2
    assert reward(completions=[TRUE] * 3, images=[[], [photo, photo], [photo]]) == [None, None, *rewards(TRUE)]
    with pytest.raises(UserError, match="column image or images"):
        reward(completions=[TRUE], picture=[photo])


def test_a_long_run_does_not_grow_the_cache_beyond_its_limit(vlm):
    def size():
        return sum(path.stat().st_size for path in vlm.cache.rglob("*") if path.is_file())

    vlm.caption(noise(99, (32, 32)), max_new_tokens=2)
    before, reward, sizes = size(), Reward(vlm, "question", max_cache_gb=3e-5), []
    for step in range(8):
        assert reward(completions=[TRUE], image=[noise(step, (32, 32))])[0] > -1
        sizes.append(size() - before)
    assert 0 < sizes[0] <= sizes[5] == sizes[-1] <= 3e4


def trained_by(trainer_class, folder, dataset, **options):
    """Takes one step, checks that it changed the model, and returns what was logged."""
    model, processor = tf.AutoModelForImageTextToText.from_pretrained(folder), tf.AutoProcessor.from_pretrained(folder)
    before = copy.deepcopy(model.state_dict())
    trainer = trainer_class(model, train_dataset=dataset, processing_class=processor, **options)
    trainer.train()
    assert not all(torch.equal(before[name], value) for name, value in model.state_dict().items())
    return trainer.state.log_history[0]


def test_grpo_takes_a_step(vlm, tiny):
    trl = pytest.importorskip("trl")
    prompt = [{"role": "user", "content": "Describe the image."}]
    dataset = Dataset.from_list([{"prompt": prompt, "image": noise(at, (32, 32))} for at in range(2)])
    config = trl.GRPOConfig(
        "out", per_device_train_batch_size=8, num_generations=4, max_completion_length=24, **TRAINING
    )
    logged = trained_by(trl.GRPOTrainer, tiny("llava"), dataset, reward_funcs=[Reward(vlm, "question")], args=config)
    assert logged["rewards/Reward/std"] > 0 and logged["grad_norm"] > 0 and logged["claims/per_reply"] > 0


def test_dpo_takes_a_step_on_the_pairs_from_python_and_from_check(vlm, tiny, command):
    trl = pytest.importorskip("trl")
    texts = {
        "0.png": [WRONG, "A dog.", TRUE],
        "1.png": [WRONG],
        "2.png": [TRUE],
        "3.png": ["A cat."],
        "4.png": [TRUE] * 2,
    }
    rows = [{"image": name, "caption": own[at]} for at in range(3) for name, own in texts.items() if at < len(own)]
    write_records(Path("rows.jsonl"), rows)
    assert "2 preference pairs" in str(check(*command, "answers=rows.jsonl", KNOWING, "pairs=true"))
    images = [Image.open("photos/0.png"), *(f"photos/{name}" for name in list(texts)[1:])]
    from_python = Reward(vlm, Knowing()).pairs(images, [own if len(own) > 1 else own[0] for own in texts.values()])
    for pairs in (read_records(Path("run/pairs.jsonl")), from_python):
        preferred = {(pair["chosen"][0]["content"], pair["rejected"][0]["content"]) for pair in pairs}
        assert preferred == {(TRUE, WRONG), ("A dog.", WRONG)}
    from_file = load_dataset("json", data_files="run/pairs.jsonl", split="train", cache_dir="datasets")
    for dataset in (from_python, from_file):
        config = trl.DPOConfig("out", per_device_train_batch_size=2, max_length=None, **TRAINING)
        assert trained_by(trl.DPOTrainer, tiny("llava"), dataset, args=config)["loss"] == pytest.approx(0.693, abs=0.01)
