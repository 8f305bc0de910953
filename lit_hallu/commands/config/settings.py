"""A command's `key=value` arguments over its recipe."""

import copy
import difflib
import json
from collections.abc import Iterable, Sequence
from typing import Any

import yaml

from lit_hallu import recipes
from lit_hallu.commands.config import keys
from lit_hallu.commands.config.composition import layered, read_recipe
from lit_hallu.commands.config.values import Typed, flatten, kinds, nested, parse
from lit_hallu.components import checked, plain
from lit_hallu.errors import OptionError, UserError

_USUAL_TRAINER = {"trainer.max_epochs", "trainer.devices", "trainer.accelerator"}


def split_arguments(arguments: Sequence[str]) -> dict[str, str]:
    typed = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals:
            raise UserError(f"Arguments have the form key=value, and {argument!r} does not. See --help.")
        typed[key.lstrip("+")] = text
    return typed


def _hint(key: str, candidates: Iterable[str], cutoff: float = 0.6) -> str:
    candidates = list(candidates)
    close = difflib.get_close_matches(key, candidates, 1, cutoff)
    close = close or [name for name in candidates if name.endswith(f".{key.rpartition('.')[2]}")]
    return f" Did you mean {close[0]}?" if close else ""


class Settings:
    """Values are read by key, and each read is recorded. So a typed key that takes no effect can be refused, and a
    run is identified by what did.

    >>> settings = Settings(["recipe=demo", "seed=3", "drift.images=2"])
    >>> settings["seed"], settings["decoder"], settings.read
    (3, 'greedy', {'seed': 3, 'decoder': 'greedy'})
    >>> settings.refuse_unread()
    Traceback (most recent call last):
    lit_hallu.errors.UserError: drift.images does not apply to this command with decoder=greedy, and would have...
    """

    def __init__(self, arguments: Sequence[str]) -> None:
        self.typed = split_arguments(arguments)
        self.recipe = self.typed.get("recipe")
        recipe = read_recipe(self.recipe, self.typed) if self.recipe not in (None, "null") else {}
        self.values = layered(recipe, self.typed) | {k: Typed(v) for k, v in self.typed.items() if k != "model"}
        self.read: dict[str, Any] = {}
        self.types: dict[str, tuple[Any, Any]] = {}  # the annotation and default of each key in `read`
        self.code: dict[str, str] = {}  # a digest for each class that was built
        self.of_format_1 = False  # whether the command goes on with a run of that format
        self._check_keys()

    def _check_keys(self) -> None:
        general = {key: self.peek(key) for key in keys.GENERAL}
        named = {"method": [general["method"], *filter(None, [general["then"]])], "decoder": [general["decoder"]]}
        named["verifier"] = [general["verify.method"], *(self.peek("verify.compare", list[str]) or ())]
        named["benchmark"] = [*(general["benchmarks"] or ()), *filter(None, [general["benchmark"]])]
        open_sections = list(keys.OPEN)
        for group, names in named.items():
            if any(recipes.listing(group, name)["_target_"] == name for name in names):  # an import path
                open_sections.append(keys.OWN_SECTIONS[group])
        for key in self.values:
            where = "" if key in self.typed else f" in {self.recipe}"
            if key not in keys.known_keys() and not key.startswith(tuple(f"{name}." for name in open_sections)):
                raise UserError(f"Unknown setting {key}{where}.{_hint(key, keys.known_keys())}")
            section, _, name = key.partition(".")
            if section == "trainer" and name and key not in _USUAL_TRAINER and name not in keys.trainer_arguments():
                hint = _hint(key, (f"trainer.{known}" for known in keys.trainer_arguments()))
                raise UserError(f"Unknown setting {key}{where}: Lightning's Trainer has no such argument.{hint}")

    def blame(self, error: OptionError, key: str) -> UserError:
        """The error under the key that set the value, and the file that holds it."""
        typed = any(f"{name}.".startswith(f"{key}.") for name in self.typed)
        where = "" if typed or self.recipe in (None, *recipes.names()) else f"{self.recipe}: "
        return UserError(f"{where}{OptionError(key, error.value, error.problem)}")

    def is_set(self, key: str) -> bool:
        return any(f"{name}.".startswith(f"{key}.") for name in self.values)

    def _value(self, key: str, annotation: Any) -> Any:
        value = self.values.get(key)
        return parse(key, value, annotation) if isinstance(value, Typed) else value

    def peek(self, key: str, annotation: Any = Any, default: Any = None) -> Any:
        """A key's value, without counting it as read. `null` gives the default, unless the type allows None."""
        annotation, default = keys.GENERAL.get(key, (annotation, default))
        if not self.is_set(key):
            return copy.deepcopy(default)
        try:
            value = self._value(key, annotation)
            if below := [name for name in self.values if name.startswith(f"{key}.")]:
                inner = str if key == "rows" else Any
                whole = dict(flatten(value, f"{key}.")) if isinstance(value, dict) else {}
                value = nested(whole | {name: self._value(name, inner) for name in below})
                for section in key.split("."):
                    value = value[section]
            if value is None and type(None) not in kinds(annotation):
                return copy.deepcopy(default)
            return checked(key, annotation, value)
        except OptionError as error:
            raise self.blame(error, key) from None

    def get(self, key: str, annotation: Any = Any, default: Any = None) -> Any:
        self.read[key] = plain(value := self.peek(key, annotation, default))
        self.types[key] = (annotation, default)
        return value

    def __getitem__(self, key: str) -> Any:
        """One of `keys.GENERAL`."""
        return self.get(key, *keys.GENERAL[key])

    def refuse_unread(self) -> None:
        """A recipe serves every command, so its keys may go unread. Typed ones may not."""
        for typed in self.typed:
            key = "model.name" if typed == "model" else typed
            if key not in ("recipe", "out") and not any(f"{key}.".startswith(f"{name}.") for name in self.read):
                chosen = [f"{name}={self.read[name]}" for name in ("method", "decoder") if name in self.read]
                raise UserError(
                    f"{typed} does not apply to this command with {', '.join(chosen) or 'these settings'}, and would "
                    f"have no effect.{_hint(typed, self.read, 0.3)}"
                )

    def dump(self, **changes: Any) -> str:
        """YAML that `recipe=` reads back: all that was set, and the defaults of all that was read."""
        unread = {key: value for key, value in self.values.items() if not isinstance(value, Typed)}
        unread |= {key: self._unread(key) for key in self.values if key not in unread}
        values = unread | dict(flatten(self.read)) | dict(flatten(plain(changes)))
        values = {key: value for key, value in sorted(values.items(), key=_order) if key not in ("recipe", "out")}
        text = yaml.safe_dump(nested(json.loads(json.dumps(values))), sort_keys=False, allow_unicode=True)
        return text.replace("${", "\\${")

    def _unread(self, key: str) -> Any:
        """A typed value whose type nothing has said: a number or a list if it looks like one, or else the text."""
        if key in keys.GENERAL:
            return self.peek(key)
        text = str(self.values[key])
        try:
            value = parse(key, text, list[str] | None if key in keys.PATH_LISTS else Any)
        except OptionError:
            return text
        return text if isinstance(value, str | dict) or (value is None and text != "null") else value


def _order(item: tuple[str, Any]) -> str:
    """By section, and within one as set, which keeps the order of a comparison's rows."""
    return item[0].partition(".")[0]
