"""ROPE (Chen et al., 2024): name the classes of five boxed objects, at once or one by one."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field

from lit_hallu.benchmarks.answers.fields import id_of
from lit_hallu.benchmarks.base import Benchmark, Item, Matches, Outcome, Record, Sources, subset
from lit_hallu.components import TokenLimit
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.published import rope
from lit_hallu.messages import Generator, Prompt, Reply
from lit_hallu.metrics.intervals import Measurement, Values

if TYPE_CHECKING:
    from lit_hallu.backbone import Head

Splits = Annotated[list[Literal["train", "validation"]], Field(min_length=1)]
Modes = Annotated[list[Literal["default", "single", "student", "teacher"]], Field(min_length=1)]

_LABELLED = re.compile(r"obj\.?\s*(\d)[*\s]*:\s*(.*?)(?=obj\.?\s*\d[*\s]*:|[,\n]|$)", re.IGNORECASE)


def _clean(name: str) -> str | None:
    return name.strip(" \t*'\"<>.{}$`").lower() or None


def parse_classes(reply: str) -> list[str | None]:
    """The class that a reply gives to each of the five objects.

    >>> parse_classes("obj1: Dog, obj2: 'wine glass'\\n**obj4:** tv.")
    ['dog', 'wine glass', None, 'tv', None]
    """
    names = {int(number): name for number, name in reversed(_LABELLED.findall(reply))}
    return [_clean(names.get(number, "")) for number in range(1, rope.OBJECTS + 1)]


def _form(names: Sequence[str]) -> str:
    return ", ".join(f"obj{number}: {name}" for number, name in enumerate(names, 1))


def _chosen_classes(replies: Sequence[Reply]) -> list[str]:
    """The class in each reply to a request for one object. A reply may be the class alone, or the whole form."""
    names = []
    for at, reply in enumerate(replies):
        is_form = _LABELLED.search(reply.text)
        name = parse_classes(reply.text)[at] if is_form else _clean(re.split(r"[,\n]", reply.text)[0])
        names.append(name or "")
    return names


def _mode(item: Item) -> str:
    return str(item.facts["part"].rpartition("/")[2])


def _next_request(item: Item, earlier: Sequence[Reply]) -> str:
    """The prompt for the next object, after the `earlier` replies about this item."""
    if _mode(item) == "default":
        return item.prompt
    if _mode(item) == "single":
        return item.prompt.replace(rope.NUMBER, str(len(earlier) + 1))
    names = item.facts["objects"][: len(earlier)] if _mode(item) == "teacher" else _chosen_classes(earlier)
    return f"{item.prompt} {_form([*names, ''])}".rstrip()


def _combined(replies: Sequence[Reply]) -> Reply:
    """The replies about five single objects, as one reply in the default mode's form."""
    details: Record = {"replies": [reply.text for reply in replies]}
    if causes := [reply.details["no_answer"] for reply in replies if "no_answer" in reply.details]:
        details["no_answer"] = causes[0]
    return Reply(_form(_chosen_classes(replies)), False, details=details)


def _values(item: Item, names: Sequence[str | None]) -> Values:
    right = [100 * (name == truth) for name, truth in zip(names, item.facts["objects"], strict=True)]
    accuracy = sum(right) / rope.OBJECTS
    overall = {"accuracy": accuracy, "unparsed": 100 * names.count(None) / rope.OBJECTS}
    return overall | {f"object_{at}": value for at, value in enumerate(right, 1)} | {item.facts["part"]: accuracy}


@dataclass(eq=False)
class RopeBenchmark(Benchmark):
    """ROPE. Its scores are `accuracy`, also by the object's position and as SPLIT/SUBSET/MODE, and `unparsed`.

    Args:
        source: The folder with each split's zip file or folder. By default they are downloaded.
        code: A local copy of the authors' repository, which holds the prompts.
        splits: The splits to ask about.
        modes: "default" asks for all five objects at once, and "single" for one at a time. "student" and "teacher"
            ask for one after the model's own earlier classes, or after the true ones.
        max_new_tokens: The token limit of a reply.
    """

    source: str | None = None
    code: str | None = None
    splits: Splits = field(default_factory=lambda: ["train", "validation"])
    modes: Modes = field(default_factory=lambda: ["default", "single", "student", "teacher"])
    max_new_tokens: TokenLimit = 64

    title = "ROPE"
    facts = ("part", "objects")

    def _subsets(self, source: str | None, cache: Path, prompts: rope.Prompts | None) -> list[list[Item]]:
        """The items of each subset of each split."""
        subsets = []
        for split in self.splits:
            for name, entries in rope.read_entries(source, split, cache).items():
                items = []
                for (index, entry), mode in itertools.product(enumerate(entries), self.modes):
                    part, image = f"{split}/{name}/{mode}", f"{split}/{entry.picture.path.stem}"
                    prompt = prompts.text(split, entry.source, mode == "single") if prompts else ""
                    facts = {"part": part, "objects": list(entry.objects)}
                    items.append(Item(f"{part}/{index}", image, prompt, entry.picture, facts))
                subsets.append(items)
        return subsets

    def load(self, data: Dataset) -> Self:
        """`data.max_val` counts the images of each subset."""
        subsets = self._subsets(self.source, data.cache, rope.Prompts(self.code, data.cache))
        return self.with_items([item for items in subsets for item in subset(items, data)], data, "official")

    def for_answers(self, records: Sequence[Record], sources: Sources) -> Matches:
        """A record's id is SPLIT/SUBSET/MODE/INDEX, and its answer has the form "obj1: CLASS, obj2: CLASS ..."."""
        matches = [(str(id_of(record, "id", "question_id")), record) for record in records]
        parts = {name.rpartition("/")[0] for name, _ in matches}
        source = str(sources.references) if sources.references else self.source
        items = [item for items in self._subsets(source, sources.cache, None) for item in items]
        self.with_items([item for item in items if item.facts["part"] in parts] or items, origin="given")
        return matches

    def ask(self, items: Sequence[Item], model: Generator, head: "Head | None") -> list[Reply]:
        """Outside the default mode there are five requests, whose answers are put together in the default's form."""
        requests: dict[str, list[Reply]] = {item.id: [] for item in items}
        for step in range(rope.OBJECTS):
            asked = [item for item in items if step == 0 or _mode(item) != "default"]
            prompts = [Prompt(item.picture, _next_request(item, requests[item.id])) for item in asked]
            replies = self.answers(model.generate(prompts, self.max_new_tokens, head, self.title))
            for item, reply in zip(asked, replies, strict=True):
                requests[item.id].append(reply)
        return [replies[0] if len(replies) == 1 else _combined(replies) for replies in requests.values()]

    def score(self, replies: Sequence[Reply]) -> Outcome:
        parsed = [parse_classes(reply.text) for reply in replies]
        measurement = Measurement.of_means(self.image_ids, list(map(_values, self.items, parsed)))
        return self.outcome(replies, [{"parsed": names} for names in parsed], [measurement])
