"""A batched `generate` loop that is held to our replies, so that both sides do the same work in any dtype."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone.loading import Chat
from lit_hallu.messages import Prompt, Reply
from speed import whole_model
from speed.agreement import require_ties
from speed.ratio import timed


class _Follower:
    """A logits processor that gives each row its reply's next token, and notes how far that was from the best."""

    def __init__(self, replies: Sequence[Reply]) -> None:
        self.replies, self.step = replies, 0
        self.gaps: list[Tensor] = []

    def __call__(self, ids: Tensor, scores: Tensor) -> Tensor:
        rows = [row for row, reply in enumerate(self.replies) if self.step < len(reply.tokens)]
        tokens = [self.replies[row].tokens[self.step] for row in rows]
        self.gaps.append(scores.amax(1)[rows] - scores[rows, tokens])
        self.step += 1
        scores[rows, tokens] = torch.inf
        return scores


def time_generate(
    model: Any,
    chat: Chat,
    prompts: Sequence[Prompt],
    replies: Sequence[Reply],
    limit: int,
    batch_size: int,
    give_up: float = torch.inf,
) -> tuple[float, str]:
    """The seconds, and how the sides agree. Each of our tokens must be `generate`'s choice, or tie with it.

    It starts no batch after `give_up` seconds.
    """
    seconds, gaps = 0.0, list[float]()
    for start in range(0, len(prompts), batch_size):
        batch, follower = prompts[start : start + batch_size], _Follower(replies[start : start + batch_size])
        work = partial(whole_model.generate, model, chat, batch, limit, batch_size, logits_processor=[follower])
        written, batch_seconds = timed(work)
        if written != [reply.tokens for reply in follower.replies]:
            raise AssertionError("The captions differ in where they end.")
        seconds, gaps = seconds + batch_seconds, gaps + torch.cat(follower.gaps).tolist()
        if seconds > give_up:
            break
    return seconds, require_ties(gaps, model.dtype, "captions")
