"""Checking settings against their annotations, and knowing which of them the user stated."""

import copy
import dataclasses
import numbers
from collections.abc import Iterable
from functools import cache, cached_property
from typing import Annotated, Any, ClassVar, Self, TypeAlias, TypeVar, get_type_hints

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from flower_cl.errors import SetupError, suggestion


def _usable_as_folder(name: str) -> str:
    fits = 0 < len(name) <= 100
    padded = name != name.strip()
    if not fits or padded or not name.isprintable():
        raise ValueError("a name is 1 to 100 printable characters, with no padding")
    return name


Count: TypeAlias = Annotated[int, Field(ge=1)]
Natural: TypeAlias = Annotated[int, Field(ge=0)]
Positive: TypeAlias = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative: TypeAlias = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
Epsilon: TypeAlias = Annotated[float, Field(ge=0.001, le=1000)]
Delta: TypeAlias = Annotated[float, Field(ge=1e-20, le=0.1)]
Name: TypeAlias = Annotated[str, AfterValidator(_usable_as_folder)]


class Section(BaseModel):
    """A table in a TOML file. Unknown keys and values of the wrong type are refused."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, protected_namespaces=())


def check_fields(instance: Any, owner: str) -> None:
    """Refuse a dataclass whose values don't fit their annotations, naming each of them."""
    problems = []
    for name, adapter in _adapters(instance.__class__).items():
        value = getattr(instance, name)
        if isinstance(value, numbers.Integral) and not isinstance(value, int):
            value = int(value)  # a NumPy integer, as from a loop over np.arange
            object.__setattr__(instance, name, value)
        try:
            adapter.validate_python(value, strict=True)
        except ValidationError as error:
            why = reason(error.errors()[0])
            problems.append(f"{owner}: {name} = {value!r:.60} is wrong: {why}")
    if problems:
        raise SetupError("\n".join(problems))


def check_keys(given: Iterable[str], known: Iterable[str], owner: str) -> None:
    """Refuse keys that aren't known, naming each of them."""
    known = list(known)
    unknown = [key for key in given if key not in known]
    problems = [f"{owner}: unknown key {key!r}. {suggestion(key, known)}" for key in unknown]
    if problems:
        raise SetupError("\n".join(problems))


def reason(problem: Any) -> str:
    """Word one of pydantic's errors as the end of a sentence."""
    text: str = problem["msg"].removeprefix("Value error, ")
    text = text.replace("Input should", "it should")
    return f"{text[0].lower()}{text[1:]}."


@cache
def _adapters(cls: type) -> dict[str, TypeAdapter[Any]]:
    hints = get_type_hints(cls, include_extras=True)
    names = [field.name for field in dataclasses.fields(cls) if field.init]
    return {name: _adapter(hints[name]) for name in names}


def _adapter(kind: Any) -> TypeAdapter[Any]:
    if dataclasses.is_dataclass(kind):
        return TypeAdapter(kind)  # pydantic refuses a config for a class that can have its own
    return TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True))


class Stated:
    """A dataclass that remembers which arguments it was given, even those equal to a default."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _given: frozenset[str]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Note the arguments' names, before the dataclass fills in the rest."""
        instance = super().__new__(cls)
        positional = [field.name for field in dataclasses.fields(cls) if not field.kw_only]
        object.__setattr__(instance, "_given", frozenset([*positional[: len(args)], *kwargs]))
        return instance

    def __post_init__(self) -> None:
        """Refuse values that don't fit."""


S = TypeVar("S", bound=Stated)


def default_of(instance: Stated, name: str) -> Any:
    """The default value of one of the instance's settings."""
    field = instance.__dataclass_fields__[name]
    if field.default_factory is dataclasses.MISSING:
        return field.default
    return field.default_factory()


def is_stated(instance: Stated, name: str) -> bool:
    """Whether the user chose the setting, in the constructor or by assigning it afterwards."""
    if name in instance._given:
        return True
    value = getattr(instance, name)
    default = default_of(instance, name)
    return type(value) is not type(default) or bool(value != default)


def amended(instance: S, **changes: Any) -> S:
    """Copy the instance with ``changes``, which count as stated, and check the copy."""
    twin = copy.copy(instance)
    state = vars(twin)
    for name in list(state):
        if isinstance(getattr(type(twin), name, None), cached_property):
            del state[name]
    state.update(changes, _given=instance._given | changes.keys())
    twin.__post_init__()
    return twin
