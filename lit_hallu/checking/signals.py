"""What a frozen model reveals about a claim. Each function gives a number or a state for each query.

All use the untouched head, so that a threshold holds with any trained one.
"""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone import Backbone, Row
from lit_hallu.backbone.engine import Engine
from lit_hallu.backbone.helpers import BoxScorer
from lit_hallu.backbone.interventions import Capture, Site
from lit_hallu.claims import Claim, is_there
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange, Prompt, Reply
from lit_hallu.objects.lexicon import Mention
from lit_hallu.objects.spans import tokens_in
from lit_hallu.progress import progress

DESCRIBE = "Please describe this image in detail."
INSTRUCTION = " Answer yes or no."
NAME_ONE = "Name an object in the image."
CONTEXT = {"word_state", "word_odds", "position"}
LAYOUT = ("box_side", "box_centre", "box_depth")
_LABEL = "Verifying"
_PROBED_DEPTH = 0.6  # of the layers. On both SmolVLMs, probes tell true claims from false ones best there
WORDING_WIDTH = 1024


@dataclass(frozen=True)
class Query:
    """What a verifier is asked about: the object that `mention` names in a reply, or else the `claim` made there.

    Another system's reply has no tokens.
    """

    prompt: Prompt
    reply: Reply
    mention: Mention
    claim: Claim | None = None

    @property
    def written(self) -> str:
        """The word as the reply has it, in lower case."""
        return " ".join(self.reply.text[self.mention.start : self.mention.end].lower().split())

    @property
    def question(self) -> str:
        """The yes/no question that tests it."""
        return self.claim.question if self.claim else is_there(self.written)


def mention_of(claim: Claim) -> Mention:
    """Where the text first makes the claim."""
    return Mention(claim.start, claim.end, claim.word.lower(), claim.word.lower())


def query_of(picture: Picture, text: str, about: Mention | Claim) -> Query:
    """For a text that any system may have written, to any prompt. The model reads it as its own description."""
    mention, claim = (mention_of(about), about) if isinstance(about, Claim) else (about, None)
    return Query(Prompt(picture, DESCRIBE), Reply(text, None), mention, claim)


def log_probability(logits: Tensor, tokens: Tensor) -> Tensor:
    return logits.log_softmax(1)[range(len(tokens)), tokens.tolist()].sum()


