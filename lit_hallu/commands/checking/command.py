"""`check`: the claims of any system's texts, each with a confidence. The rows stream through, whatever their number."""

import hashlib
import heapq
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from lit_hallu import progress
from lit_hallu.backbone import Backbone
from lit_hallu.backbone.cache import CacheLimit
from lit_hallu.benchmarks.answers.large_files import write_kept
from lit_hallu.benchmarks.answers.text_rows import Said, TextRow, TextRows
from lit_hallu.benchmarks.captions.invented import rate_notes
from lit_hallu.benchmarks.captions.labelled import agreement, read_labelled
from lit_hallu.checking.extraction import OTHER_LANGUAGES, Extractor
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.claims import KINDS, checked_kinds
from lit_hallu.commands.checking.chunks import CHUNK, CheckedRow, ChunkChecker, faults_of
from lit_hallu.commands.checking.outputs import PairsFile, checked_record
from lit_hallu.commands.checking.summary import Summary
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.runs import run_folder
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.files import Record, digest, write_records
from lit_hallu.objects.english.language import refuse_unread
from lit_hallu.reporting.results import Results

_SAMPLE = 256  # the photos from which a verifier may calibrate itself, and the rows that tell a file's language


class Survey(NamedTuple):
    """What one pass over the rows tells, before any is checked."""

    rows: int
    key: str
    sample: list[Picture]  # readable ones, from all over the file


def verifying_model(settings: Settings) -> Backbone:
    """With the edit that `head=` names, if it names one. A trained head takes no part in verifying."""
    file = build.trained(settings)
    backbone, head = build.vlm(settings).backbone.changed_by(file)
    if head and "head" in settings.typed:
        raise UserError("head= would have no effect: verifiers use the untouched head. Only an edit changes them.")
    return backbone


def _survey(rows: Iterable[TextRow], extractor: Extractor) -> Survey:
    first = [row for row in itertools.islice(rows, _SAMPLE) if row.picture]
    languages = extractor.unknown_languages([row.turns[0].text for row in first])
    refuse_unread(languages, [row.picture and row.picture.path.name for row in first], OTHER_LANGUAGES)
    key, count = hashlib.sha256(), 0

    def photos() -> Iterator[tuple[str, Path]]:
        nonlocal count
        for row in rows:
            count += 1
            key.update(digest(row.picture and str(row.picture.path), row.turns).encode())
            if row.picture:
                yield digest(count), row.picture.path

    sample = list(dict.fromkeys(Picture(path) for _, path in heapq.nsmallest(_SAMPLE, photos())))
    if len(faults := faults_of(sample)) == len(sample):
        raise UserError(f"Cannot use the photos, such as {sample[0].path}: {faults[sample[0]]}.")
    return Survey(count, key.hexdigest(), [picture for picture in sample if picture not in faults])


def _kinds(given: Sequence[str] | None, verifier: Verifier) -> tuple[str, ...]:
    possible = KINDS if verifier.for_details() else ("object",)
    if given is not None and not set(checked_kinds(given)) <= set(possible):
        raise UserError(f"The verifier {verifier.name} checks objects alone. For other kinds, use the checker.")
    return tuple(kind for kind in possible if given is None or kind in given)


def _with_progress(checked: Iterator[CheckedRow], total: int) -> Iterator[CheckedRow]:
    """One bar for the rows of many chunks, in place of the bars of each chunk's stages."""
    if total <= CHUNK:
        yield from checked
        return
    bar = progress.progress("Checking", checked, total, "row")
    former = progress.enable(False)
    try:
        yield from bar
    finally:
        progress.enable(former)


def check_answers(settings: Settings) -> Results:
    verifier, extractor = build.component(settings, "verifier"), build.extractor(settings)
    backbone, labelled = verifying_model(settings), None
    answers, labels, images = settings["answers"], settings["labels"], settings["images"]
    field, min_confidence = (settings["answer_field"], settings["min_confidence"]) if answers else (None, None)
    given_kinds, repair, pairs = settings["kinds"], settings["repair"], settings["pairs"]
    limit, ranks = CacheLimit(backbone.cache, settings["max_cache_gb"]), backbone.ranks
    settings.refuse_unread()
    rows: TextRows | list[TextRow]
    if labels:
        labelled = read_labelled(labels, images, backbone.cache)
        rows = [TextRow({}, each.picture, [Said(each.text)]) for each in labelled.captions]
    else:
        rows = TextRows(answers, images, field, backbone.cache)
    extractor = extractor.bind(backbone)
    survey = _survey(rows, extractor)
    verifier = verifier.bind(backbone).calibrated_on(survey.sample).for_any_text()
    kinds = _kinds(given_kinds, verifier)
    parts = {"model": backbone.describe(), "verifier": verifier.describe(), "extractor": extractor.describe()}
    inputs = parts | {"texts": survey.key, "labels": labelled and labelled.key}

    with run_folder("check", settings, inputs, ranks) as folder, ExitStack() as stack:
        extractor.prepare(folder, lambda: [row.turns[-1].text for row in itertools.islice(rows, extractor.captions)])
        summary, claims = Summary(kinds), []
        pairs_file = stack.enter_context(PairsFile(folder)) if pairs and ranks.rank == 0 else None

        def records() -> Iterator[Record]:
            checker = ChunkChecker(folder, backbone, verifier, extractor, kinds, limit)
            for checked in _with_progress(checker(rows), survey.rows):
                summary.add(checked)
                if labelled:
                    claims.append(checked.claims[0])
                if pairs_file:
                    pairs_file.add(checked)
                yield checked_record(checked, repair)

        if ranks.rank == 0:
            write_records(folder / "checked.jsonl", records())
        else:
            deque(records(), maxlen=0)
        others = {"labels": agreement(labelled, verifier, claims)} if labelled else {}
        source = {"command": "check", "answers_file": answers or ", ".join(labels), "data": {"root": images}}
        notes = rate_notes(verifier, details=set(kinds) != {"object"})
        results = summary.results(folder, notes, others, source | parts | {"kinds": list(kinds)})
        results.notes += [*(rows.notes if isinstance(rows, TextRows) else ()), *backbone.notes]
        results.notes.append(f"Each text's claims are in {folder / 'checked.jsonl'}")
        if ranks.rank == 0:
            if min_confidence is not None and isinstance(rows, TextRows):
                kept = summary.kept(min_confidence)
                path = write_kept(folder / "kept", Path(answers).expanduser(), rows.originals(), kept)
                results.notes.append(f"{sum(kept):,} of {survey.rows:,} rows are kept in {path}")
            if pairs_file:
                results.notes.append(f"{pairs_file.write():,} preference pairs are in {pairs_file.path}")
            results.write()
            (folder / "answers" / "check.jsonl").unlink()  # checked.jsonl has the claims
            summary.page.write(results)
        ranks.barrier()
    return results
