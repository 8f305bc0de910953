"""A model's processor: its arguments are checked, and it takes images of any shape."""

import difflib
import inspect
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from lit_hallu.backbone.loading.chat import Chat
from lit_hallu.errors import UserError

# Qwen's processors refuse an image whose sides differ by more.
_MAX_ASPECT = 200
_NOT_SETTINGS = {"self", "kwargs", "return_tensors", "device", "data_format", "input_data_format"}
_MAY_BE_ZERO = ("image_mean", "resample", "num_additional_image_tokens")


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value


def _problem(name: str, value: Any, annotation: str) -> str | None:
    if value is None:
        return None
    if name.startswith("do_") or annotation in ("<class 'bool'>", "bool | None"):
        return None if isinstance(value, bool) else "true or false"
    if "int" in annotation or "float" in annotation:
        kinds, zero = (int, float) if "float" in annotation else (int,), name in _MAY_BE_ZERO
        if not all(type(leaf) in kinds and (0 < leaf < math.inf or (zero and leaf == 0)) for leaf in _leaves(value)):
            return f"made of {'' if float in kinds else 'whole '}numbers {'from' if zero else 'above'} 0"
    return None


def _check(processor: Any, arguments: Mapping[str, Any]) -> None:
    """transformers ignores an argument that it does not know, and takes any value for one that it does."""
    known = {name: each.annotation for name, each in inspect.signature(type(processor).__init__).parameters.items()}
    known |= processor.image_processor.valid_kwargs.__annotations__ | {"backend": str, "use_fast": bool}
    known = {name: kind for name, kind in known.items() if name not in (*_NOT_SETTINGS, *processor.get_attributes())}
    for name, value in arguments.items():
        if name not in known:
            (nearest,) = difflib.get_close_matches(name, known, 1, 0)
            raise UserError(
                f"model.processor.{name}: {type(processor).__name__} has no such argument. The nearest is "
                f"model.processor.{nearest}. It takes {', '.join(sorted(known))}."
            )
        if problem := _problem(name, value, str(known[name])):
            raise UserError(f"model.processor.{name}={value}: it must be {problem}.")


def load_processor(folder: Path, name: str, arguments: Mapping[str, Any]) -> Any:
    from transformers import AutoProcessor

    try:
        processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError, ImportError) as error:  # an ImportError names the package that the processor needs
        raise UserError(f"Cannot load the processor of {name}: {str(error).strip()}") from None
    if not (arguments and hasattr(processor, "image_processor")):
        return processor
    _check(processor, arguments)
    try:
        processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False, **arguments)
        size = image_settings(processor).get("size") or {}
        if (least := size.get("shortest_edge") or 0) > (most := size.get("longest_edge") or math.inf):
            raise ValueError(f"the upper limit of an image's size, {most}, is below the lower limit, {least}")
        processor.image_processor(Image.new("RGB", (64, 48)))
    except Exception as error:  # each processor fails in its own way
        typed = " ".join(f"model.processor.{key}={value}" for key, value in arguments.items())
        raise UserError(f"The processor of {name} cannot work with {typed}: {error}") from None
    return processor


def image_settings(processor: Any) -> dict[str, Any]:
    """What decides how an image becomes tokens, however it was set, as JSON holds it."""
    images = processor.image_processor
    settings = json.loads(images.to_json_string())
    return {name: value for name, value in settings.items() if name in images.valid_kwargs.__annotations__}


def image_inputs(chat: Chat, image: Image.Image) -> dict[str, Tensor]:
    """`chat.inputs(image)`. A strip that is too thin for the processor is stretched across until it is not."""
    try:
        return chat.inputs(image)
    except (ValueError, RuntimeError):
        least = math.ceil(max(image.size) / _MAX_ASPECT)
        if min(image.size) >= least:
            raise
        return chat.inputs(image.resize((max(image.width, least), max(image.height, least))))


def image_arguments(body: Any, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Those of the processor's outputs that the model's `get_image_features` takes."""
    taken = inspect.signature(type(body).get_image_features).parameters
    return {name: value for name, value in inputs.items() if name in taken}
