"""`-m`: a job for each combination of the swept values, in a process and a folder of its own; and their table."""

import itertools
import json
import logging
import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import QuotedString
from hydra.errors import HydraException

from lit_hallu.commands.config.settings import Settings, split_arguments
from lit_hallu.errors import UserError, some
from lit_hallu.files import digest, read_json

log = logging.getLogger(__name__)

MAX_JOBS = 10_000


def _text(value: Any) -> str:
    if isinstance(value, QuotedString):
        return value.text
    return value if isinstance(value, str) else json.dumps(value, default=_text, ensure_ascii=False)


def choices(text: str) -> list[str]:
    """By Hydra's grammar. What that cannot read, such as a path with an accent, is one value, as typed.

    >>> choices("0.1,0.5"), choices("range(3)"), choices("[pope,chair]"), choices("'a, b',c"), choices("café")
    (['0.1', '0.5'], ['0', '1', '2'], ['[pope,chair]'], ['a, b', 'c'], ['café'])
    """
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        return [text]
    if override.is_choice_sweep() or override.is_range_sweep():
        return [_text(value) for value in itertools.islice(override.sweep_iterator(), MAX_JOBS + 1)]
    return [_text(override.value() if text[:1] in ("'", '"') else text)]


def multirun(command: str, arguments: Sequence[str]) -> object:
    """The same command resumes, and more values may be added to a sweep's `out=`."""
    typed = split_arguments(arguments)
    out = [f"out={typed.pop('out')}"] if "out" in typed else []
    values = {key: choices(text) for key, text in typed.items()}
    jobs = list(itertools.islice(itertools.product(*values.values()), MAX_JOBS + 1))
    if not 0 < len(jobs) <= MAX_JOBS:
        raise UserError(f"A sweep needs between 1 and {MAX_JOBS:,} jobs.")
    if command in ("export", "download", "__main__", "audit", "runs") or "dry_run" in typed:
        raise UserError("-m sweeps commands that write a run folder with results.")
    whole = [[f"{key}={text}" for key, text in zip(values, job, strict=True)] for job in jobs]
    for job in whole:
        Settings(job)  # a mistyped key is named before any job runs

    from lit_hallu.commands.jobs import JobRunner
    from lit_hallu.commands.runs import run_folder
    from lit_hallu.ranks import Ranks
    from lit_hallu.reporting.tables.sweep import write_sweep

    rows: list[tuple[dict[str, str], Any]] = []
    failed, runner = [], JobRunner()
    with run_folder(f"{command}-sweep", Settings(out), {} if out else {"jobs": whole}, Ranks()) as folder:
        for number, job in enumerate(whole, 1):
            swept = {key: text for key, text in split_arguments(job).items() if len(values[key]) > 1}
            title = " ".join(f"{key}={text}" for key, text in swept.items())
            place = folder / f"{re.sub(r'[^A-Za-z0-9.=]+', '_', title)[:60]}-{digest(sorted(job))[:6]}".lstrip("-")
            log.info("\nJob %d of %d: %s", number, len(whole), title)
            if not runner.run(command, [*job, f"out={place}"]):
                failed.append(title)
                rows.append((swept, None))
            else:
                results = place / "results.json"  # `caption` and `compare` write none
                rows.append((swept, read_json(results) if results.exists() else {"metrics": {}, "provenance": {}}))
        table = write_sweep(folder, rows)
    if failed:
        raise UserError(
            f"These jobs failed, for the reasons above: {some(failed, 20)}. {folder} has the others' table."
        )
    return table
