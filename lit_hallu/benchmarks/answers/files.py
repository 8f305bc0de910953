"""The answer files of other tools and of our own runs, as records with the same fields."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_hallu.benchmarks.answers import fields
from lit_hallu.benchmarks.answers.large_files import batched, streamed_rows
from lit_hallu.benchmarks.answers.layouts import FILE_NAMES, WRAPPERS, flattened, unwrapped, value_at
from lit_hallu.benchmarks.base import Benchmark, Matches, Record, is_ours
from lit_hallu.benchmarks.replies import answer_of, whole_characters
from lit_hallu.data.folders import SUFFIXES, files_under
from lit_hallu.data.formats.record_layouts import field_name
from lit_hallu.errors import UserError, some
from lit_hallu.files import read_rows, read_text, schema_of
from lit_hallu.messages import Reply
from lit_hallu.objects.replies import unfinished_thoughts
from lit_hallu.spreadsheets import require_value

_BLOCK = 1000  # rows of a large file that are read together
_SUFFIXES = (".json", ".jsonl", ".parquet", ".txt", ".csv", ".tsv", ".xlsx")
_MME_LINE = re.compile(r"([^\t]+)\t([^\t]*)\t\s*(yes|no) *(?:\t(.*))?", re.IGNORECASE)
_IMAGE_KEY = re.compile(r"\d+|.+\.[A-Za-z]{3,4}")
# What VLMEvalKit, a script's exception handler and pandas write in place of a reply.
_FAILED = re.compile(r"Failed to obtain answer|\[?error(\]|:| code|$)|(nan|null|#?n/a|<na>)$", re.IGNORECASE)
# Decoding all that `generate` returns gives the prompt too, in the words of its chat template.
_ECHOED_PROMPT = re.compile(
    r"\A\s*(<s>\s*)?(<\|im_start\|>)?((A chat between |system\n).*?)?(USER:|User:|user\n|\[INST\])"
    r".*?(ASSISTANT:|Assistant:|(assistant|\nmodel)(\n|\Z)|\[/INST\])",
    re.DOTALL,
)


@dataclass(frozen=True)
class AnswerRecords:
    """Each record keeps its fields, and has `answer` (text), `source_file`, and where known `prompt` and `label`.

    `originals` are the same rows as their files have them, and `field` is where the first of them has its reply.
    """

    records: list[Record]
    notes: list[str]
    originals: list[Record]
    field: str | None = None


def from_api(record: Record) -> Record:
    """A line of an API's output with its text as `response`. Other records keep their fields."""
    (flat,), field = flattened([record])
    return flat | {"response": unwrapped(value_at(flat, field))[0]} if field else record


def _mme_records(path: Path) -> list[Record] | None:
    """MME's own form has no header: image, question, label and reply, which may run on over several lines."""
    lines = read_text(path).lstrip().split("\n") if path.suffix.lower() in (".txt", ".tsv") else [""]
    if not _MME_LINE.fullmatch(lines[0]):
        return None
    records: list[Record] = []
    for number, line in enumerate(lines, 1):
        if match := _MME_LINE.fullmatch(line):
            names = ("question_id", "prompt", "label", "response")
            records.append(dict(zip(names, match.groups(""), strict=True), category=path.stem))
        elif re.match(r"\S+\.(jpe?g|png)\s", line, re.IGNORECASE):
            raise UserError(
                f"{path}, line {number}, needs four fields with tabs between: image, question, label, answer."
            )
        else:
            records[-1]["response"] += f"\n{line}"
    return records


def _records(path: Path) -> list[Record]:
    records = _mme_records(path) or read_rows(path, WRAPPERS)
    if len(records) > 1 or not records[0] or not all(map(_IMAGE_KEY.fullmatch, records[0])):
        return records
    return [  # a map from an image or an id to its record or reply
        {"id": key} | (value if isinstance(value, dict) else {"image_id": key, "response": value})
        for key, value in records[0].items()
    ]


def _text(value: Any) -> str:
    require_value(value)
    if isinstance(value, dict | list | bytes) and value:
        raise ValueError("it holds several values, and not one text. Choose one, as in answer_field=outer.0.inner")
    if isinstance(value, bool):
        return "Yes" if value else "No"
    failed = value in (None, [], {}) or _FAILED.match(str(value).strip())
    return "" if failed else _ECHOED_PROMPT.sub("", str(value)).strip()


