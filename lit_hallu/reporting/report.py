"""report.html: one file that works offline. Jinja escapes all text, and the page runs no script."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from lit_hallu.benchmarks.base import Outcome
from lit_hallu.files import write_text
from lit_hallu.reporting import examples, overview
from lit_hallu.reporting.definitions import CHAIR_LIMIT, FIGURES
from lit_hallu.reporting.glossary import Glossary, by_group
from lit_hallu.reporting.tables.scores import drift_table, score_table
from lit_hallu.reporting.tables.table import Table

_PATH_START = re.compile(r"""(?<![^\s"'(=\[])/""")


@dataclass(frozen=True)
class Opening:
    """What a report shows first."""

    title: str
    sentence: str
    table: Table | None
    figure: str = ""  # a PNG in the run folder, without its suffix


def where_to_look(folder: Path) -> str:
    """The lines with which a command ends."""
    return f"Run folder: {folder}\nReport: {folder / 'report.html'}"


def _without_folders(value: Any) -> Any:
    """Shortens this machine's absolute paths in a text to their last part: /home/ann/coco becomes …/coco."""
    if not isinstance(value, str | Path) or hasattr(value, "__html__"):
        return value
    text, shown, done = str(value), "", 0
    for start in (match.start() for match in _PATH_START.finditer(text)):
        end = start  # Path.is_dir would raise on a long text
        while start >= done and (slash := text.find("/", end + 1)) > 0 and os.path.isdir(text[start:slash]):  # noqa: PTH112
            end = slash
        if end > start:
            shown, done = f"{shown}{text[done:start]}…", end
    return shown + text[done:]


def write_page(path: Path, template: str, **content: Any) -> None:
    """Renders a template into a page. Local folders are left out, since a report gets passed on."""
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, finalize=_without_folders)
    write_text(path, environment.get_template(template).render(**content))


def figure_of(path: Path) -> dict[str, str]:
    title, sentence = FIGURES.get(path.stem, (path.stem.replace("_", " ").capitalize(), ""))
    return {"title": title, "sentence": sentence, "source": examples.inline(path.read_bytes(), "png")}


def _opening(content: Mapping[str, Any], glossary: Glossary) -> Opening:
    groups = by_group(content["metrics"])
    keys = [key for own in groups.values() for key in (*glossary.main(own), *glossary.beside(own))]
    table = score_table(content, glossary, keys)
    names = [f"{glossary.title(key.partition('/')[0])}: {name}" for key, name in zip(keys, table.names, strict=True)]
    table = replace(
        table, names=names if len(groups) > 1 else table.names, hints=[glossary.define(k).sentence for k in keys]
    )
    return Opening(overview.title(content["provenance"]), overview.sentence(content, glossary), table if keys else None)


def write(
    folder: Path,
    content: Mapping[str, Any],
    before: Mapping[str, Outcome],
    after: Mapping[str, Outcome],
    opening: Opening | None = None,
) -> None:
    """Writes the page, and each of its tables as CSV. `content` is results.json's. Every PNG in the folder is shown."""
    glossary, keys = Glossary(content), list(content["metrics"])
    opening = opening or _opening(content, glossary)
    captioned = {
        name: [side[name] for side in (before, after) if name in side]
        for name, outcome in after.items()
        if examples.holds(outcome.answers, examples.CAPTION_FIELDS)
    }
    objects = {name: examples.false_objects(sides) for name, sides in captioned.items()}
    drift = drift_table(content["drift"]) if content["drift"] else None
    saved = {"summary": opening.table, "scores": score_table(content, glossary, keys, keys), "drift": drift}
    for name, table in (saved | {f"{name}_objects": table for name, table in objects.items()}).items():
        if table and table.names:
            table.write_csv(folder / f"{name}.csv")
    figures = {path.stem: figure_of(path) for path in sorted(folder.glob("*.png"))}
    write_page(
        folder / "report.html",
        "report.html",
        title=opening.title,
        facts=overview.facts(content["provenance"], glossary),
        sentence=opening.sentence,
        main_table=opening.table,
        main_figure=figures.pop(opening.figure, None),
        limit=CHAIR_LIMIT if captioned or any("chair" in key for key in keys) else "",
        results=content,
        glossary=glossary,
        scores={name: score_table(content, glossary, glossary.ordered(own)) for name, own in by_group(keys).items()},
        drift=drift,
        figures=figures.values(),
        objects=objects,
        captions={name: examples.marked_captions(sides) for name, sides in captioned.items()},
        flips={
            name: examples.flips(outcome, after[name])
            for name, outcome in before.items()
            if examples.holds(outcome.answers, examples.PAIR_FIELDS)
        },
        provenance=json.dumps(content["provenance"], indent=1, ensure_ascii=False),
    )
