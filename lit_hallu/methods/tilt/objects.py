"""The shift of object words: away from absent objects, and towards present ones that the caption has not named."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_hallu.backbone import Backbone
from lit_hallu.datamodule.mix import nothing_to_forget
from lit_hallu.errors import UserError
from lit_hallu.methods.tilt.groups import Groups, Place, log_totals, object_groups
from lit_hallu.methods.tilt.labels import LabelledCaption
from lit_hallu.methods.tilt.solver import solve
from lit_hallu.objects.lexicon import Lexicon
from lit_hallu.objects.spans import tokens_in

UNKNOWN, ABSENT, NEW, REPEATED, UNASKED = range(5)
_MIN_MASS = 3e-4  # positions at which all object words together are less likely are left out
# Above 1, so that a word of which the head is sure still has a gradient.
_TEMPERATURE = 1.5
# The share of the reward for naming an object again. More would add true mentions, and so flatter CHAIR_I.
_FOR_REPEATING = 0.075
# The share of the cost for a class that the verifier was not asked about. If free, such classes replace false ones.
_FOR_UNASKED = 0.1
_SHARED_PENALTY, _OWN_PENALTY = 0.2, 0.6


def kinds_of(caption: LabelledCaption, places: Sequence[Place], groups: Groups, classes: Sequence[str]) -> Tensor:
    """(positions, classes): whether naming that class there would be ABSENT, NEW, REPEATED, UNASKED or UNKNOWN."""
    tokens, number = caption.reply.tokens, {name: at for at, name in enumerate(classes)}
    known = (
        {name: UNKNOWN for _, name in places}
        | dict.fromkeys(caption.present, NEW)
        | dict.fromkeys(caption.absent, ABSENT)
    )
    kinds = torch.tensor([known.get(name, UNASKED) for name in classes], dtype=torch.uint8).repeat(len(tokens), 1)
    for indices, name in places:
        if name in caption.present:
            kinds[indices[-1] + 1 :, number[name]] = REPEATED
    for indices, name in places:
        # In "teddy bear", the first shifted token answers for the whole mention, whatever its own group.
        kind = int(kinds[indices[0], number[name]])
        kinds[indices[1:]] = UNKNOWN
        for at in [at for at in indices if tokens[at] in groups.group_of][:1]:
            kinds[at, groups.group_of[tokens[at]]] = kind
    return kinds


def tilt_loss(shifted: Tensor, untouched: Tensor, rewards: Tensor) -> Tensor:
    """SUM over positions of KL(new || untouched) minus the expected reward. The first two are log-probabilities.

    At its minimum, a word's logit has moved by its expected reward, given the state.
    """
    return (shifted.exp() * (shifted - untouched - F.pad(rewards, (0, 1)))).sum()


@dataclass(frozen=True)
class ObjectPositions:
    """The positions in the captions at which an object word is likely, and from which its shift is fitted."""

    groups: Groups
    states: Tensor
    log_masses: Tensor
    kinds: Tensor

    @classmethod
    def of(cls, backbone: Backbone, lexicon: Lexicon, captions: Sequence[LabelledCaption]) -> "ObjectPositions":
        keys = backbone.cache_states([caption.exchange for caption in captions])
        places: list[list[Place]] = []
        for caption in captions:
            offsets = backbone.chat.offsets(caption.reply.tokens)
            places.append([(tokens_in(m.start, m.end, offsets), m.name) for m in lexicon.mentions(caption.reply.text)])
        if not any(
            name in each.absent for each, mentioned in zip(captions, places, strict=True) for _, name in mentioned
        ):
            raise nothing_to_forget(len(captions))
        texts = [(caption.reply.tokens, mentioned) for caption, mentioned in zip(captions, places, strict=True)]
        groups = object_groups(backbone.chat.vocabulary[: len(backbone.head.weight)], lexicon, texts)
        if not groups.group_of:
            raise UserError("No token of this model stands for a word of the word list. Use more images.")
        parts = []
        for caption, mentioned, key, totals in zip(captions, places, keys, log_totals(backbone, keys), strict=True):
            states = backbone.store[key]["states"]
            masses = groups.log_masses(backbone.head, states, totals)
            likely = masses[:, :-1].exp().sum(1) > _MIN_MASS
            parts.append(
                (states[likely], masses[likely], kinds_of(caption, mentioned, groups, list(lexicon.classes))[likely])
            )
        return cls(groups, *(torch.cat(part) for part in zip(*parts, strict=True)))

    def shifts(self, strength: float, reward: float, device: torch.device) -> Tensor:
        """An absent object costs `strength`, and a present one earns `reward` the first time."""
        rewards = torch.tensor([0, -strength, reward, _FOR_REPEATING * reward, -_FOR_UNASKED * strength], device=device)
        masses, kinds = self.log_masses.to(device), self.kinds.to(device)
        softened = (masses / _TEMPERATURE).log_softmax(1)

        def loss(shifted: Tensor, at: slice) -> Tensor:
            return tilt_loss(shifted, softened[at], rewards[kinds[at].long()])

        weights = masses[:, :-1].exp().sum(1)
        return _TEMPERATURE * solve(self.states, weights, softened, loss, _SHARED_PENALTY, _OWN_PENALTY).cpu()
