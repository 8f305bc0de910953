"""The settings in which the rows of a table differ, other than the method or decoder that each is named for."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lit_hallu.errors import some
from lit_hallu.reporting.finished import Run
from lit_hallu.reporting.glossary import Glossary

_SHARED = ("model", "data", "lexicon", "seed")
_WORDS = {
    "lexicon": "word list",
    "rule": "rule of the word list",
    "first prompt": "prompt",
    "prompts": "set of prompts",
    "max new tokens": "token limit",
    "subset": "set of items and labels",
    "pictures": "set of image files",
    "settings files": "config and processor files",
}
# What a run measured or counted, or what follows from another entry, is no setting.
_NO_SETTING = re.compile(r"edit|code|title|items|origin|seconds|peak_bytes|trials|requests|batch_size|batch_tokens")
_DIGEST = re.compile("[0-9a-f]{32,}")


def _leaves(tree: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping) and key != "processor":
            yield from _leaves(value, (*path, key))
        elif not _NO_SETTING.fullmatch(key) and (value is not None or key not in ("pictures", "max_new_tokens")):
            yield (*path, key), value


def _settings(run: Run, glossary: Glossary) -> dict[str, Any]:
    """A run's settings by name. An option is named with its method or decoder, so only like rows are compared."""
    provenance = run.provenance
    tree = {name: provenance[name] for name in _SHARED if name in provenance}
    tree["the version of"] = provenance.get("versions", {})
    for name, own in provenance.get("benchmarks", {}).items():  # before the rule was recorded, it was the published one
        rule = {"rule": "published"} if "lexicon" in own else {}
        tree[f"{glossary.title(name)}'s"] = rule | own
    for kind, section in (("method", "training"), ("decoder", "decoding")):
        if own := provenance.get(section):
            tree[f"{own.get(kind) or own.get('name')}'s"] = own
    parts = (([part.replace("_", " ") for part in path], value) for path, value in _leaves(tree))
    return {" ".join([*path[:-1], _WORDS.get(path[-1], path[-1])]): value for path, value in parts}


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return value[:8] if _DIGEST.fullmatch(value) else f'"{value}"' if " " in value or not value else value
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def differences(runs: Sequence[Run], glossary: Glossary) -> list[str]:
    """A sentence for each setting that differs. One that a run did not record is compared among the others."""
    by_setting: dict[str, dict[str, list[str]]] = {}
    for run in runs:
        for setting, value in _settings(run, glossary).items():
            by_setting.setdefault(setting, {}).setdefault(_shown(value), []).append(run.name)
    sentences = []
    for setting, values in by_setting.items():
        sized = by_setting.get(re.sub(" set of .*", " images", setting), {}) if " set of " in setting else {}
        if len(values) > 1 and sorted(sized.values()) != sorted(values.values()):  # other photos explain a digest
            most = max(values.values(), key=len)
            parts = (f"{value} in {some(rows, 3 if rows is most else len(rows))}" for value, rows in values.items())
            sentences.append(f"The rows differ in {setting.replace(' images', ' photos')}: {'; '.join(parts)}.")
    return sentences
