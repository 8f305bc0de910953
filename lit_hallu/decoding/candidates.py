"""Self-Validation's first stage: sampled captions, with a confidence for each of their objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lit_hallu.checking.extraction import Finder
from lit_hallu.checking.verifiers import Query, Verifier
from lit_hallu.messages import Prompt, Reply
from lit_hallu.objects.lexicon import Mention


@dataclass(frozen=True)
class Checked:
    reply: Reply
    mentions: list[Mention]
    confidence: dict[str, float]  # for each word, that its object is in the picture
    unparsed: bool = False  # whether the model's list of objects could not be parsed

    @property
    def score(self) -> float | None:
        """The paper's score: the mean confidence over all mentions. None for a caption that names no object."""
        values = [self.confidence[mention.word] for mention in self.mentions]
        return sum(values) / len(values) if values else None

    def record(self) -> dict[str, Any]:
        return {"text": self.reply.text, "objects": self.confidence, "score": self.score, "unparsed": self.unparsed}


def best(candidates: Sequence[Checked]) -> int:
    """The index of the first candidate with the highest score. One without objects wins only if all are such."""
    return max(range(len(candidates)), key=lambda at: (bool(candidates[at].mentions), candidates[at].score or 0))


def check(prompts: Sequence[Prompt], replies: Sequence[Reply], extractor: Finder, verifier: Verifier) -> list[Checked]:
    """Finds and rates the objects of each reply. A word is verified once, where it first occurs."""
    extractions = extractor([reply.text for reply in replies])
    queries: dict[tuple[int, str], Query] = {}
    for index, extraction in enumerate(extractions):
        for mention in extraction.mentions:
            queries.setdefault((index, mention.word), Query(prompts[index], replies[index], mention))
    confidences = dict(zip(queries, verifier(list(queries.values())), strict=True))
    return [
        Checked(reply, each.mentions, {m.word: confidences[index, m.word] for m in each.mentions}, each.unparsed)
        for index, (reply, each) in enumerate(zip(replies, extractions, strict=True))
    ]