def _normalised(records: Sequence[Record], field: str, path: Path) -> list[Record]:
    prompts = (*fields.PROMPT_FIELDS, *["text"] * (field != "text" and fields.holds_questions(records)))
    labels = [name for name in (*fields.LABEL_FIELDS, "answer") if name != field]
    texts, endings = [], []
    for number, record in enumerate(records, 1):
        with schema_of(f"{path}, record {number}: {field}"):
            value, ending = unwrapped(value_at(record, field), record)
            texts.append(_text(value))
            endings.append(ending)
    normalised, unfinished = [], unfinished_thoughts(texts)
    tells_endings = any("truncated" in ending for ending in endings)  # a failed request has none
    for record, answer, ending in zip(records, fields.as_words(texts), endings, strict=True):
        known: Record = {"answer": answer, "source_file": path.name}
        if is_ours(record):  # as it was scored when it was written
            known["answer"] = record[field].strip() if isinstance(record.get(field), str) else answer
        else:
            prompt, label = fields.first_of(record, prompts), fields.first_of(record, labels)
            known |= {"prompt": whole_characters(str(prompt))} if prompt is not None else {}
            known |= {"label": label} if label is not None else {}
            known |= {"truncated": ending.get("truncated", False)} if tells_endings else {}
            known |= {} if answer else {"no_answer": ending.get("no_answer", record.get("no_answer", "null"))}
            known |= {"answer": "", "raw_answer": answer, "no_answer": "thinking"} if answer in unfinished else {}
        normalised.append(record | known)
    return normalised


def _read(records: list[Record], path: Path, chosen: str | None) -> tuple[list[Record], str | None]:
    """The records, normalised if they have a reply, and its field."""
    with schema_of(path):
        records, field = (records, "answer") if all(map(is_ours, records)) else flattened(records)
        present = dict.fromkeys(name for record in records for name in record)
        if chosen:
            outer, dot, inner = chosen.partition(".")  # nested fields keep their spelling
            spellings = (chosen, field_name(chosen))
            field = next((name for name in spellings if name in present), f"{field_name(outer)}{dot}{inner}")
            if field not in present and all(value_at(record, field) is None for record in records):
                raise UserError(f"answer_field={chosen}: {path} has no such field. It has {some(present, 20)}.")
        elif not field:
            columns = {name: [unwrapped(record.get(name))[0] for record in records] for name in present}
            field = fields.reply_field(records, columns, path)
    return _normalised(records, field, path) if field else records, field


def _has_replies(path: Path) -> bool:
    try:
        return _read(_records(path), path, None)[1] is not None
    except UserError:
        return False


def _files_in(folder: Path, benchmarks: Sequence[str]) -> list[Path]:
    paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in _SUFFIXES and path.name[0] not in ".~")
    # lmms-eval and VLMEvalKit write the answers to every benchmark, and summaries, into one folder.
    for name in benchmarks:
        for pattern in (FILE_NAMES.get(name), rf"(^|_)samples_{re.escape(name)}(_|$)"):
            if own := [path for path in paths if pattern and re.search(pattern, path.stem)]:
                return own
    return [path for path in paths if not any(re.search(pattern, path.stem) for pattern in FILE_NAMES.values())]


def _caption_files(folder: Path, others: Sequence[Path]) -> list[Record]:
    """Records from text files that are named after images. They lie beside the images, or are all of `others`."""
    images = {name: image for image in files_under(folder, SUFFIXES) for name in (image, image.with_suffix(""))}
    files = files_under(folder, (".txt", ".caption"))
    beside = [file for file in files if file.with_suffix("") in images]
    texts = {file: read_text(file) for file in beside or (files if set(others) <= set(files) else ())}
    # MME's answers have tabs, JSON has braces, and YOLO's labels have no letters.
    if not any(re.match(r"(?!\s*\[?\s*\{)[^\t]*?[^\W\d]{2}[^\t]*$", text) for text in texts.values()):
        return []
    names = (images.get(file.with_suffix(""), file.with_suffix("")).relative_to(folder) for file in texts)
    return [{"image": name.as_posix(), "caption": text} for name, text in zip(names, texts.values(), strict=True)]


def _no_reply(file: Path, records: Sequence[Record]) -> UserError:
    return UserError(
        f"{file} has no field with a reply. It has {some(records[0], 20)}: name one with answer_field=NAME."
    )


