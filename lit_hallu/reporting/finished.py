"""A finished run, as a row of a comparison."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from lit_hallu import metrics
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.files import digest, read_json, read_records, schema_of
from lit_hallu.objects.replies import without_thinking
from lit_hallu.reporting import overview
from lit_hallu.reporting.definitions import GROUPS
from lit_hallu.reporting.examples import CAPTION_FIELDS, holds
from lit_hallu.reporting.results import BASELINE, DRAWS_FILE, FORMAT, Draws, read_draws, scores

_GIVEN_NAME = re.compile(r"(fit|evaluate|score|caption|check)(-.+)?-[0-9a-f]{8}")
_TEXT_FILES = ("captions.jsonl", "checked.jsonl")  # of `caption` and `check`


class Trial(NamedTuple):
    """One value of an option, with its scores on the training photos that are kept for tuning."""

    option: str
    value: Any
    chosen: bool = False
    photos: int | None = None  # None if the trial failed
    recall: float | None = None
    chair_i: float | None = None
    greedy_recall: float | None = None
    greedy_chair_i: float | None = None

    @property
    def setting(self) -> str:
        values = self.value if isinstance(self.value, list | tuple) else [self.value]
        return f"{self.option} = {', '.join(f'{v:g}' if isinstance(v, float) else str(v) for v in values)}"


def _read_content(folder: Path) -> dict[str, Any]:
    """A run's results.json. `caption` scores nothing, and its older folders lack provenance.json too."""
    if (folder / "results.json").is_file():
        content = read_json(folder / "results.json")
        if content["format"] > FORMAT:
            raise UserError(f"{folder} has format {content['format']}, which needs a newer lit_hallu.")
        if not content["metrics"] or (folder / DRAWS_FILE).is_file():
            return content
    elif (folder / "captions.jsonl").is_file() and (folder / "run.json").is_file():
        if (folder / "provenance.json").is_file():
            provenance = read_json(folder / "provenance.json")
        else:
            record = read_json(folder / "run.json")
            decoding = {"name": record.get("decoder"), "verifier": record.get("verify.method")}
            provenance = {"model": {"name": record.get("model.name")}, "head": record.get("head"), "decoding": decoding}
        return {"metrics": {}, "baseline": {}, "notes": [], "provenance": provenance}
    raise UserError(f"{folder} is not a finished run of fit, evaluate, score, caption or check.")


