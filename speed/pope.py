"""POPE from a cold cache, against lmms-eval or a batched `generate` loop at its best batch size."""

import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from lit_hallu.backbone import Backbone
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.data.dataset import Dataset
from lit_hallu.messages import Prompt, Reply
from lit_hallu.objects.answers import parse_yes_no
from speed import whole_model
from speed.agreement import first_gap, require_ties
from speed.bench import cold, dtype_name, prepare, run_script
from speed.ratio import Ratio, timed

DEFAULTS = "data.max_val=6"
BATCH_SIZES = (1, 18)  # both answer the first image's questions, and the faster one goes on
_PHOTOS_FOR_ONE = 8  # POPE asks only about a photo with three classes


def _loop(backbone: Backbone, prompts: list[Prompt], limit: int) -> dict[str, Any]:
    model, chat, first = whole_model.load(backbone, prompts[0]), backbone.chat, max(BATCH_SIZES)
    trials = {n: timed(partial(whole_model.generate, model, chat, prompts[:first], limit, n)) for n in BATCH_SIZES}
    best = min(trials, key=lambda size: trials[size][1])
    rest, seconds = timed(lambda: whole_model.generate(model, chat, prompts[first:], limit, best))
    answers = [chat.text(tokens) for tokens in (*trials[best][0], *rest)]
    return {"batch_size": best, "answers": answers, "seconds": trials[best][1] + seconds}


def _lmms_eval(python: str, backbone: Backbone, prompts: list[Prompt], limit: int) -> dict[str, Any]:
    """It has no option for the processor, so it gets a copy of the model with our settings saved."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shutil.copytree(backbone.source.weight_files[0].parent, folder / "model")
        backbone.chat.processor.save_pretrained(folder / "model")
        questions = [{"file": str(each.picture and each.picture.path.resolve()), "text": each.text} for each in prompts]
        job = {"questions": questions, "limit": limit, "batch_sizes": BATCH_SIZES, "dtype": dtype_name(backbone)}
        return run_script(python, "peer.py", folder, job | {"device": str(backbone.ranks.device)})


def _gap(backbone: Backbone, prompt: Prompt, reply: Reply, answer: str) -> float:
    """POPE scores only yes or no, so "No" agrees with "No.". Any other difference must begin at a tie."""
    if reply.text == answer.strip() or {parse_yes_no(reply.text), parse_yes_no(answer)} in ({True}, {False}):
        return 0.0
    return first_gap(backbone, prompt, reply.tokens, backbone.chat.answer(answer.strip()))


def questions_of(settings: Settings, data: Dataset) -> tuple[list[Prompt], int]:
    """POPE's questions about `data.max_val` images, and the longest reply."""
    wider = data.with_options(max_val=data.max_val and _PHOTOS_FOR_ONE * data.max_val)
    benchmark = build.component(settings, "benchmark", "pope").load(wider)
    pictures = list(dict.fromkeys(benchmark.pictures))[: data.max_val]
    prompts = [Prompt(item.picture, item.prompt) for item in benchmark.items if item.picture in pictures]
    return prompts, benchmark.max_new_tokens


def compare(*arguments: str, peer: str | None = None) -> list[Ratio]:
    """Here `data.max_val` counts the images that POPE asks about."""
    settings, backbone, data = prepare(DEFAULTS, arguments)
    prompts, limit = questions_of(settings, data)
    pictures = list(dict.fromkeys(prompt.picture for prompt in prompts))
    with cold(backbone, pictures[0]) as empty:
        replies, ours = timed(lambda: empty.generate(prompts, limit))
    theirs = _lmms_eval(peer, backbone, prompts, limit) if peer else _loop(backbone, prompts, limit)
    pairs = list(zip(prompts, replies, theirs["answers"], strict=True))
    size = (
        f"{len(pictures)} images, {len(prompts)} questions ({len(set(prompts))} distinct) in {dtype_name(backbone)}; "
        f"answers {require_ties([_gap(backbone, *pair) for pair in pairs], backbone.dtype, 'answers')}; "
        f"{sum(reply.text == answer.strip() for _, reply, answer in pairs)} word for word"
    )
    against = f"{'lmms-eval' if peer else '`generate`'} in batches of {theirs['batch_size']}"
    return [Ratio("POPE", against, size, ours, theirs["seconds"])]