def read_off(backbone: Backbone, exchanges: Sequence[Exchange], value: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """`value` gets an exchange's states and tokens. Each distinct exchange is run and read once."""
    distinct = list(dict.fromkeys(exchanges))
    stored = map(backbone.store.__getitem__, backbone.cache_states(distinct, _LABEL, keep_images=True))
    values = dict(zip(distinct, (value(each["states"], each["tokens"]).float().cpu() for each in stored), strict=True))
    return torch.stack([values[exchange] for exchange in exchanges])


def run_together(backbone: Backbone, *groups: Sequence[Exchange]) -> None:
    """So that all the exchanges about an image share one pass over it."""
    backbone.cache_states([exchange for group in groups for exchange in group], _LABEL, keep_images=True)


def asking(backbone: Backbone, queries: Sequence[Query], worded: Callable[[Query], str]) -> list[Exchange]:
    yes = tuple(backbone.chat.yes_no[:1])
    return [Exchange(Prompt(query.prompt.picture, worded(query)), yes) for query in queries]


def cache_questions(backbone: Backbone, questions: Sequence[Exchange]) -> list[str]:
    """The keys under which the cache holds what `question_states` gives for each."""

    def compute(engine: Engine, rows: list[Row]) -> list[dict[str, Tensor]]:
        site = Site(int(_PROBED_DEPTH * (len(engine.sites.blocks) - 1)), tokens="text")
        capture = Capture(engine.sites, rows, [site], mean=True)
        finals = engine.answer_states(rows, [capture])
        pairs = zip(finals, capture.result(site), strict=True)
        return [backbone.finite({"answer": final[0], "question": mean.clone()}) for final, mean in pairs]

    backbone.refresh()
    keys = [backbone.key("question", _PROBED_DEPTH, each.prompt.key) for each in questions]
    backbone.fill(dict(zip(keys, questions, strict=True)), compute, _LABEL, keep_images=True)
    return keys


def question_states(backbone: Backbone, questions: Sequence[Exchange]) -> tuple[Tensor, Tensor]:
    """Both (questions, hidden): the state from which each is answered, and a middle layer's mean over its tokens."""
    keys = cache_questions(backbone, questions)
    read = {  # each once, since the candidates for one photo share many questions
        key: {name: state.to(torch.float32, copy=True) for name, state in backbone.store[key].items()}
        for key in dict.fromkeys(keys)
    }
    return torch.stack([read[key]["answer"] for key in keys]), torch.stack([read[key]["question"] for key in keys])


def wording(queries: Sequence[Query]) -> Tensor:
    """(queries, width): which words each question has, hashed. "Standing" is false more often than "large" is."""
    columns = torch.zeros(len(queries), WORDING_WIDTH)
    for row, query in zip(columns, queries, strict=True):
        words = re.findall(r"[\w']+", query.question.lower())
        features = [*words, f"kind {query.claim.kind if query.claim else 'object'}", f"last {words[-1:]}"]
        row[[zlib.crc32(each.encode()) % WORDING_WIDTH for each in features]] = 1
    return columns


def margin_of(backbone: Backbone, states: Tensor) -> Tensor:
    """The logit of Yes minus that of No."""
    return -backbone.head.only(backbone.chat.yes_no)(states).diff()[:, 0]


def margins(backbone: Backbone, questions: Sequence[Exchange]) -> Tensor:
    return margin_of(backbone, read_off(backbone, questions, lambda states, _: states[0]))


def naming(backbone: Backbone, queries: Sequence[Query], request: str = NAME_ONE) -> list[Exchange]:
    """Each word as the start of the answer to `request`."""
    words = {query.mention.word for query in queries}
    answers = {word: backbone.chat.answer(word.capitalize())[:-1] for word in words}
    return [Exchange(Prompt(query.prompt.picture, request), answers[query.mention.word]) for query in queries]


def log_probs(backbone: Backbone, exchanges: Sequence[Exchange]) -> Tensor:
    """Of each exchange's whole answer."""
    head = backbone.head.to(backbone.ranks.device)
    return read_off(backbone, exchanges, lambda states, tokens: log_probability(head(states), tokens))


def in_reply(backbone: Backbone, queries: Sequence[Query]) -> list[tuple[Exchange, list[int]]]:
    """Each query's reply in the model's tokens, with the indices of the word's. A token always follows the word."""
    chat, located = backbone.chat, []
    encode = cache(chat.answer)
    offsets = cache(lambda tokens, text: chat.offsets(tokens) if tokens and chat.text(tokens) == text else [])
    for query in queries:
        text, tokens, mention = query.reply.text, query.reply.tokens, query.mention
        places = tokens_in(mention.start, mention.end, offsets(tokens, text))
        if not places:  # the model did not write this text, and decoding its tokens need not give the same characters
            tokens, before = encode(text), text[: mention.start].strip()
            end = max(min(len(encode(text[: mention.end])), len(tokens)) - 1, 1)
            places = list(range(min(len(encode(before)) - 1 if before else 0, end - 1), end))
        if places[-1] + 1 == len(tokens):
            tokens = (*tokens, chat.end_token)
        located.append((Exchange(replace(query.prompt, draw=None), tokens), places))
    return located


def at_words(backbone: Backbone, queries: Sequence[Query]) -> tuple[Tensor, Tensor]:
    """The state just after each word (queries, hidden), and the word's log-probability.

    Writing a reply leaves its states in the cache, so for the model's own text no pass is needed.
    """
    located, head = in_reply(backbone, queries), backbone.head.to(backbone.ranks.device)
    keys = backbone.cache_states([exchange for exchange, _ in located], _LABEL, keep_images=True)
    after, word_log_probs = [], []
    # The head reads all the words of a reply at once.
    for key, group in groupby(zip(keys, located, strict=True), key=itemgetter(0)):
        stored, words = backbone.store[key], [places for _, (_, places) in group]
        after.append(stored["states"][[places[-1] + 1 for places in words]].float())
        places = [place for each in words for place in each]
        chosen = head(stored["states"][places]).log_softmax(1)[range(len(places)), stored["tokens"][places].tolist()]
        word_log_probs += [each.sum() for each in chosen.cpu().split(list(map(len, words)))]
    return torch.cat(after), torch.stack(word_log_probs)


def context(backbone: Backbone, queries: Sequence[Query]) -> dict[str, Tensor]:
    """What the text itself reveals: the signals in `CONTEXT`."""
    states, word_log_probs = at_words(backbone, queries)
    capped = word_log_probs.clamp(max=-1e-3)
    return {
        "word_state": states,
        "word_odds": capped - (-capped.expm1()).log(),
        "position": torch.tensor([float(query.mention.start) for query in queries]).log1p(),
    }


def by_helper(
    backbone: Backbone,
    queries: Sequence[Query],
    helper: Callable[[Picture, Sequence[str]], list[Any]],
    label: str = _LABEL,
) -> Tensor:
    """What a detector or a contrastive model gives "a photo of a WORD". It sees each image once, on the first rank."""
    words: dict[Picture | None, dict[str, None]] = {}
    for query in queries:
        words.setdefault(query.prompt.picture, {})[query.mention.word] = None

    def score() -> list[Any]:
        scores: dict[tuple[Picture | None, str], Any] = {}
        for picture, asked in progress(label, words.items(), unit="image"):
            if picture is None:
                raise UserError("A helper model needs an image for each text.")
            values = helper(picture, [f"a photo of a {word}" for word in asked])
            scores |= {(picture, word): value for word, value in zip(asked, values, strict=True)}
        return [scores[query.prompt.picture, query.mention.word] for query in queries]

    return torch.tensor(backbone.ranks.first(score))


def layout(backbone: Backbone, queries: Sequence[Query], detector: BoxScorer) -> dict[str, Tensor]:
    """The signals in `LAYOUT`: how far the box of a position's subject lies towards the place that is claimed.

    Each is 0 for a claim that names no such place. A hand's left and right are not the picture's.
    """
    values, placed = torch.zeros(len(queries), len(LAYOUT)), {}
    for at, query in enumerate(queries):
        words, claim = set(re.findall(r"\w+", query.question.lower())), query.claim
        if claim and claim.kind == "position" and claim.about and "hand" not in words:
            is_central = bool(words & {"center", "centre", "middle"})
            signs = (
                ("right" in words) - ("left" in words),
                is_central,
                ("foreground" in words) - ("background" in words),
            )
            if any(signs):
                subject = query.reply.text[slice(*claim.about[0])].lower()
                values[at], placed[at] = (
                    torch.tensor(signs),
                    replace(query, mention=replace(query.mention, word=subject)),
                )
    if placed:
        x, y, _, height = by_helper(backbone, list(placed.values()), detector.best_boxes, "Locating").T
        values[list(placed)] *= torch.stack([x - 0.5, 0.15 - (x - 0.5).abs(), y + height / 2 - 0.75], 1)
    return dict(zip(LAYOUT, values.T, strict=True))
