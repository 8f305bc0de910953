"""Labelled claims in captions, on which a verifier is calibrated or measured."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from lit_hallu.benchmarks.answers.captions import Captioned, find_pictures
from lit_hallu.benchmarks.base import Outcome, Record
from lit_hallu.benchmarks.captions.verification import aurocs
from lit_hallu.checking.calibration import Examples, require_both
from lit_hallu.checking.regressions import Fitted
from lit_hallu.checking.signals import query_of
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.claims import DETAILS, Claim, find_claims
from lit_hallu.data.labels import SHEET_STEM, CaptionLabels, DetailLabel, credit, read_labels, sheet_stem
from lit_hallu.data.pictures import find_images
from lit_hallu.errors import UserError, some
from lit_hallu.files import digest
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.objects.lexicon import BUILTIN, Lexicon, Mention, singular

_AUROC = "How often a present object gets more confidence than an invented one. 50 is chance."
DEFINITIONS = {
    "auroc": ("AUROC", _AUROC, "higher"),
    "caught": ("Caught", "The percentage of the invented objects that are doubted.", "higher"),
    "flagged": ("Present but doubted", "The percentage of the present objects that are doubted.", "lower"),
    "auroc_chair_words": ("AUROC, CHAIR's words", "For the objects that CHAIR's word list names.", "higher"),
    "auroc_other_words": ("AUROC, other words", "For the objects that CHAIR does not see.", "higher"),
    "auroc_position": ("AUROC of position alone", "A baseline that doubts later words more, and sees no image.", ""),
    "invented_rate": ("Labelled invented rate", "Of the objects labelled present or absent, those absent.", "lower"),
    "estimated_rate": ("Estimate for the same objects", "The checker's estimate of that percentage.", ""),
    "extracted": ("Extracted", "The percentage of those objects that the extractor finds.", "higher"),
    "caught_and_extracted": (
        "Extracted and caught",
        "The percentage of invented objects marked in the text.",
        "higher",
    ),
    "unlabelled": ("Extracted without a label", "The percentage of extracted objects that match no label.", ""),
    "details_auroc": ("AUROC, details", "How often a true detail gets more confidence than a false one.", "higher"),
    **{
        f"details_auroc_{kind}": (f"AUROC, {kind}", "For the details that are labelled so.", "higher")
        for kind in DETAILS
    },
    "details_caught": ("Details caught", "The percentage of the extracted false details that are doubted.", "higher"),
    "details_flagged": ("True details doubted", "The percentage of the extracted true ones that are.", "lower"),
    "details_extracted": ("Details extracted", "The percentage of the labelled details that are found.", "higher"),
    "false_rate": ("Labelled false rate", "Of all the claims labelled true or false, the false ones.", "lower"),
}

Span = tuple[int, int]


@dataclass(frozen=True)
class Labelled:
    """`examples` holds the objects that are present or absent, and `owners` the index of each one's caption."""

    captions: list[Captioned]
    examples: Examples
    owners: list[int]
    spans: list[list[Span]]  # of all of a caption's labels, the unsure ones too
    source: str
    notes: list[str]
    rows: list[CaptionLabels]  # of each caption

    @property
    def key(self) -> str:
        mentions = [(query.reply.text, query.mention.start, query.mention.end) for query in self.examples.queries]
        details = [astuple(label) for row in self.rows for label in row.details or ()]
        return digest(mentions, self.examples.present, self.examples.images, self.spans, *details)

    def for_calibration(self) -> tuple[Examples, Examples]:
        """The examples of objects and of details. A detail is put as the extractor states it, since `check` does."""
        objects, details = replace(self.examples, extracted=[]), Examples([], [], [])
        for caption, row in zip(self.captions, self.rows, strict=True):
            claims = find_claims(caption.text)
            queries = {claim: query_of(caption.picture, caption.text, claim) for claim in claims}
            for claim in claims:
                if claim.names_object:  # the labelled objects have the singular as their word, too
                    noun = singular(claim.word) or claim.word
                    objects.extracted.append(
                        replace(queries[claim], mention=Mention(claim.start, claim.end, noun, noun))
                    )
            if row.details is None:
                continue
            for label, matched in match_details(row.details, caption.text, claims):
                if matched and matched.kind != "object":
                    details.queries.append(queries[matched])
                    details.present.append((label.verdict == "true") != matched.denied)
                    details.images.append(caption.picture.key)
            absent = [label.span(caption.text) for label in row.objects or () if label.verdict == "absent"]
            invented = [
                claim for claim in claims if claim.names_object and any(map(claim.overlaps, filter(None, absent)))
            ]
            for claim in claims:
                about_invented = any(each.overlaps(span) for each in invented for span in claim.about)
                if claim.kind != "object" and not about_invented:
                    details.extracted.append(queries[claim])
        return objects, details


