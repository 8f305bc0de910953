"""OPERA (Huang et al., 2024): beam search that penalises over-trust in a summary token, and rolls back from it."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_hallu.backbone import Head, Row
from lit_hallu.backbone.engine import BatchedEngine, Engine
from lit_hallu.backbone.interventions import Hooks, PassLayout, Tap, attention_scores
from lit_hallu.backbone.loading import shared_length
from lit_hallu.components import Amount, Count, Whole
from lit_hallu.decoding.base import Decoder
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange, Prompt, Reply

_OPENING = 10  # a reply's first tokens are rewarded for attending to the image, and are never rolled back to


def over_trust(columns: Tensor, attention: Tensor, scale: float) -> Tensor:
    """ln PRODUCT_{i >= j} (scale W_ij) for each column j, after one more row of W. Both are over the reply's tokens."""
    return F.pad(columns, (0, 1)) + (scale * attention).log()


def penalty(columns: Tensor) -> Tensor:
    """1e-7 times the largest product. It is capped, since the product can overflow."""
    return (columns.amax(-1) + math.log(1e-7)).clamp(max=60).exp()


def rollback_place(peaks: Sequence[Sequence[int]], patience: int) -> int | None:
    """The column that has been the largest most often, if that is the same in all beams, and often enough."""
    commonest = [Counter(columns).most_common(1)[0] for columns in peaks]
    places = {place for place, _ in commonest}
    stuck = len(places) == 1 and all(count > patience for _, count in commonest)
    return min(places) if stuck and min(places) >= _OPENING else None


@dataclass(frozen=True)
class Beam:
    tokens: tuple[int, ...]
    score: float
    state: Tensor  # predicts the next token
    columns: Tensor
    peaks: tuple[int, ...]  # the largest column at each step


