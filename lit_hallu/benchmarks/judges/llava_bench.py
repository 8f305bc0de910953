"""LLaVA-Bench in the wild (Liu et al., 2023): a judge rates each answer beside GPT-4's. The score is their ratio."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from lit_hallu.benchmarks.answers.fields import id_of
from lit_hallu.benchmarks.base import Item, Matches, Record, Sources, subset
from lit_hallu.benchmarks.judges.base import JudgedBenchmark
from lit_hallu.benchmarks.judges.judge import Request
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.formats.tables import read_table
from lit_hallu.data.pictures import Picture
from lit_hallu.data.published.releases import LLAVA_RULES
from lit_hallu.errors import UserError
from lit_hallu.files import read_json, read_records, schema_of
from lit_hallu.messages import Reply
from lit_hallu.metrics.intervals import Values

# With the layout in `request`, this is the benchmark's protocol. Its long instruction is in rule.json.
_SYSTEM = "You are a helpful and precise assistant for checking the quality of the answer."
_PAIR = re.compile(r"[*\s]*(\d+(?:\.\d+)?)[*,\s]+(\d+(?:\.\d+)?)[*\s]*")


def parse_pair(verdict: str) -> tuple[float, float] | None:
    """The two ratings on the first line; or, after a preamble, on the one line that holds nothing else.

    >>> [parse_pair(text) for text in ("8 7.5\\nBecause", "My ratings:\\n**9, 10**", "8", "8 11", "Or:\\n1 2\\n3 4")]
    [(8.0, 7.5), (9.0, 10.0), None, None, None]
    """
    lines = [_PAIR.fullmatch(line) for line in verdict.strip().split("\n")]
    pairs = {(float(line[1]), float(line[2])) for line in (lines[:1] if lines[0] else lines) if line}
    return min(pairs) if len(pairs) == 1 and max(min(pairs)) <= 10 else None


def _release_rows(folder: Path) -> Iterator[Record]:
    """The authors' three files, joined into rows like those of the table on the hub."""
    contexts = {row["image"]: row["caption"] for row in read_records(folder / "context.jsonl")}
    references = {str(row["question_id"]): row["text"] for row in read_records(folder / "answers_gpt4.jsonl")}
    for row in read_records(folder / "questions.jsonl"):
        name, reference = row["image"], references[str(row["question_id"])]
        texts = {"question": row["text"], "caption": contexts[name], "gpt_answer": reference}
        yield row | texts | {"image_name": name, "image": Picture(folder / "images" / name)}


def _load(source: str, cache: Path) -> list[Item]:
    folder = Path(source).expanduser()
    folder = folder.parent if folder.suffix == ".jsonl" else folder
    is_release, items = (folder / "questions.jsonl").exists(), []
    with schema_of(source):
        for row in _release_rows(folder) if is_release else read_table(source, "train", ["image"], cache):
            image = row["image_name"] if is_release else row["image"].key[:12]
            facts = {"category": row["category"], "context": row["caption"], "reference": row["gpt_answer"]}
            items.append(Item(str(row["question_id"]), image, row["question"], row["image"], facts))
    return items


@dataclass(eq=False)
class LlavaBench(JudgedBenchmark):
    """LLaVA-Bench in the wild. Its `score` is the model's ratings as a percentage of GPT-4's, also by category.

    Args:
        source: A hub id, a parquet file or the authors' folder.
        rules: A local copy of the authors' rule.json, which holds the judge's instructions.
    """

    source: str = "lmms-lab-encoder/llava-bench-in-the-wild"
    rules: str | None = None

    title = "LLaVA-Bench"
    facts = ("category", "context", "reference")
    parse = staticmethod(parse_pair)
    rating_field = "ratings"

    def load(self, data: Dataset) -> Self:
        self.require_judge()
        return self.with_items(subset(_load(self.source, data.cache), data), data, "official")

    def for_answers(self, records: Sequence[Record], sources: Sources) -> Matches:
        self.with_items(_load(str(sources.references or self.source), sources.cache), origin="given")
        matches = [(str(id_of(record, "question_id", "doc_id", "index", "id")), record) for record in records]
        questions = {item.id: item.prompt.strip() for item in self.items}
        for name, record in matches:
            prompt = record.get("prompt", "")
            if questions.get(name, "") not in prompt and any(other in prompt for other in questions.values()):
                raise UserError(
                    f"Answer {name} is to {prompt!r}, but the references ask {questions[name]!r}. "
                    "Give each answer the question_id of LLaVA-Bench's questions.jsonl."
                )
        return matches

    @cached_property
    def instructions(self) -> dict[str, tuple[str, str]]:
        """By category, the assistants' role and the instruction. A rule.json beside the questions is used."""
        place = Path(self._references or self.source).expanduser()
        beside = (place.parent if place.is_file() else place) / "rule.json"
        path = LLAVA_RULES.fetch(self._cache, self.rules or (beside if beside.exists() else None))
        with schema_of(path):
            rules = {name: read_json(path)[f"llava_bench_{name}"] for name in {i.facts["category"] for i in self.items}}
            return {name: (rule["role"], rule["prompt"]) for name, rule in rules.items()}

    def request(self, item: Item, reply: Reply) -> Request:
        (role, instruction), context = self.instructions[item.facts["category"]], item.facts["context"]
        sections = [("Context", context if isinstance(context, str) else "\n".join(context)), ("Question", item.prompt)]
        for number, text in enumerate((item.facts["reference"], reply.text), 1):
            sections.append((f"{role} {number}", f"{text}\n\n[End of {role} {number}]"))
        text = "".join(f"[{name}]\n{content}\n\n" for name, content in [*sections, ("System", instruction)])
        return Request(text, _SYSTEM, temperature=0.2)

    def values(self, item: Item, verdict: str, rating: tuple[float, float] | None) -> Values:
        reference, own = rating or (0, 0)
        ratio = (100 * own, reference)
        return {"score": ratio, "unjudged": 100 * (rating is None), item.facts["category"]: ratio}
