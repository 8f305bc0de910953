"""The decoders that mitigv has too, each from a cold cache, beside mitigv in an environment of its own."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch

from lit_hallu.decoding.base import Decoder
from lit_hallu.decoding.baselines.early_exits import depths
from lit_hallu.decoding.baselines.icd import Icd
from lit_hallu.decoding.baselines.m3id import M3id
from lit_hallu.decoding.baselines.opera import Opera
from lit_hallu.decoding.baselines.pai import Pai
from lit_hallu.decoding.baselines.vcd import Vcd
from lit_hallu.decoding.baselines.vista import Vista
from lit_hallu.errors import UserError
from lit_hallu.messages import Prompt
from speed.agreement import require_ties
from speed.bench import cold, dtype_name, prepare, run_script
from speed.ratio import Ratio, timed

DEFAULTS = "data.max_val=4 caption.max_new_tokens=48"
_OPERA_TOKENS = 12  # on one image, since mitigv takes 26 passes for a token
_EQUAL_IN_HALF = 0.85  # of the tokens. Rounding also moves tokens across a cut or a threshold, where no tie explains it
_INCOMPARABLE = {"vcd": "each side draws its own noise", "vista": "mitigv does not keep a state's length"}


def _pairs(layers: int) -> list[tuple[Decoder, dict[str, Any]]]:
    """Each of ours, with the same settings in mitigv's terms."""
    pai, icd, vista = Pai(), Icd(temperature=0), Vista(gamma=0)  # mitigv's VISTA mixes in no earlier logits
    amplified = depths(layers, pai.first_layer, pai.last_layer)
    return [
        (Vcd(temperature=0), {}),
        (icd, {"lam": 0.5, "disturbance_prefix": icd.disturbance}),  # z - z' / 2 ranks tokens as 2 z - z' does
        (M3id(beta=0), {}),
        (pai, {"start_layer": amplified.start, "end_layer": amplified.stop}),
        (vista, {"steer_strength": vista.strength}),
        (Opera(), {}),
    ]


def _agreement(name: str, gaps: list[float], dtype: torch.dtype) -> str:
    """mitigv is held to our tokens. `gaps` says how far each lay below its own choice."""
    if name in _INCOMPARABLE or not gaps:
        return f"tokens not compared: {_INCOMPARABLE.get(name, 'the penalties differ')}"
    if dtype == torch.float32:
        return require_ties(gaps, dtype, f"tokens of {name}")
    if (equal := gaps.count(0)) < _EQUAL_IN_HALF * len(gaps):
        raise AssertionError(f"The tokens of {name} differ: {equal} of {len(gaps)} are equal.")
    return f"{equal} equal"


def compare(*arguments: str, peer: str | None = None) -> list[Ratio]:
    """mitigv gets all images in one batch."""
    if not peer:
        raise UserError("The part mitigv needs peer=PYTHON, the Python of an environment with mitigv[transformers].")
    _, backbone, data = prepare(DEFAULTS, arguments)
    pictures, runs, ours = [photo.picture for photo in data.val_photos], [], []
    for decoder, options in _pairs(len(backbone.engine.parts("layers")[0])):
        beams = isinstance(decoder, Opera)
        shown, limit = (pictures[:1], _OPERA_TOKENS) if beams else (pictures, data.max_new_tokens)
        with cold(backbone, pictures[0]) as empty:
            prompts = [Prompt(picture, data.prompt) for picture in shown]
            replies, seconds = timed(partial(decoder.bind(empty).generate, prompts, limit))
        ours.append((decoder, seconds))
        tokens, files = [reply.tokens for reply in replies], [str(each.path.resolve()) for each in shown]
        runs.append({"name": decoder.name, "options": options, "files": files, "tokens": tokens})

    with tempfile.TemporaryDirectory() as folder:
        backbone.chat.processor.save_pretrained(folder)
        job = {"model": str(backbone.source.weight_files[0].parent), "dtype": dtype_name(backbone), "runs": runs}
        job |= {"device": str(backbone.ranks.device), "prompt": data.prompt}
        theirs = run_script(peer, "mitigv_peer.py", Path(folder), job)
    ratios = []
    for (decoder, seconds), run, result in zip(ours, runs, theirs["runs"], strict=True):
        size = f"{len(run['files'])} images, {sum(map(len, run['tokens']))} tokens in {dtype_name(backbone)}"
        size += f"; {_agreement(decoder.name, result['gaps'], backbone.dtype)}"
        ratios.append(Ratio(decoder.title, f"mitigv {theirs['version']}", size, seconds, result["seconds"]))
    return ratios
