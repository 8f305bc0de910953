"""What the small models beside the backbone share: loading, an identity, and image features on disk."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from lit_hallu.backbone.cache.store import Store
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.files import digest

HELPER_HINT = "Helper models may need lit-hallu's extra `decoders`."
_STRIDE = 97  # training moves all the numbers of a tensor, so a sample of each tells two models apart


class Helper:
    """A model of transformers that relates texts to an image. With a `cache`, it sees each image once."""

    role: ClassVar[str]

    def __init__(
        self, name: str, device: torch.device, cache: Path | None = None, dtype: torch.dtype = torch.float32
    ) -> None:
        from transformers import AutoConfig, AutoProcessor

        self.name, self.cache, place = name, cache, str(Path(name).expanduser()) if name.startswith("~") else name
        try:
            self.processor = AutoProcessor.from_pretrained(place, trust_remote_code=False)
            kind = self.model_class(AutoConfig.from_pretrained(place, trust_remote_code=False))
            model = kind.from_pretrained(place, dtype=torch.float32, trust_remote_code=False)
        except (OSError, ValueError, ImportError) as error:
            raise UserError(f"Cannot load the {self.role} {name}: {error}\n{HELPER_HINT}") from None
        samples = (each.data.flatten()[::_STRIDE].numpy().tobytes() for each in model.parameters())
        self.identity = digest(sorted(hashlib.sha256(sample).hexdigest() for sample in samples))
        self.model: Any = model.to(device, dtype).eval()
        self._texts: dict[str, Tensor] = {}
        self._images: dict[Picture, Tensor] = {}

    def model_class(self, config: Any) -> Any:
        raise NotImplementedError

    def __call__(self, picture: Picture, texts: Sequence[str]) -> list[float]:
        """How well each text fits the picture."""
        raise NotImplementedError

    def with_cache(self, cache: Path | None) -> Self:
        """The same loaded weights over another cache."""
        if cache == self.cache:
            return self
        twin = copy.copy(self)
        twin.cache, twin._texts, twin._images = cache, {}, {}
        return twin

    @cached_property
    def _scope(self) -> str:
        settings = self.processor.image_processor.to_json_string()
        return digest(self.role, self.identity, settings, str(self.model.dtype), version("transformers"))

    def pixels(self, picture: Picture) -> Any:
        return self.processor.image_processor(picture.open(), return_tensors="pt").to(
            self.model.device, self.model.dtype
        )

    def tokens(self, texts: Sequence[str], padding: str) -> Any:
        length = self.model.config.text_config.max_position_embeddings
        options = {"max_length": length, "truncation": True, "return_tensors": "pt"}
        return self.processor.tokenizer(list(texts), padding=padding, **options).to(self.model.device)

    def text_features(self, texts: Sequence[str], embed: Callable[[list[str]], Tensor]) -> Tensor:
        """Each text is embedded once."""
        if new := [text for text in dict.fromkeys(texts) if text not in self._texts]:
            self._texts.update(zip(new, embed(new), strict=True))
        return torch.stack([self._texts[text] for text in texts])

    def image_features(self, picture: Picture, embed: Callable[[Any], Tensor]) -> Tensor:
        """From the cache, or from memory if there is none."""
        if self.cache is None:
            if picture not in self._images:
                self._images[picture] = embed(self.pixels(picture))
            return self._images[picture]
        store, key = Store(self.cache / "tensors" / self._scope[:16]), digest(picture.key)
        if key not in store:
            store[key] = {"features": embed(self.pixels(picture))}
        return store[key]["features"].to(self.model.device)
