"""Verifiers that look inside the model, with no question and nothing fitted; and the baseline that they must beat."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone import Backbone, Row, image_lens
from lit_hallu.backbone.engine import Engine
from lit_hallu.backbone.interventions import Hooks, PassLayout, SiteMap, Tap, attention_scores, visible_keys
from lit_hallu.checking.signals import Query, in_reply
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.components import Share
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange, Prompt

_KEYS = ("image", "generated")


class _AttentionShares(Hooks):
    """For the query that predicts each token of the rows' answers: the share of its attention on each of `_KEYS`.

    `shares[row]` is (answer tokens, layers, 2), a mean over the heads. A layer without attention has NaN.
    """

    def __init__(self, sites: SiteMap, rows: Sequence[Row]) -> None:
        self.sites = sites
        self.shares = {row: torch.full((len(row.answer), len(sites.blocks), len(_KEYS)), torch.nan) for row in rows}

    def shared_tokens(self, row: Row) -> int:
        return super().shared_tokens(row) - 1

    def taps(self, layout: PassLayout) -> list[Tap]:
        sets = torch.stack([self.sites.ranks(name, layout, of_keys=True) >= 0 for name in _KEYS], 2).float()
        predicted = [
            (row, (own := positions + 1 - len(row.image.ids + row.prompt)) >= 0, own)
            for (row, *_), positions in zip(layout.lines, layout.queries, strict=True)
        ]
        return [
            Tap(self.sites.attention(layer), "attention", partial(self._read, layer, sets, predicted))
            for layer in self.sites.attention_layers
        ]

    def _read(
        self, layer: int, sets: Tensor, predicted: Any, attend: Callable[..., Any], *arguments: Any, **options: Any
    ) -> Any:
        _, query, key, _, mask = arguments
        visible = visible_keys(query, key, mask).expand(len(query), -1, -1, -1)
        for line, (row, chosen, tokens) in enumerate(predicted):  # one at a time, since the scores are large
            if chosen.any():
                scores = attention_scores(query[line : line + 1, :, chosen], key[line : line + 1], options)[0]
                weights = scores.masked_fill(~visible[line][:, chosen], -torch.inf).softmax(2).mean(0)
                # A sliding window's cache holds the last keys only.
                self.shares[row][tokens[chosen].cpu(), layer] = (weights @ sets[line, -key.shape[2] :]).cpu()
        return attend(*arguments, **options)


def attention_shares(backbone: Backbone, queries: Sequence[Query]) -> Tensor:
    """(queries, layers, 2): the attention on the image, and on the reply so far, at the step that writes each word."""

    def compute(engine: Engine, rows: list[Row]) -> list[dict[str, Tensor]]:
        reading = _AttentionShares(engine.sites, rows)
        engine.answer_states(rows, [reading])
        return [{"shares": reading.shares[row]} for row in rows]

    backbone.refresh()
    located = in_reply(backbone, queries)
    keys = [backbone.key("attention", exchange.prompt.key, exchange.answer) for exchange, _ in located]
    backbone.fill({key: exchange for key, (exchange, _) in zip(keys, located, strict=True)}, compute, "Verifying")
    shares = [backbone.store[key]["shares"][places[0]].clone() for key, (_, places) in zip(keys, located, strict=True)]
    return torch.stack(shares)


class _Ranking(Verifier):
    """Its scores rank the objects, and their scale differs from model to model."""

    def notes(self) -> list[str]:
        unset = f"The threshold of {self.name} is not fitted to this model, so only its ranking counts."
        return [f"{unset} Set verify.threshold before you act on its verdicts."] * (self.threshold is None)


@dataclass(eq=False, kw_only=True)
class Svar(_Ranking):
    """SVAR (Jiang et al., 2025): the share of attention on the image as the word is written, in the middle layers.

    It is the mean over those layers, where the paper has their sum.

    Args:
        first_layer: The share of the depth at which they begin. The defaults are the paper's layers 5 to 18 of 32.
        last_layer: The share at which they end.
    """

    default_threshold = 0.1

    first_layer: Share = 5 / 32
    last_layer: Share = 19 / 32

    def confidences(self, queries: Sequence[Query]) -> Tensor:
        shares = attention_shares(self.backbone, queries)[..., 0]
        first, last = (round(share * shares.shape[1]) for share in (self.first_layer, self.last_layer))
        if not shares[:, first:last].isfinite().any():
            raise UserError("No layer between verify.first_layer and verify.last_layer has attention. Widen them.")
        return shares[:, first:last].nanmean(1)


class Pas(_Ranking):
    """One minus the prelim attention score: the share of the first layer's attention on the reply so far."""

    def confidences(self, queries: Sequence[Query]) -> Tensor:
        shares = attention_shares(self.backbone, queries)[..., 1]
        return 1 - shares[:, shares[0].isfinite()][:, 0]


class InternalConfidence(_Ranking):
    """The highest probability that the logit lens gives a token of the word, in any layer and on any image token.

    Unlike its authors' code (Jiang et al., 2025), the lens applies the final norm and spans the whole vocabulary.
    """

    default_threshold = 0.1

    def confidences(self, queries: Sequence[Query]) -> Tensor:
        backbone = self.backbone
        head = backbone.head.to(backbone.ranks.device)

        def compute(engine: Engine, rows: list[Row]) -> list[dict[str, Tensor]]:
            return [{"best": torch.stack([x.amax(0) for x in image_lens(engine, row, head)]).amax(0)} for row in rows]

        if not all(query.prompt.picture for query in queries):
            raise UserError(f"The verifier {self.name} needs an image for each text.")
        backbone.refresh()
        prompts = [Prompt(query.prompt.picture, "") for query in queries]  # image tokens see no text after them
        keys = [backbone.key("lens", prompt.key) for prompt in prompts]
        backbone.fill({key: Exchange(each, ()) for key, each in zip(keys, prompts, strict=True)}, compute, "Verifying")
        words = [list(backbone.chat.within_sentence(query.mention.word)) for query in queries]
        return torch.stack([backbone.store[key]["best"][own].max() for key, own in zip(keys, words, strict=True)]).exp()


class Position(_Ranking):
    """The baseline for the others: the later a word comes, the less it is trusted. It is 0.5 after 400 characters."""

    def confidences(self, queries: Sequence[Query]) -> list[float]:
        return [1 / (1 + query.mention.start / 400) for query in queries]
