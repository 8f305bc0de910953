"""How much each word depends on the image. (Self-Validation, Figures 1 and 2)"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from lit_hallu.backbone import Backbone
from lit_hallu.data.photos import PhotoId
from lit_hallu.messages import Exchange
from lit_hallu.metrics.divergence import jensen_shannon
from lit_hallu.objects.lexicon import Lexicon, Mention
from lit_hallu.objects.spans import tokens_in
from lit_hallu.probing.findings import Findings, rows
from lit_hallu.probing.scoring import means

_BINS = ("0-20%", "20-40%", "40-60%", "60-80%", "80-100%")


def _words(
    text: str, offsets: Sequence[tuple[int, int]], divergence: Tensor, truth: Collection[str], firsts: Sequence[Mention]
) -> list[dict[str, Any]]:
    """A word has its first token's divergence. Only a class's first mention counts as an object."""
    matches, words = list(re.finditer(r"\S+", text)), []
    for index, match in enumerate(matches):
        mention = next((each for each in firsts if match.start() <= each.start < match.end()), None)
        token = tokens_in(mention.start if mention else match.start(), match.end(), offsets)[0]
        words.append(
            {
                "word": match.group(),
                "position": _BINS[len(_BINS) * index // len(matches)],
                "divergence": float(divergence[token]),
                "object": "" if not mention else "true" if mention.name in truth else "hallucinated",
            }
        )
    return words


def language_priors(
    backbone: Backbone,
    captions: Mapping[PhotoId, Exchange],
    blind: Sequence[str],
    truths: Sequence[Collection[str]],
    lexicon: Lexicon,
    unknown: Sequence[Collection[str]],
) -> Findings:
    """`blind` holds the keys from `without_images`."""
    head, words = backbone.head.to(backbone.ranks.device), []
    for (photo_id, caption), unseen, truth, unchecked in zip(captions.items(), blind, truths, unknown, strict=True):
        logits = (head(backbone.store[key]["states"]) for key in (backbone.states_key(caption), unseen))
        text, offsets = backbone.chat.text(caption.answer), backbone.chat.offsets(caption.answer)
        firsts = [mention for mention in lexicon.first_mentions(text) if mention.name not in unchecked]
        words += [
            {"image_id": photo_id, **word}
            for word in _words(text, offsets, jensen_shannon(*logits).cpu(), truth, firsts)
        ]
    objects = [word | {"hallucinated": 100.0 * (word["object"] == "hallucinated")} for word in words if word["object"]]
    findings = Findings(tables={"words": words, "position": []})
    series = {
        "word_divergence": (words, "divergence"),
        "object_divergence": (objects, "divergence"),
        "hallucination_rate": (objects, "hallucinated"),
    }
    for measure, (chosen, column) in series.items():
        if not chosen:
            continue
        chosen = sorted(chosen, key=lambda word: _BINS.index(word["position"]))
        images, values = [word["image_id"] for word in chosen], [word[column] for word in chosen]
        positions = [word["position"] for word in chosen]
        findings.tables["position"] += rows(means(images, positions, values).estimates(), "position", measure=measure)
        if measure != "word_divergence":
            halves = ["early" if position == _BINS[0] else "late" for position in positions]
            findings.metrics |= {
                f"priors/{half}_{measure}": value for half, value in means(images, halves, values).estimates().items()
            }
    return findings


def without_images(backbone: Backbone, captions: Sequence[Exchange]) -> list[str]:
    """The same prompts and words, with the image and its placeholder left out."""
    blind = [replace(caption, prompt=replace(caption.prompt, picture=None)) for caption in captions]
    return backbone.cache_states(blind, "Without the image")
