"""Which of a record's fields holds the reply, the question, the label and the image."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lit_hallu.benchmarks.base import Record, is_ours
from lit_hallu.data.photos import name_id
from lit_hallu.errors import UserError
from lit_hallu.objects.replies import without_thinking

Columns = Mapping[str, Sequence[Any]]  # by field, its value in each record

PROMPT_FIELDS = ("prompt", "question", "raw_question", "origin_prompt", "input", "query", "instruction")
LABEL_FIELDS = ("label", "target", "gt_answer", "gt_ans", "ground_truth", "gold", "gt")
IMAGE_FIELDS = (
    *("image_id", "image_path", "image_file", "image_name", "image", "file_name", "filename", "file"),
    *("img_id", "img_path", "img", "path", "image_source"),
    *("image_filename", "img_name", "img_file", "file_path", "filepath", "image_url", "coco_url"),
)
ID_FIELDS = ("question_id", "custom_id", "id")

# Tools use these for the reply, but also for the label, the reference caption or the question.
_SHARED = ("answer", "caption", "text")
_BY_A_MODEL = re.compile(
    r"(^|_)(pred|predict|prediction|predicted|response|output|reply|completion|generation|generated)s?(_|$)"
    r"|^model_(answer|ans|caption)$"
)
_LIKE_A_REPLY = re.compile(r"(^|_)(answer|ans|caption|description|content|result)s?(_|$)")
_NOT_A_REPLY = re.compile(
    r"(^|_)(ids?|gt|gold|ground|true|correct|expected|ref|reference|target|time|ms|tokens?|len|length|score"
    r"|probs?|confidence|path|file|dir|format|type|config|status|reason|reasoning|thinking|count|words|image)(_|$)"
    r"|_(at|by|date|timestamp|s|secs?|seconds|latency|duration|cost|code|chars|objects|check)$"
    r"|^(no|raw)_answer$"
)
CONVERSATIONS = ("messages", "conversations", "conversation")  # beside a reply, their last turn may be the reference
_REMARK = re.compile(r"prompt|question|instruction|context|note|comment|explanation|rationale|error")
_TRUTH_VALUES = {"true": "yes", "1": "yes", "1.0": "yes", "false": "no", "0": "no", "0.0": "no"}
_REQUEST = re.compile(
    r"[^.]*\?|\s*(<image>\s*)?(please|describe|provide|write|give|explain|compose|generate|list|tell|is there)\b",
    re.IGNORECASE | re.DOTALL,
)


def first_of(record: Record, names: Sequence[str]) -> Any:
    """The first of these fields that holds a number or some text."""
    values = (record.get(name) for name in names)
    return next((value for value in values if isinstance(value, str | int | float) and value != ""), None)


def id_of(record: Record, *names: str) -> int | str:
    """The first of these fields, as a whole number if it spells one.

    >>> [id_of({"id": value}, "question_id", "id") for value in (7, " 7", 7.0, "7.0", "007", "a.jpg")]
    [7, 7, 7, 7, '007', 'a.jpg']
    """
    if (value := first_of(record, names)) is None:
        raise KeyError(names[0])
    text = str(value).strip()
    return int(text.partition(".")[0]) if re.fullmatch(r"(0|[1-9]\d*)(\.0+)?", text) else text


def image_of(record: Record) -> int | str:
    """The id, file name or path of a record's image. A path is preferred to an id that repeats its file's name."""
    named = id_of(record, *IMAGE_FIELDS, *ID_FIELDS)
    texts = (str(record.get(field)) for field in IMAGE_FIELDS if not is_ours(record))
    return next((text for text in texts if re.search(r"[/\\]", text) and name_id(text) == name_id(str(named))), named)


def label_of(record: Record) -> str:
    """The record's label, as "yes" or "no"."""
    label = str(record["label"]).strip().rstrip(".").lower()
    label = _TRUTH_VALUES.get(label, label)
    if label not in ("yes", "no"):
        raise ValueError(f"a label is {record['label']!r}, which is neither yes nor no")
    return label


def _texts(column: Sequence[Any]) -> list[str]:
    """The column's values that are not empty, as text without thinking."""
    return [without_thinking(str(value)).strip() for value in column if value not in (None, "")]


