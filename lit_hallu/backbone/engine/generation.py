"""The loop that writes replies token by token. A reply that ends gives its place to the next at once."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from lit_hallu.backbone.engine.batch import Batch, Row
from lit_hallu.backbone.engine.network import Network, Watch
from lit_hallu.backbone.engine.pool import Pool
from lit_hallu.backbone.engine.sampling import Sampler, choose
from lit_hallu.messages import Prompt


@dataclass(frozen=True)
class Written:
    tokens: list[int]
    margin: float | None = None  # the first step's score of "Yes" minus that of "No"
    states: Tensor | None = None  # the final states from which the tokens were predicted


@dataclass(eq=False)
class Draft:
    """A reply that is being written. Its `views` are rows that are all fed its tokens, the usual one first."""

    views: Sequence[Row]
    sampler: Sampler | None
    prompt: Prompt
    tokens: list[int] = field(default_factory=list)
    states: list[Tensor] = field(default_factory=list)
    margin: float | None = None
    pending: list[int] = field(default_factory=list)  # the token that each view is fed next


# From states (drafts, views or layers, hidden) to a score for each token, and which tokens may be chosen (None: all).
Scorer = Callable[[Tensor, Sequence[Draft]], tuple[Tensor, Tensor | None]]


class Hooks:
    """What a decoder reads or changes inside the model's passes. This base does neither."""

    on_prompts = False  # `watch` also covers the prompts, and not only their last token and the replies
    states: Tensor | None = None  # after a step, further states (rows, layers, hidden) for the scorer

    def prepare(self, drafts: Sequence[Draft]) -> None:
        """Called before these drafts' prompts run."""

    def watch(self, drafts: Sequence[Draft]) -> Watch | None:
        """For a pass whose rows are these drafts' views."""
        return None


def _prefill(network: Network, pool: Pool, running: int, drafts: Sequence[Draft], hooks: Hooks) -> None:
    """All but each prompt's last token, which the next step feeds beside the pool's `running` rows."""
    hooks.prepare(drafts)
    rows, watch = [row for draft in drafts for row in draft.views], hooks.watch(drafts) if hooks.on_prompts else None
    passes: dict[bool, list[int]] = {}  # rows without an image run apart, or they would be padded to its length
    for at, row in enumerate(rows):
        passes.setdefault(bool(watch or row.image.ids), []).append(at)
    place_of: dict[int, int] = {}
    for members in passes.values():
        # Unequal questions after a shared prefix leave masked gaps, which a sliding window would count as tokens.
        batch = Batch(network, [rows[at] for at in members], 0, share=not (network.windowed or watch), watch=watch)
        if any(len(rest) > 1 for rest in batch.rests):
            batch.feed([rest[:-1] for rest in batch.rests])
        pool.add(batch)
        place_of |= {at: place for place, at in enumerate(members, running + len(place_of))}
    pool.keep([*range(running), *(place_of[at] for at in range(len(rows)))])
    for draft in drafts:
        draft.pending = [row.prompt[-1] for row in draft.views]


def extend(network: Network, drafts: Sequence[Draft], states: Tensor, score: Scorer) -> None:
    """Give each draft its next token, from states (drafts, views or layers, hidden)."""
    scores, allowed = score(states, drafts)
    if not all(draft.tokens for draft in drafts):
        for draft, (yes, no) in zip(drafts, scores[:, network.chat.yes_no].tolist(), strict=True):
            draft.margin = draft.margin if draft.tokens else yes - no
    scores = scores if allowed is None else scores.masked_fill(~allowed, -torch.inf)
    tokens = choose(scores, [draft.sampler for draft in drafts])
    for draft, token, state in zip(drafts, tokens, states[:, 0].clone(), strict=True):
        draft.tokens.append(token)
        draft.states.append(state)
        draft.pending = [token] * len(draft.views)


def _remaining(ended: list[bool]) -> list[int]:
    """The indices that have not ended, with the last ones moved into the holes."""
    size = ended.count(False)
    fillers = (at for at in range(size, len(ended)) if not ended[at])
    return [next(fillers) if ended[at] else at for at in range(size)]


def write_replies(
    network: Network,
    admit: Callable[[], Sequence[Draft]],
    score: Scorer,
    max_new_tokens: int,
    hooks: Hooks,
    stop: Collection[int] = (),
) -> Iterator[tuple[Draft, Written]]:
    """Yields replies as they end. Before each step, `admit` is called until it has no more drafts to start.

    All drafts have the same number of views.
    """
    pool, drafts, ends = Pool(network), list[Draft](), {*network.chat.stop_tokens, *stop}
    while True:
        while admitted := admit():
            _prefill(network, pool, sum(len(draft.views) for draft in drafts), admitted, hooks)
            drafts += admitted
        if not drafts:
            return
        states = pool.step([token for draft in drafts for token in draft.pending], hooks.watch(drafts))[:, None]
        states = states if hooks.states is None else torch.cat([states, hooks.states], 1)
        extend(network, drafts, states.reshape(len(drafts), -1, states.shape[2]), score)
        ended = [d.tokens[-1] in ends or d.views[0].reply_prefix + len(d.tokens) >= max_new_tokens for d in drafts]
        if any(ended):
            for draft in (draft for draft, has_ended in zip(drafts, ended, strict=True) if has_ended):
                yield draft, Written(draft.tokens, draft.margin, torch.stack(draft.states))
            order, width = _remaining(ended), len(drafts[0].views)
            pool.keep([at * width + view for at in order for view in range(width)])
            drafts = [drafts[at] for at in order]
