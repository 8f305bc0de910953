"""Which rows run together, and that it changes no reply."""

import random
import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lit_hallu.backbone import batching
from lit_hallu.backbone.cache import store
from lit_hallu.backbone.engine import BatchedEngine, kv_cache
from lit_hallu.backbone.engine.scheduler import Job, Limits, Scheduler
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.messages import Draw, Exchange, Prompt
from tests import tiny_data
from tests.backbone.schedule import Schedule, schedule


@pytest.fixture
def prompts(tmp_path):
    """One for each image, with unequal images and questions."""
    for at in range(12):
        tiny_data.noise(at, tiny_data.SIZES[at % len(tiny_data.SIZES)]).save(tmp_path / f"{at}.png")
    return [Prompt(Picture(tmp_path / f"{at}.png"), "a dog " * (at * 5 % 7)) for at in range(12)]


def test_a_finished_rows_place_is_refilled_at_once_as_the_schedule_foresees(backbone_of, prompts, steps):
    backbone = backbone_of("llava", batch_size=3)
    lengths = [len(reply.tokens) for reply in backbone.generate(prompts, 40)]
    assert len(set(lengths)) > 2
    assert sum(steps) == sum(lengths)
    assert steps == sorted(steps, reverse=True)  # full until no prompt waits
    foreseen = schedule(
        [(50, length) for length in lengths], 40, batching.batch_limits(backbone.loader, backbone.engine)
    )
    assert (foreseen.rows, foreseen.steps) == (3, len(steps))
    assert len(steps) < sum(max(lengths[at : at + 3]) for at in range(0, 12, 3))


@pytest.mark.parametrize("family", ["qwen3_vl", "llava_next", "gemma3"])
def test_rows_that_join_and_leave_get_the_replies_that_they_get_alone(family, backbone_of, prompts, monkeypatch):
    prompts += [Prompt(None, "Name a pet."), Prompt(prompts[0].picture, "Is there a cat on the bench?")]
    prompts += [Prompt(prompts[1].picture, "dog", draw=Draw(1.0, 5, 0, index)) for index in range(5)]
    alone = backbone_of(family, "alone", batch_size=1).generate(prompts, 14)
    monkeypatch.setitem(kv_cache.SPARE_COLUMNS, "cpu", 3)
    together = backbone_of(family, "together", batch_size=4).generate(prompts, 14)
    assert [(r.tokens, r.margin) for r in together] == [(r.tokens, pytest.approx(r.margin, abs=1e-3)) for r in alone]


@given(st.lists(st.lists(st.integers(1, 60), min_size=1, max_size=6), max_size=8), st.integers(1, 2), st.data())
def test_every_job_starts_once_in_order_and_within_the_limits(sizes, width, data):
    limits = Limits(*(data.draw(st.integers(1, most)) for most in (8, 500, 300)))
    groups = [[Job(f"{at} {place}", n, n + 9) for place, n in enumerate(group)] for at, group in enumerate(sizes)]
    scheduler, started, running = Scheduler(groups, limits, width), [], []
    while (admitted := scheduler.admit()) or running:
        started, running = started + admitted, running + admitted
        if len(running) > 1:
            assert width * len(running) <= limits.rows
            assert width * len(running) * max(job.most_tokens for job in running) <= limits.tokens
        if len(admitted) > 1:
            assert width * len(admitted) * max(job.prompt_tokens for job in admitted) <= limits.pass_tokens
        if not admitted:
            scheduler.release(running.pop(data.draw(st.integers(0, len(running) - 1))).key)
    assert started == [job for group in groups for job in group]


def test_mining_for_a_7b_model_in_80_gb_takes_a_tenth_of_the_steps_of_nine_rows_that_wait():
    rng = random.Random(0)
    lengths = [rng.randint(64, 448) for _ in range(4000)]
    limits = Limits.within(80e9 - 19e9, token_bytes=64512, activation_bytes=142336, vocabulary=152064)
    planned = schedule([(360, length) for length in lengths], 512, limits)
    assert planned.rows * (360 + 512) * 64512 < 61e9
    assert 10 * planned.steps < sum(max(lengths[at : at + 9]) for at in range(0, len(lengths), 9))
    assert schedule([], 512, limits) == Schedule(0, 0, 0)


def test_batches_follow_the_free_memory(backbone_of, prompts, steps, monkeypatch):
    widest = []
    for free in (1e4, 3e6, 1e9):
        monkeypatch.setattr(batching, "free_bytes", lambda _, free=free: free)
        steps.clear()
        backbone_of("llava", str(free)).generate(prompts, 20)
        widest.append(max(steps))
    assert 1 == widest[0] < widest[1] < widest[2] == len(prompts)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory")])
def test_running_out_of_memory_shrinks_the_batch_and_goes_on(error, backbone_of, prompts, monkeypatch):
    prompts[3] = Prompt(prompts[3].picture, "dog", draw=Draw(1.0, 5, 0, 0))
    exchanges = [Exchange(prompt, (7, 8)) for prompt in prompts]
    expected, backbone, read = (
        backbone_of("llava", "ample").generate(prompts, 20),
        backbone_of("llava"),
        BatchedEngine._run_body,
    )
    others, most = [backbone_of("llava", "states"), backbone_of("llava", "none")], [4 * 60]
    _ = [each.head for each in (backbone, *others)]

    def limited(self, rotary, inputs):
        if inputs["attention_mask"].numel() > most[0]:
            raise error
        return read(self, rotary, inputs)

    monkeypatch.setattr(BatchedEngine, "_run_body", limited)
    assert [r.tokens for r in backbone.generate(prompts, 20)] == [r.tokens for r in expected]
    assert batching.batch_limits(backbone.loader, backbone.engine).rows < 4
    assert all(key in others[0].store for key in others[0].cache_states(exchanges))
    most[0] = 0
    with pytest.raises(UserError, match="Out of memory with a single prompt"):
        others[1].generate(prompts, 20)


def test_images_are_prepared_in_workers_and_only_once(backbone_of, prompts, monkeypatch):
    threads, open_picture = [], Picture.open
    monkeypatch.setattr(Picture, "open", lambda self: threads.append(threading.current_thread()) or open_picture(self))
    backbone = backbone_of("smolvlm")
    for limit in (2, 3):
        backbone.generate(prompts, limit)
    assert len(threads) == len(prompts)
    assert threading.main_thread() not in threads


def test_a_write_that_fails_behind_the_work_is_reported(backbone_of, prompts, monkeypatch):
    def full(*_):
        raise UserError("No space left")

    backbone = backbone_of("llava")
    _ = backbone.head
    monkeypatch.setattr(store, "write_bytes", full)
    with pytest.raises(UserError, match="No space left"):
        backbone.cache_states([Exchange(prompts[0], (7,))])
