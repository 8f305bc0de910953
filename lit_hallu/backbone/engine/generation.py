"""Replies that are being written, and the rule that gives each its next token."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from lit_hallu.backbone.engine.sampling import Sampler, choose
from lit_hallu.backbone.interventions.hooks import Hooks
from lit_hallu.backbone.loading.chat import Chat
from lit_hallu.backbone.rows import Row


@dataclass(eq=False)
class Draft:
    """A reply that is being written. Its `views` are rows that are all fed its tokens, the usual one first."""

    views: Sequence[Row]
    sampler: Sampler | None
    tokens: list[int] = field(default_factory=list)
    states: list[Tensor] = field(default_factory=list)  # the final state that predicted each token
    margin: float | None = None  # the first step's score of "Yes" minus that of "No"
    ended: bool = False

    @classmethod
    def of(cls, row: Row) -> "Draft":
        return cls([row], Sampler.of(row.origin))

    @property
    def length(self) -> int:
        """With the start of the reply that its prompt gave."""
        return self.views[0].reply_prefix + len(self.tokens)

    def pending(self) -> list[int]:
        """The token that each view reads next."""
        return [self.tokens[-1] if self.tokens else view.prompt[-1] for view in self.views]


@dataclass(frozen=True)
class Decoding:
    """How replies are written.

    Args:
        score: From states (drafts, views or depths, hidden) and the drafts, to a score for each token, and to a mask
            of the tokens that may be chosen, or None.
        max_new_tokens: The longest reply.
        start: Makes the draft for a prompt's row, with `width` views.
        width: The number of views of every draft.
        hooks: Makes the hooks. It is called only if a reply is missing from the cache, since it may load the model.
        stop: Tokens that end a reply, besides the model's own.
    """

    score: Callable[[Tensor, Sequence[Draft]], tuple[Tensor, Tensor | None]]
    max_new_tokens: int
    start: Callable[[Row], Draft] = Draft.of
    width: int = 1
    hooks: Callable[[], Sequence[Hooks]] = tuple
    stop: Collection[int] = ()

    def extend(self, drafts: Sequence[Draft], states: Tensor, chat: Chat) -> None:
        """Give each draft its next token."""
        scores, allowed = self.score(states, drafts)
        if not all(draft.tokens for draft in drafts):
            for draft, (yes, no) in zip(drafts, scores[:, chat.yes_no].tolist(), strict=True):
                draft.margin = draft.margin if draft.tokens else yes - no
        scores = scores if allowed is None else scores.masked_fill(~allowed, -torch.inf)
        tokens = choose(scores, [draft.sampler for draft in drafts])
        for draft, token, state in zip(drafts, tokens, states[:, 0].clone(), strict=True):
            draft.tokens.append(token)
            draft.states.append(state)
            draft.ended = token in chat.stop_tokens or token in self.stop or draft.length >= self.max_new_tokens


def scored_states(last: Tensor, hooks: Sequence[Hooks], drafts: int) -> Tensor:
    """(drafts, views or depths, hidden), from the final states (lines, 1, hidden) and any that the hooks have read."""
    states = torch.cat([last, *(each.states for each in hooks if each.states is not None)], 1)
    return states.reshape(drafts, -1, states.shape[2])
