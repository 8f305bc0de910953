"""Captions and POPE from a cold cache, against llama.cpp's server on the same weights, dtype and threads."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import psutil
import torch

from lit_hallu.backbone import Backbone
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange, Prompt, Reply
from lit_hallu.objects.answers import parse_yes_no
from lit_hallu.servers import Endpoint
from lit_hallu.servers.agreement import FAR, possible_tokens, prompt_fault, shortfalls
from lit_hallu.servers.completions import Completion, messages_of, plain_decoding
from speed.bench import cold, dtype_name, prepare
from speed.pope import questions_of
from speed.ratio import Ratio, clock_name, timed
from speed.serving import running, to_gguf

DEFAULTS = "data.max_val=32 caption.max_new_tokens=128"
_POPE_SHARE = 4  # POPE asks about one photo for this many that are captioned
_SLOT_TOKENS = 512
_GGUF_TYPES = {"bfloat16": "bf16", "float16": "f16", "float32": "f32"}
_MOST_DIFFERING = 0.05  # of the tokens or answers. Its prompt has two more tokens, and it scales photos in its own way


def _converted(source: Path, backbone: Backbone, folder: Path) -> list[str | Path]:
    """The converter reads a picture's size from the processor's files. One that is not split gets a tile's size."""
    shutil.copytree(backbone.source.weight_files[0].parent, folder / "model")
    processor = backbone.source.processor_with(backbone.settings.image_arguments)
    if getattr(images := processor.image_processor, "do_image_splitting", None) is False:
        images.size = images.max_image_size
    processor.save_pretrained(folder / "model")
    return to_gguf(source, folder / "model", folder, _GGUF_TYPES[dtype_name(backbone)])


def _served(
    line: Sequence[str | Path], prompts: Sequence[Prompt], limit: int, folder: Path
) -> tuple[list[Completion], float]:
    """Each photo has a slot of its own, which keeps the image's keys and values from one question to the next."""
    pictures = list(dict.fromkeys(prompt.picture for prompt in prompts))
    sizes = [
        "--parallel",
        len(pictures),
        "--ctx-size",
        _SLOT_TOKENS * len(pictures),
        "--threads",
        torch.get_num_threads(),
    ]
    with running([*line, *map(str, sizes), "--flash-attn", "on", "--cache-ram", "0"], folder / "server.log") as (
        url,
        pid,
    ):
        endpoint, server = Endpoint("served", url, len(pictures)), psutil.Process(pid)
        messages = {prompt: messages_of(prompt) for prompt in prompts}

        def ask(slot: int) -> dict[Prompt, Completion | None]:
            own = (prompt for prompt in messages if prompt.picture == pictures[slot])
            return {
                each: endpoint.ask(messages[each], max_tokens=limit, id_slot=slot, **plain_decoding()) for each in own
            }

        def clock() -> float:
            return sum(server.cpu_times()[:2]) if clock_name() == "process_time" else time.perf_counter()

        endpoint.ask(messages_of(Prompt(None, "Hello.")), max_tokens=2)
        start = clock()
        answered = {
            key: each for own in endpoint.map(ask, range(len(pictures)), "llama.cpp") for key, each in own.items()
        }
        seconds = clock() - start
    if not all(answered.values()):
        raise endpoint.failure(endpoint.last_fault)
    return [each for prompt in prompts if (each := answered[prompt])], seconds


def _same_captions(backbone: Backbone, prompts: Sequence[Prompt], theirs: Sequence[Completion], limit: int) -> str:
    """Each of its tokens is compared with our choice after its earlier ones."""
    options = (possible_tokens(each, backbone.chat, limit) for each in theirs)
    exchanges = [Exchange(prompt, tokens[0]) for prompt, tokens in zip(prompts, options, strict=True) if tokens]
    entries = map(backbone.store.__getitem__, backbone.cache_states(exchanges))
    gaps = torch.cat([shortfalls(backbone.head(each["states"]), each["tokens"]) for each in entries])
    if (far := int((gaps > FAR).sum())) > _MOST_DIFFERING * len(gaps):
        raise AssertionError(f"The captions differ: {far} of {len(gaps)} tokens are far from our choice.")
    return (
        f"{int((gaps == 0).sum())} of its {len(gaps)} tokens are our choice, and {far} are over {FAR:g} logit from it"
    )


def _same_answers(ours: Sequence[Reply], theirs: Sequence[Completion]) -> str:
    differing = [
        one for one, other in zip(ours, theirs, strict=True) if parse_yes_no(one.text) != parse_yes_no(other.answer)
    ]
    if sum(abs(each.margin or 0) > FAR for each in differing) > _MOST_DIFFERING * len(ours):
        raise AssertionError(f"The answers differ: {len(differing)} of {len(ours)}.")
    return f"{len(ours) - len(differing)} of {len(ours)} answers equal"


def compare(*arguments: str, peer: str | None = None) -> list[Ratio]:
    """Only the server's time counts on its side, and each distinct question is asked once."""
    if not peer or not (server := Path(peer) / "build/bin/llama-server").exists():
        raise UserError("The part llama_cpp needs peer=FOLDER: llama.cpp's source, with build/bin/llama-server.")
    settings, backbone, data = prepare(DEFAULTS, arguments)
    captions = [Prompt(photo.picture, data.prompt) for photo in data.val_photos]
    fewer = data.with_options(max_val=max(len(captions) // _POPE_SHARE, 1))
    works, ratios = {"captions": (captions, data.max_new_tokens), "POPE": questions_of(settings, fewer)}, []
    with tempfile.TemporaryDirectory() as scratch:
        line = [server, *_converted(Path(peer), backbone, Path(scratch))]
        for work, (prompts, limit) in works.items():
            with cold(backbone, prompts[0].picture) as empty:
                replies, ours = timed(lambda: empty.generate(prompts, limit))  # noqa: B023
                completions, theirs = _served(line, prompts, limit, Path(scratch))
                row = empty.row(Exchange(prompts[0], ()))
                if fault := prompt_fault(completions[0], len(row.image.ids), row.prompt):
                    raise UserError(f"The sides do unequal work: the prompt {fault}. See docs/speed.md.")
                same = (
                    _same_answers(replies, completions)
                    if work == "POPE"
                    else _same_captions(empty, prompts, completions, limit)
                )
            size = f"{len({each.picture for each in prompts})} images in {dtype_name(backbone)}; {same}"
            ratios.append(Ratio(work, "llama.cpp", size, ours, theirs))
    return ratios
