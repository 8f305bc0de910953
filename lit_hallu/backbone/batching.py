"""How work becomes batches: shared among the ranks by image, and sized to the free memory."""

import gc
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from lit_hallu.backbone.engine.base import Engine
from lit_hallu.backbone.engine.memory import free_bytes, is_out_of_memory, limits_for
from lit_hallu.backbone.engine.scheduler import Job, Limits, Scheduler
from lit_hallu.backbone.images import ImageCache
from lit_hallu.backbone.loader import ModelLoader
from lit_hallu.backbone.loading.source import Source
from lit_hallu.backbone.numerics import own_numerics
from lit_hallu.backbone.rows import EncodedImage, Row
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange
from lit_hallu.progress import progress

_IMAGE_SHARE = 0.25  # roughly, of the time for a reply
# Of a pass's tokens, those in a batch of images. A token stands for several patches, and one image fills a CPU.
_VISION_SHARE = {"cpu": 0.0, "accelerator": 0.25}
_FALLBACK_ROWS = 32  # each has its own pass through the vision tower, and waits for the longest

# Gives the rows that can start now, by their keys.
Admit = Callable[[], dict[str, Row]]
# Runs the rows that it admits, and yields each key when its work is done.
Work = Callable[[Engine, Admit], Iterator[str]]

log = logging.getLogger(__name__)


def make_row(source: Source, exchange: Exchange, image: EncodedImage, new_tokens: int = 0) -> Row:
    """Refuses a row that the model's context cannot hold, with that many new tokens."""
    prompt = exchange.prompt
    tokens = [*source.chat.prompt(prompt.turns, image.cut), *prompt.reply_prefix]
    row = Row(image, tokens, exchange.answer, len(prompt.reply_prefix), prompt)
    length = len(image.ids) + len(row.prompt) + len(row.answer) + max(new_tokens - row.reply_prefix, 0)
    if source.context and length > source.context:
        raise UserError(
            f"The prompt and answer for {prompt.picture.path if prompt.picture else 'a text'} take {length} "
            f"tokens, {len(image.ids)} of them for the image, but the model's context holds {source.context}."
        )
    return row


def batch_limits(loader: ModelLoader, engine: Engine) -> Limits:
    """The batches that fit now, beside the loaded weights."""
    on_cpu, settings = engine.device.type == "cpu", loader.source.settings
    limits = limits_for(
        loader.sizes, settings, free_bytes(engine.device) / (loader.ranks.size if on_cpu else 1), on_cpu
    )
    usual = limits.rows if engine.shares_images or settings.batch_size else _FALLBACK_ROWS
    return replace(limits, rows=min(limits.rows, usual, loader.most_rows or usual))


class BatchRunner:
    """Runs this rank's share of some exchanges. If memory runs out, the unfinished ones start again in smaller batches.

    Args:
        loader: The model.
        images: Its images, and the engine that runs.
        new_tokens: How many tokens each exchange may get, beyond its own.
        width: How many rows each exchange takes. None runs each alone.
    """

    def __init__(self, loader: ModelLoader, images: ImageCache, new_tokens: int = 0, width: int | None = 1) -> None:
        self.loader, self.images, self.new_tokens, self.width = loader, images, new_tokens, width

    def run(self, exchanges: Mapping[str, Exchange], work: Work, label: str) -> None:
        """When it returns, every rank has done its share, and what `work` has stored is on the disk."""
        ranks, engine = self.loader.ranks, self.images.engine
        by_image: dict[str | None, dict[str, Exchange]] = {}
        for key, exchange in exchanges.items():
            by_image.setdefault(exchange.prompt.key[0], {})[key] = exchange
        groups = list(by_image.values())[ranks.rank :: ranks.size]
        with (
            _progress(engine, label, sum(map(len, groups)), len(groups), self.new_tokens * (self.width or 1)),
            own_numerics(engine.device),
            self.images.cache.store.writing_behind(),
        ):
            while groups:
                done = self._attempt(groups, work)
                groups = [{key: each for key, each in group.items() if key not in done} for group in groups]
                if groups := [group for group in groups if group]:
                    gc.collect()
        engine.finish()
        ranks.barrier()

    def _attempt(self, groups: Sequence[dict[str, Exchange]], work: Work) -> set[str]:
        """Returns the keys that were done before memory ran out, which are usually all."""
        engine, rows, done = self.images.engine, dict[str, Row](), set[str]()
        limits = batch_limits(self.loader, engine)
        with closing(self._jobs(groups, rows, limits)) as jobs:  # type: ignore[type-var]
            scheduler = Scheduler(jobs, limits if self.width else replace(limits, rows=1), self.width or 1)
            try:
                for key in work(engine, lambda: {job.key: rows.pop(job.key) for job in scheduler.admit()}):
                    scheduler.release(key)
                    done.add(key)
                    engine.on_pass("finished", 1)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                self._halve_batches(scheduler, error)
        return done

    def _jobs(self, groups: Sequence[dict[str, Exchange]], rows: dict[str, Row], limits: Limits) -> Iterator[list[Job]]:
        """Encodes each group's image when the scheduler asks for it, and puts the group's rows into `rows`."""
        pictures = [next(iter(group.values())).prompt.picture for group in groups]
        share = _VISION_SHARE["cpu" if self.images.engine.device.type == "cpu" else "accelerator"]
        images = self.images.stream(pictures, lambda: self.loader.workers_chat, int(share * limits.pass_tokens))
        for group, image in zip(groups, images, strict=True):
            rows |= {key: make_row(self.loader.source, each, image, self.new_tokens) for key, each in group.items()}
            lengths = {key: len(image.ids) + len(rows[key].prompt) + len(rows[key].answer) for key in group}
            yield [Job(key, length, length + self.new_tokens) for key, length in lengths.items()]

    def _halve_batches(self, scheduler: Scheduler, error: BaseException) -> None:
        if self.loader.ranks.sharded:  # the other ranks are in the middle of the same pass
            raise UserError(f"Out of memory. Set model.batch_size below {scheduler.peak}.\n{error}") from None
        if scheduler.peak <= 1:
            raise UserError(
                "Out of memory with a single prompt. Use smaller images, fewer new tokens, model.quantize or "
                f"strategy=fsdp.\n{error}"
            ) from None
        self.loader.most_rows = scheduler.peak // 2 * scheduler.width
        log.warning("Out of memory. Going on with at most %d rows at a time.", self.loader.most_rows)


@contextmanager
def _progress(engine: Engine, label: str, jobs: int, images: int, tokens_of_a_job: int) -> Iterator[None]:
    """Replies that are written side by side all end late, so the bar also moves with the engine's passes."""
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

        former, engine.on_pass = engine.on_pass, show
        try:
            yield
        finally:
            engine.on_pass = former
