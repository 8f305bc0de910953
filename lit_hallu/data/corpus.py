"""Training text: COCO's captions, LLaVA-Instruct-150K, or the Obliviate authors' released JSON."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lit_hallu.data.photos import Photo, PhotoId, name_id, stem_of
from lit_hallu.data.subsets import shuffled
from lit_hallu.errors import UserError
from lit_hallu.files import read_records, schema_of

# LLaVA-Instruct-150K does not mark its detailed descriptions, but asks for them with a few fixed sentences.
_ASKS_FOR_CAPTION = re.compile(
    r"(describe the following image|what is this photo about|what'?s happening in the scene"
    r"|what do you (see happening|think is going on) in this (image|snapshot)"
    r"|what are the key elements in this picture|can you describe the main features of this image for me"
    r"|can you elaborate on the elements of the picture provided|explain the visual content of the image"
    r"|analyze the image in a comprehensive and detailed manner|write a detailed description of the given image"
    r"|(please )?describe (this|the) (image|photo|picture))( in (great )?detail)?\W*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Conversation:
    photo: Photo = field(compare=False)
    image_id: PhotoId
    turns: tuple[str, ...]  # user, assistant, user, assistant ...


@dataclass(frozen=True)
class Candidate:
    """A request for a caption. If the model hallucinates on it, it becomes an unlearning sample."""

    prompt: str
    reference: Conversation  # the text to retain about the same photo
    caption: str | None = None  # the model's caption, where a file gives it in advance
    mask: tuple[int, ...] = ()  # a 1 for each token of that caption that is to be forgotten
    sample: tuple[int, int] | None = None  # the seed and the number of a sampled caption; None asks for the greedy one


@dataclass
class Corpus:
    candidates: list[Candidate] = field(default_factory=list)
    retain: list[Conversation] = field(default_factory=list)

    def only(self, ids: Collection[PhotoId]) -> "Corpus":
        candidates = [candidate for candidate in self.candidates if candidate.reference.image_id in ids]
        return Corpus(candidates, [conversation for conversation in self.retain if conversation.image_id in ids])

    def shuffled(self, seed: int) -> "Corpus":
        asked = shuffled(self.candidates, lambda one: (one.reference.photo.stable_id, one.prompt), seed, "candidates")
        return Corpus(asked, shuffled(self.retain, lambda one: (one.photo.stable_id, one.turns), seed, "retain"))

    @property
    def image_ids(self) -> set[PhotoId]:
        return {item.image_id for item in (*self.retain, *(candidate.reference for candidate in self.candidates))}


def from_captions(photos: Iterable[Photo], prompt: str) -> Corpus:
    corpus = Corpus()
    for photo in photos:
        references = [Conversation(photo, photo.id, (prompt, caption)) for caption in photo.captions]
        corpus.candidates += [Candidate(prompt, reference) for reference in references[:1]]
        corpus.retain += references
    return corpus


def without_text(photos: Iterable[Photo], prompt: str) -> Corpus:
    """A request for each photo, with no reference answer. Methods then retain the model's own clean text."""
    return Corpus([Candidate(prompt, Conversation(photo, photo.id, (prompt,))) for photo in photos])


def _turns(messages: Sequence[Mapping[str, Any]], role: str, text: str, roles: tuple[str, str]) -> tuple[str, ...]:
    if not messages or [message[role] for message in messages] != list(roles) * (len(messages) // 2):
        raise ValueError(f"turns must alternate between {roles[0]} and {roles[1]}")
    return tuple(message[text].replace("<image>", "").strip() for message in messages)


def llava_turns(messages: Sequence[Mapping[str, Any]]) -> tuple[str, ...]:
    return _turns(messages, "from", "value", ("human", "gpt"))


class _PhotoIndex:
    """A split's photos, by the ids and file names under which a record may refer to them."""

    def __init__(self, photos: Mapping[PhotoId, Photo]) -> None:
        self._by_id, self._by_name = photos, defaultdict(list)
        for photo in photos.values():
            name = photo.picture.path.name
            for alias in {stem_of(name), name_id(name), photo.named_id}:
                self._by_name[alias].append(photo)

    def conversation(self, image: PhotoId, turns: tuple[str, ...]) -> Conversation:
        name = str(image).replace("\\", "/")
        photos = self._by_name.get(stem_of(name)) or self._by_name.get(name_id(name), [])
        if image in self._by_id:
            photos = [self._by_id[image]]
        if len(photos) > 1:
            photos = [photo for photo in photos if photo.picture.path.as_posix().endswith(f"/{name}")]
        if len(photos) != 1:
            raise ValueError(f"its image {name} is not in the split that data.train names, or is there twice")
        return Conversation(photos[0], photos[0].id, turns)


def from_instructions(paths: Iterable[Path], photos: Mapping[PhotoId, Photo]) -> Corpus:
    """Reads LLaVA-Instruct's files. Requests for a detailed description are candidates, and the rest is retained."""
    corpus, index = Corpus(), _PhotoIndex(photos)
    for path in paths:
        for number, record in enumerate(read_records(path), 1):
            with schema_of(f"{path}, record {number},"):
                turns = llava_turns(record["conversations"])
                conversation = index.conversation(record["image"], turns)
            if len(turns) == 2 and _ASKS_FOR_CAPTION.fullmatch(turns[0]):
                corpus.candidates.append(Candidate(turns[0], conversation))
            else:
                corpus.retain.append(conversation)
    if not corpus.candidates:
        raise UserError("data.instructions holds no request for a detailed description, so there is nothing to mine.")
    return corpus


def from_released(path: Path, photos: Mapping[PhotoId, Photo]) -> Corpus:
    """Reads Obliviate's released file. Records with a 1 in their mask are candidates, and the rest is retained."""
    corpus, index = Corpus(), _PhotoIndex(photos)
    roles = ("user", "assistant")
    for number, record in enumerate(read_records(path), 1):
        with schema_of(f"{path}, record {number},"):
            name = record["images"] if isinstance(record["images"], str) else record["images"][0]
            conversation = index.conversation(name, _turns(record["messages"], "role", "content", roles))
            marked = record.get("unlearning_messages")
            if marked and any(mask := tuple(map(int, marked[1]["mask"] or ()))):
                prompt, caption = _turns(marked[:2], "role", "content", roles)
                corpus.candidates.append(Candidate(prompt, conversation, caption, mask))
            else:
                corpus.retain.append(conversation)
    return corpus
