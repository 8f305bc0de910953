"""AMBER (Wang et al., 2023): a description of each photo, and yes/no questions on objects, attributes and relations."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field

from lit_hallu import metrics
from lit_hallu.benchmarks.answers.fields import first_of, id_of
from lit_hallu.benchmarks.base import (
    Item,
    Matches,
    Outcome,
    Record,
    Sources,
    grouped,
    is_ours,
    subset,
)
from lit_hallu.benchmarks.captions.amber_words import Vocabulary
from lit_hallu.benchmarks.captions.chair import with_known_endings
from lit_hallu.benchmarks.questions.yes_no import (
    ONE_WORD,
    Answer,
    Parser,
    YesNoBenchmark,
    is_yes,
)
from lit_hallu.components import TokenLimit
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import stem_of
from lit_hallu.data.published import amber
from lit_hallu.decoding.remarks import remarks
from lit_hallu.errors import UserError
from lit_hallu.messages import Generator, Prompt, Reply
from lit_hallu.metrics.chair import caption_counts
from lit_hallu.metrics.intervals import Measurement, ScoreDraws
from lit_hallu.objects.answers import parse_as_amber
from lit_hallu.objects.english.language import foreign_language, refuse_unread, unread_note
from lit_hallu.objects.lexicon import Lexicon
from lit_hallu.objects.replies import without_thinking

if TYPE_CHECKING:
    from lit_hallu.backbone import Head

PARTS = ("descriptions", "existence", "attribute", "relation")
_GROUPS = ("existence", "attribute", "state", "number", "action", "relation")  # of questions: parts, and kinds
_NO_WORDS = Lexicon({})

Parts = Annotated[list[Literal["descriptions", "existence", "attribute", "relation"]], Field(min_length=1)]


def _item(query: amber.Query, suffix: str = "") -> Item:
    facts: Record = {"part": query.part}
    facts |= {"kind": query.kind, "label": query.label} if query.label else {"truth": query.truth, "lures": query.lures}
    prompt = f"{query.text}\n{suffix}".strip() if query.label else query.text
    return Item(str(query.number), Path(query.file).stem, prompt, None, facts)


def _is_question(item: Item) -> bool:
    return "label" in item.facts


def _ids(records: Sequence[Record], items: dict[str, Item]) -> list[str]:
    """Each record's item. VLMEvalKit gives the image and the question for an id, and lmms-eval the row's number."""
    unanswered = grouped(items, lambda name: (items[name].image, items[name].prompt.strip()))  # some are asked twice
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


def _measure_noes(answers: Sequence[Answer]) -> Measurement:
    """The scores of `YesNo`, with no as the positive class."""
    metric = metrics.YesNo()
    said_no = [None if answer.said is None else not answer.said for answer in answers]
    metric.update(said_no, [not is_yes(answer.item) for answer in answers])
    return metric.measurement([answer.item.image for answer in answers])


def _measure_questions(answers: Sequence[Answer]) -> list[Measurement]:
    """As in the authors' script, the scores over all questions are given only if all three parts were asked."""
    keys, measurements = ("accuracy", "precision", "recall", "f1"), []
    if set(PARTS[1:]) <= {answer.item.facts["part"] for answer in answers}:
        measurements.append(_measure_noes(answers).select(*keys))
    for group in _GROUPS:
        if own := [each for each in answers if group in (each.item.facts["part"], each.item.facts["kind"])]:
            measurements.append(_measure_noes(own).select(*keys).prefixed(f"{group}/"))
    return [*measurements, _measure_noes(answers).select("unparsed")] if measurements else []


def _with_amber_score(scores: ScoreDraws) -> ScoreDraws:
    if {"chair", "f1"} <= scores.keys():
        return scores | {"score": (100 - scores["chair"] + scores["f1"]) / 2}
    return scores


