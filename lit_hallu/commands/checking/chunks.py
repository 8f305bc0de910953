"""Checking rows a chunk at a time. Each finished chunk is stored, so that a stopped run goes on where it was."""

import gzip
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lit_hallu import __version__
from lit_hallu.backbone import Backbone
from lit_hallu.backbone.cache import CacheLimit
from lit_hallu.benchmarks.answers.large_files import batched
from lit_hallu.benchmarks.answers.text_rows import TextRow
from lit_hallu.checking.extraction import Extractor
from lit_hallu.checking.texts import check_texts
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.claims import Claim
from lit_hallu.claims.prompts import question_in
from lit_hallu.data.pictures import UNREADABLE, Picture
from lit_hallu.files import SCRATCH_PATTERN, Record, digest, write_bytes

log = logging.getLogger(__name__)

CHUNK = 64  # rows
NO_PHOTO, BAD_PHOTO, NOT_ENGLISH = "no single photo", "unreadable photo", "not in English"


class CheckedRow(NamedTuple):
    """`claims` has a list for each of the row's turns. They are empty if `unchecked` gives a reason."""

    row: TextRow
    claims: list[list[Claim]]
    unchecked: str | None


def faults_of(pictures: Iterable[Picture]) -> dict[Picture, str]:
    """The pictures that cannot be decoded, each with the reason. A failing disk raises, since that may pass."""

    def fault(picture: Picture) -> str | None:
        try:
            picture.open()
        except UNREADABLE as error:
            if getattr(error, "errno", None):
                raise
            return str(error) or type(error).__name__
        return None

    distinct = list(dict.fromkeys(pictures))
    with ThreadPoolExecutor(4) as pool:
        return {picture: why for picture, why in zip(distinct, pool.map(fault, distinct), strict=True) if why}


def _claim(stored: Record) -> Claim:
    spans: Record = {name: tuple(map(tuple, value)) for name, value in stored.items() if isinstance(value, list)}
    return Claim(**stored | spans)


@dataclass
class ChunkChecker:
    """A chunk is stored in `chunks/` under a digest of its texts and photos, so a mended photo is checked again.

    Args:
        folder: The run folder, which fixes the other arguments for all the chunks in it.
        backbone: The model that checks.
        verifier: Bound to it.
        extractor: Bound to it.
        kinds: The kinds of claim to check.
        limit: On what the run adds to the cache, counted over all its starts.
    """

    folder: Path
    backbone: Backbone
    verifier: Verifier
    extractor: Extractor
    kinds: Sequence[str]
    limit: CacheLimit

    def _unchecked(self, row: TextRow, faults: dict[Picture, str]) -> str | None:
        if row.picture is None or row.picture in faults:
            return BAD_PHOTO if row.picture else NO_PHOTO
        return NOT_ENGLISH if any(self.extractor.unknown_languages([turn.text for turn in row.turns])) else None

    def _compute(self, rows: Sequence[TextRow], path: Path) -> None:
        ranks, scratch = self.backbone.ranks, self.folder / SCRATCH_PATTERN.replace("*", "cache")
        faults = ranks.first(lambda: faults_of(row.picture for row in rows if row.picture))
        for picture, why in faults.items() if ranks.rank == 0 else ():
            log.warning("%s is left unchecked: %s", picture.path, why)
        reasons = [self._unchecked(row, faults) for row in rows]
        said = [
            (row.picture, turn)
            for row, reason in zip(rows, reasons, strict=True)
            for turn in row.turns
            if row.picture and not reason
        ]
        pictures, texts = [picture for picture, _ in said], [turn.text for _, turn in said]
        questions = [question_in(turn.prompt) for _, turn in said]
        with self.limit.staging(scratch):
            claims = check_texts(
                self.backbone, pictures, texts, self.verifier, self.extractor, kinds=self.kinds, questions=questions
            )
        ranks.barrier()

        def store() -> None:
            room = self.limit.room
            self.limit.settle(scratch)
            content = {"unchecked": reasons, "claims": [list(map(vars, own)) for own in claims]}
            write_bytes(path, gzip.compress(json.dumps(content | {"cached": room - self.limit.room}).encode(), 3))

        ranks.first(store)

    def __call__(self, rows: Iterable[TextRow]) -> Iterator[CheckedRow]:
        """Every rank must read it to its end."""
        for chunk in batched(rows, CHUNK):
            content = [(row.picture and row.picture.key, row.turns) for row in chunk]
            path = self.folder / "chunks" / f"{digest(__version__, content)[:32]}.json.gz"
            if not (was_done := self.backbone.ranks.first(path.exists)):
                self._compute(chunk, path)
            stored = self.backbone.ranks.first(partial(_read, path))
            self.limit.room -= stored["cached"] if was_done else 0
            claims = (list(map(_claim, own)) for own in stored["claims"])
            for row, reason in zip(chunk, stored["unchecked"], strict=True):
                yield CheckedRow(row, [[] if reason else next(claims) for _ in row.turns], reason)


def _read(path: Path) -> Record:
    return dict(json.loads(gzip.decompress(path.read_bytes())))
