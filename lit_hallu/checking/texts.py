"""Checking any system's texts: from pictures and texts to claims with confidences."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from lit_hallu.backbone import Backbone
from lit_hallu.checking.checker import Checker
from lit_hallu.checking.extraction import OTHER_LANGUAGES, Extraction, Extractor
from lit_hallu.checking.signals import DESCRIBE, Query, mention_of
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.claims import KINDS, Claim, checked_kinds, find_claims
from lit_hallu.components import make
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.messages import Prompt, Reply
from lit_hallu.objects.english.language import refuse_unread
from lit_hallu.objects.replies import answer_in_place


def _of_denial(confidence: float, cutoff: float) -> float:
    """The odds mirrored at the threshold, so that a denial is doubted just where its opposite would not be."""
    if not 0 < cutoff < 1:
        return 1 - confidence
    agreeing = cutoff**2 * (1 - confidence)
    return agreeing / (agreeing + (1 - cutoff) ** 2 * confidence)


def _rated(queries: Sequence[Query], verifier: Verifier) -> list[Claim]:
    rated = []
    for query, confidence in zip(queries, verifier(queries), strict=True):
        assert query.claim
        confidence = _of_denial(confidence, verifier.cutoff) if query.claim.denied else confidence
        verdict = {"confidence": confidence, "invented": confidence <= verifier.cutoff}
        rated.append(replace(query.claim, **verdict, risk=verifier.risk(confidence)))  # type: ignore[arg-type]
    return rated


def _weighted(claims: Sequence[Claim]) -> list[Claim]:
    """A detail of an absent object is no second error, so it counts by the chance that its objects are there."""
    objects = [claim for claim in claims if claim.names_object]
    weighted = []
    for claim in sorted(claims, key=lambda claim: claim.start):
        weight = math.prod(1 - each.risk for each in objects if any(map(each.overlaps, claim.about)))
        weighted.append(replace(claim, weight=weight))
    return weighted


def check_replies(
    prompts: Sequence[Prompt],
    replies: Sequence[Reply],
    extractions: Sequence[Extraction],
    verifier: Verifier,
    kinds: Iterable[str] | None = None,
    questions: Sequence[str | None] | None = None,
) -> list[list[Claim]]:
    """As `check_texts`, with a bound verifier, for replies whose objects have been found already."""
    of_details = verifier.for_details()
    wanted = (KINDS if of_details else ("object",)) if kinds is None else checked_kinds(kinds)
    if not of_details and set(wanted) != {"object"}:
        raise UserError(f"The verifier {verifier.name} checks objects alone. For other kinds, use the checker.")
    asked: dict[Verifier, list[tuple[int, Query]]] = {}
    for row, (prompt, reply, extraction) in enumerate(zip(prompts, replies, extractions, strict=True)):
        nouns = {mention.start: mention for mention in extraction.mentions}
        for claim in find_claims(reply.text, questions[row] if questions else None, extraction.mentions):
            noun = nouns.get(claim.start) if claim.names_object else None
            judge = verifier if claim.kind == "object" else of_details
            if judge and claim.kind in wanted and (noun or of_details):
                asked.setdefault(judge, []).append((row, Query(prompt, reply, noun or mention_of(claim), claim)))
    claims: list[list[Claim]] = [[] for _ in replies]
    queries = {judge: [query for _, query in pairs] for judge, pairs in asked.items()}
    verifier.prefetch(queries)
    for judge, pairs in asked.items():
        for (row, _), claim in zip(pairs, _rated(queries[judge], judge), strict=True):
            claims[row].append(claim)
    return list(map(_weighted, claims))


def check_texts(
    backbone: Backbone,
    pictures: Sequence[Picture],
    texts: Sequence[str],
    verifier: Verifier | str | None = None,
    extractor: Extractor | None = None,
    skip_unread: bool = False,
    kinds: Iterable[str] | None = None,
    questions: Sequence[str | None] | None = None,
) -> list[list[Claim]]:
    """For each text about a picture, its distinct claims with their confidences, in the text's order.

    Args:
        backbone: the model that checks.
        pictures: the picture of each text.
        texts: what any system wrote. Thinking claims nothing.
        verifier: by default the `Checker`.
        extractor: finds the objects; by default from the grammar.
        skip_unread: give no claims for a text in a language that the extractor cannot read, and do not refuse it.
        kinds: the kinds of claim to check; by default all that the verifier can.
        questions: for each text, the question that it answers, or None.
    """
    questions = [None] * len(texts) if questions is None else questions
    if not len(pictures) == len(texts) == len(questions):
        given = f"{len(texts)} texts for {len(pictures)} images and {len(questions)} questions"
        raise UserError(f"Each text needs its image and at most one question, and there are {given}.")
    extractor = (extractor or Extractor(mode="open")).bind(backbone)
    languages = extractor.unknown_languages(texts)
    if not skip_unread:
        refuse_unread(languages, [repr(text[:20]) for text in texts], OTHER_LANGUAGES, share=0)
    bound = make("verifier", verifier or Checker, Verifier).bind(backbone).for_any_text()
    answers = ["" if language else answer_in_place(text) for text, language in zip(texts, languages, strict=True)]
    prompts, replies = [Prompt(picture, DESCRIBE) for picture in pictures], [Reply(each, None) for each in answers]
    return check_replies(prompts, replies, extractor(answers), bound, kinds, questions)
