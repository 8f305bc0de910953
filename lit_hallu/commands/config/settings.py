"""A command's `key=value` arguments over its recipe."""

import copy
import difflib
import json
from collections.abc import Iterable, Sequence
from typing import Any

import yaml

from lit_hallu import recipes
from lit_hallu.commands.config import keys
from lit_hallu.commands.config.composition import read_recipe, with_listings
from lit_hallu.commands.config.values import allowed_types, flatten, is_within, nested, parse
from lit_hallu.components import checked, plain
from lit_hallu.errors import OptionError, UserError


def split_arguments(arguments: Sequence[str]) -> dict[str, str]:
    typed = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals:
            raise UserError(f"Arguments have the form key=value, and {argument!r} does not. See --help.")
        typed[key.lstrip("+")] = text
    return typed


def _hint(key: str, candidates: Iterable[str], cutoff: float = 0.6) -> str:
    close = difflib.get_close_matches(key, candidates, 1, cutoff)
    close = close or [name for name in candidates if name.endswith(f".{key.rpartition('.')[2]}")]
    return f" Did you mean {close[0]}?" if close else ""


class Settings:
    """Values are read by key, and each read is recorded in `read`. So a typed key that takes no effect can be refused,
    and a run is identified by the keys that did.

    >>> settings = Settings(["recipe=demo", "seed=3", "drift.images=2"])
    >>> settings["seed"], settings["decoder"], settings.read
    (3, 'greedy', {'seed': 3, 'decoder': 'greedy'})
    >>> settings.refuse_unread()
    Traceback (most recent call last):
    lit_hallu.errors.UserError: drift.images does not apply to this command with decoder=greedy, and would have...
    """

    def __init__(self, arguments: Sequence[str]) -> None:
        self.typed = split_arguments(arguments)  # the text of each argument
        self.recipe = self.typed.get("recipe")
        recipe = read_recipe(self.recipe, self.typed) if self.recipe not in (None, "null") else {}
        self.values = with_listings(recipe, self.typed)  # text stays text until a reader says what type it has
        for key, text in self.typed.items():
            if key == "rows" or is_within(key, *keys.UNTYPED):
                self.values |= flatten({key: parse(key, text)})
            elif key != "model":
                self.values[key] = None if text == "null" else text
        self.read: dict[str, Any] = {}
        self.accepted = {"recipe", "out"}  # keys that take effect without identifying the run
        self.code: dict[str, str] = {}  # a digest for each class that was built
        self._refuse_unknown()

    def _refuse_unknown(self) -> None:
        """Which options a user's own class has is known only once it is imported, so its section takes any key."""
        general = {key: self.peek(key) for key in keys.GENERAL}
        chosen = {
            "method": [general["method"], general["then"]],
            "decoder": [general["decoder"]],
            "verifier": [general["verify.method"], *self.peek("verify.compare", list[str], [])],
            "benchmark": [general["benchmark"], *(general["benchmarks"] or ())],
        }
        open_sections = list(keys.MAPPINGS)
        for group, names in chosen.items():
            if any(recipes.listing(group, name)["_target_"] == name for name in filter(None, names)):
                open_sections.append(keys.OWN_SECTIONS[group])
        for key in self.values:
            if key in keys.REFUSED:
                raise UserError(f"{key} cannot be set: {keys.REFUSED[key]}.")
            if key not in keys.known_keys() and not is_within(key.rpartition(".")[0], *open_sections):
                where = "" if key in self.typed else f" in {self.recipe}"
                raise UserError(f"Unknown setting {key}{where}.{_hint(key, keys.known_keys())}")

    def blame(self, error: OptionError, key: str) -> UserError:
        """The error under the key that set the value, and the file that holds it."""
        was_typed = any(is_within(name, key) for name in self.typed)
        where = "" if was_typed or self.recipe in (None, *recipes.names()) else f"{self.recipe}: "
        return UserError(f"{where}{OptionError(key, error.value, error.problem)}")

    def is_set(self, key: str) -> bool:
        return any(is_within(name, key) for name in self.values)

    def peek(self, key: str, annotation: Any = Any, default: Any = None) -> Any:
        """A key's value, without counting it as read. `null` gives the default, unless the type allows None."""
        annotation, default = keys.GENERAL.get(key, (annotation, default))
        value = nested({name: each for name, each in self.values.items() if is_within(name, key)})
        for section in key.split("."):
            value = value.get(section, {})
        if value == {} or (value is None and type(None) not in allowed_types(annotation)):
            return copy.deepcopy(default)
        try:
            if isinstance(value, str) and (annotation is not Any or key in self.typed):
                value = parse(key, value, annotation)
            return checked(key, annotation, value)
        except OptionError as error:
            raise self.blame(error, key) from None

    def get(self, key: str, annotation: Any = Any, default: Any = None) -> Any:
        """As `peek`, and the key counts as read."""
        value = self.peek(key, annotation, default)
        self.read[key] = plain(value)
        return value

    def __getitem__(self, key: str) -> Any:
        """Reads one of `keys.GENERAL`."""
        return self.get(key, *keys.GENERAL[key])

    def refuse_unread(self, typed: Iterable[str] | None = None) -> None:
        """Refuses a typed key that nothing has read. A recipe serves every command, so its keys may go unread."""
        for key in self.typed if typed is None else typed:
            if not is_within("model.name" if key == "model" else key, *self.read, *self.accepted):
                chosen = [f"{name}={self.read[name]}" for name in ("method", "decoder") if name in self.read]
                raise UserError(
                    f"{key} does not apply to this command with {', '.join(chosen) or 'these settings'}, and would "
                    f"have no effect.{_hint(key, self.read, 0.3)}"
                )

    def dump(self, **changes: Any) -> str:
        """YAML that `recipe=` reads back: all that was set, and the defaults of all that was read."""
        values = self.values | dict(flatten(self.read)) | dict(flatten(plain(changes)))
        tree = nested(json.loads(json.dumps(values)))  # copies each list, which YAML would otherwise give an anchor
        # Only the sections are sorted, since the order of a comparison's rows matters.
        sections = {name: tree[name] for name in sorted(tree) if name not in ("recipe", "out")}
        return yaml.safe_dump(sections, sort_keys=False, allow_unicode=True).replace("${", "\\${")
