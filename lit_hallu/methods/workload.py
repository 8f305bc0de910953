"""How much a method asks of the model, for the checks of memory and disk."""

import math
from dataclasses import dataclass

from lit_hallu.datamodule import UnlearningMix

HALLUCINATING = 0.16  # the share of captions that the plan assumes to name an absent object, as in Obliviate's paper


@dataclass(frozen=True)
class Workload:
    captions: int = 0  # by the untouched model, whose states are kept
    given_answers: int = 0  # whose states are computed and kept; as long as a reference, or else a caption
    reference_images: int = 0  # that only given answers, questions or training examples show
    trained_samples: int = 0  # in an epoch of the head
    trained_examples: int = 0  # in an epoch of the language model
    samples: int = 0  # further captions of each captioned photo


def mined_captions(photos: int, forget_samples: int | None) -> int:
    return min(photos, round(forget_samples / HALLUCINATING)) if forget_samples else photos


def mix_workload(mix: UnlearningMix, photos: int, answer_tokens: float) -> Workload:
    """`answer_tokens` is 0 if the data has no instructions, and the model's own captions are retained."""
    captions = mined_captions(photos * (1 + mix.samples), mix.forget_samples)
    captioned = min(captions, photos)  # every photo has its greedy caption before any has a sampled one
    false = round(captions * HALLUCINATING)
    samples = round(false * (1 + mix.retain_ratio))
    return Workload(
        captions=captioned,
        samples=math.ceil(captions / max(captioned, 1)) - 1 if captions else 0,
        given_answers=samples if answer_tokens else false,
        reference_images=samples - false if answer_tokens else 0,
        trained_samples=samples,
    )
