"""Encoded images: from the cache, or from the engine, with worker threads preparing the next pictures."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone.cache.keys import ModelCache
from lit_hallu.backbone.engine.base import Engine
from lit_hallu.backbone.loading.chat import Chat
from lit_hallu.backbone.loading.processor import image_inputs
from lit_hallu.backbone.numerics import own_numerics
from lit_hallu.backbone.rows import EncodedImage
from lit_hallu.data.pictures import Picture

_WORKERS = min(os.cpu_count() or 1, 8)
_MOST_IMAGES = 16  # in one pass of the vision tower

_Queued = tuple[Picture | None, Future[dict[str, Tensor]] | None]  # with its processing, unless the cache has it


def _processed(chat: Chat, picture: Picture) -> dict[str, Tensor]:
    return image_inputs(chat, picture.open())


def _next_batch(ahead: deque[_Queued], tokens: int) -> list[tuple[Picture | None, dict[str, Tensor]]]:
    """Takes the first pictures that need encoding off the queue, until they have more than that many tokens."""
    batch: list[tuple[Picture | None, dict[str, Tensor]]] = []
    while ahead and (processing := ahead[0][1]) and tokens >= 0 and len(batch) < _MOST_IMAGES:
        batch.append((ahead.popleft()[0], processing.result()))
        tokens -= processing.result()["input_ids"].numel()
    return batch


@dataclass(frozen=True)
class ImageCache:
    """The vision side is never trained, so an edited model reads the untouched one's entries.

    Args:
        cache: Where the entries are.
        engine: Encodes the pictures that are missing.
        keep: Whether new entries are written.
    """

    cache: ModelCache
    engine: Engine
    keep: bool = True

    def _stored_key(self, picture: Picture) -> str | None:
        """None if the engine's hooks read or change the vision tower, which must then run."""
        return None if self.engine.image_taps(picture) else self.cache.key("image", picture.key)

    def _lacks(self, picture: Picture) -> bool:
        return not ((key := self._stored_key(picture)) and key in self.cache.store)

    def _encode(self, pictures: Sequence[Picture], processed: Sequence[dict[str, Tensor]]) -> list[EncodedImage]:
        with own_numerics(torch.device("cpu")):
            images = self.engine.encode_all(processed, pictures)
        for picture, image in zip(pictures, images, strict=True):
            if self.keep and self.engine.shares_images and (key := self._stored_key(picture)):
                self.cache.store[key] = image.pack()
        return images

    def get(self, picture: Picture | None) -> EncodedImage:
        if picture is None:
            return EncodedImage()
        if (key := self._stored_key(picture)) and key in self.cache.store:
            return EncodedImage.unpack(self.cache.store[key])
        return self._encode([picture], [_processed(self.engine.chat, picture)])[0]

    def stream(
        self, pictures: Sequence[Picture | None], workers_chat: Callable[[], Chat], batch_tokens: int = 0
    ) -> Iterator[EncodedImage]:
        """Pictures are encoded when they are asked for, in batches of about `batch_tokens` of the language model.

        Workers keep the processor ahead, so that it runs while the model does.
        """
        if len(pictures) == 1:
            yield self.get(pictures[0])
            return
        ahead: deque[_Queued] = deque()
        waiting, batch = iter(pictures), list[Any]()
        with ThreadPoolExecutor(_WORKERS) as pool:
            while True:
                for each in islice(waiting, max(2 * (_WORKERS + len(batch)) - len(ahead), 0)):
                    ahead.append(
                        (each, pool.submit(_processed, workers_chat(), each) if each and self._lacks(each) else None)
                    )
                if not ahead:
                    return
                if batch := _next_batch(ahead, batch_tokens):
                    yield from self._encode(*zip(*batch, strict=True))
                else:
                    yield self.get(ahead.popleft()[0])
