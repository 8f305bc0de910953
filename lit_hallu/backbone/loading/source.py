"""A model's files: where they are, what identifies them, and all that can be read without the weights."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from lit_hallu.backbone.loading.chat import Chat
from lit_hallu.backbone.loading.identity import Fingerprint
from lit_hallu.backbone.loading.processor import load_processor
from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.data.download import HUB, patiently
from lit_hallu.errors import UserError, some
from lit_hallu.files import digest, file_digest, read_json, schema_of, write_bytes
from lit_hallu.progress import progress

_SETTINGS_FILES = ("*.json", "*.txt", "*.model", "*.jinja")
_WHOLE = "model.safetensors"
_ADAPTER_CONFIG, _ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_SERVE_IT = "It can still be evaluated through a server, with model.url."


def is_hub_id(model_name: str) -> bool:
    """False for a folder, also one that is gone, and for the empty name of a model that was built in memory."""
    try:
        validate_repo_id(model_name)
    except HFValidationError:
        return False
    return not Path(model_name).is_dir()


def public_name(model_name: str) -> str:
    """A hub id as it is, and of a folder only its own name.

    >>> public_name("Qwen/Qwen2-VL-7B-Instruct"), public_name("/home/ada/models/tuned")
    ('Qwen/Qwen2-VL-7B-Instruct', 'tuned')
    """
    return model_name if is_hub_id(model_name) else Path(model_name).name


class Source:
    """A model that is named by a hub id or a folder. Digests of its files are remembered under `cache`.

    It may hold a peft adapter: beside full weights, or alone, and then over the base model that the adapter names.
    """

    has_custom_code = False  # only a model in memory can have hooks or modules of the user's

    def __init__(self, settings: ModelSettings, cache: Path | None) -> None:
        if not settings.name:
            raise UserError("Name a model with model.name=, or a recipe: `lit-hallu recipes` lists them.")
        self.settings = settings
        self._cache = cache

    def _fetch(self, patterns: tuple[str, ...], revision: str | None) -> Path:
        name = self.settings.name
        if Path(name).expanduser().is_dir():
            return Path(name).expanduser()
        fetch = partial(snapshot_download, name, revision=revision, allow_patterns=[*patterns], ignore_patterns="*/*")
        try:
            return Path(str(patiently(name, fetch, HUB)))
        except UserError as error:
            raise UserError(f"model.name={name} is not a folder. {error}") from None

    @cached_property
    def folder(self) -> Path:
        """Holds the settings files; `weight_files` adds the weights."""
        return self._fetch(_SETTINGS_FILES, self.settings.revision)

    @property
    def revision(self) -> str | None:
        return self.folder.name if self.folder.parent.name == "snapshots" else None

    @property
    def pinned_name(self) -> str:
        """With `revision`, it names this model from any working directory."""
        return self.settings.name if self.revision else str(self.folder.resolve())

    @cached_property
    def adapter(self) -> Path | None:
        """The file of the adapter's weights, if there is an adapter."""
        if not (self.folder / _ADAPTER_CONFIG).exists():
            return None
        return self._safetensors([_ADAPTER_WEIGHTS])[0]

    @cached_property
    def base(self) -> "Source":
        """Where the full weights and the config are: here, unless this is an adapter alone."""
        if not (path := self.folder / _ADAPTER_CONFIG).exists() or self._has_full_weights():
            return self
        with schema_of(path):
            config = read_json(path)
            name, revision = config["base_model_name_or_path"], config.get("revision")
        try:
            base = Source(ModelSettings(name or "", revision), self._cache)
            if base.adapter:
                raise UserError("it holds an adapter itself, which must be merged first.")
        except UserError as error:
            raise UserError(f"Cannot use base_model_name_or_path={name} of {path}: {error}") from None
        return base

    def _has_full_weights(self) -> bool:
        index = self.folder / f"{_WHOLE}.index.json"
        return index.exists() or (self._fetch((_WHOLE,), self.revision) / _WHOLE).exists()

    @cached_property
    def weight_files(self) -> list[Path]:
        """The full weights that transformers reads. A repository may also hold a second copy, in another layout."""
        if self.base is not self:
            return self.base.weight_files
        names, index = [_WHOLE], self.folder / f"{_WHOLE}.index.json"
        if index.exists() and (self.revision or not (self.folder / _WHOLE).exists()):
            with schema_of(index):
                names = sorted({Path(name).name for name in read_json(index)["weight_map"].values()})
        return self._safetensors(names)

    def _safetensors(self, names: list[str]) -> list[Path]:
        folder = self._fetch(tuple(names), self.revision)
        if absent := [name for name in names if not (folder / name).exists()]:
            raise UserError(f"{self.settings.name} has no weights in safetensors format: it lacks {some(absent)}.")
        return [folder / name for name in names]

    @cached_property
    def identity(self) -> str:
        """A digest of the weights, so a copy of a model is the same model and a fine-tuned one is not."""
        return self._digest_of([*self.weight_files, *filter(None, [self.adapter])])

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint.of_files([*self.weight_files, *filter(None, [self.adapter])])

    def is_named_by(self, identity: str, revision: str | None) -> bool:
        """Whether a file of format 1 belongs here. Its digest covers every safetensors file, in the index or not."""
        if (revision and revision == self.revision) or identity == self.identity:
            return True
        return identity == self._digest_of(list(self.weight_files[0].parent.glob("*.safetensors")))

    def _digest_of(self, files: list[Path]) -> str:
        with ThreadPoolExecutor(8) as pool:
            digests = pool.map(self._remembered_digest, files)
            return digest(sorted(progress("Identifying the weights", digests, len(files), "file")))

    def _remembered_digest(self, path: Path) -> str:
        if self._cache is None:
            return file_digest(path)
        stat = path.stat()
        note = self._cache / "digests" / digest(str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        if not note.exists():
            write_bytes(note, file_digest(path).encode())
        return note.read_text()

    @property
    def _settings_files(self) -> dict[str, Path]:
        """By name. Those beside an adapter replace its base model's."""
        folders = (self.base.folder, self.folder)
        return {path.name: path for folder in folders for pattern in _SETTINGS_FILES for path in folder.glob(pattern)}

    @cached_property
    def settings_key(self) -> str:
        """Covers the config, tokenizer, chat template and processor, and what was done about thinking."""
        files = {name: file_digest(path) for name, path in self._settings_files.items()}
        return digest(files, self.settings.processor, *([self.chat.template] if self.chat.notes else []))

    def _read_config(self) -> Any:
        from transformers import AutoConfig

        try:
            return AutoConfig.from_pretrained(self.base.folder, trust_remote_code=False)
        except ImportError as error:
            raise UserError(f"Cannot load the config of {self.settings.name}: {error}") from None
        except (OSError, ValueError) as error:
            raise UserError(f"transformers has no class for {self.settings.name}: {error}\n{_SERVE_IT}") from None

    @cached_property
    def config(self) -> Any:
        from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING

        name, config = self.settings.name, self._read_config()
        if type(config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            raise UserError(f"{name} ({config.model_type}) is not an image-text-to-text model.")
        if hasattr(getattr(config, "vision_config", None), "architecture") and not find_spec("timm"):
            raise UserError(f"The vision tower of {name} is one of timm's. Install that package: pip install timm")
        missing = {
            "a decoder-only language model": config.is_encoder_decoder,
            "an image token": getattr(config, "image_token_id", None) is None,
        }
        self.require([part for part, absent in missing.items() if absent])
        return config

    @cached_property
    def fallback(self) -> str:
        """Why the fast path does not fit this architecture, or "" if it may. The first load then checks it."""
        text = self.config.get_text_config()
        others = set(getattr(text, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}
        return f"it has layers without a key/value cache ({', '.join(sorted(others))})" if others else ""

    @cached_property
    def context(self) -> int | None:
        """The most tokens in a sequence."""
        return getattr(self.config.get_text_config(), "max_position_embeddings", None)

    def require(self, missing: list[str]) -> None:
        if missing:
            raise UserError(f"{self.settings.name} cannot be a backbone: it lacks {'; '.join(missing)}. {_SERVE_IT}")

    def _read_processor(self) -> Any:
        return self.processor_with(self.settings.image_arguments)

    def processor_with(self, arguments: dict[str, Any]) -> Any:
        """A new processor from the model's files, with these arguments."""
        if self.base is self:
            return load_processor(self.folder, self.settings.name, arguments)
        with TemporaryDirectory() as both:
            for name, path in self._settings_files.items():
                shutil.copyfile(path, Path(both, name))
            return load_processor(Path(both), self.settings.name, arguments)

    def _read_stop_tokens(self) -> Any:
        from transformers import GenerationConfig

        if path := self._settings_files.get("generation_config.json"):
            return GenerationConfig.from_pretrained(path.parent).eos_token_id
        return self.config.get_text_config().eos_token_id

    @cached_property
    def chat(self) -> Chat:
        config, processor = self.config, self._read_processor()
        self.require([] if hasattr(processor, "image_processor") else ["an image processor"])
        self.require([] if processor.chat_template else ["a chat template"])
        stop = self._read_stop_tokens()
        return Chat(
            processor, config.image_token_id, stop if isinstance(stop, list) else [stop], self.settings.system_prompt
        )