@dataclass(eq=False)
class AmberBenchmark(YesNoBenchmark):
    """AMBER. Descriptions get `chair`, `cover`, `hal` and `cog`, and have the data's token limit.

    Questions get `accuracy`, `precision`, `recall` and `f1`, with no as the positive class.

    Args:
        source: The authors' repository, or its `data` folder. By default it is downloaded.
        images: A folder, a zip file, a parquet file or a hub id.
        parts: What to ask: "descriptions", and questions on "existence", "attribute" or "relation".
        suffix: A line that follows each question.
        answer_tokens: The token limit of an answer to a question.
        parser: "ours", or "official" for the authors' rules for reading answers and descriptions.
        vectors: Whether a word counts for a similar one, such as "bike" for "bicycle".
        tagger: What finds the nouns: "ours", or "nltk" as in the authors' script.
    """

    source: str | None = None
    images: str = "Kyunnilee/amber_g"
    parts: Parts = field(default_factory=lambda: ["descriptions", "existence", "attribute", "relation"])
    suffix: str = ONE_WORD
    answer_tokens: TokenLimit = 16
    parser: Parser = "ours"
    vectors: bool = True
    tagger: Literal["ours", "nltk"] = "ours"

    title = "AMBER"
    captions = True
    official_rule = parse_as_amber

    def __post_init__(self) -> None:
        vars(self)["captions"] = "descriptions" in self.parts
        if self.tagger == "nltk" and self.parser != "official":
            raise UserError("amber.tagger=nltk is a part of the authors' rule, so it needs amber.parser=official.")

    def _read(self, folder: str | Path | None, cache: Path) -> list[amber.Query]:
        names, safe = amber.read_words(folder, cache)
        self.vocabulary = Vocabulary(names, safe, self.parser == "official", self.vectors, self.tagger)
        self.vocabulary.read("A dog.", [], [])  # a missing tagger must not wait for the answers
        return sorted(amber.read_queries(folder, cache), key=lambda query: (query.file, query.number))

    def load(self, data: Dataset) -> Self:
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

    def ask(self, items: Sequence[Item], model: Generator, head: "Head | None") -> list[Reply]:
        """A decoder that only writes captions leaves the questions to its model."""
        plain = model.backbone if getattr(model, "captions_only", False) else model  # type: ignore[attr-defined]
        descriptions = [item for item in items if not _is_question(item)]
        prompts = [Prompt(item.picture, item.prompt) for item in items if _is_question(item)]
        written = iter(super().ask(descriptions, model, head) if descriptions else ())
        answers = iter(self.answers(plain.generate(prompts, self.answer_tokens, head, self.title)) if prompts else ())
        return [next(answers if _is_question(item) else written) for item in items]

    def asks_presence(self, item: Item) -> bool:
        return bool(item.facts["part"] == "existence")

    def read(self, item: Item, reply: Reply, parser: Parser) -> Answer:
        return super().read(item, replace(reply, text=reply.text.strip()), parser)

    def _score_descriptions(
        self, items: Sequence[Item], replies: Sequence[Reply]
    ) -> tuple[list[Measurement], list[Record], list[str]]:
        """The scores, the fields for each description's record, and the notes."""
        chair, lured, verdicts = metrics.Chair(_NO_WORDS), [], []
        for item, reply in zip(items, replies, strict=True):
            truth, lures = item.facts["truth"], item.facts["lures"]
            reading = self.vocabulary.read(reply.text, truth, lures)
            counts = caption_counts(reply.text, (), _NO_WORDS, bool(reply.truncated))  # of the words alone
            if not counts.unread:
                false = len(reading.false)
                counts = counts._replace(mentions=len(reading.mentions), false_mentions=false, false_captions=false > 0)
                counts = counts._replace(present=len(truth), rightly_named=reading.covered)
            chair.add([counts])
            lured.append({"cog": None if counts.unread else (100 * reading.lured, len(lures))})
            mentions = [(mention.start, mention.end, mention.name) for mention in reading.mentions]
            verdicts.append({"mentions": mentions, "hallucinated": sorted({each.name for each in reading.false})})
        images = [item.image for item in items]
        scores = with_known_endings(chair.measurement(images), replies)
        measurements = [
            scores.select(chair="chair_i", cover="recall", hal="chair_s"),
            Measurement.of_means(images, lured),
            scores.select("length", "repetition", "truncated", "empty"),
        ]
        notes = [
            *remarks(replies),
            f"AMBER's descriptions are read with parser={self.parser} and tagger={self.tagger}.",
        ]
        if unread := unread_note([foreign_language(reply.text) for reply in replies], [item.id for item in items]):
            notes.append(f"AMBER: {unread}, and enter no score of objects.")
        return measurements, verdicts, notes

    def score(self, replies: Sequence[Reply]) -> Outcome:
        reply_to = {item.id: reply for item, reply in zip(self.items, replies, strict=True)}
        questions = [item for item in self.items if _is_question(item)]
        descriptions = [item for item in self.items if not _is_question(item)]
        answers, verdicts, notes = self.read_all(questions, [reply_to[item.id] for item in questions])
        measurements = _measure_questions(answers)
        if descriptions:
            scores, records, remarked = self._score_descriptions(descriptions, [reply_to[i.id] for i in descriptions])
            measurements, verdicts, notes = scores + measurements, verdicts + records, notes + remarked
        asked = [part for part in PARTS if any(item.facts["part"] == part for item in self.items)]
        if len(asked) < len(PARTS):
            notes.append(f"AMBER: these scores are on the parts {', '.join(asked)} alone.")
        verdict_of = {item.id: verdict for item, verdict in zip(questions + descriptions, verdicts, strict=True)}
        measurement = Measurement.join(*measurements).map(_with_amber_score)
        return self.outcome(replies, [verdict_of[item.id] for item in self.items], [measurement], *notes)

    def describe_items(self) -> dict[str, Any]:
        rules = {"vectors": self.vectors, "tagger": self.tagger, "lexicon": self.vocabulary.key}
        return super().describe_items() | rules
