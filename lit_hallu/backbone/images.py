"""Encoded images: from the cache, or from the engine, with worker threads preparing the next pictures."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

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


def _processed(chat: Chat, picture: Picture) -> dict[str, Tensor]:
    return image_inputs(chat, picture.open())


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

    def get(self, picture: Picture | None, processed: dict[str, Tensor] | None = None) -> EncodedImage:
        if picture is None:
            return EncodedImage()
        engine, key = self.engine, self._stored_key(picture)
        if key and key in self.cache.store:
            return EncodedImage.unpack(self.cache.store[key])
        with own_numerics(torch.device("cpu")):
            image = engine.encode(processed or _processed(engine.chat, picture), picture)
        if key and self.keep and engine.shares_images:
            self.cache.store[key] = image.pack()
        return image

    def stream(self, pictures: Sequence[Picture | None], workers_chat: Callable[[], Chat]) -> Iterator[EncodedImage]:
        """Each picture is encoded when it is asked for. Workers keep the processor a few pictures ahead."""
        ahead: deque[tuple[Picture | None, Future[dict[str, Tensor]] | None]] = deque()
        with ThreadPoolExecutor(_WORKERS) as pool:
            for at, picture in enumerate(pictures, 1):
                processing = None
                if picture and len(pictures) > 1:
                    key = self._stored_key(picture)
                    if not (key and key in self.cache.store):
                        processing = pool.submit(_processed, workers_chat(), picture)
                ahead.append((picture, processing))
                while len(ahead) > (2 * _WORKERS if at < len(pictures) else 0):
                    first, processing = ahead.popleft()
                    yield self.get(first, processing.result() if processing else None)
