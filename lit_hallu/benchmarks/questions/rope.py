"""ROPE (Chen et al., 2024): name the classes of five boxed objects, at once or one by one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

import torch
from pydantic import Field
from torch import Tensor

from lit_hallu.backbone import Head
from lit_hallu.benchmarks.answers.fields import id_of
from lit_hallu.benchmarks.base import Benchmark, Item, Matches, Outcome, Record, Sources, subset
from lit_hallu.components import TokenLimit
from lit_hallu.data.published import rope
from lit_hallu.messages import Generator, Prompt, Reply
from lit_hallu.metrics.intervals import Measurement

if TYPE_CHECKING:
    from lit_hallu.data.dataset import Dataset

_LABELLED = re.compile(r"obj\.?\s*(\d)[*\s]*:\s*(.*?)(?=obj\.?\s*\d[*\s]*:|[,\n]|$)", re.IGNORECASE)


def _clean(name: str) -> str | None:
    return name.strip(" \t*'\"<>.{}$`").lower() or None


def parse_classes(reply: str) -> list[str | None]:
    """
    >>> parse_classes("obj1: Dog, obj2: 'wine glass'\\n**obj4:** tv.")
    ['dog', 'wine glass', None, 'tv', None]
    """
    names = {int(number): name for number, name in reversed(_LABELLED.findall(reply))}
    return [_clean(names.get(number, "")) for number in range(1, rope.OBJECTS + 1)]


def _one_class(reply: str, at: int) -> str | None:
    """The reply to a request for one object may be the class alone, or the whole form."""
    return parse_classes(reply)[at] if _LABELLED.search(reply) else _clean(re.split(r"[,\n]", reply)[0])


@dataclass(eq=False)
class RopeBenchmark(Benchmark):
    """`source` holds a folder or a zip file for each split. `code` is a local copy of the authors' repository.

    Its scores are `accuracy`, also by position and as SPLIT/SUBSET/MODE.

        RopeBenchmark(splits=["validation"], modes=["default"]).load(data).run(vlm.backbone).values()["accuracy"]
    """

    source: str | None = None
    code: str | None = None
    splits: Annotated[list[Literal["train", "validation"]], Field(min_length=1)] = field(
        default_factory=lambda: ["train", "validation"]
    )
    modes: Annotated[list[Literal["default", "single", "student", "teacher"]], Field(min_length=1)] = field(
        default_factory=lambda: ["default", "single", "student", "teacher"]
    )
    max_new_tokens: TokenLimit = 64

    title = "ROPE"
    facts = ("part", "objects")

    def _subsets(self, source: str | None, cache: Path, prompts: rope.Prompts | None) -> list[list[Item]]:
        return [
            [
                Item(
                    f"{split}/{name}/{mode}/{index}",
                    f"{split}/{entry.picture.path.stem}",
                    prompts.text(split, entry.source, mode == "single") if prompts else "",
                    entry.picture,
                    {"part": f"{split}/{name}/{mode}", "objects": list(entry.objects)},
                )
                for index, entry in enumerate(entries)
                for mode in self.modes
            ]
            for split in self.splits
            for name, entries in rope.read_entries(source, split, cache).items()
        ]

    def load(self, data: "Dataset") -> Self:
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

    def ask(self, items: Sequence[Item], model: Generator, head: Head | None) -> list[Reply]:
        """Outside the default mode there are five requests, whose answers are put together in the default's form."""
        modes = [item.facts["part"].rpartition("/")[2] for item in items]
        raw: list[list[Reply]] = [[] for _ in items]
        picks: list[list[str]] = [[] for _ in items]
        for step in range(rope.OBJECTS):
            prompts = {}
            for at, (item, mode) in enumerate(zip(items, modes, strict=True)):
                earlier = item.facts["objects"][:step] if mode == "teacher" else picks[at]
                texts = {"default": item.prompt, "single": item.prompt.replace(rope.NUMBER, str(step + 1))}
                if step == 0 or mode != "default":
                    prompts[at] = Prompt(
                        item.picture, texts.get(mode, f"{item.prompt} {_form([*earlier, ''])}".rstrip())
                    )
            answers = self.answers(model.generate(list(prompts.values()), self.max_new_tokens, head, self.title))
            for at, reply in zip(prompts, answers, strict=True):
                raw[at].append(reply)
                picks[at].append(_one_class(reply.text, step) or "")
        return [
            replies[0] if mode == "default" else _combined(chosen, replies)
            for mode, replies, chosen in zip(modes, raw, picks, strict=True)
        ]

    def score(self, replies: Sequence[Reply]) -> Outcome:
        parsed = [parse_classes(reply.text) for reply in replies]
        pairs = zip(self.items, parsed, strict=True)
        right = torch.tensor([[a == b for a, b in zip(i.facts["objects"], s, strict=True)] for i, s in pairs]).double()
        unparsed = torch.tensor([names.count(None) / rope.OBJECTS for names in parsed]).double()
        parts = list(dict.fromkeys(item.facts["part"] for item in self.items))
        member = torch.tensor([[item.facts["part"] == part for part in parts] for item in self.items]).double()

        def statistic(weights: Tensor) -> dict[str, Tensor]:
            by_place = 100 * weights @ right / weights.sum(1, keepdim=True)
            by_part = 100 * (weights @ (member * right.mean(1, keepdim=True))) / (weights @ member)
            overall = {"accuracy": by_place.mean(1), "unparsed": 100 * weights @ unparsed / weights.sum(1)}
            places = {f"object_{at + 1}": column for at, column in enumerate(by_place.T)}
            return overall | places | dict(zip(parts, by_part.T, strict=True))

        measurement = Measurement([item.image for item in self.items], statistic)
        return self.outcome(replies, [{"parsed": names} for names in parsed], [measurement])


def _combined(names: Sequence[str], replies: Sequence[Reply]) -> Reply:
    causes = [{"no_answer": reply.details["no_answer"]} for reply in replies if "no_answer" in reply.details]
    return Reply(
        _form(names), False, details={"replies": [reply.text for reply in replies], **(causes[0] if causes else {})}
    )


def _form(names: Sequence[str]) -> str:
    return ", ".join(f"obj{number}: {name}" for number, name in enumerate(names, 1))
