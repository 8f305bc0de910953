"""What benchmarks share. Asking and scoring are apart, so answers from any tool are scored like our own."""

import contextlib
import copy
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar

from lit_hallu.benchmarks.replies import answer_of, unanswered_notes
from lit_hallu.components import Component
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Unlabelled
from lit_hallu.data.pictures import Picture
from lit_hallu.data.subsets import shuffled
from lit_hallu.errors import UserError, some
from lit_hallu.files import digest
from lit_hallu.messages import Generator, Prompt, Reply
from lit_hallu.metrics.intervals import Measurement, Values

if TYPE_CHECKING:
    from lit_hallu.backbone import Backbone, Head

Record = dict[str, Any]  # a line of an answer file
Matches = list[tuple[str, Record]]  # records, each with the id of the item that it answers
Definitions = Mapping[str, tuple[str, str, str]]  # by score: its label, its meaning, and "higher", "lower" or ""

Key = TypeVar("Key")
Member = TypeVar("Member")

_DEFAULT_TOKENS = 512


@dataclass(frozen=True)
class Item:
    """One request of a benchmark.

    Args:
        id: Its name, which no other item of the benchmark has.
        image: The id of its image. Intervals resample images, so items that share one stay together.
        prompt: The text that the model gets.
        picture: The picture that the model gets. Scoring needs none.
        facts: What scoring needs, such as the label. It must be fit for JSON.
    """

    id: str
    image: int | str
    prompt: str
    picture: Picture | None = None
    facts: Record = field(default_factory=dict)

    def record(self, reply: Reply) -> Record:
        """A line of our answer files, from which the item can be rebuilt."""
        own = {"id": self.id, "image_id": self.image, "prompt": self.prompt}
        answer = {"answer": reply.text, "truncated": reply.truncated, "margin": reply.margin, **reply.details}
        file = str(self.picture.path) if self.picture and not self.picture.blackout else None
        taken = {*own, *answer, "image_file"} & self.facts.keys()
        return own | ({"facts": self.facts} if taken else self.facts) | answer | {"image_file": file}


@dataclass(frozen=True)
class Outcome:
    """A benchmark's scores, and a record of each answer."""

    answers: list[Record]
    measurements: list[Measurement]
    notes: tuple[str, ...] = ()
    pictures: Sequence[Picture | None] = ()  # of the answers, for the report
    title: str = ""
    definitions: Definitions = field(default_factory=dict)

    def values(self) -> dict[str, float]:
        return {key: value for measurement in self.measurements for key, value in measurement.values().items()}


Outcomes = dict[str, Outcome]


class Sources(Protocol):
    """What answers from a file can be checked against. A benchmark reads only what it needs."""

    @property
    def references(self) -> Path | None: ...
    @property
    def cache(self) -> Path: ...
    @property
    def lexicon(self) -> str: ...
    @property
    def split(self) -> str | None: ...
    @property
    def unlabelled(self) -> Unlabelled: ...
    @property
    def data(self) -> Dataset: ...


def grouped(members: Iterable[Member], key: Callable[[Member], Key]) -> dict[Key, list[Member]]:
    """The members under their keys, in the order in which they came."""
    groups: dict[Key, list[Member]] = {}
    for member in members:
        groups.setdefault(key(member), []).append(member)
    return groups


def subset(items: Sequence[Item], data: Dataset) -> list[Item]:
    """The items of `data.max_val` images, which the ids and the seed choose."""
    chosen = set(shuffled({item.image for item in items}, str, data.seed, "val")[: data.max_val])
    return [item for item in items if item.image in chosen]


def is_ours(record: Record) -> bool:
    """Whether a record is a line of one of our own answer files, as `Item.record` writes them."""
    return {"id", "image_id", "prompt", "answer", "image_file"} <= record.keys()


