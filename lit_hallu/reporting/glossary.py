"""Each score's name, meaning, direction and digits, and which scores stand for a benchmark."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from lit_hallu.reporting.definitions import GROUPS, Definition, Group
from lit_hallu.reporting.numbers import digits


def by_group(keys: Iterable[str]) -> dict[str, list[str]]:
    """The keys of scores under their benchmarks' names.

    >>> by_group(["chair/f1", "pope/f1", "chair/recall"])
    {'chair': ['chair/f1', 'chair/recall'], 'pope': ['pope/f1']}
    """
    groups: dict[str, list[str]] = {}
    for key in dict.fromkeys(keys):
        groups.setdefault(key.partition("/")[0], []).append(key)
    return groups


def _words(name: str) -> str:
    return re.sub("[/_]+", " ", name).strip()


class Glossary:
    """Looks up scores in the shipped definitions, and in those that the given contents of `results.json` hold.

    >>> Glossary().define("pope/adversarial/f1").label
    'F1 (adversarial)'
    """

    def __init__(self, *contents: Mapping[str, Any]) -> None:
        self._groups = dict(GROUPS)
        self._largest: dict[str, float] = {}
        for content in contents:
            for name, own in content.get("definitions", {}).items():
                known = self._group(name)
                self._groups[name] = known._replace(
                    title=own["title"] or known.title, scores=known.scores | own["scores"]
                )
            for key, estimate in content["metrics"].items():
                self._largest[key] = max(self._largest.get(key, 0), abs(estimate["value"] or 0))

    @property
    def keys(self) -> Collection[str]:
        """The keys of all the runs' scores."""
        return self._largest.keys()

    def _group(self, name: str) -> Group:
        return self._groups.get(name) or Group(_words(name).capitalize(), {})

    def title(self, name: str) -> str:
        return self._group(name).title

    def is_ranked(self, name: str) -> bool:
        return self._group(name).ranked

    def define(self, key: str) -> Definition:
        """A score on a part of the items, such as `pope/random/f1`, takes the definition of the whole."""
        name, _, score = key.partition("/")
        scores = self._group(name).scores
        if score in scores:
            return Definition(*scores[score])
        for whole in sorted(scores, key=len, reverse=True):
            if match := re.fullmatch(f"(.+)[/_]{re.escape(whole)}|{re.escape(whole)}[/_](.+)", score):
                label, sentence, better = scores[whole]
                return Definition(f"{label} ({_words(match[1] or match[2])})", sentence, better)
        if name in GROUPS and scores:
            label, sentence, better = next(iter(scores.values()))
            return Definition(f"{label} ({_words(score)})", sentence, better)
        return Definition(_words(score).capitalize(), "Its benchmark gives no definition.", "")

    def digits(self, key: str) -> int:
        """The decimals to print. A score of a user's benchmark gets three if it lies between 0 and 1."""
        unknown_scale = key.partition("/")[0] not in GROUPS
        return 3 if unknown_scale and 0 < self._largest.get(key, 0) <= 1 else digits(key)

    def main(self, keys: list[str]) -> list[str]:
        """Of one group's keys, those that stand for it."""
        name = keys[0].partition("/")[0]
        group = self._group(name)
        defined = [key for score in group.scores if (key := f"{name}/{score}") in keys]
        keys = sorted(keys, key=self._largest.__getitem__, reverse=True) if group.ranked else keys
        return (defined or keys)[: group.main]

    def beside(self, keys: list[str]) -> list[str]:
        """Of one group's keys, the controls that must be read with the main ones."""
        name = keys[0].partition("/")[0]
        controls = (f"{name}/{score}" for score in self._group(name).beside)
        return [key for key in controls if key in keys and key not in self.main(keys)]

    def ordered(self, keys: list[str]) -> list[str]:
        return list(dict.fromkeys([*self.main(keys), *self.beside(keys), *keys]))