def read_answers(
    place: str | Path, benchmark: str = "chair", answer_field: str | None = None, or_else: Sequence[str] = ()
) -> AnswerRecords:
    """Reads a file, a folder or a run folder. Without answers to `benchmark`, a folder gives those to `or_else`."""
    path, benchmarks = Path(place).expanduser(), (benchmark, *or_else)
    own = [path / "answers" / f"{name}.jsonl" for name in benchmarks]
    own += [path / "captions.jsonl"] * (path / "run.json").exists()
    path = next((file for file in own if file.exists()), path)
    if (path / "run.json").exists():
        raise UserError(f"The run {path} has no answers to {benchmark}.")
    files = _files_in(path, benchmarks) if path.is_dir() else [path]
    normalised: list[Record] = []
    originals: list[Record] = []
    read: dict[str | None, list[str]] = {}
    notes = []
    if path.is_dir() and benchmark != "mme" and not answer_field and (captions := _caption_files(path, files)):
        if rivals := [file.name for file in files if file.suffix != ".txt" and _has_replies(file)]:
            raise UserError(
                f"{path} has replies in text files, and also in {some(rivals)}. Name a file, or move one kind."
            )
        normalised, originals, files = _normalised(captions, "caption", path), captions, []
        notes.append(f"The replies are {len(captions)} text files in {path}, each named after its image.")
    for file in files:
        records, field = _read(rows := _records(file), file, answer_field)
        if not (field or path.is_dir()):
            raise _no_reply(file, records)
        originals += rows if field else []
        named = {"id": file.stem} if path.is_dir() and len(records) == 1 else {}  # a file for each item
        normalised += [named | record for record in records if field]
        read.setdefault(field, []).append(file.name)
    if not normalised:
        raise UserError(f"{path} holds no answers to {benchmark}.")
    skipped = read.pop(None, [])
    notes += [f"The replies are the field `{field}` of {some(names)}." for field, names in read.items()]
    if unmarked := sum(record["answer"].startswith("thought\n") and not is_ours(record) for record in normalised):
        raise UserError(
            f"{unmarked} replies in {path} start with Gemma's label `thought` but lack its marks, so the thinking "
            "cannot be told from the answer. Decode them with skip_special_tokens=False."
        )
    if skipped:
        notes.append(f"These files hold no replies, and are not read: {some(skipped)}.")
    return AnswerRecords(normalised, notes, originals, next(iter(read), None))


def answer_blocks(place: str | Path, answer_field: str | None = None) -> Iterator[AnswerRecords]:
    """The captions that `read_answers` gives, but a large file's in blocks. Its first block tells the reply's field."""
    path = Path(place).expanduser()
    if (rows := streamed_rows(path)) is None:
        yield read_answers(place, "chair", answer_field)
        return
    field = None
    for block in batched(rows, _BLOCK):
        if field:
            records = _normalised(flattened(block)[0], field, path)
        else:
            records, field = _read(block, path, answer_field)
        if not field:
            raise _no_reply(path, records)
        yield AnswerRecords(records, [f"The replies are the field `{field}` of {path.name}."], block, field)


def reply_of(record: Record, keep_refusal: bool = False) -> Reply:
    """A record's answer, without its thinking."""
    truncated, margin = record.get("truncated"), record.get("margin")
    truncated = {"true": True, "false": False}.get(str(truncated).lower())
    details = {key: record[key] for key in ("no_answer", "raw_answer") if record.get(key)}
    reply = Reply(record["answer"], truncated, margin=None if margin in (None, "") else float(margin), details=details)
    return answer_of(reply, keep_refusal)


def join(benchmark: Benchmark, matches: Matches, place: str) -> list[Reply]:
    """Each item's reply. A missing, extra or doubled id is named."""
    counts, known = Counter(name for name, _ in matches), {item.id for item in benchmark.items}
    faults = {
        "are missing": [item.id for item in benchmark.items if item.id not in counts],
        "are not in the references": [name for name in counts if name not in known],
        "occur more than once": [name for name, count in counts.items() if count > 1],
    }
    if named := [f"{len(names)} ids {fault} ({some(names)})" for fault, names in faults.items() if names]:
        raise UserError(f"{place} does not match its references: {'; '.join(named)}.")
    by_id = dict(matches)
    return [reply_of(by_id[item.id], benchmark.rates_refusals) for item in benchmark.items]
