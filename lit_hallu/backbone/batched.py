"""How cache misses become batches: shared among ranks, sized to the memory, with their images prepared ahead."""

import copy
import gc
import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import Tensor

from lit_hallu.backbone.cached import CachedModel
from lit_hallu.backbone.engine.batch import Row
from lit_hallu.backbone.engine.images import Encoded
from lit_hallu.backbone.engine.memory import free_bytes, is_out_of_memory, limits_for
from lit_hallu.backbone.engine.modes import own_numerics
from lit_hallu.backbone.engine.network import Network
from lit_hallu.backbone.engine.scheduler import Job, Limits, Scheduler
from lit_hallu.backbone.loading.chat import Chat
from lit_hallu.backbone.loading.processor import image_inputs
from lit_hallu.backbone.loading.sizes import Sizes, measure
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange
from lit_hallu.progress import progress

_WORKERS = min(os.cpu_count() or 1, 8)
_IMAGE_SHARE = 0.25  # roughly, of the time for a reply
_FALLBACK_ROWS = 32  # each has its own pass through the vision tower, and waits for the longest

# Runs the jobs that the scheduler admits, taking their rows out of the mapping. It yields each key once it is stored.
Runner = Callable[[Scheduler, dict[str, Row]], Iterator[str]]

log = logging.getLogger(__name__)


