"""AMBER (Wang et al., 2023): a description of each photo, and yes/no questions on objects, attributes and relations."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from lit_hallu.backbone import Head
from lit_hallu.benchmarks.answers.fields import first_of, id_of
from lit_hallu.benchmarks.base import Benchmark, Definitions, Item, Matches, Outcome, Record, Sources, is_ours, subset
from lit_hallu.benchmarks.captions.amber_scores import DEFINITIONS, PARTS, description_counts, measure, question_counts
from lit_hallu.benchmarks.captions.amber_words import Vocabulary
from lit_hallu.benchmarks.questions.yes_no import ONE_WORD, WORDS, parser_note
from lit_hallu.components import TokenLimit
from lit_hallu.data.photos import stem_of
from lit_hallu.data.published import amber
from lit_hallu.decoding.remarks import remarks
from lit_hallu.errors import UserError
from lit_hallu.messages import Generator, Prompt, Reply
from lit_hallu.objects.answers import parse_as_amber, parse_yes_no
from lit_hallu.objects.english.language import foreign_language, refuse_unread, unread_note
from lit_hallu.objects.replies import without_thinking

if TYPE_CHECKING:
    from lit_hallu.data.dataset import Dataset

Parts = Annotated[list[Literal["descriptions", "existence", "attribute", "relation"]], Field(min_length=1)]


def _item(query: amber.Query, suffix: str = "") -> Item:
    facts: Record = {"part": query.part}
    facts |= {"kind": query.kind, "label": query.label} if query.label else {"truth": query.truth, "lures": query.lures}
    prompt = f"{query.text}\n{suffix}".strip() if query.label else query.text
    return Item(str(query.number), Path(query.file).stem, prompt, None, facts)


def _is_question(item: Item) -> bool:
    return "label" in item.facts


def _ids(records: Sequence[Record], items: dict[str, Item]) -> list[str]:
    """VLMEvalKit has the image and the question in place of an id, and lmms-eval the row and its true objects."""
    unanswered: dict[tuple[int | str, str], list[str]] = {}  # a few questions are asked twice of one image
    for item in items.values():
        unanswered.setdefault((item.image, item.prompt.strip()), []).append(item.id)
    ids = []
    for record in records:
        has_id = first_of(record, ("question_id", "id", "image_id")) is not None
        if not has_id and {"image_path", "prompt"} <= record.keys():
            image, question = stem_of(record["image_path"]), record["prompt"].strip()
            ids.append((unanswered.get((image, question)) or [f"{image}: {question}"]).pop(0))
        elif not has_id and "doc_id" in record:
            ids.append(name := str(record["doc_id"] + 1))
            truth = " ".join(items[name].facts.get("truth", ())) if name in items else ""
            if set(re.findall(r"\w+", str(record["target"]))) != set(re.findall(r"\w+", truth)):
                raise ValueError(f"the target of row {record['doc_id']} is not the objects of AMBER's query {name}")
        else:
            ids.append(str(id_of(record, "question_id", "id", "image_id")))
    return ids


@dataclass(eq=False)
class AmberBenchmark(Benchmark):
    """`source` is the authors' repository or its `data` folder; `images` a folder, a zip, a parquet file or a hub id.

    Its scores are `chair`, `cover`, `hal` and `cog` for descriptions, and `accuracy`, `precision`, `recall` and `f1`
    for questions, where no is the positive class. A description has the data's token limit, and a question
    `answer_tokens`. Without `vectors`, no word counts for a similar one. `tagger` finds the nouns.

        AmberBenchmark(images="AMBER.zip", parts=["descriptions"]).load(data).run(vlm.backbone).values()["chair"]
    """

    source: str | None = None
    images: str = "Kyunnilee/amber_g"
    parts: Parts = field(default_factory=lambda: ["descriptions", "existence", "attribute", "relation"])
    suffix: str = ONE_WORD
    answer_tokens: TokenLimit = 16
    parser: Literal["ours", "official"] = "ours"
    vectors: bool = True
    tagger: Literal["ours", "nltk"] = "ours"

    title = "AMBER"
    captions = True
    definitions: ClassVar[Definitions] = DEFINITIONS

    def __post_init__(self) -> None:
        vars(self)["captions"] = "descriptions" in self.parts
        if self.tagger == "nltk" and self.parser != "official":
            raise UserError("amber.tagger=nltk is a part of the authors' rule, so it needs amber.parser=official.")

    def _read(self, folder: str | Path | None, cache: Path) -> list[amber.Query]:
        names, safe = amber.read_words(folder, cache)
        self.vocabulary = Vocabulary(names, safe, self.parser == "official", self.vectors, self.tagger)
        self.vocabulary.read("A dog.", [], [])  # a missing tagger must not wait for the answers
        return sorted(amber.read_queries(folder, cache), key=lambda query: (query.file, query.number))

    def load(self, data: "Dataset") -> Self:
        queries = self._read(self.source, data.cache)
        items = subset([_item(query, self.suffix) for query in queries if query.part in self.parts], data)
        files = {str(query.number): query.file for query in queries}
        pictures = amber.read_pictures(self.images, [files[item.id] for item in items], queries, data.cache)
        return self.with_items([replace(item, picture=pictures[files[item.id]]) for item in items], data, "official")

    def for_answers(self, records: Sequence[Record], sources: Sources) -> Matches:
        """The authors have a file of queries for each part, so a part that has no answer at all is left out."""
        items = {item.id: item for item in map(_item, self._read(sources.references or self.source, sources.cache))}
        matches = list(zip(_ids(records, items), records, strict=True))
        matches = [
            (name, each) for name, each in matches if name not in items or items[name].facts["part"] in self.parts
        ]
        answered = [items[name] for name, _ in matches if name in items]
        if not answered:
            raise UserError(f"No answer has the id of one of AMBER's queries on {' or '.join(self.parts)}.")
        texts = {
            name: each.get("answer", "") for name, each in matches if name in items and not _is_question(items[name])
        }
        languages = [foreign_language(without_thinking(str(text))) for text in texts.values()]
        refuse_unread(languages, list(texts), "AMBER's words are English: ask for English descriptions.")
        parts = {item.facts["part"] for item in answered}
        # A run of ours may be on `data.max_val` images.
        images = {item.image for item in (answered if all(map(is_ours, records)) else items.values())}
        self.with_items([i for i in items.values() if i.facts["part"] in parts and i.image in images], origin="given")
        return matches

    def ask(self, items: Sequence[Item], model: Generator, head: Head | None) -> list[Reply]:
        """A decoder that only writes captions leaves the questions to its model."""
        plain = model.backbone if getattr(model, "captions_only", False) else model  # type: ignore[attr-defined]
        descriptions = [item for item in items if not _is_question(item)]
        prompts = [Prompt(item.picture, item.prompt) for item in items if _is_question(item)]
        written = iter(super().ask(descriptions, model, head) if descriptions else ())
        answers = iter(self.answers(plain.generate(prompts, self.answer_tokens, head, self.title)) if prompts else ())
        return [next(answers if _is_question(item) else written) for item in items]

    def score(self, replies: Sequence[Reply]) -> Outcome:
        counts: dict[int | str, Counter[str]] = {}
        verdicts: list[Record] = []
        ours, official, descriptions = [], [], []
        for item, reply in zip(self.items, replies, strict=True):
            facts, total = item.facts, counts.setdefault(item.image, Counter())
            if _is_question(item):
                ours.append(parse_yes_no(reply.text, facts["part"] == "existence", item.prompt))
                official.append(parse_as_amber(reply.text.strip()))
                parsed = (ours if self.parser == "ours" else official)[-1]
                total.update(question_counts(parsed, facts["label"] == "yes", facts["part"], facts["kind"]))
                verdicts.append({"parsed": WORDS[parsed]})
            else:
                reading = self.vocabulary.read(reply.text, facts["truth"], facts["lures"])
                descriptions.append(reply)
                total.update(description_counts(reply, reading, len(facts["truth"]), len(facts["lures"])))
                mentions = [(mention.start, mention.end, mention.name) for mention in reading.mentions]
                verdicts.append({"mentions": mentions, "hallucinated": sorted({each.name for each in reading.false})})
        asked = [part for part in PARTS if any(item.facts["part"] == part for item in self.items)]
        notes = [*remarks(descriptions), *[parser_note(self.title, ours, official, self.parser)] * bool(ours)]
        notes += [f"AMBER: these scores are on the parts {', '.join(asked)} alone."] * (len(asked) < len(PARTS))
        notes += [f"AMBER's descriptions are read with parser={self.parser} and tagger={self.tagger}."] * bool(
            descriptions
        )
        described = [item.id for item in self.items if not _is_question(item)]
        if unread := unread_note([foreign_language(reply.text) for reply in descriptions], described):
            notes.append(f"AMBER: {unread}, and enter no score of objects.")
        return self.outcome(replies, verdicts, [measure(counts, asked)], *notes)

    def describe_items(self) -> dict[str, Any]:
        rules = {"parser": self.parser, "vectors": self.vectors, "tagger": self.tagger, "lexicon": self.vocabulary.key}
        return super().describe_items() | rules