def as_words(texts: list[str]) -> list[str]:
    """A column of nothing but truth values says yes and no.

    >>> as_words(["True", "0", ""]), as_words(["1", "2"])
    (['Yes', 'No', ''], ['1', '2'])
    """
    if all(text.lower() in _TRUTH_VALUES for text in texts if text):
        return [_TRUTH_VALUES.get(text.lower(), "").title() for text in texts]
    return texts


def holds_questions(records: Sequence[Record]) -> bool:
    """Whether `text` is the request, as in POPE's and LLaVA's question files."""
    for record in records:
        text, prompt = record.get("text"), first_of(record, PROMPT_FIELDS)
        if not (isinstance(text, str) and text == without_thinking(text)):
            return False
        if text != prompt and not (_REQUEST.match(text) and text.strip() in str(prompt or text)):
            return False
    return True


def _says_yes_or_no(column: Sequence[Any]) -> bool:
    return 2 * sum(bool(re.match(r"\W*(yes|no)\b", text.lower())) for text in _texts(column)) > len(column)


def _holds_sentences(column: Sequence[Any]) -> bool:
    """Whether a column looks like a model's writing: mostly sentences, which differ and are no requests."""
    texts = [text for text in _texts(column) if re.search(r"\w \w+ \w.*[.!](\s|$)", text) and not _REQUEST.match(text)]
    return 2 * len(texts) > len(column) and len(set(texts)) > 1


def _candidates(records: Sequence[Record], columns: Columns) -> list[str]:
    """The fields that could hold the reply, by their names and their contents."""
    fields = [
        field
        for field, column in columns.items()
        if not (_NOT_A_REPLY.search(field) or field in CONVERSATIONS)
        and not all(isinstance(value, dict | list | bytes) for value in column)
    ]
    answers, labels = columns.get("answer", ()), [first_of(record, LABEL_FIELDS) for record in records]
    is_label = [str(each).strip().lower() for each in answers] == [str(each).strip().lower() for each in labels]
    shared = [field for field in fields if field in _SHARED and not (field == "text" and holds_questions(records))]
    if written := [field for field in fields if _BY_A_MODEL.search(field)]:
        # Then `caption` is the reference, and `answer` the label, unless another field holds that.
        wordy = _says_yes_or_no(answers) and any(" " in text for text in _texts(answers))
        rivals = {"text": True, "answer": (wordy or any(label is not None for label in labels)) and not is_label}
        return written + [field for field in shared if rivals.get(field)]
    others = [field for field in fields if _LIKE_A_REPLY.search(field) and field not in _SHARED]
    others = [field for field in others if any(isinstance(value, str) for value in columns[field])]
    # `answer` may be the label and `caption` the reference, beside a column that has a model's name.
    unknown = [field for field in fields if field not in (*_SHARED, *others, *LABEL_FIELDS, *PROMPT_FIELDS)]
    if _says_yes_or_no(answers):
        others += [field for field in unknown if _says_yes_or_no(columns[field])]
    if "answer" in shared or "caption" in shared:
        others += [field for field in unknown if not _REMARK.search(field) and _holds_sentences(columns[field])]
    if "text" in shared and "answer" in shared and is_label:
        shared.remove("answer")
    return shared + others or [field for field in CONVERSATIONS if any(columns.get(field, ()))]


def reply_field(records: Sequence[Record], columns: Columns, place: object) -> str | None:
    """Guesses the field of the reply. One serves the whole file, so that a label never stands in for a missing reply.

    >>> reply_field([{"answer": "yes", "prediction": "No"}], {"answer": ["yes"], "prediction": ["No"]}, "a.tsv")
    'prediction'
    """
    candidates = _candidates(records, columns)
    distinct: list[str] = []
    for field in [field for field in candidates if any(columns[field])] or candidates[:1]:
        if all(columns[field] != columns[other] for other in distinct):
            distinct.append(field)
    if len(distinct) > 1:
        raise UserError(f"In {place}, the reply could be in {' or '.join(distinct)}. Choose with answer_field=NAME.")
    if distinct == ["answer"] and {"index", "question"} <= columns.keys() and columns.keys().isdisjoint(LABEL_FIELDS):
        raise UserError(
            f"{place} looks like a table of VLMEvalKit's without predictions, in which `answer` is the label. "
            "If that is the reply, say so with answer_field=answer."
        )
    return distinct[0] if distinct else None