def match_details(
    labels: Sequence[DetailLabel], caption: str, claims: Sequence[Claim]
) -> list[tuple[DetailLabel, Claim | None]]:
    """Each label that says true or false, with the claim that shares its words. No claim serves two labels.

    Claims of the label's kind go first, and then those whose span is most like its own.
    """
    candidates = []
    for index, label in enumerate(labels):
        start, end = label.span(caption) or (0, 0)
        for claim in claims:
            if claim.overlaps((start, end)) and not claim.names_object:
                likeness = max((min(b, end) - max(a, start)) / (max(b, end) - min(a, start)) for a, b in claim.mentions)
                candidates.append((claim.kind == label.kind, likeness, index, claim))
    matched: dict[int, Claim] = {}
    for *_, index, claim in sorted(candidates, key=lambda each: each[:3], reverse=True):
        if index not in matched and claim not in matched.values():
            matched[index] = claim
    return [(label, matched.get(index)) for index, label in enumerate(labels) if label.verdict in ("true", "false")]


def _captioned(labels: Sequence[CaptionLabels], path: str, images: str | None, cache: Path) -> list[Captioned]:
    """The rows with their photos. An audit's sheet names a photo by its content, by which it is found in `images`."""
    names = [row.image or "" for row in labels]
    if images and any(SHEET_STEM.fullmatch(Path(name).stem) for name in names):
        originals = {sheet_stem(each.key): str(each.path.absolute()) for each in find_images(images, cache)}
        names = [originals.get(Path(name).stem, name) for name in names]
    pictures = find_pictures([{"image": name} for name in names], path, images, cache)
    return [Captioned(picture, row.caption or "", None) for picture, row in zip(pictures, labels, strict=True)]


def read_labelled(paths: Sequence[str], images: str | None, cache: Path) -> Labelled:
    """From label files with rows `{image, caption, objects: [{word, verdict}]}`, such as an audit's."""
    captions: list[Captioned] = []
    rows: list[CaptionLabels] = []
    credits: dict[str, None] = {}
    examples, owners, spans, unwritten, unlabelled = Examples([], [], []), [], [], [], 0
    for path in paths:
        labels = read_labels(path)
        if not all(row.image and row.caption is not None for row in labels):
            raise UserError(f"Every row of {path} needs its `image` and its `caption`, as the audit's sheet has them.")
        for row, caption in zip(labels, _captioned(labels, path, images, cache), strict=True):
            if row.objects is None:
                unlabelled += 1
                continue
            located = {label: span for label in row.objects if (span := label.span(caption.text))}
            unwritten += [label.word for label in row.objects if label not in located]
            for label, (start, end) in located.items():
                if label.verdict in ("present", "absent"):
                    noun = singular(label.word) or label.word
                    examples.queries.append(query_of(caption.picture, caption.text, Mention(start, end, noun, noun)))
                    examples.present.append(label.verdict == "present")
                    examples.images.append(caption.picture.key)
                    owners.append(len(captions))
            captions.append(caption)
            rows.append(row)
            spans.append(list(located.values()))
            credits[credit(row.labeller)] = None
    require_both(examples.present)
    counts = f"{len(owners)} objects in {len(captions)} captions, {examples.present.count(False)} of them invented"
    if verdicts := [label.verdict for row in rows for label in row.details or ()]:
        counts += f", and {verdicts.count('true')} true and {verdicts.count('false')} false details"
    source = f"{counts}, {' and '.join(credits)}"
    notes = [f"The labels: {source}. Unsure ones are left out."]
    if unwritten:
        notes.append(f"{len(unwritten)} labelled words are not in their captions, and are left out: {some(unwritten)}.")
    if unlabelled:
        notes.append(f"{unlabelled} captions have no labels, and are left out.")
    return Labelled(captions, examples, owners, spans, source, notes, rows)


def _share(images: Sequence[object], parts: dict[str, tuple[Tensor, Tensor]]) -> Measurement:
    """For each score, two numbers for each item, whose sums give a percentage."""
    return Measurement(
        list(map(str, images)),
        lambda weights: {
            key: 100 * (weights @ part.double()) / (weights @ whole.double()) for key, (part, whole) in parts.items()
        },
    )


