"""The backbone as the rest of the package sees it: every result comes from the cache, and only misses run."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cache as once
from pathlib import Path
from typing import Any, Protocol, Self

import torch
from torch import Tensor

from lit_hallu.backbone.batching import Admit, BatchRunner, Work, make_row
from lit_hallu.backbone.cache.store import Store
from lit_hallu.backbone.engine.base import Engine
from lit_hallu.backbone.engine.generation import Decoding, Draft
from lit_hallu.backbone.head import Head
from lit_hallu.backbone.images import ImageCache
from lit_hallu.backbone.interventions.changes import Intervention
from lit_hallu.backbone.interventions.intervening import Intervening
from lit_hallu.backbone.loader import Edit, ModelLoader
from lit_hallu.backbone.loading.chat import Chat
from lit_hallu.backbone.loading.in_memory import InMemorySource
from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.loading.source import Source
from lit_hallu.backbone.numerics import outside_inference_mode
from lit_hallu.backbone.rows import EncodedImage, Row
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.files import digest
from lit_hallu.messages import Exchange, Prompt, Reply
from lit_hallu.ranks import Ranks

Entry = dict[str, Tensor]


class Trained(Protocol):
    """What `fit` wrote, as `lit_hallu.artifacts.open_trained` gives it."""

    def load_into(self, backbone: Any) -> tuple[Any, Head | None]: ...


@dataclass(frozen=True)
class Snapshot:
    """A model in training, as it is between two steps. `key` identifies its weights."""

    engine: Engine
    head: Head
    key: str


class Backbone:
    """A frozen vision-language model, with an engine that runs it and a cache on disk that keeps its results.

    The weights load at the first cache miss. With several ranks, all must make the same calls.

    Args:
        model: Which model to load, or the loader of another backbone, whose weights are then shared.
        cache: The cache's folder.
        ranks: This process's place in a run. By default it runs alone, on the CPU.
        edit: A change to the language model.
        snapshot: A model in training, which runs in place of the loader's.
        interventions: They act in every pass, after those that the edit holds.

    Example:
        ```python
        backbone = Backbone(ModelSettings("HuggingFaceTB/SmolVLM-256M-Instruct"), Path("cache"))
        (reply,) = backbone.generate([Prompt(Picture(Path("dog.jpg")), "Describe it.")], max_new_tokens=64)
        ```
    """

    def __init__(
        self,
        model: ModelSettings | Source | ModelLoader,
        cache: Path,
        ranks: Ranks | None = None,
        edit: Edit | None = None,
        snapshot: Snapshot | None = None,
        interventions: Sequence[Intervention] = (),
    ) -> None:
        self.cache, self.edit, self.snapshot, self.interventions = Path(cache), edit, snapshot, tuple(interventions)
        model = Source(model, self.cache) if isinstance(model, ModelSettings) else model
        self.loader = ModelLoader(model, self.cache, ranks or Ranks()) if isinstance(model, Source) else model
        self.source, self.settings = self.loader.source, self.loader.source.settings
        self._edited_heads: dict[Head, Head] = {}  # by the untouched head, which a user may change
        # Identifies how this backbone differs from the untouched model.
        self.variant = snapshot.key if snapshot else edit.key if edit else None
        if interventions:  # one that cannot be keyed by its content has another key on each rank
            self.variant = self.ranks.first(lambda: digest(self.variant, [each.key for each in interventions]))

    @classmethod
    def of_loaded(cls, model: Any, processor: Any, cache: Path, settings: ModelSettings | None = None) -> "Backbone":
        """Wraps a user's transformers model, which is neither changed nor moved. `settings` limits the batches."""
        source = InMemorySource(model, processor, settings or ModelSettings())
        return Backbone(source, cache).bind(Ranks(device=source.model.device))

    # What the model is

    @property
    def ranks(self) -> Ranks:
        return self.loader.ranks

    @property
    def chat(self) -> Chat:
        return self.source.chat

    @property
    def dtype(self) -> torch.dtype:
        return self.loader.dtype

    @property
    def borrowed(self) -> bool:
        """Whether the user has loaded the model."""
        return isinstance(self.source, InMemorySource)

    @property
    def notes(self) -> list[str]:
        """What a reader of the results must know about how the model ran."""
        return self.loader.notes

    def spec(self) -> dict[str, Any] | None:
        """The options of `ModelSettings` that load this model again from anywhere. None for a user's loaded model."""
        if self.borrowed:
            return None
        return self.settings.options | {"name": self.source.pinned_name, "revision": self.source.revision}

    def describe(self) -> dict[str, Any]:
        self.refresh()
        return {
            "name": self.settings.name,
            "revision": self.source.revision,
            "weights": self.loader.identity,
            "dtype": str(self.dtype).removeprefix("torch."),
            "quantize": self.settings.quantize,
            "processor": self.settings.processor,
            "settings_files": self.source.settings_key,
        } | ({"edit": self.variant} if self.variant else {})

    # Its engine, head and cache

    @property
    def engine(self) -> Engine:
        engine = self.snapshot.engine if self.snapshot else self.loader.engine(self.edit)
        return engine.with_hooks(Intervening(engine.sites, self.interventions)) if self.interventions else engine

    @property
    def head(self) -> Head:
        """The head of the model as it is, in fp32 on the CPU."""
        if self.snapshot:
            return self.snapshot.head
        untouched = self.loader.head
        if self.edit and untouched not in self._edited_heads:
            with outside_inference_mode():
                self._edited_heads = {untouched: untouched.with_weight(self.edit.weight(untouched.weight))}
        return self._edited_heads.get(untouched, untouched)

    @property
    def store(self) -> Store:
        return self.loader.cache(self.cache).store

    def key(self, *parts: Any) -> str:
        """The key in `store` of a result of this model that depends on these parts."""
        return self.loader.cache(self.cache).key(self.variant, *parts)

    def bind(self, ranks: Ranks) -> Self:
        """Run as this rank, on its device, from now on."""
        self.loader.bind(ranks)
        return self

    def refresh(self) -> None:
        """Notice whether the user has changed their loaded model. A model in training is a copy, and cannot change."""
        if not self.snapshot:
            self.loader.refresh()

    def unload(self) -> None:
        """Free the weights, unless they are the user's. The next cache miss loads them again."""
        self.loader.unload()

    # Other backbones over the same weights

    def with_cache(self, folder: Path) -> "Backbone":
        """The same model over another cache, for timing. Its weights are loaded now, so that this is not timed."""
        self.head, self.engine  # noqa: B018
        return Backbone(self.loader, folder, None, self.edit, self.snapshot, self.interventions)

    def with_interventions(self, interventions: Sequence[Intervention]) -> "Backbone":
        """The model with these interventions too, under cache keys of its own."""
        if not interventions:
            return self
        return Backbone(self.loader, self.cache, None, self.edit, self.snapshot, (*self.interventions, *interventions))

    def edited(self, edit: Edit) -> "Backbone":
        """The model with a changed language model."""
        self.refresh()
        edit.require_base(self.source)
        quantised = self.settings.quantize or hasattr(self.source.config, "quantization_config")
        if edit.replaced and (quantised or self.ranks.sharded):
            raise UserError(
                f"{edit.path} cannot be merged into quantised or sharded weights. Export it, and name the export."
            )
        self.loader.require_merged()
        return Backbone(self.loader, self.cache, edit=edit, interventions=self.interventions)

    def trained(self, file: Any) -> Head:
        """The head that a `HeadFile` holds, which must have been trained on this model."""
        self.refresh()
        file.require_base(self.source)  # before any weights load
        with outside_inference_mode():
            return self.head.with_weight(file.weight(self.head.weight))

    def changed_by(self, file: Trained | None) -> tuple["Backbone", Head | None]:
        """The backbone and the head with which to run what `fit` wrote."""
        return file.load_into(self) if file else (self, None)

    # Its results

    def images(self, engine: Engine | None = None, keep: bool = True) -> ImageCache:
        return ImageCache(self.loader.cache(self.cache), engine or self.engine, keep)

    def encoded(self, picture: Picture | None) -> EncodedImage:
        return self.images().get(picture)

    def row(self, exchange: Exchange, image: EncodedImage | None = None) -> Row:
        """The exchange as tokens, with its own image or with the given one."""
        return make_row(self.source, exchange, image or self.encoded(exchange.prompt.picture))

    def run(
        self,
        exchanges: Mapping[str, Exchange],
        work: Work,
        label: str,
        keep_images: bool = True,
        engine: Callable[[], Engine] | None = None,
        **sizes: Any,
    ) -> None:
        """Have `work` do the exchanges whose keys `store` lacks. `sizes` are the last arguments of `BatchRunner`."""
        if missing := self.ranks.first(lambda: [key for key in exchanges if key not in self.store]):
            images = self.images(engine() if engine else None, keep_images)
            BatchRunner(self.loader, images, **sizes).run({key: exchanges[key] for key in missing}, work, label)

    def fill(
        self,
        exchanges: Mapping[str, Exchange],
        compute: Callable[[Engine, list[Row]], Sequence[Entry]],
        label: str,
        **options: Any,
    ) -> None:
        """As `run`, for a function that gives an entry of `store` for each row of a batch."""

        def work(engine: Engine, admit: Admit) -> Iterator[str]:
            while rows := admit():
                for key, entry in zip(rows, compute(engine, list(rows.values())), strict=True):
                    self.store[key] = entry
                    yield key

        self.run(exchanges, work, label, **options)

    def states_key(self, exchange: Exchange) -> str:
        return self.key("states", exchange.prompt.key, exchange.answer)

    def cache_states(
        self, exchanges: Sequence[Exchange], label: str = "Caching states", keep_images: bool = False
    ) -> list[str]:
        """Return the keys under which `store` holds each answer's `tokens` and the `states` that predict them."""

        def compute(engine: Engine, rows: list[Row]) -> list[Entry]:
            return list(map(self._states_entry, (row.answer for row in rows), engine.answer_states(rows)))

        self.refresh()
        keys = [self.states_key(exchange) for exchange in exchanges]
        self.fill(dict(zip(keys, exchanges, strict=True)), compute, label, keep_images=keep_images)
        return keys

    def _states_entry(self, tokens: Sequence[int], states: Tensor) -> Entry:
        return self.finite({"states": states, "tokens": torch.tensor(tokens, dtype=torch.long)})

    def finite(self, entry: Entry) -> Entry:
        """The entry, unless the model has overflowed. Such a result must not reach the cache."""
        if not all(value.isfinite().all() for value in entry.values()):
            raise UserError(f"The model overflows in {self.dtype}. Use model.dtype=bfloat16 or float32.")
        return entry

    def generate(
        self,
        prompts: Sequence[Prompt],
        max_new_tokens: int,
        head: Head | None = None,
        label: str = "Generating",
        stop: Collection[int] = (),
        keep_states: bool = False,
    ) -> list[Reply]:
        """A reply to each prompt: greedy, or sampled if the prompt has a `draw`.

        Args:
            prompts: What is asked.
            max_new_tokens: The longest reply.
            head: A trained head, in place of the model's own.
            label: The name of the progress bar.
            stop: Tokens that end a reply, besides the model's own.
            keep_states: Whether every new reply leaves its states in the cache. The untouched head's greedy replies
                always do, and so do those with `stop`, since a search will score them.
        """
        self.refresh()
        untouched = self.head
        chosen = head or untouched
        placed = once(lambda: chosen.to(self.ranks.device))  # only on a miss, since a large head takes gigabytes
        yes_no = chosen.only(self.chat.yes_no)

        def key_of(prompt: Prompt, head: Head) -> str:
            draw = astuple(prompt.draw) if prompt.draw else ()
            return self.key("reply", prompt.key, head.key, max_new_tokens, draw, digest(sorted(stop)))

        def keep(key: str, tokens: Sequence[int], states: Tensor) -> None:
            yes, no = yes_no(states[0])
            self.store[key] = {"tokens": torch.tensor(tokens), "margin": yes - no}

        def replay(key: str, prompt: Prompt) -> None:
            """If the new head picks the untouched head's tokens from the same states, no pass is needed."""
            if not prompt.draw and key not in self.store and (before := key_of(prompt, untouched)) in self.store:
                tokens = self.store[before]["tokens"].tolist()
                if (stored := self.states_key(Exchange(prompt, tuple(tokens)))) in self.store:
                    states = self.store[stored]["states"]
                    if placed()(states).argmax(-1).tolist() == tokens:
                        keep(key, tokens, states)

        def ended(key: str, draft: Draft) -> None:
            states = torch.stack(draft.states)
            if stop or keep_states or (chosen.key == untouched.key and not asked[key].draw):
                stored = self.states_key(Exchange(asked[key], tuple(draft.tokens)))
                if stored not in self.store:  # a run may have been killed between these two writes
                    self.store[stored] = self._states_entry(draft.tokens, states)
            keep(key, draft.tokens, states)

        keys = [key_of(prompt, chosen) for prompt in prompts]
        asked = dict(zip(keys, prompts, strict=True))
        if chosen.key != untouched.key:
            for key in list(asked)[self.ranks.rank :: self.ranks.size]:
                replay(key, asked[key])
            self.ranks.barrier()

        def score(states: Tensor, drafts: Sequence[Draft]) -> tuple[Tensor, None]:
            choices = max(draft.sampler.draw.top_k if draft.sampler else 1 for draft in drafts)
            return placed().largest_exact(states[:, 0], choices), None

        self._write(asked, Decoding(score, max_new_tokens, stop=stop), ended, label)
        return self.stored_replies(keys)

    def decode(self, prompts: Sequence[Prompt], decoding: Decoding, method: Any, label: str) -> list[Reply]:
        """Replies by another rule than `generate`'s. `method` is all that the rule depends on, for the cache's key."""

        def ended(key: str, draft: Draft) -> None:
            self.store[key] = {"tokens": torch.tensor(draft.tokens), "margin": torch.tensor(draft.margin)}

        keys = self.reply_keys(prompts, (method, decoding.max_new_tokens))
        self._write(dict(zip(keys, prompts, strict=True)), decoding, ended, label)
        return self.stored_replies(keys)

    def _write(
        self, prompts: Mapping[str, Prompt], decoding: Decoding, ended: Callable[[str, Draft], None], label: str
    ) -> None:
        def work(engine: Engine, admit: Admit) -> Iterator[str]:
            keys: dict[Draft, str] = {}

            def start() -> list[Draft]:
                started = {decoding.start(row): key for key, row in admit().items()}
                keys.update(started)
                return list(started)

            for draft in engine.write_replies(start, decoding):
                ended(keys[draft], draft)
                yield keys.pop(draft)

        exchanges = {key: Exchange(prompt, ()) for key, prompt in prompts.items()}
        self.run(exchanges, work, label, new_tokens=decoding.max_new_tokens, width=decoding.width)

    def reply_keys(self, prompts: Sequence[Prompt], method: Any) -> list[str]:
        """The cache keys of a decoder's replies. All ranks take rank 0's `method`, since it can be random."""
        self.refresh()
        method = self.ranks.first(lambda: method)
        return [self.key("decoded", prompt.key, method) for prompt in prompts]

    def stored_replies(self, keys: Sequence[str]) -> list[Reply]:
        """The replies whose `tokens`, and any Yes/No `margin`, the cache holds under these keys."""
        entries = (self.store[key] for key in keys)
        return [
            self.reply(tuple(entry["tokens"].tolist()), float(entry["margin"]) if "margin" in entry else None)
            for entry in entries
        ]

    def reply(self, tokens: tuple[int, ...], margin: float | None = None) -> Reply:
        details = {"no_answer": "thinking"} if self.chat.cut_off_thinking(tokens) else {}
        return Reply(self.chat.text(tokens), tokens[-1] not in self.chat.stop_tokens, tokens, margin, details)
