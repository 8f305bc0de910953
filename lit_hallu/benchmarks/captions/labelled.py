"""Labelled objects in captions, on which a verifier is calibrated or measured."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from lit_hallu.benchmarks.answers.captions import Captioned, find_pictures
from lit_hallu.benchmarks.base import Outcome
from lit_hallu.benchmarks.captions.verification import aurocs
from lit_hallu.checking.calibration import Examples, require_both
from lit_hallu.checking.regressions import Fitted
from lit_hallu.checking.signals import query_of
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.claims import Claim
from lit_hallu.data.labels import SHEET_STEM, CaptionLabels, credit, read_labels, sheet_stem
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

    @property
    def key(self) -> str:
        mentions = [(query.reply.text, query.mention.start, query.mention.end) for query in self.examples.queries]
        return digest(mentions, self.examples.present, self.examples.images, self.spans)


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
            spans.append(list(located.values()))
            credits[credit(row.labeller)] = None
    require_both(examples.present)
    counts = f"{len(owners)} objects in {len(captions)} captions, {examples.present.count(False)} of them invented"
    source = f"{counts}, {' and '.join(credits)}"
    notes = [f"The labels: {source}. Unsure objects are left out."]
    if unwritten:
        notes.append(f"{len(unwritten)} labelled words are not in their captions, and are left out: {some(unwritten)}.")
    if unlabelled:
        notes.append(f"{unlabelled} captions have no labels, and are left out.")
    return Labelled(captions, examples, owners, spans, source, notes)


def _overlaps(claim: Claim, span: Span) -> bool:
    return any(start < span[1] and span[0] < end for start, end in claim.mentions)


def _share(images: Sequence[object], parts: dict[str, tuple[Tensor, Tensor]]) -> Measurement:
    """For each score, two numbers for each item, whose sums give a percentage."""
    return Measurement(
        list(map(str, images)),
        lambda weights: {
            key: 100 * (weights @ part.double()) / (weights @ whole.double()) for key, (part, whole) in parts.items()
        },
    )


def agreement(labelled: Labelled, verifier: Verifier, claims: Sequence[Sequence[Claim]]) -> Outcome:
    """How well a bound verifier rates the labelled words, and how `claims`, for each caption, cover them."""
    claims = [[claim for claim in own if claim.names_object] for own in claims]
    queries, images, words = labelled.examples.queries, labelled.examples.images, Lexicon.read(BUILTIN)
    confidence, present = torch.tensor(verifier(queries), dtype=torch.float64), torch.tensor(labelled.examples.present)
    doubted, listed = confidence <= verifier.cutoff, torch.tensor([bool(words.mentions(q.written)) for q in queries])
    matches = [
        [claim for claim in claims[owner] if _overlaps(claim, (query.mention.start, query.mention.end))]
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
        sum(not any(_overlaps(claim, span) for span in spans) for claim in each)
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
    return Outcome(records, measurements, tuple(notes), (), "Against the labels", DEFINITIONS)