def _of_details(labelled: Labelled, claims: Sequence[Sequence[Claim]]) -> tuple[list[Measurement], list[Record]]:
    """How the checked claims cover and rate the labelled details."""
    records: list[Record] = []
    images, counts = [], []
    for caption, row, own in zip(labelled.captions, labelled.rows, claims, strict=True):
        pairs = match_details(row.details or (), caption.text, own)
        for label, claim in pairs:
            record = {"image": str(caption.picture.path), "word": label.quote, "kind": label.kind}
            checked = (
                {"statement": claim.statement, "confidence": claim.confidence, "doubted": claim.invented}
                if claim
                else {}
            )
            records.append(record | {"present": label.verdict == "true", "extracted": bool(claim)} | checked)
        if row.details is not None:
            false = row.count("absent") + sum(label.verdict == "false" for label, _ in pairs)
            images.append(caption.picture.key)
            counts.append([false, row.count("absent") + row.count("present") + len(pairs)])
    if not (found := [record for record in records if record["extracted"]]):
        return [], []

    def column(name: str, among: Sequence[Record]) -> Tensor:
        return torch.tensor([record[name] for record in among], dtype=torch.float64 if name == "confidence" else None)

    true, doubted, extracted = column("present", found), column("doubted", found), column("extracted", records)
    rated = {"details_caught": (doubted & ~true, ~true), "details_flagged": (doubted & true, true)}
    measurements = [
        Measurement.of_counts(images, counts, lambda totals: {"false_rate": 100 * totals[:, 0] / totals[:, 1]}),
        _share([each["image"] for each in records], {"details_extracted": (extracted, torch.ones_like(extracted))}),
        _share([each["image"] for each in found], rated),
    ]
    groups = {"details_auroc": found}
    groups |= {f"details_auroc_{kind}": [each for each in found if each["kind"] == kind] for kind in DETAILS}
    for key, group in groups.items():
        if owners := [record["image"] for record in group]:
            measurements.append(aurocs(owners, owners, {key: column("confidence", group)}, column("present", group)))
    return measurements, records


def agreement(labelled: Labelled, verifier: Verifier, claims: Sequence[Sequence[Claim]]) -> Outcome:
    """How well a bound verifier rates the labelled words, and how `claims`, for each caption, cover the labels."""
    of_details, detail_records = _of_details(labelled, claims)
    claims = [[claim for claim in own if claim.names_object] for own in claims]
    queries, images, words = labelled.examples.queries, labelled.examples.images, Lexicon.read(BUILTIN)
    confidence, present = torch.tensor(verifier(queries), dtype=torch.float64), torch.tensor(labelled.examples.present)
    doubted, listed = confidence <= verifier.cutoff, torch.tensor([bool(words.mentions(q.written)) for q in queries])
    matches = [
        [claim for claim in claims[owner] if claim.overlaps((query.mention.start, query.mention.end))]
        for owner, query in zip(labelled.owners, queries, strict=True)
    ]
    extracted = torch.tensor(list(map(bool, matches)))
    marked = torch.tensor([any(claim.invented for claim in each) for each in matches])
    everything = torch.ones_like(present)
    shares = {
        "caught": (doubted & ~present, ~present),
        "flagged": (doubted & present, present),
        "invented_rate": (~present, everything),
        "estimated_rate": (1 - confidence if verifier.is_probability else doubted, everything),
        "extracted": (extracted, everything),
        "caught_and_extracted": (marked & ~present, ~present),
    }
    position = -torch.tensor([float(query.mention.start) for query in queries], dtype=torch.float64)
    measurements = [aurocs(images, images, {"auroc": confidence, "auroc_position": position}, present)]
    for key, part in (("auroc_chair_words", listed), ("auroc_other_words", ~listed)):
        owners = [image for image, inside in zip(images, part, strict=True) if inside]
        measurements += [aurocs(owners, owners, {key: confidence[part]}, present[part])] if owners else []
    extra = [
        sum(not any(map(claim.overlaps, spans)) for claim in each)
        for each, spans in zip(claims, labelled.spans, strict=True)
    ]
    by_caption = {"unlabelled": (torch.tensor(extra), torch.tensor(list(map(len, claims))))}
    measurements += [_share(images, shares), _share([each.picture.key for each in labelled.captions], by_caption)]

    records = [
        {"image": str(labelled.captions[owner].picture.path), "word": query.written, "present": bool(present[index])}
        | {"confidence": float(confidence[index]), "extracted": bool(extracted[index])}
        for index, (owner, query) in enumerate(zip(labelled.owners, queries, strict=True))
    ]
    notes, pictures = list(labelled.notes), {each.picture for each in labelled.captions}
    if isinstance(verifier, Fitted) and (seen := sum(map(verifier.fitted.has_seen, pictures))):
        notes.append(f"The verifier was fitted on {seen} of these {len(pictures)} photos, so these scores flatter it.")
    return Outcome(
        records + detail_records, measurements + of_details, tuple(notes), (), "Against the labels", DEFINITIONS
    )
