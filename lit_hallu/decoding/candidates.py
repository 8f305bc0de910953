"""Self-Validation's first stage: sampled captions, with a confidence for each of their claims."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lit_hallu.checking.extraction import Finder
from lit_hallu.checking.texts import check_replies
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.claims import Claim
from lit_hallu.messages import Prompt, Reply
from lit_hallu.objects.lexicon import Mention


@dataclass(frozen=True)
class Checked:
    reply: Reply
    mentions: list[Mention]
    confidence: dict[str, float]  # for each word, that its object is in the picture
    unparsed: bool = False  # whether the model's list of objects could not be parsed
    claims: Sequence[Claim] = ()

    @property
    def score(self) -> float | None:
        """The paper's score: the mean confidence over all mentions. None for a caption that names no object."""
        values = [self.confidence[mention.word] for mention in self.mentions]
        return sum(values) / len(values) if values else None

    @property
    def details(self) -> dict[str, float]:
        """The confidence of each statement that is not about an object's presence."""
        return {claim.statement: claim.confidence for claim in self.claims if claim.kind != "object"}

    def record(self) -> dict[str, Any]:
        record = {"text": self.reply.text, "objects": self.confidence, "score": self.score, "unparsed": self.unparsed}
        return record | ({"details": details} if (details := self.details) else {})


def best(candidates: Sequence[Checked]) -> int:
    """The index of the first candidate with the highest score. One without objects wins only if all are such."""
    return max(range(len(candidates)), key=lambda at: (bool(candidates[at].mentions), candidates[at].score or 0))


def check(
    prompts: Sequence[Prompt], replies: Sequence[Reply], extractor: Finder, verifier: Verifier, details: bool = False
) -> list[Checked]:
    """Finds and rates each reply's objects, and with `details` all else that the verifier can rate."""
    extractions = extractor([reply.text for reply in replies])
    rated, checked = check_replies(prompts, replies, extractions, verifier, None if details else ["object"]), []
    for reply, found, claims in zip(replies, extractions, rated, strict=True):
        by_start = {claim.start: claim.confidence for claim in claims if claim.names_object}
        confidence = {each.word: by_start[each.start] for each in found.mentions if each.start in by_start}
        checked.append(Checked(reply, found.mentions, confidence, found.unparsed, claims))
    return checked