@dataclass
class Run:
    """A run folder as it was read: its results, the bootstrap draws of its scores, and any trials that tuned it."""

    name: str
    folder: Path
    content: dict[str, Any]  # of results.json
    draws: dict[str, Draws]
    baseline_draws: dict[str, Draws]
    trials: list[Trial] = field(default_factory=list)

    @classmethod
    def open(cls, folder: Path, name: str = "") -> Self:
        """Without a `name`, the row is named after its folder if a user chose that, and else after what was run."""
        with schema_of(folder):
            content = _read_content(folder)
            provenance, own = content["provenance"], folder.resolve().name
            described = Path(provenance.get("answers_file") or "").name or overview.treatment(provenance)
            described = described or ("Greedy" if overview.model_name(provenance) else own)
            draws = read_draws(folder, content["metrics"]), read_draws(folder, content["baseline"], BASELINE)
            run = cls(name or (described if _GIVEN_NAME.fullmatch(own) else own), folder, content, *draws)
            if provenance.get("command") == "check":  # so that the table names any difference between the checkers
                provenance["benchmarks"] = {"check": provenance["verifier"]}
            if run._texts:
                run._score_texts()
        return run

    @cached_property
    def _texts(self) -> list[dict[str, Any]]:
        """What `caption` wrote or `check` read. A photo is known by its content, or by its path if it is gone."""
        texts = []
        for path in filter(Path.is_file, (self.folder / name for name in _TEXT_FILES)):
            for row in read_records(path):
                if file := row.get("image_file", row.get("image")):
                    image_id = Picture(Path(file)).key if Path(file).is_file() else file
                    answer = without_thinking(row.get("checked_text", row["caption"]) or "")
                    texts.append(row | {"image_id": image_id, "image_file": file, "answer": answer})
        return texts

    def _score_texts(self) -> None:
        """Adds `texts/*`: those of CHAIR's scores that need no labels."""
        names = ["length", "repetition", "truncated" if "truncated" in self._texts[0] else "empty"]
        chair, images = metrics.Chair(), [text["image_id"] for text in self._texts]
        cut_off = [bool(text.get("truncated")) for text in self._texts]
        chair.update([text["answer"] for text in self._texts], [()] * len(images), cut_off)
        values, photos = chair.measurement(images).draws(), sorted(set(images))
        draws = {f"texts/{name}": Draws(values[name], digest(photos), len(photos)) for name in names}
        self.draws |= draws
        self.metrics.update(scores(draws))
        definitions = {name: GROUPS["chair"].scores[name] for name in names}
        self.content.setdefault("definitions", {})["texts"] = {"title": "Texts", "scores": definitions}

    @property
    def choice(self) -> str | None:
        """The setting that tuning chose, marked as a tie if another trial did as well. None if nothing was tuned."""
        if not (chosen := next((trial for trial in self.trials if trial.chosen), None)):
            return None
        others = (trial for trial in self.trials if trial.photos and not trial.chosen)
        tied = any(each.chair_i == chosen.chair_i and (each.recall or 0) >= (chosen.recall or 0) for each in others)
        return chosen.setting + " (tie)" * tied

    @property
    def provenance(self) -> dict[str, Any]:
        return self.content["provenance"]

    @property
    def metrics(self) -> dict[str, Any]:
        return self.content["metrics"]

    @property
    def meets_verifier(self) -> bool:
        """Whether a verifier made its training labels or steered its decoding."""
        sections = (self.provenance.get(name) or {} for name in ("training", "decoding", "head_card"))
        return any(section.get(key) for section in sections for key in ("verifier", "verify", "model_labelled"))

    def captions(self, baseline: bool = False) -> list[dict[str, Any]]:
        """The texts that a checker can be run on, each with `answer`, `image_id` and `image_file`."""
        return self.chair_answers(baseline) or ([] if baseline else self._texts)

    def chair_answers(self, baseline: bool = False) -> list[dict[str, Any]]:
        """The answers that CHAIR scored, if there are any."""
        path = self.folder / "answers" / f"chair{'.baseline' * baseline}.jsonl"
        answers = read_records(path) if path.is_file() else []
        return answers if holds(answers, CAPTION_FIELDS) else []

    def has_photos_of(self, other: "Run", key: str) -> bool:
        """Whether that score of the two rests on the same photos, so that their draws are paired."""
        if key not in self.draws or key not in other.draws:
            return False
        benchmark = "chair" if key.startswith("checker/") else key.partition("/")[0]
        files = {run.provenance.get("benchmarks", {}).get(benchmark, {}).get("pictures") for run in (self, other)}
        return self.draws[key].images == other.draws[key].images and len(files - {None}) < 2


def name_apart(runs: Sequence[Run]) -> None:
    """Runs of one name get their models' names as well, or else as much of their paths as tells them apart."""
    for name in [name for name, count in Counter(run.name for run in runs).items() if count > 1]:
        alike = [run for run in runs if run.name == name]
        paths = [run.folder.resolve().parts for run in alike]
        choices = [[overview.model_name(run.provenance) for run in alike]]
        choices += [["/".join(path[-depth:]) for path in paths] for depth in range(1, max(map(len, paths)))]
        labels = next((each for each in choices if all(each) and len(set(each)) == len(alike)), choices[1])
        for run, label in zip(alike, labels, strict=True):
            run.name = label if label.endswith(name) else f"{name} ({label})"
