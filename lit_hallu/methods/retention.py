"""Prompts whose replies an edit should leave as they are, made from what the model says about each photo."""

import random
from collections.abc import Sequence

from lit_hallu.benchmarks.questions.yes_no import ONE_WORD
from lit_hallu.claims import Claim
from lit_hallu.data.pictures import Picture
from lit_hallu.messages import Prompt

RETAINED_PER_PHOTO = 3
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


def retained_prompts(picture: Picture, claims: Sequence[Claim], rng: random.Random) -> list[Prompt]:
    """An open prompt; and, for a one-word answer, a question about an object and one about a claim."""
    objects = [claim.word.lower() for claim in claims if claim.names_object]
    short = [rng.choice(_ABOUT_AN_OBJECT).format(rng.choice(objects))] if objects else []
    short += [rng.choice(claims).question] if claims else []
    return [Prompt(picture, text) for text in (rng.choice(_OPEN), *(f"{each}\n{ONE_WORD}" for each in short))]
