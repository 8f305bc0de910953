"""Which of RePOPE's questions the answers to POPE answer. Those to questions that RePOPE dropped are left out."""

from collections import Counter
from collections.abc import Sequence

from lit_hallu.benchmarks.answers.fields import first_of
from lit_hallu.benchmarks.answers.pope import asks, image_in, number_of, questions_asked, samplers_of
from lit_hallu.benchmarks.base import Record
from lit_hallu.data.published.pope import Question
from lit_hallu.errors import UserError

Answered = list[tuple[Question, Record]]

_HINT = "If they are numbered by other questions, such as LLaVA's or the older edition, give those as references=."


def _by_number(records: Sequence[Record], questions: Sequence[Question]) -> Answered:
    """Pairs by POPE's ids. Records without ids must be in the order of POPE's questions, or of RePOPE's."""
    known: dict[int | str, Question] = {question.number: question for question in questions}
    numbers: Sequence[int | str]
    if all(first_of(record, ("question_id", "custom_id", "id")) is not None for record in records):
        numbers = [number_of(record) for record in records]
    elif all(record.get("prompt") for record in records):
        numbers = list(known) if len(records) == len(known) else range(1, len(records) + 1)
    else:
        raise KeyError("question_id")
    return [(known[number], record) for number, record in zip(numbers, records, strict=True) if number in known]


def _mismatch(answered: Answered) -> tuple[Question, Record] | None:
    return next(((q, record) for q, record in answered if record.get("prompt") and not asks(record, q)), None)


def _pair(records: Sequence[Record], questions: Sequence[Question]) -> Answered:
    """Pairs by image and text where possible, since POPE's two editions agree in those and not in their ids."""
    if not all(image_in(record) is not None and record.get("prompt") for record in records):
        return _by_number(records, questions)
    asked = zip(questions_asked(records, questions), records, strict=True)
    return [(question, record) for question, record in asked if question]


def _rounds(records: Sequence[Record]) -> list[list[Record]]:
    """Splits records into one list for each sampler. lmms-eval asks all three in one task, so each id recurs."""
    seen: Counter[object] = Counter()
    rounds: dict[tuple[str, int], list[Record]] = {}
    for at, record in enumerate(records):
        seen[key := (record["source_file"], record.get("question_id", at))] += 1
        rounds.setdefault((record["source_file"], seen[key]), []).append(record)
    return list(rounds.values())


def _sampler_by_text(records: Sequence[Record], questions: dict[str, list[Question]]) -> str:
    fitting = []
    for sampler, own in questions.items():
        answered = _pair(records, own)
        if len(answered) == len(own) and not _mismatch(answered):
            fitting.append(sampler)
    if len(fitting) != 1:
        raise UserError(
            f"Which sampler does {records[0]['source_file']} answer? Name it with repope.samplers=[NAME]. {_HINT}"
        )
    return fitting[0]


def match_corrected(records: Sequence[Record], questions: dict[str, list[Question]]) -> dict[str, Answered]:
    """Takes RePOPE's questions by sampler, and returns those that each sampler's records answer."""
    by_sampler: dict[str, list[Record]] = {}
    unnamed = []
    for record in records:
        named = samplers_of(record)
        if len(questions) == 1 and (not named or "all" in (*questions, *named)):
            named = list(questions)
        for sampler in named:
            by_sampler.setdefault(sampler, []).append(record)
        unnamed += [record] * (not named)
    for own in _rounds(unnamed):
        by_sampler.setdefault(_sampler_by_text(own, questions), []).extend(own)
    if not by_sampler.keys() & questions.keys():
        raise UserError(f"The answers are to {', '.join(by_sampler)}, and RePOPE's labels for {', '.join(questions)}.")
    matched = {}
    for sampler in (sampler for sampler in questions if sampler in by_sampler):
        own = by_sampler[sampler]
        matched[sampler] = answered = _pair(own, questions[sampler])
        if wrong := _mismatch(answered):
            raise UserError(
                f"Answer {sampler}/{wrong[0].number} is to {wrong[1]['prompt']!r}, but RePOPE asks {wrong[0].text!r}. "
                f"The answers need POPE's question_id, or the image's name. {_HINT}"
            )
        # RePOPE keeps nine in ten. Questions that were built from a data set agree with it only by chance.
        if 2 * len(answered) < len(own):
            raise UserError(
                f"Only {len(answered)} of the {len(own)} {sampler} answers are to questions of RePOPE, which corrects "
                f"POPE's official ones (pope.source=official). {_HINT}"
            )
    return matched
