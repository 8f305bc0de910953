"""The rows of a comparison of methods. Each is checked before any runs."""

import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from lit_hallu import recipes
from lit_hallu.benchmarks.base import Benchmark
from lit_hallu.commands.config import build, keys
from lit_hallu.commands.config.settings import Settings, split_arguments
from lit_hallu.errors import UserError
from lit_hallu.files import digest
from lit_hallu.ranks import Ranks

# The keys that apply to the whole comparison, and to no row.
OF_THE_TABLE = re.compile(r"(rows|runs|names|jobs|checker|tuning\.images|tuning\.min_recall|out)(\..*)?")
CONTROL = "Greedy cut short"
# The keys that each command reads itself, beside those of its parts.
_OF_COMMAND = {
    "fit": "trainer drift.images",
    "evaluate": "trainer.accelerator trainer.devices trainer.num_nodes trainer.enable_progress_bar cost_images "
    "sweep.n sweep.thresholds sweep.timed_images",
}


@dataclass
class ComparisonRow:
    """One method or decoder of a comparison, checked and ready to run."""

    name: str
    arguments: list[str]  # the row's own
    settings: Settings  # the comparison's, with the row's arguments on top
    command: str
    benchmarks: list[Benchmark]
    key: str = ""  # the option to tune, if there is one and the row does not set it
    values: list[Any] = field(default_factory=list)

    @property
    def slug(self) -> str:
        return f"{re.sub(r'[^a-z0-9]+', '-', self.name.lower())[:40].strip('-')}-{digest(self.arguments)[:8]}"

    @property
    def decoder(self) -> str:
        return self.settings.peek("decoder") if self.command == "evaluate" else "greedy"

    @property
    def is_plain(self) -> bool:
        return self.command == "evaluate" and self.decoder == "greedy" and not self.settings.peek("head")

    @property
    def has_chair(self) -> bool:
        return any(benchmark.name == "chair" for benchmark in self.benchmarks)


def _row_settings(shared: Settings, own: list[str]) -> Settings:
    """The comparison's settings with a row's arguments on top. A row may lower `data.max_val`, and not raise it."""
    typed = split_arguments(own)
    if refused := [key for key in typed if OF_THE_TABLE.fullmatch(key) or key == "recipe"]:
        raise UserError(f"{refused[0]} applies to the whole comparison, and not to a row.")
    replaced = ("model.name", "model.revision") if "model" in typed else ()
    inherited = {k: text for k, text in shared.typed.items() if not OF_THE_TABLE.fullmatch(k) and k not in replaced}
    settings = Settings([*(f"{key}={text}" for key, text in inherited.items()), *own])
    settings.values = {key: value for key, value in settings.values.items() if not OF_THE_TABLE.fullmatch(key)}
    if (limit := shared.peek("data.max_val", int | None)) and "data.max_val" in typed:
        settings.values["data.max_val"] = min(settings.peek("data.max_val", int | None) or limit, limit)
    return settings


def _tuned_option(row: ComparisonRow, group: str, component: Any) -> tuple[str, list[Any]]:
    """The key to tune and its values: the row's own, or else the class's `main_option`."""
    settings = row.settings
    argument, values = getattr(component, "main_option", None) or ("", ())
    listed = keys.listed_keys(recipes.listing(group, settings.read[group]))
    usual = next((key for key in listed if key.endswith(f".{argument}")), f"{keys.OWN_SECTIONS[group]}.{argument}")
    key, given = settings["tuning.key"] or (usual if argument else ""), settings["tuning.values"]
    if not (given or settings.read["tuning.key"]):
        return ("", []) if not key or key in settings.typed else (key, list(values))
    if not key or not (given or key == usual):
        raise UserError("tuning.key and tuning.values go together, unless the key is the class's main option.")
    if key not in settings.read or key in settings.typed:
        raise UserError(f"tuning.key={key} must be a setting that applies to this row, and that is not typed as well.")
    return key, list(given or values)


def _build_parts(settings: Settings, command: str) -> tuple[Any, list[Benchmark]]:
    """The method or decoder, and the benchmarks. This reads the keys that the command will, and loads no weights."""
    if command == "evaluate":
        build.trained(settings)
    vlm = build.vlm(settings, Ranks(), assisted=True)
    component = (
        build.component(settings, "method", vlm=vlm) if command == "fit" else build.component(settings, "decoder")
    )
    for key in _OF_COMMAND[command].split():
        settings.get(key)
    return component, build.benchmarks(settings, build.dataset(settings).annotated)[0]


def _checked_value(row: ComparisonRow, value: Any) -> Any:
    """A value to try for the row's key, converted to that key's type."""
    trial = Settings([f"{key}={text}" for key, text in row.settings.typed.items()])
    trial.values[row.key], trial.typed[row.key] = value, str(value)
    _build_parts(trial, row.command)
    return trial.read[row.key]


def _plan_row(shared: Settings, name: str, text: str) -> ComparisonRow:
    own = shlex.split(text)
    settings, typed = _row_settings(shared, own), split_arguments(own)
    command, group = ("fit", "method") if "method" in typed else ("evaluate", "decoder")
    component, benchmarks = _build_parts(settings, command)
    row = ComparisonRow(name, own, settings, command, benchmarks)
    row.key, values = _tuned_option(row, group, component)
    row.values = [_checked_value(row, value) for value in values]
    settings.refuse_unread(typed)
    return row


def plan_rows(shared: Settings) -> list[ComparisonRow]:
    """The untouched model comes first. It and the control are added, unless a row stands for them or drops them."""
    listed = shared.peek("rows", dict[str, str | None], {})

    def planned(name: str, text: str) -> ComparisonRow:
        try:
            return _plan_row(shared, name, text)
        except (UserError, ValueError) as error:
            raise UserError(f"The row {name}: {error}") from None

    rows = [planned(name, text) for name, text in listed.items() if text is not None]
    if not rows:
        return []
    if plain := next((row for row in rows if row.is_plain), None):
        rows = [plain, *(row for row in rows if row is not plain)]
    else:
        rows.insert(0, planned("Greedy" if listed.get("Greedy") is None else "Untouched", "decoder=greedy"))
    if any(benchmark.paired for benchmark in rows[0].benchmarks):  # the other rows are judged against this one there
        names = zip(dict.fromkeys(rows[0].settings.read["benchmarks"]), rows[0].benchmarks, strict=True)
        single = ",".join(name for name, benchmark in names if not benchmark.paired) or "chair"
        rows[0] = planned(rows[0].name, shlex.join([*rows[0].arguments, f"benchmarks=[{single}]"]))
    has_control = CONTROL in listed or any(row.decoder == "cut_short" for row in rows)
    if not has_control and rows[0].has_chair and not rows[0].settings.peek("model.url", str):
        # The options of a user's benchmark are refused without it.
        only = ["benchmarks=[chair]"] * (not shared.is_set(keys.OWN_SECTIONS["benchmark"]))
        rows.insert(1, planned(CONTROL, shlex.join([*rows[0].arguments, "decoder=cut_short", "cost_images=0", *only])))
    return rows
