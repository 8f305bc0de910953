"""Which of POPE's questions the records of another tool's file answer."""

import re
from collections.abc import Sequence
from pathlib import Path

from lit_hallu.benchmarks.answers.fields import IMAGE_FIELDS, first_of, id_of, label_of
from lit_hallu.benchmarks.base import Item, Matches, Record, grouped
from lit_hallu.benchmarks.questions.yes_no import WORDS
from lit_hallu.data.photos import name_id
from lit_hallu.data.pictures import Picture
from lit_hallu.data.published import pope
from lit_hallu.errors import UserError
from lit_hallu.files import read_records

_LMMS_TASKS = {"pope_adv": "adversarial", "pope_pop": "popular"}


def question_item(question: pope.Question, suffix: str = "", picture: Picture | None = None) -> Item:
    facts = {"sampler": question.sampler, "label": WORDS[question.label]}
    return Item(question_id(question), question.image_id, f"{question.text}\n{suffix}".strip(), picture, facts)


def question_id(question: pope.Question) -> str:
    return f"{question.sampler}/{question.number}"


def subject_of(text: str) -> str:
    """A question without its ending, which the older edition misspells and tools add to."""
    return " ".join(text.lower().split()).split(" in the ")[0]


def asks(record: Record, question: pope.Question) -> bool:
    """Whether the record's prompt holds this question. It must end at a word's end: a dog is not a doghouse."""
    prompt = " ".join(record["prompt"].lower().split())
    return bool(re.search(rf"{re.escape(subject_of(question.text))}(?!\w)", prompt))


def samplers_of(record: Record) -> list[str]:
    """The samplers that a record or its file names. VLMEvalKit lists several, as in "random,popular"."""
    if listed := first_of(record, ("sampler", "category")):
        return [name.strip().lower() for name in str(listed).split(",")]
    names = [str(record.get("custom_id", "")), record["source_file"]]
    named = [*map(pope.sampler_in, names), *(full for task, full in _LMMS_TASKS.items() if task in names[1])]
    return list(filter(None, named))[:1]


def self_labelled(records: Sequence[Record]) -> tuple[list[Item], Matches]:
    """The items of records that hold their own labels, as lmms-eval's and VLMEvalKit's do."""
    items, matches = {}, []
    for position, record in enumerate(records):
        number = id_of(record | {"position": position}, "doc_id", "index", "question_id", "id", "position")
        is_sampler = pope.sampler_in(str(record.get("category")))  # it may well be the object's class
        for sampler in samplers_of(record if is_sampler else record | {"category": None}) or ["all"]:
            unit = f"question {number}" if (image := image_in(record)) is None else image
            name, facts = f"{sampler}/{number}", {"sampler": sampler, "label": label_of(record)}
            items[name] = Item(name, unit, record.get("prompt", ""), None, facts)
            matches.append((name, record))
    return list(items.values()), matches


def merged_file(references: Path) -> Path | None:
    """LLaVA's question file, if it is there. It holds all three samplers' questions, with ids of its own."""
    if references.is_dir():
        return next(references.glob("llava_pope*.jsonl"), None)
    return references if references.name.startswith("llava_pope") else None


def _renumbered(merged: Path, questions: Sequence[pope.Question]) -> dict[int | str, str]:
    known = {(q.sampler, q.image_id, subject_of(q.text)): question_id(q) for q in questions}
    keys = {
        id_of(row, "question_id"): (row["category"], name_id(row["image"]), subject_of(row["text"]))
        for row in read_records(merged)
    }
    return {number: known.get(key, f"{number} (of another edition)") for number, key in keys.items()}


def number_of(record: Record) -> int | str:
    """The number of a record's question. In a batch's `custom_id` it ends the text, as in "request-7"."""
    number = id_of(record, "question_id", "custom_id", "id")
    digits = re.search(r"\d+$", str(number)) if "custom_id" in record or str(number).isdigit() else None
    return int(digits[0]) if digits else number


def image_in(record: Record) -> int | str | None:
    image = first_of(record, IMAGE_FIELDS)
    return None if image is None else name_id(str(image))


def questions_asked(records: Sequence[Record], questions: Sequence[pope.Question]) -> list[pope.Question | None]:
    """For each record, the longest question about its image that its prompt holds."""
    longest_first = sorted(questions, key=lambda question: -len(subject_of(question.text)))
    by_image: dict[object, list[pope.Question]] = grouped(longest_first, lambda question: question.image_id)
    asked = []
    for record in records:
        fitting = (question for question in by_image.get(image_in(record), []) if asks(record, question))
        asked.append(next(fitting, None))
    return asked


def _by_text(records: Sequence[Record], questions: Sequence[pope.Question]) -> Matches:
    """Matches records without ids: by image and question, or else by their order, which the caller confirms."""
    if all(image_in(record) is not None for record in records):
        return [
            (question_id(question) if question else f"{image_in(record)}: {record['prompt']}", record)
            for question, record in zip(questions_asked(records, questions), records, strict=True)
        ]
    if len(records) != len(questions):
        raise UserError(
            f"{records[0]['source_file']} has no question_id, so it must answer the {len(questions)} questions "
            f"in their order, but it has {len(records)} answers."
        )
    return [(question_id(question), record) for question, record in zip(questions, records, strict=True)]


def match_questions(
    records: Sequence[Record], questions: Sequence[pope.Question], merged: Path | None
) -> tuple[list[Item], Matches]:
    """The items of the samplers that the records answer, and each record's item."""
    samplers = {question.sampler for question in questions}
    by_sampler: dict[str | None, list[Record]] = {}
    for record in records:
        named: list[str | None] = [*(samplers if len(samplers) == 1 else samplers_of(record))]
        for sampler in named or [None]:
            by_sampler.setdefault(sampler, []).append(record)
    matches: Matches = []
    if None not in by_sampler:
        samplers = {sampler for sampler in samplers if sampler in by_sampler} or samplers
        for sampler, own in by_sampler.items():
            if all("question_id" not in record and "prompt" in record for record in own):
                matches += _by_text(own, [question for question in questions if question.sampler == sampler])
            else:
                matches += [(f"{sampler}/{number_of(record)}", record) for record in own]
    elif merged:
        renumbered = _renumbered(merged, questions)
        matches = [(renumbered.get(number_of(record), str(number_of(record))), record) for record in records]
    else:
        file = by_sampler[None][0]["source_file"]
        raise UserError(f"Which sampler does {file} answer? Give that question file as references=.")
    chosen, by_id = [question for question in questions if question.sampler in samplers], dict(matches)
    for question in chosen:
        record = by_id.get(question_id(question), {})
        if record.get("prompt") and not asks(record, question):
            raise UserError(
                f"Answer {question_id(question)} is to {record['prompt']!r}, but the references ask {question.text!r}. "
                "Are the answers in another order? POPE also has two editions: is this the other?"
            )
    return list(map(question_item, chosen)), matches
