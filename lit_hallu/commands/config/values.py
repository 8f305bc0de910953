"""From the text on a command line to a value of the type that takes it."""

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


class Typed(str):
    """Text from the command line, whose type is not known until something reads it."""


def kinds(annotation: Any) -> set[Any]:
    """
    >>> kinds(Annotated[list[int], "x"] | None) == {list, type(None)}, kinds(Literal["a", "b"])
    (True, {<class 'str'>})
    """
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (Union, types.UnionType):
        return set().union(*map(kinds, inner))
    if origin is Annotated:
        return kinds(inner[0])
    return set(map(type, inner)) if origin is Literal else {origin or annotation}


def parse(key: str, text: str, annotation: Any) -> Any:
    """Text is taken as typed, so paths and prompts need no quoting beyond the shell's."""
    possible = kinds(annotation)
    takes_list = bool(possible & {list, tuple, set, frozenset, Sequence})
    try:
        if text == "null":
            return None
        if takes_list and text.startswith("[") and text.endswith("]"):
            return yaml.load(text, yaml.BaseLoader)  # every item stays text, until its type is checked
        if possible & {str, Path}:
            return str(text)
        if takes_list:
            return [str(text)] if key in PATH_LISTS else [item.strip() for item in text.split(",")]
        return typing.cast(dict[str, Any], OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"])))["value"]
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
    """The inverse of `flatten`. A row's name may hold dots."""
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
