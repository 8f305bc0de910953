"""The shift of Yes and No, learnt from counterfactual pairs with their decoys."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_hallu.backbone import Backbone
from lit_hallu.data.counterfactuals import Pair
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.methods.tilt.groups import Groups, log_totals
from lit_hallu.methods.tilt.solver import solve
from lit_hallu.objects.answers import question
from lit_hallu.objects.class_names import spoken

# An instruction moves a model's threshold, so a shift learnt on the bare question alone would overshoot with one.
_INSTRUCTIONS = (" Answer yes or no.", " Answer the question using a single word or phrase.")
# Open questions, after which Yes and No must stay as unlikely as they were.
_OPEN = (
    "Where is the {}?",
    "What is next to the {}?",
    "What is the {} made of?",
    "Why is the {} there?",
    "Name the {}.",
)
_CAPTION_STRIDE = 8
_SHARED_PENALTY, _OWN_PENALTY = 0.01, 0.6
_COUNTERFACTUAL_WEIGHT = 2.6  # against an original and a decoy; above 2, so that a doubt ends in no


def questions_about(pair: Pair, absent: Sequence[str], seed: int) -> list[tuple[Prompt, bool | None]]:
    """Prompts about a pair, each with its answer, or None if it is open. The original lacks the classes `absent`."""
    rng = random.Random(f"{seed} {pair.image_id}")
    instruction = rng.choice(_INSTRUCTIONS)
    asked: list[tuple[Prompt, bool | None]] = [
        (Prompt(picture, pair.question + suffix), kind != "counterfactual")
        for kind, picture in pair.pictures.items()
        for suffix in ("", instruction)
    ]
    if absent:  # a no without a black box
        text = question(spoken(rng.choice(absent))) + rng.choice(("", instruction))
        asked.append((Prompt(pair.original, text), False))
    return [*asked, (Prompt(pair.original, rng.choice(_OPEN).format(pair.target)), None)]


@dataclass(frozen=True)
class QuestionPositions:
    """The positions from which the shift of Yes and No is fitted: answers, and some tokens of captions."""

    groups: Groups
    states: Tensor
    log_masses: Tensor
    answers: Tensor  # (positions, 3): the weight on Yes or No, and zeros where the untouched head is the target

    @classmethod
    def of(
        cls, backbone: Backbone, asked: Sequence[tuple[Prompt, bool | None]], captions: Sequence[Exchange]
    ) -> "QuestionPositions":
        chat = backbone.chat
        groups = Groups(dict(zip(chat.yes_no, (0, 1), strict=True)), 2)
        words = {True: chat.answer("Yes"), False: chat.answer("No"), None: (chat.end_token,)}
        keys = backbone.cache_states([*(Exchange(prompt, words[yes]) for prompt, yes in asked), *captions], "Asking")
        parts = []
        for at, (key, totals) in enumerate(zip(keys, log_totals(backbone, keys), strict=True)):
            used = slice(None, None, 1 if at < len(asked) else _CAPTION_STRIDE)
            states = backbone.store[key]["states"][used].to(torch.float32, copy=True)
            answers = torch.zeros(len(states), 3)
            prompt, yes = asked[at] if at < len(asked) else (None, None)
            if prompt and prompt.picture and yes is not None:
                answers[0, int(not yes)] = _COUNTERFACTUAL_WEIGHT if prompt.picture.blackout and not yes else 1
            parts.append((states, groups.log_masses(backbone.head, states, totals[used]), answers))
        return cls(groups, *(torch.cat(part) for part in zip(*parts, strict=True)))

    def shifts(self, device: torch.device) -> Tensor:
        """Fits the shift by cross-entropy over Yes, No and all other tokens, so that a reply starts with its answer."""
        masses, answers = self.log_masses.to(device), self.answers.to(device)
        asked = answers.any(1)
        targets = answers.where(asked[:, None], masses.exp())

        def loss(shifted: Tensor, at: slice) -> Tensor:
            return -(targets[at] * shifted).sum()

        return solve(self.states, asked.float(), masses, loss, _SHARED_PENALTY, _OWN_PENALTY).cpu()
