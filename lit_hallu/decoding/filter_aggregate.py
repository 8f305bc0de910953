"""Filter-then-Aggregate: drop what is doubtful from several captions, and make one caption of the rest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from lit_hallu.backbone import Head
from lit_hallu.claims import Claim, english_faults, find_claims, repaired_sentences
from lit_hallu.decoding.candidates import Checked, best
from lit_hallu.decoding.self_validation import SelfValidation
from lit_hallu.messages import Prompt, Reply
from lit_hallu.objects.spans import units

REQUEST = "Description from different sources:\n{}\nGiven the materials above, give the final description:"
_LEAST_NEW = 0.3  # of a sentence's claims, or it would mostly repeat what the caption says already
_MARKUP = re.compile(r"^[\s#*-]*(?:\d+[.)] )?(?:\*\*[^*]+\*\*:?)?|\*\*")  # a list's marker and its bold label
_SENTENCE = re.compile(r"[A-Z][^:]*[.!][\"\u201d]?")
_OPENING = re.compile(r"(?:The|This) (?:image|photo|picture) ")
_CLOSED = re.compile(r"[.!?。！？][\"'\u201d)*]*\s*$|\n\s*$")  # noqa: RUF001


@dataclass(frozen=True)
class Unit:
    text: str
    names: frozenset[str]  # the classes that it mentions, or the topics of its claims
    doubtful: bool
    cut_off: bool


def _topic(claim: Claim, text: str) -> str:
    """Two claims of one topic say the same, or contradict each other, as two colours of one shirt do."""
    if claim.kind in ("colour", "count") and claim.about:
        return f"{claim.kind} of {text[slice(*claim.about[0])].split()[-1].lower()}"
    return f"{claim.kind} {claim.word.split()[-1].lower().removesuffix('s')}"


def _repaired(caption: Checked) -> list[Unit]:
    """A caption as plain sentences without their doubted claims. One that then claims nothing is doubtful."""
    parts, repaired = [], repaired_sentences(caption.reply.text, caption.claims)
    for whole, sentence in zip(split(caption, "sentence", -1), repaired, strict=True):
        text = _MARKUP.sub("", sentence).strip()
        topics = frozenset(_topic(claim, text) for claim in find_claims(text))
        is_kept = bool(topics and _SENTENCE.fullmatch(text)) and english_faults(text).keys() <= {"unread words"}
        parts.append(Unit(f"{text} " if is_kept else whole.text, topics, not is_kept, whole.cut_off))
    return parts


def split(caption: Checked, kind: str, threshold: float) -> list[Unit]:
    """A caption's sentences or clauses. They are judged by their mentions' offsets, so "car" spares "carpet"."""
    text, parts = caption.reply.text, []
    for start, end in units(text, kind):
        inside = [mention for mention in caption.mentions if start <= mention.start < end]
        doubtful = any(caption.confidence[mention.word] <= threshold for mention in inside)
        cut_off = bool(caption.reply.truncated) and end == len(text) and not _CLOSED.search(text)
        parts.append(Unit(text[start:end], frozenset(mention.name for mention in inside), doubtful, cut_off))
    return parts


def merge(candidates: Sequence[Sequence[Unit]], by_claims: bool = False) -> str:
    """The candidate that names the most verified things, then the others' units that add some. No model is run."""
    whole = [[unit for unit in parts if not unit.cut_off] for parts in candidates]
    first, *others = sorted(
        whole, key=lambda parts: (-len({name for unit in parts for name in unit.names}), -len(parts))
    )
    text, named = "".join(unit.text for unit in first).rstrip(), {name for unit in first for name in unit.names}
    for unit in (unit for parts in others for unit in parts):
        repeats = len(unit.names - named) <= _LEAST_NEW * len(unit.names) or _OPENING.match(unit.text)
        if unit.names - named and not (by_claims and repeats):
            text, named = f"{text} {unit.text.strip()}", named | unit.names
    return text.strip()


@dataclass(eq=False, kw_only=True)
class FilterAggregate(SelfValidation):
    """Drops what is doubted from each candidate, and joins the rest. It takes the arguments of `SelfValidation` too.

    Args:
        method: "merge" runs no model. With "text" or "image" the model rewrites the rest, without or with the image.
        unit: how much is dropped with a doubted object: its "sentence" or its "clause". With "claim", details are
            checked too, and only the words of a doubted claim are dropped.
        recheck: whether to filter the model's rewrite again.

    >>> FilterAggregate(n=5, unit="clause").method
    'merge'
    """

    title = "Filter-then-Aggregate"
    main_option = ("n", (2, 3, 5))

    method: Literal["merge", "text", "image"] = "merge"
    unit: Literal["sentence", "clause", "claim"] = "sentence"
    recheck: bool = True

    @property
    def checks_details(self) -> bool:
        return self.unit == "claim"

    def _filter(self, caption: Checked) -> tuple[list[Unit], dict[str, Any]]:
        parts = _repaired(caption) if self.checks_details else split(caption, self.unit, self.verifier.cutoff)
        record = caption.record() | {"dropped": [unit.text.strip() for unit in parts if unit.doubtful]}
        return [unit for unit in parts if not unit.doubtful], record

    def _rewrite(
        self, prompts: list[Prompt], kept: list[list[list[Unit]]], max_new_tokens: int, head: Head | None
    ) -> list[Reply]:
        """The paper's aggregation: the model writes the caption from what is left."""
        requests = []
        for prompt, candidates in zip(prompts, kept, strict=True):
            material = "||".join(unit.text.strip() for parts in candidates for unit in parts)
            requests.append(Prompt(prompt.picture if self.method == "image" else None, REQUEST.format(material)))
        replies = self.backbone.generate(requests, max_new_tokens, head, "Aggregating")
        if not self.recheck:
            return replies
        rechecked = []
        for parts, record in map(self._filter, self.checked(prompts, replies)):
            text, cut_off = "".join(unit.text for unit in parts).strip(), any(unit.cut_off for unit in parts)
            rechecked.append(Reply(text, cut_off, details={"rechecked": [record]}))
        return rechecked

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, head: Head | None = None, label: str = "Generating"
    ) -> list[Reply]:
        sampled = self.candidates(prompts, max_new_tokens, head, label)
        filtered = [[self._filter(candidate) for candidate in candidates] for candidates in sampled]
        kept = {at: [parts for parts, _ in each] for at, each in enumerate(filtered) if any(parts for parts, _ in each)}
        if self.method == "merge":
            written = [Reply(merge(candidates, self.checks_details), truncated=False) for candidates in kept.values()]
        else:
            written = self._rewrite([prompts[at] for at in kept], list(kept.values()), max_new_tokens, head)
        aggregates = dict(zip(kept, written, strict=True))
        replies = []
        for at, candidates in enumerate(sampled):
            aggregate = aggregates.get(at, Reply("", truncated=False))
            details = {"candidates": [record for _, record in filtered[at]], **aggregate.details}
            reply = aggregate if aggregate.text else candidates[best(candidates)].reply
            replies.append(replace(reply, details=details | {"fallback": not aggregate.text}))
        return replies
