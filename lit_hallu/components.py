"""What methods, decoders, verifiers and benchmarks share: checked options, a name, and a key that covers their code."""

import contextlib
import dataclasses
import inspect
import re
import typing
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from lit_hallu import recipes
from lit_hallu.code_digest import code_digest
from lit_hallu.content import content_key
from lit_hallu.errors import OptionError, UserError
from lit_hallu.files import digest

Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Amount = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
TokenLimit = Annotated[int, Field(ge=1, le=32768)]

C = TypeVar("C", bound="Component")


def _parameters(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """A function's or a class's named arguments. A constructor with `**kwargs` also takes those of its base."""
    functions = [target]
    if isinstance(target, type):
        functions = [vars(base)["__init__"] for base in target.__mro__[:-1] if "__init__" in vars(base)]
    defaults = {}
    if dataclasses.is_dataclass(target):
        factories = (field for field in dataclasses.fields(target) if field.default_factory is not dataclasses.MISSING)
        defaults = {field.name: field.default_factory() for field in factories}  # type: ignore[operator]
    named: dict[str, inspect.Parameter] = {}
    for function in functions:
        hints: dict[str, Any] = {}
        with contextlib.suppress(NameError):  # a name that is imported for type checkers only
            hints = typing.get_type_hints(function, include_extras=True)
        own = list(inspect.signature(function).parameters.values())[isinstance(target, type) :]
        for each in own:
            if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
                typed = each.replace(
                    annotation=hints.get(each.name, Any), default=defaults.get(each.name, each.default)
                )
                named.setdefault(each.name, typed)
        if not any(each.kind == each.VAR_KEYWORD for each in own):
            break
    return named


parameters: Callable[[Any], dict[str, inspect.Parameter]] = cache(_parameters)


def checked(name: str, annotation: Any, value: Any) -> Any:
    """`value` as that type, or an `OptionError` that says what is wrong with it."""
    try:
        config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, coerce_numbers_to_str=True)
        return TypeAdapter(tuple[annotation], config=config).validate_python((value,))[0]
    except ValidationError as error:
        raise OptionError(name, value, error.errors()[0]["msg"].replace("Input should", "it must")) from None


def plain(value: Any) -> Any:
    """As JSON holds it. Any other object becomes its key, or its type and a digest of its content."""
    if isinstance(value, Component):
        return value.describe()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in (value if isinstance(value, list | tuple) else sorted(value))]
    if hasattr(value, "tolist"):
        return value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Path):
        return str(value)
    if type(value).__module__.startswith("lit_hallu.") and hasattr(value, "key"):
        return value.key
    return f"{type(value).__qualname__} {content_key(value)[:16]}"


class Component:
    """A class whose constructor's arguments are its options. Their annotations give their types and ranges.

    >>> @dataclasses.dataclass
    ... class Sharpen(Component):
    ...     factor: Positive = 2.0
    >>> Sharpen(factor=3).options, Sharpen().name
    ({'factor': 3}, 'sharpen')
    >>> Sharpen(factor=0)
    Traceback (most recent call last):
    lit_hallu.errors.OptionError: factor=0: it must be greater than 0.
    """

    _given: dict[str, Any]

    def __new__(cls, *arguments: Any, **named: Any) -> Self:
        known = parameters(cls)
        given = dict(zip(known, arguments, strict=False)) | named
        for name in given.keys() & known.keys():
            checked(name, known[name].annotation, given[name])
        component = super().__new__(cls)
        vars(component)["_given"] = given
        return component

    @property
    def name(self) -> str:
        """The name under which the class is shipped, or else its own in lower case."""
        kind = type(self)
        own = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind.__name__).lower()
        return recipes.shipped_names().get(f"{kind.__module__}.{kind.__qualname__}", own)

    @property
    def options(self) -> dict[str, Any]:
        """Each argument of the constructor: the attribute of that name if there is one, or else what was given."""
        given = {name: self._given.get(name, each.default) for name, each in parameters(type(self)).items()}
        return {name: vars(self).get(name, value) for name, value in given.items()}

    def with_options(self, **changes: Any) -> Self:
        """A new object of the same class."""
        return type(self)(**(self.options | changes))

    def describe(self) -> dict[str, Any]:
        """The name, the options and a digest of the code, as JSON holds them."""
        return {"name": self.name, **plain(self.options), "code": code_digest(type(self))}

    @property
    def key(self) -> str:
        """Changes with any option, default or line of code."""
        return digest(self.describe())


def factory(group: str, name: str, base: type[C]) -> partial[C]:
    """Builds the shipped class of that name in `recipes/GROUP/`, or the one at an import path like `my_package.Mine`.

    It is Hydra's partial instantiation. Options go to the call, since in a config `${...}` in a prompt would be
    interpolated, and a dataclass would become a mapping.
    """
    try:
        create = instantiate({"_target_": recipes.listing(group, name)["_target_"].replace(":", ".")}, _partial_=True)
    except InstantiationException as error:
        cause = str(error.__cause__ or error).replace("\n", " ")
        raise UserError(f"Cannot import the {group} {name}. {cause}") from None
    if not (isinstance(create.func, type) and issubclass(create.func, base)):
        raise UserError(f"The {group} {name} must be a subclass of {base.__module__}.{base.__name__}.")
    return create


def find_class(group: str, name: str, base: type[C]) -> type[C]:
    """The class that `factory` builds."""
    return typing.cast(type[C], factory(group, name, base).func)


def make(group: str, given: "C | type[C] | str", base: type[C]) -> C:
    """An object as it is; a class, a shipped name or an import path with its default options."""
    if isinstance(given, str):
        return factory(group, given, base)()
    component = given() if isinstance(given, type) else given
    if not isinstance(component, base):
        raise UserError(f"A {group} must be a name or a {base.__module__}.{base.__name__}, and not {given!r}.")
    return component
