"""The report of `caption`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from lit_hallu.data.pictures import Picture
from lit_hallu.messages import Reply
from lit_hallu.reporting import overview
from lit_hallu.reporting.examples import thumbnail
from lit_hallu.reporting.glossary import Glossary
from lit_hallu.reporting.numbers import counted
from lit_hallu.reporting.report import write_page

_SHOWN = 100


def write_captions(
    folder: Path,
    provenance: Mapping[str, Any],
    pictures: Sequence[Picture],
    replies: Sequence[Reply],
    notes: Sequence[str],
) -> None:
    words, cut = fmean(len(reply.text.split()) for reply in replies), sum(bool(reply.truncated) for reply in replies)
    shown = list(zip(pictures, replies, strict=True))[:_SHOWN]
    write_page(
        folder / "report.html",
        "captions.html",
        title=f"Captions by {overview.title(provenance)}",
        facts=overview.facts(provenance, Glossary()),
        sentence=f"{counted(len(replies))} got captions of {words:.0f} words on average. The token limit ended {cut}.",
        cards=[(picture.path, thumbnail(picture), reply) for picture, reply in shown],
        total=len(pictures),
        notes=notes,
    )