class LastAttention(Hooks):
    """After a pass, `weights` (rows, heads, keys) holds the last layer's attention from the last token."""

    def __init__(self, engine: Engine) -> None:
        self.module = engine.sites.attention(len(engine.sites.blocks) - 1)

    def taps(self, layout: PassLayout) -> list[Tap]:
        return [Tap(self.module, "attention", self._read)]

    def _read(self, attend: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        _, query, key, _, mask = arguments
        scores = attention_scores(query[:, :, -1:].float(), key.float(), options)[:, :, 0]
        self.weights: Tensor = (scores if mask is None else scores.masked_fill(~mask[:, :, -1], -torch.inf)).softmax(2)
        return attend(*arguments, **options)


class _Search:
    """For one prompt. Each beam has a row for each of its candidates, so one pass looks ahead for all."""

    def __init__(self, decoder: "Opera", engine: BatchedEngine, row: Row, head: Head, limit: int) -> None:
        self.opera, self.engine, self.head, self.limit = decoder, engine, head, limit
        self.attention, self.each = LastAttention(engine), min(self.opera.candidates, len(head.weight))
        self.stops, self.rows = engine.chat.stop_tokens, self.opera.beams * self.each
        with torch.no_grad():
            states, self.cache = engine.first_pass([row])
        self.cache.branch([row] * self.rows, [0] * self.rows, room=0)
        state = states[0, -1]
        self.image = [at for at, token in enumerate(row.image.ids) if token == engine.chat.image_token]
        self.history = [[Beam((), 0.0, state, state.new_zeros(0, dtype=torch.float32), ())]]
        self.fed: list[tuple[int, ...]] = [()] * self.rows
        self.banned: dict[tuple[int, ...], set[int]] = {}

    def _place(self, beams: Sequence[Beam]) -> list[Beam]:
        """Give each beam its rows, by copying them if they exist. Returns each row's beam."""
        owners = [beams[min(at // self.each, len(beams) - 1)] for at in range(self.rows)]
        wanted, length = [beam.tokens for beam in owners], len(self.fed[0])
        same = shared_length([*wanted, *self.fed])
        if set(wanted) <= set(self.fed):
            self.cache.keep([self.fed.index(tokens) for tokens in wanted], length - same)
        else:
            self.cache.rewind(length - same)
            if len(wanted[0]) > same:
                self.engine.feed(self.cache, [tokens[same:] for tokens in wanted])
        return owners

    def _extend(self, beams: Sequence[Beam]) -> list[Beam]:
        """Each beam with each of its candidates, the best first."""
        logits = self.head(torch.stack([beam.state for beam in beams]))
        for beam, row in zip(beams, logits, strict=True):
            row[list(self.banned.get(beam.tokens, ()))] = -torch.inf
        top, used = logits.topk(self.each), len(beams) * self.each
        owners, tokens = self._place(beams), top.indices.flatten().tolist()
        tokens += tokens[:1] * (self.rows - used)
        states = self.engine.feed(self.cache, [[token] for token in tokens], [self.attention])
        self.fed = [(*beam.tokens, token) for beam, token in zip(owners, tokens, strict=True)]
        weights, length = F.normalize(self.attention.weights[:used, :, : self.cache.end].amax(1), p=1), len(self.fed[0])
        earlier = torch.stack([beam.columns for beam in owners[:used]])
        columns = over_trust(earlier, weights[:, -length:], self.opera.scale)
        change = weights[:, self.image].sum(1) if length <= _OPENING else -penalty(columns)
        scores = (top.values + self.opera.weight * change.view_as(top.values)).log_softmax(1).flatten().tolist()
        extended = [
            Beam(
                self.fed[at],
                beam.score + scores[at],
                states[at][0],
                columns[at],
                (*beam.peaks, int(columns[at].argmax())),
            )
            for at, beam in enumerate(owners[:used])
        ]
        return sorted(extended, key=lambda beam: -beam.score)

    def _roll_back(self, place: int, visits: Counter[int]) -> None:
        """To the beams that end at `place`, and ban what followed. A worn-out place yields to the one before."""
        while place >= _OPENING and visits[place] >= self.each:
            place -= 1
        if place >= _OPENING:
            visits[place] += 1
            for beam in self.history[-1]:
                self.banned.setdefault(beam.tokens[: place + 1], set()).add(beam.tokens[place + 1])
            del self.history[place + 2 :]

    def run(self) -> tuple[int, ...]:
        """Ends as transformers' beam search does, with a length penalty of 1."""
        size, ended, visits = self.opera.beams, [], Counter[int]()
        while len(self.history) <= self.limit:
            extended = self._extend(self.history[-1])
            ended += [beam for beam in extended[:size] if beam.tokens[-1] in self.stops]
            beams = [beam for beam in extended if beam.tokens[-1] not in self.stops][:size]
            best = sorted((_mean(beam) for beam in ended), reverse=True)
            if not beams or (len(best) >= size and best[size - 1] >= _mean(beams[0])) or (size == 1 and ended):
                return max(ended, key=_mean).tokens
            self.history.append(beams)
            place = rollback_place([beam.peaks for beam in beams], self.opera.patience)
            # The budget ends a search that would go back and forth for ever.
            if place is not None and visits.total() < self.opera.rollbacks:
                self._roll_back(place, visits)
        return max([*ended, *self.history[-1]], key=_mean).tokens


def _mean(beam: Beam) -> float:
    return beam.score / len(beam.tokens)


@dataclass(eq=False, kw_only=True)
class Opera(Decoder):
    """OPERA: a beam search that penalises attention to one summary token, and rolls back where that persists.

    Args:
        beams: The width of the search.
        candidates: Next tokens that each beam tries. It is also the most rollbacks to one place.
        scale: The factor on the attention weights, before their product is taken.
        weight: The weight of the penalty.
        patience: The paper's r: the search rolls back once one token has been the summary token more often.
        rollbacks: The most rollbacks in one reply. The paper has no such limit.
    """

    title = "OPERA"
    main_option = ("weight", (0.5, 1.0, 2.0))
    captions_only: ClassVar[bool] = False

    beams: Count = 5
    candidates: Count = 5
    scale: Amount = 50.0
    weight: Amount = 1.0
    patience: Count = 15
    rollbacks: Whole = 30

    def setup(self) -> None:
        if reason := self.backbone.loader.fallback:
            raise UserError(
                "OPERA cannot run on this model: it takes tokens back from a key/value cache, and the model runs on "
                f"transformers' own generate because {reason}."
            )

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, head: Head | None = None, label: str = "Generating"
    ) -> list[Reply]:
        backbone, chosen = self.backbone, head or self.backbone.head
        placed = chosen.to(backbone.ranks.device)

        def search(engine: Engine, rows: list[Row]) -> list[dict[str, Tensor]]:
            self.setup()  # loading the weights may have shown that the model needs the fallback
            assert isinstance(engine, BatchedEngine)
            return [{"tokens": torch.tensor(_Search(self, engine, row, placed, max_new_tokens).run())} for row in rows]

        keys = backbone.reply_keys(prompts, (self.key, chosen.key, max_new_tokens))
        exchanges = {key: Exchange(prompt, ()) for key, prompt in zip(keys, prompts, strict=True)}
        backbone.fill(exchanges, search, label, new_tokens=max_new_tokens, width=None)
        return backbone.stored_replies(keys)
