"""The prompts besides captions that Distill trains on, made from what the model says about each photo."""

import random
from collections.abc import Sequence
from itertools import product

from lit_hallu.benchmarks.questions.yes_no import ONE_WORD
from lit_hallu.checking.signals import INSTRUCTION
from lit_hallu.claims import Claim
from lit_hallu.data.pictures import Picture
from lit_hallu.messages import Prompt

PROMPTS_PER_PHOTO = 5
_INSTRUCTIONS = ("", INSTRUCTION, f"\n{ONE_WORD}")
# The guard, the drift report and the general questions have other wordings.
_OPEN = (
    "Give this picture a caption.",
    "What is going on in this scene?",
    "Name the colours in the picture.",
    "Summarise the image briefly.",
    "What kind of place is this, and how can you tell?",
    "What does the photo show?",
    "What is closest to the camera?",
)
_ABOUT_AN_OBJECT = (
    "What color is the {}?",
    "How many of them can you count: {}?",
    "What is the {} made of?",
    "What kind of {} is this?",
    "How many people are near the {}?",
    "Where is the {}?",
    "What is the {} doing?",
    "What is behind the {}?",
)


def retained_prompt(picture: Picture, claims: Sequence[Claim], rng: random.Random) -> Prompt:
    """An open prompt, or as often a question about one of the claimed objects, for a one-word answer."""
    objects = [claim.word.lower() for claim in claims if claim.names_object]
    if objects and rng.random() < 0.5:
        return Prompt(picture, f"{rng.choice(_ABOUT_AN_OBJECT).format(rng.choice(objects))}\n{ONE_WORD}")
    return Prompt(picture, rng.choice(_OPEN))


def yes_no_questions(picture: Picture, claims: Sequence[Claim], rng: random.Random) -> dict[Prompt, float]:
    """Questions about the most doubted object and about any one claim, each with the probability that Yes is right.

    The object is asked about in every wording. With fewer such questions, the lean to Yes differs much between runs.
    """
    claims = [claim for claim in claims if not claim.denied]
    objects = sorted((claim for claim in claims if claim.names_object), key=lambda claim: claim.risk)
    asked = [(each, rng.choice(_INSTRUCTIONS)) for each in rng.sample(claims, min(len(claims), 1))]
    asked += product(objects[-1:], _INSTRUCTIONS)
    return {Prompt(picture, claim.question + instruction): 1 - claim.risk for claim, instruction in asked}
