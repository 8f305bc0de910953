"""The rows that `check` reads, each with its own fields, its photo and its texts. They are never all in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lit_hallu.benchmarks.answers.captions import find_pictures, image_name, picture_at
from lit_hallu.benchmarks.answers.fields import CONVERSATIONS, IMAGE_FIELDS, first_of
from lit_hallu.benchmarks.answers.files import answer_blocks, reply_of
from lit_hallu.benchmarks.answers.layouts import unwrapped
from lit_hallu.benchmarks.replies import answer_of, whole_characters
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.files import Record
from lit_hallu.messages import Reply

_ASKERS, _REPLIERS = ("human", "user"), ("gpt", "assistant", "model")


class Said(NamedTuple):
    """A reply without its thinking, which is empty for a refusal or a null; and the prompt, where it is known."""

    text: str
    prompt: str | None = None


@dataclass(frozen=True)
class TextRow:
    """`own` is the row as its file has it. A conversation has several `turns`, and may have no `picture`."""

    own: Record
    picture: Picture | None
    turns: list[Said]


def _turns(record: Record, field: str | None) -> list[Said]:
    """Every reply of a conversation, or else the record's one."""
    messages = record.get(field) if field in CONVERSATIONS else None
    turns, prompt = [], None
    for message in messages if isinstance(messages, list) else ():
        if isinstance(message, dict):
            role, text = message.get("from", message.get("role")), message.get("value", unwrapped(message)[0])
            text = text if isinstance(text, str) else ""
            if role in _ASKERS:
                prompt = whole_characters(text)
            elif role in _REPLIERS:
                turns.append(Said(answer_of(Reply(text.strip(), None)).text, prompt))
    return turns or [Said(reply_of(record).text, record.get("prompt") or None)]


class TextRows:
    """Any tool's file or folder of texts, which is read anew each time that it is iterated.

    Args:
        place: The file or folder.
        images: Where its photos are.
        answer_field: The field with the text, if it cannot be guessed.
        cache: The cache's folder, in which no photo is looked for.
    """

    def __init__(self, place: str, images: str | None, answer_field: str | None, cache: Path) -> None:
        self.place, self.images, self.answer_field = place, images, answer_field
        self.notes: list[str] = []
        # A path needs no list of the photos. Ids and partial paths do, and are all joined to it at once.
        names = (name for *_, name in self._records() if name and not picture_at(name, place, images))
        sought = list(dict.fromkeys(names))
        found = find_pictures([{"image": name} for name in sought], place, images, cache) if sought else []
        self._joined = {name: str(picture.path) for name, picture in zip(sought, found, strict=True)}

    def _records(self) -> Iterator[tuple[Record, Record, str | None, str | None]]:
        """Each row as it is and normalised, with the field of its reply and the name of its photo."""
        number, names_photos = 0, False
        for block in answer_blocks(self.place, self.answer_field):
            self.notes = block.notes
            names_photos |= any(first_of(record, IMAGE_FIELDS) is not None for record in block.records)
            for own, record in zip(block.originals, block.records, strict=True):
                number += 1
                # Training sets mix in conversations without a photo, whose `id` names none.
                is_chat = names_photos and block.field in CONVERSATIONS and first_of(record, IMAGE_FIELDS) is None
                if not ((name := None if is_chat else image_name(record)) or is_chat):
                    raise UserError(f"{self.place}, record {number}, names no image. Give it a field `image`.")
                yield own, record, block.field, name

    def originals(self) -> Iterator[Record]:
        return (own for own, *_ in self._records())

    def __iter__(self) -> Iterator[TextRow]:
        for own, record, field, name in self._records():
            picture = None
            if name:
                joined = self._joined.get(name)
                picture = Picture(Path(joined)) if joined else picture_at(name, self.place, self.images)
                if picture is None:
                    raise UserError(f"The photo {name} has gone. Once it is back, the same command goes on.")
            yield TextRow(own, picture, _turns(record, field))
