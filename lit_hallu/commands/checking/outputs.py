"""What `check` writes about a row: its line of checked.jsonl, and its preference pairs."""

import itertools
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from lit_hallu.claims import Claim, repair, text_confidence
from lit_hallu.claims.prompts import question_in, without_placeholder
from lit_hallu.commands.checking.chunks import CheckedRow
from lit_hallu.files import SCRATCH_PATTERN, Record, write_records
from lit_hallu.rewards.scoring import Rated, preference_pair
from lit_hallu.vlm import PROMPT

_BETWEEN_TURNS = "\n\n"


def confidence_of(checked: CheckedRow) -> float | None:
    """That nothing in the row is false. None if it was not checked."""
    return None if checked.unchecked else text_confidence([claim for own in checked.claims for claim in own])


def _fit_for_json(value: Any) -> Any:
    """A parquet file may hold dates and bytes."""
    return None if isinstance(value, bytes) else str(value)


def _entry(claim: Claim, offset: int) -> Record:
    entry = {"word": claim.word, "start": offset + claim.start, "end": offset + claim.end}
    entry = entry if claim.names_object else {"kind": claim.kind, **entry, "statement": claim.statement}
    return entry | {"confidence": claim.confidence, "invented": claim.invented}


def checked_record(checked: CheckedRow, with_repair: bool) -> Record:
    """The row's own fields, and then what was found. An own field that has one of the new names becomes `input_NAME`.

    Offsets count in `caption`, or in `checked_text` if the row's own `caption` is another text.
    """
    row, own = checked.row, json.loads(json.dumps(checked.row.own, default=_fit_for_json))
    text, file = _BETWEEN_TURNS.join(turn.text for turn in row.turns), row.picture and str(row.picture.path.absolute())
    own = own | {name: value for name, value in {"image": file, "caption": text}.items() if name not in own}
    caption = own["caption"] or ""
    offset = caption.rfind(text) if isinstance(caption, str) and (text or not caption) else -1
    added: Record = {"image_file": file, "objects": [], "details": []} | ({"checked_text": text} if offset < 0 else {})
    offset = max(offset, 0)
    for turn, claims in zip(row.turns, checked.claims, strict=True):
        for claim in claims:
            added["objects" if claim.names_object else "details"].append(_entry(claim, offset))
        offset += len(turn.text) + len(_BETWEEN_TURNS)
    added |= {"confidence": confidence_of(checked)} | ({"unchecked": checked.unchecked} if checked.unchecked else {})
    if with_repair:
        turns = [repair(turn.text, claims) for turn, claims in zip(row.turns, checked.claims, strict=True)]
        added |= {"repaired": _BETWEEN_TURNS.join(turns)} | ({"repaired_turns": turns} if len(turns) > 1 else {})
    return own | {f"input_{name}": own[name] for name in added if own.get(name, added[name]) != added[name]} | added


class PairsFile:
    """Gathers the replies to each photo and prompt, wherever they stand in the input, and writes pairs.jsonl.

    Args:
        folder: The run folder. The replies wait in a database there, and not in memory.
    """

    def __init__(self, folder: Path) -> None:
        self.path, self._scratch = folder / "pairs.jsonl", folder / SCRATCH_PATTERN.replace("*", "pairs")
        self._database = sqlite3.connect(self._scratch)
        self._database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
            "CREATE TABLE replies (photo, prompt, content); CREATE INDEX groups ON replies (photo, prompt)"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()
        self._scratch.unlink()

    def add(self, checked: CheckedRow) -> None:
        picture = checked.row.picture
        for turn, claims in zip(checked.row.turns, checked.claims, strict=True):
            if picture and turn.text and not checked.unchecked:
                content = [str(picture.path.absolute()), Rated.of(turn.text, claims, question_in(turn.prompt))]
                values = picture.key, without_placeholder(turn.prompt or "") or PROMPT, json.dumps(content)
                self._database.execute("INSERT INTO replies VALUES (?, ?, ?)", values)

    def write(self) -> int:
        """Returns the number of pairs."""
        count = 0

        def pairs() -> Iterator[Record]:
            nonlocal count
            replies = self._database.execute("SELECT * FROM replies ORDER BY photo, prompt, rowid")
            for (_, prompt), group in itertools.groupby(replies, key=lambda reply: reply[:2]):
                files, rated = zip(*(json.loads(content) for *_, content in group), strict=True)
                if pair := preference_pair(files[0], prompt, [Rated(*each) for each in rated]):
                    count += 1
                    yield pair

        write_records(self.path, pairs())
        return count