class BatchedModel(CachedModel):
    _most_rows: int | None = None  # once memory has run out

    @cached_property
    def _sizes(self) -> Sizes:
        return measure(self.source, self.dtype)

    @cached_property
    def _workers_chat(self) -> Chat:
        """A fast tokenizer cannot be reconfigured in one thread while it encodes in another."""
        chat = copy.deepcopy(self.chat)
        chat.inputs(None)
        return chat

    def limits(self) -> Limits:
        """The batches that fit now, beside the loaded weights."""
        device = self.network.device
        sharing = self.ranks.size if device.type == "cpu" else 1
        limits = limits_for(self._sizes, self.settings, free_bytes(device) / sharing, device.type == "cpu")
        usual = limits.rows if self.network.fast or self.settings.batch_size else _FALLBACK_ROWS
        return replace(limits, rows=min(limits.rows, usual, self._most_rows or usual))

    def fill(
        self,
        jobs: Mapping[str, Exchange],
        work: Callable[[list[str], list[Row]], None],
        label: str,
        reserved_tokens: int = 0,
        keep_images: bool = True,
        width: int | None = 1,
    ) -> None:
        """Have `work` store the keys that the cache lacks, a batch at a time. With `width=None`, a key at a time."""

        def run(scheduler: Scheduler, rows: dict[str, Row]) -> Iterator[str]:
            scheduler.limits = scheduler.limits if width else replace(scheduler.limits, rows=1)
            while batch := scheduler.admit():
                work([job.key for job in batch], [rows.pop(job.key) for job in batch])
                for job in batch:
                    scheduler.release(job)
                    yield job.key

        self.run_missing(jobs, run, label, reserved_tokens, keep_images, width or 1)

    def run_missing(
        self, jobs: Mapping[str, Exchange], run: Runner, label: str, reserved: int, keep_images: bool, width: int
    ) -> None:
        """Ranks share the images out among them. A job has `width` rows, and may get `reserved` new tokens."""
        missing = self.ranks.first(lambda: [key for key in jobs if key not in self.store])
        if not missing:
            return
        by_image: dict[str | None, dict[str, Exchange]] = {}
        for key in missing:
            by_image.setdefault(jobs[key].prompt.key[0], {})[key] = jobs[key]
        mine = list(by_image.values())[self.ranks.rank :: self.ranks.size]
        network, left = self.network, {key for group in mine for key in group}
        reporting = _reporting(network, label, len(left), len(mine), reserved * width)
        with reporting as show, own_numerics(network.device), self.store.writing_behind():
            while mine := [rest for group in mine if (rest := {k: job for k, job in group.items() if k in left})]:
                rows: dict[str, Row] = {}
                with closing(self._jobs(mine, rows, reserved, keep_images)) as groups:  # type: ignore[type-var]
                    scheduler = Scheduler(groups, self.limits(), width)
                    try:
                        for key in run(scheduler, rows):
                            left.remove(key)
                            show("finished", 1)
                    except (RuntimeError, MemoryError) as error:
                        if not is_out_of_memory(error):
                            raise
                        self._shrink(scheduler, error)
                if left:
                    gc.collect()
        network.finish()
        self.ranks.barrier()

    def _shrink(self, scheduler: Scheduler, error: BaseException) -> None:
        """The jobs that were running start again, in half as many rows."""
        if self.ranks.sharded:  # the other ranks are in the middle of the same pass
            raise UserError(f"Out of memory. Set model.batch_size below {scheduler.peak}.\n{error}") from None
        if scheduler.peak <= 1:
            raise UserError(
                "Out of memory with a single prompt. Use smaller images, fewer new tokens, model.quantize or "
                f"strategy=fsdp.\n{error}"
            ) from None
        self._most_rows = scheduler.peak // 2 * scheduler.width
        log.warning("Out of memory. Going on with at most %d rows at a time.", self._most_rows)

    def _jobs(
        self, groups: Sequence[dict[str, Exchange]], rows: dict[str, Row], reserved: int, keep_images: bool
    ) -> Iterator[list[Job]]:
        """Encodes each image when it is asked for, and puts its rows into `rows`."""
        pictures = [next(iter(group.values())).prompt.picture for group in groups]
        for group, picture, prepared in zip(groups, pictures, self._prepared(pictures), strict=True):
            image = self.encoded(picture, keep_images, prepared=prepared)
            rows |= {key: self.row(exchange, image, reserved) for key, exchange in group.items()}
            lengths = {key: len(image.ids) + len(rows[key].prompt) + len(rows[key].answer) for key in group}
            yield [Job(key, length, length + reserved) for key, length in lengths.items()]

    def _prepared(self, pictures: Sequence[Picture | None]) -> Iterator[dict[str, Tensor] | None]:
        """The processor's output for each picture that is not encoded yet. Workers keep a few pictures ahead."""
        owner = self._untouched or self
        ahead: deque[Any] = deque()
        with ThreadPoolExecutor(_WORKERS) as pool:
            for picture in pictures:
                wanted = picture and len(pictures) > 1 and owner.key("image", picture.key) not in owner.store
                ahead.append(pool.submit(_prepare, self._workers_chat, picture) if picture and wanted else None)
                if len(ahead) > 2 * _WORKERS:
                    yield (future := ahead.popleft()) and future.result()
            yield from (future and future.result() for future in ahead)

    def row(self, exchange: Exchange, image: Encoded, reserved_tokens: int = 0) -> Row:
        prompt, context = exchange.prompt, self.source.context
        row = Row(
            image,
            [*self.chat.prompt(prompt.turns, image.cut), *prompt.reply_prefix],
            exchange.answer,
            len(prompt.reply_prefix),
        )
        length = len(image.ids) + len(row.prompt) + len(row.answer) + max(reserved_tokens - row.reply_prefix, 0)
        if context and length > context:
            raise UserError(
                f"The prompt and answer for {prompt.picture.path if prompt.picture else 'a text'} take {length} "
                f"tokens, {len(image.ids)} of them for the image, but the model's context holds {context}."
            )
        return row

    def encoded(
        self,
        picture: Picture | None,
        keep: bool = True,
        network: Network | None = None,
        prepared: dict[str, Tensor] | None = None,
    ) -> Encoded:
        """`network` stands in for ours, so that a model in training need not be loaded twice."""
        if picture is None:
            return Encoded()
        owner = self._untouched or self
        key = owner.key("image", picture.key)
        if key in owner.store:
            return Encoded.unpack(owner.store[key])
        noise = picture.noise and (picture.noise[0], int(picture.key[:15], 16))
        network = network or self.network
        image = network.encode(prepared or picture.open(), noise)
        if keep and network.fast:
            owner.store[key] = image.pack()
        return image


def _prepare(chat: Chat, picture: Picture) -> dict[str, Tensor]:
    return image_inputs(chat, picture.open())


@contextmanager
def _reporting(
    network: Network, label: str, jobs: int, images: int, tokens_of_a_job: int
) -> Iterator[Callable[[str, int], None]]:
    """Yields the function that counts each stage's work, and has the network's passes call it too.

    Replies that are written side by side all end late. So the bar also moves with the images and the tokens.
    """
    done: Counter[str] = Counter()
    with progress(label, total=jobs, unit="prompt") as bar:

        def show(stage: str, count: int) -> None:
            done[stage] += count
            encoded = jobs * done["encoding images"] / max(images, 1)
            under_way = _IMAGE_SHARE * encoded + (1 - _IMAGE_SHARE) * done["decoding"] / max(tokens_of_a_job, 1)
            if stage != "finished":
                bar.set_postfix_str(f"{stage}: {done[stage]}{'' if 'images' in stage else ' tokens'}", refresh=False)
            if reached := min(max(done["finished"], under_way), jobs):
                bar.update(reached - bar.n)

        network.on_pass = show
        try:
            yield show
        finally:
            network.on_pass = None
