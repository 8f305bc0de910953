"""The backbone as the rest of the package sees it: every result comes from the cache, and only misses run."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import astuple
from functools import cache
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone.batched import BatchedModel
from lit_hallu.backbone.engine import transformers_engine as plain
from lit_hallu.backbone.engine.batch import Row, answer_states
from lit_hallu.backbone.engine.generation import Draft, Hooks, Scorer, Written, write_replies
from lit_hallu.backbone.engine.network import Network
from lit_hallu.backbone.engine.sampling import Sampler
from lit_hallu.backbone.engine.scheduler import Job, Scheduler
from lit_hallu.backbone.head import Head
from lit_hallu.errors import UserError
from lit_hallu.files import digest
from lit_hallu.messages import Exchange, Prompt, Reply


class Backbone(BatchedModel):
    """A frozen vision-language model whose replies and final states are kept in a cache on disk.

    It takes `ModelSettings` and the cache's folder, or through `of_loaded` a model that is in memory already.
    `generate` returns a `Reply` for each `Prompt`, and `cache_states` a key into `store` for each `Exchange`::

        backbone = Backbone(ModelSettings("HuggingFaceTB/SmolVLM-256M-Instruct"), Path("cache"))
        (reply,) = backbone.generate([Prompt(Picture(Path("dog.jpg")), "Describe it.")], max_new_tokens=64)
    """

    def states_key(self, exchange: Exchange) -> str:
        return self.key("states", exchange.prompt.key, exchange.answer)

    def cache_states(
        self, exchanges: Sequence[Exchange], label: str = "Caching states", keep_images: bool = False
    ) -> list[str]:
        """Return the keys under which `store` holds each answer's `tokens` and the `states` that predict them."""

        def work(keys: list[str], rows: list[Row]) -> None:
            read = answer_states if self.network.fast else plain.answer_states
            for key, row, states in zip(keys, rows, read(self.network, rows), strict=True):
                self._keep_states(key, row.answer, states)

        self.refresh()
        keys = [self.states_key(exchange) for exchange in exchanges]
        self.fill(dict(zip(keys, exchanges, strict=True)), work, label, keep_images=keep_images)
        return keys

    def _keep_states(self, key: str, tokens: Sequence[int], states: Tensor) -> None:
        if not states.isfinite().all():
            raise UserError(f"The model overflows in {self.dtype}. Use model.dtype=bfloat16 or float32.")
        self.store[key] = {"states": states, "tokens": torch.tensor(tokens)}

    def generate(
        self,
        prompts: Sequence[Prompt],
        max_new_tokens: int,
        head: Head | None = None,
        label: str = "Generating",
        stop: Collection[int] = (),
        keep_states: bool = False,
    ) -> list[Reply]:
        """The untouched head's greedy replies leave their states in the cache.

        So do replies that also end at the tokens in `stop`, since a search will score them, and with `keep_states`
        all that are generated now.
        """
        self.refresh()
        untouched = self.head
        chosen = head or untouched
        placed = cache(lambda: chosen.to(self.ranks.device))  # only on a miss, since a large head takes gigabytes
        yes_no = chosen.only(self.chat.yes_no)
        stops = [digest(sorted(stop))] if stop else []

        def key_of(prompt: Prompt, head: Head) -> str:
            draw = astuple(prompt.draw) if prompt.draw else ()
            return self.key("reply", prompt.key, head.key, max_new_tokens, *draw, *stops)

        def keep(key: str, tokens: Sequence[int], states: Tensor) -> None:
            yes, no = yes_no(states[0])
            self.store[key] = {"tokens": torch.tensor(tokens), "margin": yes - no}

        def replay(key: str, prompt: Prompt) -> None:
            """If the new head picks the untouched head's tokens from the same states, the backbone is not needed."""
            if not prompt.draw and key not in self.store and (before := key_of(prompt, untouched)) in self.store:
                tokens = self.store[before]["tokens"].tolist()
                if (stored := self.states_key(Exchange(prompt, tuple(tokens)))) in self.store:
                    states = self.store[stored]["states"]
                    if placed()(states).argmax(-1).tolist() == tokens:
                        keep(key, tokens, states)

        def ended(key: str, written: Written) -> None:
            assert written.states is not None
            if stop or keep_states or (chosen.key == untouched.key and not asked[key].draw):
                exchange = Exchange(asked[key], tuple(written.tokens))
                self._keep_states(self.states_key(exchange), written.tokens, written.states)
            keep(key, written.tokens, written.states)

        def start(prompt: Prompt, row: Row) -> Draft:
            return Draft([row], Sampler.of(prompt), prompt)

        keys = [key_of(prompt, chosen) for prompt in prompts]
        asked = dict(zip(keys, prompts, strict=True))
        if chosen.key != untouched.key:
            for key in list(asked)[self.ranks.rank :: self.ranks.size]:
                replay(key, asked[key])
            self.ranks.barrier()
        self._write(
            asked, max_new_tokens, start, lambda states, _: (placed()(states[:, 0]), None), ended, label, stop=stop
        )
        return [self._reply(self.store[key]) for key in keys]

    def rescore(
        self,
        prompts: Sequence[Prompt],
        max_new_tokens: int,
        method: Any,
        start: Callable[[Prompt, Row], Draft],
        score: Scorer,
        label: str,
        width: int = 1,
        hooks: Callable[[], Hooks] = Hooks,
    ) -> list[Reply]:
        """Replies under other scores. `start` gives each its `width` views, and `method` is all that they depend on."""
        self.refresh()
        keys = self._search_keys(prompts, max_new_tokens, method)
        asked = dict(zip(keys, prompts, strict=True))
        self._write(asked, max_new_tokens, start, score, self._keep_searched, label, width, hooks)
        return [self._reply(self.store[key]) for key in keys]

    def _write(
        self,
        asked: Mapping[str, Prompt],
        max_new_tokens: int,
        start: Callable[[Prompt, Row], Draft],
        score: Scorer,
        ended: Callable[[str, Written], None],
        label: str,
        width: int = 1,
        hooks: Callable[[], Hooks] = Hooks,
        stop: Collection[int] = (),
    ) -> None:
        def run(scheduler: Scheduler, rows: dict[str, Row]) -> Iterator[str]:
            running: dict[Draft, Job] = {}

            def admit() -> list[Draft]:
                admitted = {start(asked[job.key], rows.pop(job.key)): job for job in scheduler.admit()}
                running.update(admitted)
                return list(admitted)

            write = write_replies if self.network.fast else _write_in_batches
            for draft, written in write(self.network, admit, score, max_new_tokens, hooks(), stop):
                scheduler.release(job := running.pop(draft))
                ended(job.key, written)
                yield job.key

        jobs = {key: Exchange(prompt, ()) for key, prompt in asked.items()}
        self.run_missing(jobs, run, label, max_new_tokens, True, width)

    def _search_keys(self, prompts: Sequence[Prompt], max_new_tokens: int, method: Any) -> list[str]:
        method = self.ranks.first(lambda: method)  # a decoder that cannot be keyed has another key on each rank
        return [self.key("search", prompt.key, max_new_tokens, method) for prompt in prompts]

    def _keep_searched(self, key: str, written: Written) -> None:
        margin = {} if written.margin is None else {"margin": torch.tensor(written.margin)}
        self.store[key] = {"tokens": torch.tensor(written.tokens), **margin}

    def search(
        self,
        prompts: Sequence[Prompt],
        max_new_tokens: int,
        method: Any,
        write: Callable[[list[Prompt], list[Row]], list[Written]],
        label: str,
        width: int | None = 1,
    ) -> list[Reply]:
        """Replies that `write` makes. Each takes `width` rows (None: it runs alone), and depends on `method` alone."""

        def work(keys: list[str], rows: list[Row]) -> None:
            for key, written in zip(keys, write([jobs[key].prompt for key in keys], rows), strict=True):
                self._keep_searched(key, written)

        self.refresh()
        keys = self._search_keys(prompts, max_new_tokens, method)
        jobs = {key: Exchange(prompt, ()) for key, prompt in zip(keys, prompts, strict=True)}
        self.fill(jobs, work, label, reserved_tokens=max_new_tokens, width=width)
        return [self._reply(self.store[key]) for key in keys]

    def _reply(self, stored: dict[str, Tensor]) -> Reply:
        tokens = tuple(stored["tokens"].tolist())
        return self.reply(tokens, float(stored["margin"]) if "margin" in stored else None)

    def reply(self, tokens: tuple[int, ...], margin: float | None = None) -> Reply:
        details = {"no_answer": "thinking"} if self.chat.cut_off_thinking(tokens) else {}
        return Reply(self.chat.text(tokens), tokens[-1] not in self.chat.stop_tokens, tokens, margin, details)


def _write_in_batches(
    network: Network, admit: Callable[[], Sequence[Draft]], *how: Any
) -> Iterator[tuple[Draft, Written]]:
    """As `write_replies`, through transformers' own `generate`."""
    while drafts := admit():
        written = plain.decode(network, drafts, *how)
        yield from zip(drafts, written, strict=True)
