"""The audit command from start to finish. No model is loaded."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from lit_hallu.auditing.labelling import read_labellings
from lit_hallu.auditing.results import AuditResults
from lit_hallu.auditing.scores import score_labels
from lit_hallu.auditing.sheet import Key, draw_up, write_sheet
from lit_hallu.auditing.systems import read_systems
from lit_hallu.auditing.vision_judge import label_with
from lit_hallu.benchmarks.judges.judge import resumable_judging
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.runs import locked, run_folder
from lit_hallu.components import Count
from lit_hallu.errors import UserError, some
from lit_hallu.files import default_cache
from lit_hallu.ranks import Ranks
from lit_hallu.reporting.numbers import counted

_SHEET_KEYS = (
    "recipe",
    "out",
    "cache",
    "runs",
    "images",
    "answer_field",
    "untouched",
    "details",
    "seed",
    "data.max_val",
)


@dataclass(frozen=True)
class Sheet:
    """An audit that waits for its labels."""

    folder: Path
    key: Key

    def __str__(self) -> str:
        captions = counted(sum(map(len, self.key.photos.values())), "distinct caption")
        return "\n".join(
            [
                f"The sheet has {captions} of {counted(len(self.key.photos))}, from: {'; '.join(self.key.runs)}.",
                *self.key.notes,
                "Give a labeller the folder sheet alone, and keep key.json from them.",
                f"For a person: {self.folder / 'sheet' / 'sheet.html'}",
                f"For a model: {self.folder / 'sheet' / 'sheet.jsonl'}, with rules.txt",
                "Then run the same command with labels=FILE, or with judge.name=MODEL.",
                f"Run folder: {self.folder}",
            ]
        )


def _stored_key(key: Key, settings: Settings) -> Key | None:
    """The key of this same audit, if any release has written it to `out`."""
    if (out := settings.peek("out")) and (Path(out).expanduser() / "key.json").exists():
        stored = Key.read(Path(out).expanduser())
        if stored.runs == key.runs and not ("details" in settings.typed and stored.details != key.details):
            return stored
    return None


def _write_sheet(whole: Settings) -> Sheet:
    """The folder is claimed under the sheet's keys alone, so that the command with labels= added finds it."""
    settings = Settings([f"{key}={text}" for key, text in whole.typed.items() if key in _SHEET_KEYS])
    options = {name: settings[name] for name in ("images", "untouched", "answer_field")}
    systems = read_systems(settings["runs"], **options, cache=default_cache(settings["cache"]))
    key, pictures = draw_up(systems, settings["seed"], settings.get("data.max_val", Count | None), settings["details"])
    whole.read |= settings.read
    whole.refuse_unread()
    with ExitStack() as stack:
        if stored := _stored_key(key, settings):  # its sheet and its labels refer to its images' paths
            key = replace(key, photos=stored.photos, names=stored.names, details=stored.details)
            stack.enter_context(locked(folder := Path(settings.peek("out")).expanduser().resolve()))
        else:
            folder = stack.enter_context(run_folder("audit", settings, {"captions": [key.photos, key.runs]}, Ranks()))
        write_sheet(folder / "sheet", key, pictures)
        key.write(folder)
    return Sheet(folder, key)


def run_audit(settings: Settings) -> Sheet | AuditResults:
    files = [Path(place).expanduser() for place in settings["labels"]]
    judge = build.judge(settings) if settings.peek("judge.name", str) else None
    judge = None if judge is None or judge.later else judge
    labeller = settings["labeller"] if files else None
    reference = settings["baseline"] if files or judge else None
    if settings.peek("runs"):
        sheet = _write_sheet(settings)
    else:
        settings["cache"]
        settings.refuse_unread()
        folder = Path(settings.peek("out")).expanduser().resolve()
        sheet = Sheet(folder, Key.read(folder))
    if not (files or judge):
        return sheet
    if reference and reference not in sheet.key.runs:
        raise UserError(
            f"baseline={reference} is no row of this audit. Its rows are: {some(sheet.key.runs, 20, '; ')}."
        )
    labellings = read_labellings(files, sheet.key, labeller)
    with locked(sheet.folder), resumable_judging():
        if judge:
            labellings += read_labellings([label_with(judge, sheet.key, sheet.folder)], sheet.key)
        scores = score_labels(sheet.key, labellings, reference)
        results = AuditResults(sheet.folder, sheet.key, scores, labellings, judge and judge.provenance())
        results.write()
    return results
