"""Settings as text, as dotted keys, and as the nested mappings of YAML."""

import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Union

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lit_hallu.commands.config.keys import PATH_LISTS
from lit_hallu.errors import OptionError


def allowed_types(annotation: Any) -> set[Any]:
    """
    >>> allowed_types(Annotated[list[int], "x"] | Literal["a", "b"]) == {list, str}
    True
    """
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (Union, types.UnionType):
        return set().union(*map(allowed_types, inner))
    if origin is Annotated:
        return allowed_types(inner[0])
    return set(map(type, inner)) if origin is Literal else {origin or annotation}


def parse(key: str, text: str, annotation: Any = Any) -> Any:
    """Reads `text` as the type needs it. A string stays as typed, so paths and prompts need only the shell's quotes."""
    allowed = allowed_types(annotation)
    takes_list = allowed & {list, tuple, set, frozenset, Sequence}
    try:
        if takes_list and text.startswith("[") and text.endswith("]"):
            return yaml.load(text, yaml.BaseLoader)  # every item stays text, until pydantic converts it
        if allowed & {str, Path}:
            return text
        if takes_list:
            return [text] if key in PATH_LISTS else [item.strip() for item in text.split(",")]
        parsed: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))
        return parsed["value"]
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise OptionError(key, text, str(error).splitlines()[0]) from None


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """
    >>> dict(flatten({"a": {"b": 1, "c": {}}, "d": None}))
    {'a.b': 1, 'd': None}
    """
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`. A row's name may hold dots, which `OmegaConf.update` would split at."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, last = key.split(".", 1 if key.startswith("rows.") else -1)
        node = tree
        for section in sections:
            if not isinstance(node.get(section), dict):
                node[section] = {}
            node = node[section]
        node[last] = value
    return tree


def is_within(key: str, *sections: str) -> bool:
    """Whether `key` is one of `sections` or lies below one, as `model.processor.size` lies below `model`."""
    return any(key == section or key.startswith(f"{section}.") for section in sections)
