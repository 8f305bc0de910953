"""Groups of tokens whose logits shift together, and their probabilities under the untouched head."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_hallu.backbone import Backbone, Head
from lit_hallu.objects.lexicon import Lexicon

_MIN_USES = 3
_TINY = 1e-7

Place = tuple[list[int], str]  # a mention's token indices, and its class


@dataclass(frozen=True)
class Groups:
    group_of: dict[int, int]  # by token
    size: int

    def log_masses(self, head: Head, states: Tensor, log_totals: Tensor) -> Tensor:
        """(positions, size + 1): ln of each group's probability, and last that of all other tokens."""
        probabilities = (head.only(list(self.group_of))(states) - log_totals[:, None]).exp()
        masses = probabilities.new_zeros(len(states), self.size).index_add_(
            1, torch.tensor([*self.group_of.values()]), probabilities
        )
        return torch.cat([masses.clamp(min=1e-20), (1 - masses.sum(1, keepdim=True)).clamp(min=_TINY)], 1).log()

    def add(self, weight: Tensor, shifts: Tensor) -> None:
        """Add each group's row of `shifts` to the rows of its tokens."""
        weight[list(self.group_of)] += shifts[list(self.group_of.values())]


def log_totals(backbone: Backbone, keys: Sequence[str]) -> list[Tensor]:
    """The untouched head's logsumexp at these cached states. It is the one costly product, so it is cached too."""
    head, store, ranks = backbone.head.to(backbone.ranks.device), backbone.store, backbone.ranks
    own = {key: backbone.key("log totals", key) for key in keys}
    for key in list(own)[ranks.rank :: ranks.size]:
        if own[key] not in store:
            store[own[key]] = {"log_totals": head(store[key]["states"]).logsumexp(1)}
    ranks.barrier()
    return [store[own[key]]["log_totals"].clone() for key in keys]


def object_groups(
    vocabulary: Sequence[str], lexicon: Lexicon, captions: Sequence[tuple[Sequence[int], Sequence[Place]]]
) -> Groups:
    """A group for each class: the tokens that are one of its words, or that mostly start one in these captions.

    The second kind covers words of several tokens, such as " gir" + "affe". A token within a word is never
    shifted, since that would only misspell the word.
    """
    number = {name: at for at, name in enumerate(lexicon.classes)}
    uses = Counter(token for tokens, _ in captions for token in tokens)
    starts: dict[int, Counter[str]] = {}
    for tokens, places in captions:
        for indices, name in places:
            for token in (tokens[at] for at in indices if at == indices[0] or vocabulary[tokens[at]].startswith(" ")):
                starts.setdefault(token, Counter())[name] += 1
    group_of = {
        token: number[names.most_common(1)[0][0]]
        for token, names in starts.items()
        if names.total() >= _MIN_USES and 2 * names.total() > uses[token]
    }
    for token, text in enumerate(vocabulary):
        if text[:1] == " " or text[:1].isupper():
            for mention in lexicon.mentions(text):
                if text[mention.start : mention.end] == text.strip():
                    group_of[token] = number[mention.name]
    return Groups(dict(sorted(group_of.items())), len(number))
