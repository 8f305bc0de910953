"""HALC (Chen et al., 2024): decode each object word again from crops around it, and contrast the crops."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from lit_hallu.backbone import Head
from lit_hallu.backbone.helpers import Corners, Detector, Matcher
from lit_hallu.checking.extraction import Extractor
from lit_hallu.components import Amount, Count, Share
from lit_hallu.decoding.base import Decoder
from lit_hallu.messages import Exchange, Prompt, Reply
from lit_hallu.metrics.divergence import jensen_shannon
from lit_hallu.objects.spans import tokens_in

_MIN_SIDE = 32  # pixels; processors refuse slivers


def fields_of_view(box: Corners, size: tuple[int, int], expansion: float) -> list[Corners]:
    """Crops about the box's centre, with its sides times 1 - L, 1, 1 + L and (1 + L)^2, inside the picture."""
    crops = []
    for factor in (1 - expansion, 1, 1 + expansion, (1 + expansion) ** 2):
        spans = []
        for low, high, limit in zip(box[:2], box[2:], size, strict=True):
            centre, half = min(max((low + high) / 2, 0), limit), max(factor * (high - low), _MIN_SIDE) / 2
            spans.append((max(round(centre - half), 0), min(round(centre + half), limit)))
        crops.append((spans[0][0], spans[1][0], spans[0][1], spans[1][1]))
    return crops


def contrasted(logits: Tensor, pairs: int, alpha: float) -> list[int]:
    """The best tokens of z_i - alpha z_j and z_j - alpha z_i, for the pairs of crops with the highest divergence."""
    ranked = sorted(itertools.combinations(logits, 2), key=lambda pair: -float(jensen_shannon(*pair)))
    best = (int((one - alpha * other).argmax()) for pair in ranked[:pairs] for one, other in (pair, pair[::-1]))
    return list(dict.fromkeys(best))


@dataclass(frozen=True)
class PartlyChecked:
    """A whole reply. It is settled up to `checked`, and greedy from there."""

    tokens: tuple[int, ...]
    checked: int = 0


@dataclass(eq=False, kw_only=True)
class Halc(Decoder):
    """HALC: decodes each object word again from crops around that object, and keeps the reply that best matches.

    Args:
        detect_model: The hub id or folder of the detector that finds the object.
        match_model: That of the model that ranks the replies by their match with the image.
        box_threshold: The detector's lowest score for a box. Without a box, the word stays.
        expansion: The share by which the side of a crop differs from that of the next.
        pairs: How many pairs of crops are contrasted. Each gives two candidate tokens.
        alpha: The weight of the contrast.
        beams: How many replies are kept. The authors' README has one, and their script three.
        extractor: Finds the object words.
    """

    title = "HALC"
    main_option = ("box_threshold", (0.45, 0.2, 0.05))

    detect_model: str = "IDEA-Research/grounding-dino-tiny"
    match_model: str = "Salesforce/blip-itm-base-coco"
    box_threshold: Share = 0.45
    expansion: Annotated[float, Field(ge=0, le=0.99)] = 0.6
    pairs: Count = 2
    alpha: Amount = 0.05
    beams: Count = 1
    extractor: Extractor = field(default_factory=Extractor)

    def setup(self) -> None:
        self.extractor = self.extractor.bind(self.backbone)
        key = (self.detect_model, self.backbone.ranks.device)
        self._loaded[key] = self.detector = self._loaded.get(key) or Detector(*key)
        self.matcher = self.helper(Matcher, self.match_model)

    def prepare(self, folder: Path, captions: Callable[[], list[str]]) -> None:
        self.extractor.prepare(folder, captions)

    def notes(self, metric_lexicon: str) -> list[str]:
        return self.extractor.notes(metric_lexicon)

    def _next_object(self, prompt: Prompt, draft: PartlyChecked) -> tuple[list[int], list[Corners]] | None:
        """The token indices of the next object word that the detector finds, and the crops for it."""
        chat, picture = self.backbone.chat, prompt.picture
        offsets = chat.offsets(draft.tokens)
        for mention in self.extractor([chat.text(draft.tokens)])[0].mentions:
            at = tokens_in(mention.start, mention.end, offsets)
            if picture and at[0] >= draft.checked:
                box = self.backbone.ranks.first(partial(self.detector, picture, mention.word, self.box_threshold))
                if box:
                    return at, fields_of_view(box, picture.open().size, self.expansion)
        return None

    def _alternatives(self, prompt: Prompt, draft: PartlyChecked, head: Head | None, limit: int) -> list[PartlyChecked]:
        """The drafts that follow from looking at the next object again."""
        backbone, located = self.backbone, self._next_object(prompt, draft)
        if not (located and prompt.picture):
            return [PartlyChecked(draft.tokens, len(draft.tokens))]
        at, crops = located
        settled, first = draft.tokens[: at[0]], draft.tokens[at[0]]
        views = [replace(prompt, picture=replace(prompt.picture, crop=crop), reply_prefix=settled) for crop in crops]
        keys = backbone.cache_states([Exchange(view, (first,)) for view in views], "Crops", keep_images=True)
        logits = (head or backbone.head)(torch.cat([backbone.store[key]["states"] for key in keys]))
        tokens = contrasted(logits, self.pairs, self.alpha)
        drafts = {first: PartlyChecked(draft.tokens, at[-1] + 1)}
        drafts |= {t: PartlyChecked((*settled, t), at[0] + 1) for t in tokens if t != first}
        unfinished = [t for t in tokens if t != first and t not in backbone.chat.stop_tokens and at[0] + 1 < limit]
        rests = backbone.generate(
            [replace(prompt, reply_prefix=(*settled, t)) for t in unfinished], limit, head, "Redrafting"
        )
        for token, rest in zip(unfinished, rests, strict=True):
            word = itertools.takewhile(
                lambda t: "".join(backbone.chat.vocabulary[t : t + 1])[:1].isalpha(), rest.tokens
            )
            drafts[token] = PartlyChecked((*settled, token, *rest.tokens), at[0] + 1 + len(list(word)))
        return [drafts[token] for token in tokens]

    def _best(self, prompt: Prompt, drafts: list[PartlyChecked], count: int) -> list[PartlyChecked]:
        """By the match of their settled text with the image."""
        picture, drafts = prompt.picture, list(dict.fromkeys(drafts))
        if len(drafts) <= count or not picture:
            return drafts[:count]
        texts = [self.backbone.chat.text(draft.tokens[: draft.checked]) for draft in drafts]
        scores = self.backbone.ranks.first(lambda: self.matcher(picture, texts))
        return [drafts[at] for at in sorted(range(len(drafts)), key=lambda at: -scores[at])[:count]]

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, head: Head | None = None, label: str = "Generating"
    ) -> list[Reply]:
        replies = []
        for prompt, greedy in zip(prompts, self.backbone.generate(prompts, max_new_tokens, head, label), strict=True):
            drafts = [PartlyChecked(greedy.tokens)]
            while any(draft.checked < len(draft.tokens) for draft in drafts):
                pool = [each for draft in drafts for each in self._alternatives(prompt, draft, head, max_new_tokens)]
                drafts = self._best(prompt, pool, self.beams)
            replies.append(self.backbone.reply(self._best(prompt, drafts, 1)[0].tokens))
        return replies