class Benchmark(Component):
    """The base class of benchmarks. `load` gives one its items, and `score` turns a reply to each into an `Outcome`.

    A subclass's constructor arguments are its options.

    >>> class Brevity(Benchmark):
    ...     def load(self, data):
    ...         items = [Item(str(photo.id), photo.id, "What is this?", photo.picture) for photo in data.val_photos]
    ...         return self.with_items(items, data)
    ...
    ...     def score(self, replies):
    ...         return self.means(replies, [{"words": len(reply.text.split())} for reply in replies])
    >>> Brevity().with_items([Item("a", 1, "?"), Item("b", 2, "?")]).score([Reply("A dog", False)] * 2).values()
    {'words': 2.0}
    """

    title: ClassVar[str] = "Benchmark"
    definitions: ClassVar[Definitions] = {}
    facts: ClassVar[tuple[str, ...] | None] = None  # the keys of Item.facts, if they are all that `score` needs
    captions: ClassVar[bool] = False  # whether a decoder of captions applies
    free: ClassVar[bool] = True  # whether it may run after every epoch
    paired: ClassVar[bool] = False  # whether it has scores only for two sets of replies
    rates_refusals: ClassVar[bool] = False  # whether a refusal's text is scored
    rescores: ClassVar[tuple[str, ...]] = ()  # the benchmarks whose answers in a run folder it can score too

    items: Sequence[Item] = ()
    origin: str = "built"  # or "official"; "given" where the items came with a file of answers
    max_new_tokens: int = 0  # 0 takes the data's limit for captions
    match_notes: Sequence[str] = ()  # what a reader must know of how a file's answers were matched to the items

    def __init_subclass__(cls) -> None:
        if cls.title == Benchmark.title:
            cls.title = cls.__name__

    def load(self, data: Dataset) -> Self:
        """Returns `self.with_items(items, data)`. Raises `Unavailable` if the data cannot serve.

        Args:
            data: The data set, whose `val_photos` a benchmark may ask about.
        """
        raise NotImplementedError(f"{type(self).__name__} must define load(data).")

    def score(self, replies: Sequence[Reply]) -> Outcome:
        """Returns `self.means(...)` or `self.outcome(...)`.

        Args:
            replies: One for each item, in the items' order.
        """
        raise NotImplementedError(f"{type(self).__name__} must define score(replies).")

    def with_items(self, items: Sequence[Item], data: Dataset | None = None, origin: str | None = None) -> Self:
        """Take these items, and keep their pictures out of `data`'s training."""
        if not items:
            raise UserError(f"{self.title} has no items.")
        if doubled := [name for name, count in Counter(item.id for item in items).items() if count > 1]:
            raise UserError(f"{self.title}'s references list these ids more than once: {some(doubled)}.")
        self.items, self.origin = list(items), origin or self.origin
        if data is not None:
            self.max_new_tokens = self.max_new_tokens or data.max_new_tokens
            data.obtain(self.pictures)
            data.reserve(self.pictures)
        return self

    def loaded(self, data: Dataset) -> Self:
        """A copy with its items loaded and checked. This also serves a `load` that only assigns `items`."""
        benchmark = copy.copy(self)
        benchmark = benchmark.load(data) or benchmark
        return benchmark.with_items(benchmark.items, data)

    def for_answers(self, records: Sequence[Record], sources: Sources) -> Matches:
        """Sets the items that another tool's records answer, and pairs each record with its item's id."""
        self.with_items((self.load(sources.data) or self).items, sources.data)
        return [(str(record.get("id", record.get("question_id"))), record) for record in records]

    def own_items(self, records: Sequence[Record]) -> list[Item] | None:
        """The items, rebuilt from one of our own answer files. None for other records, or if `facts` is not set."""
        if self.facts is None or not all(is_ours(record) for record in records):
            return None
        items = {}
        with contextlib.suppress(KeyError):  # another benchmark's records
            for record in records:
                path = Path(record["image_file"]) if record["image_file"] else None
                picture = Picture(path) if path and path.exists() else None
                facts = {key: record.get("facts", record)[key] for key in self.facts}
                items[record["id"]] = Item(record["id"], record["image_id"], record["prompt"], picture, facts)
            return list(items.values())
        return None

    def match(self, records: Sequence[Record], sources: Sources) -> Matches:
        """Sets the items for a file of answers, from the file itself if it is ours, and else by `for_answers`."""
        if own := self.own_items(records):
            self.with_items(own, origin="given")
            return [(record["id"], record) for record in records]
        return self.for_answers(records, sources)

    def with_given(self, items: Iterable[Item]) -> Self:
        """Takes the items that were read from records. Doubled ids are dropped here, for `join` to name later."""
        return self.with_items(list({item.id: item for item in items}.values()), origin="given")

    @property
    def image_ids(self) -> list[int | str]:
        """The image of each item."""
        return [item.image for item in self.items]

    @property
    def pictures(self) -> list[Picture]:
        return [item.picture for item in self.items if item.picture]

    def answers(self, replies: Sequence[Reply]) -> list[Reply]:
        """The replies as they are scored: without their thinking, and with refusals marked."""
        return [answer_of(reply, self.rates_refusals) for reply in replies]

    def ask(self, items: Sequence[Item], model: Generator, head: "Head | None") -> list[Reply]:
        prompts = [Prompt(item.picture, item.prompt) for item in items]
        return self.answers(model.generate(prompts, self.max_new_tokens or _DEFAULT_TOKENS, head, self.title))

    def compare(self, before: Sequence[Reply], after: Sequence[Reply]) -> tuple[Outcome, Outcome]:
        return self.score(before), self.score(after)

    def run(self, model: Generator, head: "Head | None" = None) -> Outcome:
        return self.score(self.answers(self.ask(self.items, model, head)))

    def controls(self, backbone: "Backbone", data: Dataset) -> tuple[Outcomes, dict[str, Any], list[str]]:
        """What a trained model must beat besides the untouched one: outcomes by name, their provenance, and notes."""
        return {}, {}, []

    def outcome(
        self, replies: Sequence[Reply], verdicts: Sequence[Record], measurements: list[Measurement], *notes: str
    ) -> Outcome:
        """Puts an `Outcome` together. Each of `verdicts` holds the fields that scoring adds to an answer's record."""
        answered = zip(self.items, replies, verdicts, strict=True)
        records = [item.record(reply) | verdict for item, reply, verdict in answered]
        notes += (*self.match_notes, *unanswered_notes(self.title, [item.id for item in self.items], replies))
        pictures = [item.picture for item in self.items]
        return Outcome(records, measurements, notes, pictures, self.title, self.definitions)

    def means(self, replies: Sequence[Reply], values: Sequence[Values], *notes: str) -> Outcome:
        """An outcome whose scores are means. `values` has, for each reply, its value of each score."""
        verdicts = [{"scores": dict(each)} for each in values]
        return self.outcome(replies, verdicts, [Measurement.of_means(self.image_ids, values)], *notes)

    def describe_items(self) -> dict[str, Any]:
        """What was asked. Two runs can be paired if they agree in `subset`, and in `pictures` if both have that."""
        items, asked = sorted(self.items, key=lambda item: item.id), self.origin != "given"
        return {
            "origin": self.origin,
            "images": len(set(self.image_ids)),
            "items": len(items),
            "subset": digest([(item.id, item.facts) for item in items]),
            "pictures": digest([item.picture and item.picture.key for item in items]) if asked else None,
            "prompts": digest([item.prompt for item in items]),
            "first_prompt": self.items[0].prompt,
            "max_new_tokens": self.max_new_tokens if asked else None,
        }

    def provenance(self) -> dict[str, Any]:
        """The benchmark's entry in results.json: `describe_items`, and what is known only after scoring."""
        return self.describe_items()
